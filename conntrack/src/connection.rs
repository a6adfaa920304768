//! A connection as an operator sees it, and its text in `dpctl/dump-conntrack`.

use std::fmt::{self, Display, Formatter};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use vswitch_packet::key::ip_proto;

use crate::entry::{Entry, Role};
use crate::tick::Tick;
use crate::tuple::{Direction, Tuple};
use crate::{Helper, TcpPeer, TcpState, Zone};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    pub zone: Zone,
    pub protocol: u8,
    pub original: Flow,
    pub reply: Flow,
    pub mark: u32,
    pub label: u128,
    /// How long it lasts if no packet comes.
    pub timeout: Duration,
    /// The end that opened it, then the other.
    pub tcp: Option<[TcpPeer; 2]>,
    pub helper: Option<Helper>,
}

/// One direction of a connection, as its packets arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub transport: Transport,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    /// Zeros in a protocol that has none.
    Ports {
        src: u16,
        dst: u16,
    },
    Icmp {
        id: u16,
        kind: u8,
        code: u8,
    },
}

/// The options of `dpctl/dump-conntrack`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Detail {
    /// `-m`: the state of each TCP end.
    pub more: bool,
    /// `-s`: the timeout.
    pub statistics: bool,
}

impl Connection {
    pub(crate) fn new(entry: &Entry, now: Tick) -> Self {
        let (zone, protocol) = (entry.original().zone(), entry.original().protocol());
        let peers = || [Direction::Original, Direction::Reply].map(|end| entry.tcp.peer(end));
        Self {
            zone,
            protocol,
            original: Flow::new(entry.original()),
            reply: Flow::new(entry.reply()),
            mark: entry.mark,
            label: entry.label.get(),
            timeout: now.until(entry.expires),
            tcp: (protocol == ip_proto::TCP).then(peers),
            helper: match entry.role() {
                Some(Role::Control(control)) => Some(control.helper),
                _ => None,
            },
        }
    }

    /// One state for both ends, if it is TCP.
    pub fn tcp_state(&self) -> Option<impl Display + use<>> {
        self.tcp.map(summary)
    }

    /// The line that OVS prints with these options, without its newline.
    pub fn display(&self, detail: Detail) -> impl Display {
        fmt::from_fn(move |out| self.write(out, detail))
    }

    fn write(&self, out: &mut Formatter<'_>, detail: Detail) -> fmt::Result {
        match protocol_name(self.protocol) {
            Some(name) => out.write_str(name)?,
            None => write!(out, "{}", self.protocol)?,
        }
        write!(out, ",orig=({}),reply=({})", self.original, self.reply)?;
        // OVS's userspace tracker has no id or status either, and prints zeros.
        let timeout = self.timeout.as_secs();
        let fields: [(bool, &str, &dyn Display); 6] = [
            (detail.more, "id", &0),
            (self.zone.0 != 0, "zone", &self.zone.0),
            (detail.more, "status", &0),
            (detail.statistics && timeout != 0, "timeout", &timeout),
            (self.mark != 0, "mark", &self.mark),
            (self.label != 0, "labels", &format_args!("{:#x}", self.label)),
        ];
        for (_, name, value) in fields.iter().filter(|(shown, ..)| *shown) {
            write!(out, ",{name}={value}")?;
        }
        match self.tcp {
            Some(peers) if detail.more => write_peers(out, peers)?,
            Some(peers) => write!(out, ",protoinfo=(state={})", summary(peers))?,
            None => {}
        }
        match self.helper {
            Some(Helper::Ftp) => out.write_str(",helper=ftp"),
            Some(Helper::Tftp) => out.write_str(",helper=tftp"),
            None => Ok(()),
        }
    }
}

impl Display for Connection {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.write(out, Detail::default())
    }
}

impl Flow {
    pub(crate) fn new(tuple: &Tuple) -> Self {
        let transport = if tuple.is_icmp() {
            let [kind, code] = tuple.dst_port().to_be_bytes();
            Transport::Icmp { id: tuple.src_port(), kind, code }
        } else {
            Transport::Ports { src: tuple.src_port(), dst: tuple.dst_port() }
        };
        Self { src: tuple.ip(tuple.src), dst: tuple.ip(tuple.dst), transport }
    }

    pub(crate) fn tuple(&self, zone: Zone, protocol: u8) -> Tuple {
        let [src, dst] = self.ends();
        Tuple::new(zone, src.is_ipv6(), protocol, self.src.into(), self.dst.into())
            .with_ports(src.port(), dst.port())
    }

    /// The source and the destination, with ICMP's fields in the place of ports as in a [`Tuple`].
    pub(crate) fn ends(&self) -> [SocketAddr; 2] {
        let (src, dst) = match self.transport {
            Transport::Ports { src, dst } => (src, dst),
            Transport::Icmp { id, kind, code } => (id, u16::from_be_bytes([kind, code])),
        };
        [(self.src, src).into(), (self.dst, dst).into()]
    }
}

impl Display for Flow {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "src={},dst={},", self.src, self.dst)?;
        match self.transport {
            Transport::Ports { src, dst } => write!(out, "sport={src},dport={dst}"),
            Transport::Icmp { id, kind, code } => write!(out, "id={id},type={kind},code={code}"),
        }
    }
}

impl Display for TcpState {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Closed => "CLOSED",
            Self::SynSent => "SYN_SENT",
            Self::Established => "ESTABLISHED",
            Self::Closing => "CLOSING",
            Self::FinWait2 => "FIN_WAIT_2",
            Self::TimeWait => "TIME_WAIT",
        })
    }
}

fn protocol_name(protocol: u8) -> Option<&'static str> {
    Some(match protocol {
        ip_proto::ICMP => "icmp",
        ip_proto::IGMP => "igmp",
        ip_proto::TCP => "tcp",
        ip_proto::UDP => "udp",
        33 => "dccp",
        ip_proto::ICMPV6 => "icmpv6",
        ip_proto::SCTP => "sctp",
        136 => "udplite",
        _ => return None,
    })
}

/// One state for both ends.
fn summary([one, other]: [TcpPeer; 2]) -> impl Display {
    fmt::from_fn(move |out| match (one.state.min(other.state), one.state.max(other.state)) {
        (TcpState::SynSent, TcpState::Established) => out.write_str("SYN_RECV"),
        (_, TcpState::FinWait2) => TcpState::TimeWait.fmt(out),
        (_, furthest) => furthest.fmt(out),
    })
}

fn write_peers(out: &mut Formatter<'_>, [original, reply]: [TcpPeer; 2]) -> fmt::Result {
    write!(out, ",protoinfo=(state_orig={},state_reply={}", original.state, reply.state)?;
    let scales = original.window_scale.zip(reply.window_scale);
    if let Some((original, reply)) = scales.filter(|&scales| scales != (0, 0)) {
        write!(out, ",wscale_orig={original},wscale_reply={reply}")?;
    }
    let flags = if scales.is_some() { "WINDOW_SCALE" } else { "0" };
    write!(out, ",flags_orig={flags},flags_reply={flags})")
}
