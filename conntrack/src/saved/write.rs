//! From a connection to its record.

use vswitch_packet::key::ip_proto;

use super::format;
use crate::entry::{Edit, Entry, Role, Side, Stream};
use crate::expectation::Expectations;
use crate::tcp::{Tcp, Window, Windows};
use crate::tick::Tick;
use crate::tuple::{Direction, Tuple};

pub fn connection(entry: &Entry, expectations: &Expectations, now: Tick) -> format::Connection {
    let (zone, protocol) = (entry.original().zone().0, entry.original().protocol());
    let windows = entry.extra.as_ref().and_then(|extra| extra.windows.as_ref());
    format::Connection {
        zone,
        protocol,
        ends: entry.tuples.each_ref().map(ends),
        nat: entry.nat.map(|side| match side {
            Side::Source => format::Side::Source,
            Side::Destination => format::Side::Destination,
        }),
        replied: entry.replied,
        mark: entry.mark,
        label: entry.label.get(),
        expires: milliseconds(entry.expires),
        tcp: (protocol == ip_proto::TCP).then(|| tcp(&entry.tcp, windows)),
        role: entry.role().map(|role| match role {
            Role::Related(parent) => format::Role::Related { parent: ends(parent) },
            Role::Control(control) => format::Role::Control {
                expectation: control.expected.and_then(|key| {
                    let own = expectations.find(&key, now)?;
                    (own.parent == *entry.original()).then(|| format::Expectation {
                        first_packet: ends(&key),
                        translated: ends(&own.target),
                        expires: milliseconds(own.expires),
                    })
                }),
                streams: control.streams.each_ref().map(stream),
            },
        }),
    }
}

fn ends(tuple: &Tuple) -> format::Ends {
    let [src, dst] = tuple.ends();
    format::Ends { src: src.ip(), dst: dst.ip(), src_port: src.port(), dst_port: dst.port() }
}

fn milliseconds(tick: Tick) -> u64 {
    Tick::default().until(tick).as_millis() as u64
}

fn tcp(tcp: &Tcp, windows: Option<&Windows>) -> format::Tcp {
    let window =
        |Window { end, limit, max_window }| format::Window { end, limit, largest: max_window };
    format::Tcp {
        states: tcp.states.map(|state| state as u8),
        window_scales: tcp.scales.map(|scale| scale.0.checked_sub(1)),
        stray_syn: tcp.stray_syn.map(|direction| direction == Direction::Reply),
        windows: windows.map(|windows| windows.0.map(window)),
    }
}

fn stream(&Stream { end, is_mid_line, shift, ref edits }: &Stream) -> format::Stream {
    let edit = |&Edit { start, old_len, ref text }| format::Edit {
        start,
        old_len: old_len as u16,
        text: text.clone(),
    };
    format::Stream { end, is_mid_line, shift, edits: edits.iter().map(edit).collect() }
}
