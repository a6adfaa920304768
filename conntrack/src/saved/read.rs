//! From a record to a connection, refusing what no traffic could have made.

use std::time::Duration;

use vswitch_packet::Time;
use vswitch_packet::key::ip_proto;

use super::format;
use crate::entry::{Control, Edit, Entry, Extra, MAX_EDITS, Role, Side, Stream};
use crate::expectation::Expectation;
use crate::tcp::{Scale, Tcp, TcpState, Window, Windows};
use crate::tick::Tick;
use crate::tuple::{Direction, Tuple, has_ports};
use crate::{Helper, Zone};

const MAX_WINDOW_SCALE: u8 = 14;
const MAX_WINDOW: u32 = (u16::MAX as u32) << MAX_WINDOW_SCALE;
/// More than any address and port that FTP announces.
const MAX_EDIT_LEN: usize = 128;

/// The error completes "the connection has".
type Checked<T> = Result<T, &'static str>;

fn require(holds: bool, fault: &'static str) -> Checked<()> {
    holds.then_some(()).ok_or(fault)
}

/// Adds the connection's expectation, if it has one, to `expectations`.
pub fn entry(
    record: format::Connection,
    expectations: &mut Vec<(Tuple, Expectation)>,
) -> Checked<Entry> {
    let [original, reply] = &record.ends;
    let (ipv6, unspecified) = (original.src.is_ipv6(), Default::default());
    let template = Tuple::new(Zone(record.zone), ipv6, record.protocol, unspecified, unspecified);
    let (original, reply) = (tuple(original, &template)?, tuple(reply, &template)?);
    require(record.nat.is_some() || reply == original.reversed(), "a translation without NAT")?;
    let is_tcp = record.protocol == ip_proto::TCP;
    require(record.tcp.is_some() == is_tcp, "the state of another protocol")?;
    let (tcp, windows) = record.tcp.map(tcp).transpose()?.unwrap_or_default();
    let role = record.role.map(|it| role(it, &original, expectations)).transpose()?;
    Ok(Entry {
        tuples: [original, reply],
        label: record.label.into(),
        mark: record.mark,
        expires: tick(record.expires),
        nat: record.nat.map(|side| match side {
            format::Side::Source => Side::Source,
            format::Side::Destination => Side::Destination,
        }),
        tcp,
        replied: record.replied,
        until_stream: 0,
        extra: (windows.is_some() || role.is_some())
            .then(|| Box::new(Extra { windows, role, ..Extra::default() })),
    })
}

/// The same checks, for a connection that was read from its fixed record.
pub fn check_recorded(entry: &Entry) -> Checked<()> {
    let [original, reply] = &entry.tuples;
    require(entry.nat.is_some() || *reply == original.reversed(), "a translation without NAT")?;
    let fits = |it: &Tuple| it.ipv6() || (it.src.get() | it.dst.get()) >> u32::BITS == 0;
    require(entry.tuples.iter().all(fits), "mixed families")?;
    let numbered = has_ports(original.protocol()) || original.is_icmp();
    let has_none = |it: &Tuple| (it.src_port(), it.dst_port()) == (0, 0);
    require(numbered || entry.tuples.iter().all(has_none), "ports that its protocol lacks")
}

/// A tuple of the same zone, family and protocol as `template`.
fn tuple(ends: &format::Ends, template: &Tuple) -> Checked<Tuple> {
    require(
        [ends.src, ends.dst].iter().all(|ip| ip.is_ipv6() == template.ipv6()),
        "mixed families",
    )?;
    let numbered = has_ports(template.protocol()) || template.is_icmp();
    require(numbered || (ends.src_port, ends.dst_port) == (0, 0), "ports that its protocol lacks")?;
    let addressed = template.with_addresses(ends.src.into(), ends.dst.into());
    Ok(addressed.with_ports(ends.src_port, ends.dst_port))
}

fn tick(milliseconds: u64) -> Tick {
    (Time(0) + Duration::from_millis(milliseconds)).into()
}

fn tcp(record: format::Tcp) -> Checked<(Tcp, Option<Windows>)> {
    let [Some(&one), Some(&other)] = record.states.map(|it| TcpState::ALL.get(usize::from(it)))
    else {
        return Err("an unknown TCP state");
    };
    let scales = record.window_scales;
    require(scales.iter().flatten().all(|&it| it <= MAX_WINDOW_SCALE), "too large a scale")?;
    let windows = record.windows;
    require(windows.iter().flatten().all(|it| it.largest <= MAX_WINDOW), "too large a window")?;
    let direction = |is_reply| if is_reply { Direction::Reply } else { Direction::Original };
    let window =
        |format::Window { end, limit, largest }| Window { end, limit, max_window: largest };
    let tcp = Tcp {
        states: [one, other],
        scales: scales.map(|shift| Scale(shift.map_or(0, |shift| shift + 1))),
        stray_syn: record.stray_syn.map(direction),
    };
    Ok((tcp, windows.map(|windows| Windows(windows.map(window)))))
}

fn role(
    record: format::Role,
    original: &Tuple,
    expectations: &mut Vec<(Tuple, Expectation)>,
) -> Checked<Role> {
    let helper = match original.protocol() {
        ip_proto::TCP => Helper::Ftp,
        ip_proto::UDP => Helper::Tftp,
        _ => return Err("a helper for another protocol"),
    };
    let (expectation, [one, other]) = match record {
        format::Role::Related { parent } => {
            return Ok(Role::Related(Box::new(tuple(&parent, original)?)));
        }
        format::Role::Control { expectation, streams } => (expectation, streams),
    };
    let mut expected = None;
    if let Some(format::Expectation { first_packet, translated, expires }) = expectation {
        let (key, target) = (tuple(&first_packet, original)?, tuple(&translated, original)?);
        require(key.src_port() == 0, "an expectation with a source port")?;
        expectations.push((key, Expectation { parent: *original, target, expires: tick(expires) }));
        expected = Some(key);
    }
    let streams = [stream(one)?, stream(other)?];
    Ok(Role::Control(Box::new(Control { helper, expected, streams })))
}

fn stream(format::Stream { end, is_mid_line, shift, edits }: format::Stream) -> Checked<Stream> {
    require(edits.len() <= MAX_EDITS, "too many edits")?;
    let edit = |format::Edit { start, old_len, text }| {
        require(old_len > 0 && text.len() <= MAX_EDIT_LEN, "an edit of an impossible length")?;
        Ok(Edit { start, old_len: old_len.into(), text })
    };
    let edits = edits.into_iter().map(edit).collect::<Checked<_>>()?;
    Ok(Stream { end, is_mid_line, shift, edits })
}
