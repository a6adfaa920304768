//! Entries in the kernel's connection table that stand for connections of ours.
//!
//! The mirror of a translated connection has its two tuples but none of the kernel's NAT flags. The
//! kernel makes no such entry itself, which is how one that an earlier run left behind is recognised.
//! Any other that was left stands for the right connection, if that exists, until it expires.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use socket2::{SockFilter, Socket};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use vswitch_conntrack::{Connection, ConnectionId, Flow, Transport, Zone};
use vswitch_packet::key::ip_proto;

use super::ctnetlink::{self as wire, Request, Verb};
use super::nfnetlink::{self, Message, bind};
use crate::sys;

const CONFIRMED: u32 = 1 << 3;
/// The kernel does not evict an assured entry when its table is full.
const ASSURED: u32 = 1 << 1 | 1 << 2;
const TRANSLATED: u32 = 1 << 4 | 1 << 5;

const DESTROY_GROUP: u32 = 1 << (libc::NFNLGRP_CONNTRACK_DESTROY - 1);
/// An overrun is an error on the socket.
const READABLE_OR_ERROR: Interest = Interest::READABLE.add(Interest::ERROR);
/// Several times the longest message about one entry.
const BUFFER_LEN: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum NoConntrack {
    #[error("not permitted to use the kernel's connection table; grant CAP_NET_ADMIN")]
    NotPermitted,
    #[error("this kernel lacks CONFIG_NF_CT_NETLINK or CONFIG_NF_CONNTRACK_ZONES")]
    NotBuilt,
    #[error("cannot use the kernel's connection table: {0}")]
    Failed(io::Error),
}

/// News of an entry that went, other than through this [`KernelConntrack`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// A program asked for it.
    Deleted(ConnectionId),
    /// The kernel gave it up.
    Lapsed(ConnectionId),
    /// Some news was lost.
    Overrun,
}

/// The table of the calling thread's network namespace. The kernel answers a request as it is
/// sent, so none of them waits.
pub struct KernelConntrack {
    requests: Socket,
    removals: AsyncFd<Socket>,
}

impl KernelConntrack {
    pub fn open() -> Result<Self, NoConntrack> {
        Self::connect().map_err(|error| match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => NoConntrack::NotPermitted,
            Some(libc::EPROTONOSUPPORT | libc::EINVAL | libc::EOPNOTSUPP) => NoConntrack::NotBuilt,
            _ => NoConntrack::Failed(error),
        })
    }

    /// Listens from the start: by default, an entry made while nobody listens never has events.
    fn connect() -> io::Result<Self> {
        let (requests, removals) = (bind(0)?, bind(DESTROY_GROUP)?);
        removals.attach_filter(&others_in_zones(nfnetlink::port_id(&requests)?))?;
        let removals = sys::register(removals, READABLE_OR_ERROR)?;
        let table = Self { requests, removals };
        let (nobody, transport) = ([0; 4].into(), Transport::Ports { src: 0, dst: 0 });
        let flow = Flow { src: nobody, dst: nobody, transport };
        table.ask_if_present(&Request::new(Verb::Get, Zone(1), ip_proto::UDP, flow))?;
        Ok(table)
    }

    /// How many entries the table may hold, if there is a limit.
    pub fn capacity() -> Option<usize> {
        setting("max").filter(|&max| max != 0)
    }

    /// Whether new entries will have their [`Removal`] reported.
    pub fn reports_removals() -> bool {
        setting("events").is_some_and(|mode| mode != 0)
    }

    /// Adds a mirror, in the place of any of a translated connection that has one of its tuples.
    pub fn create(&self, mirror: &Connection, lifetime: Duration) -> io::Result<()> {
        // A kernel that keeps no labels ignores them here.
        let request = lease(Verb::Create, mirror, lifetime)
            .tuple(wire::TUPLE_REPLY, mirror.protocol, mirror.reply)
            .number(wire::STATUS, CONFIRMED | ASSURED)
            .labels(mirror.label);
        match self.ask(&request) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result.map(drop),
        }
        for flow in [mirror.original, mirror.reply] {
            let about_holder = |verb| Request::new(verb, mirror.zone, mirror.protocol, flow);
            let holder = self.ask_if_present(&about_holder(Verb::Get))?;
            if holder.as_deref().and_then(Message::parse).is_some_and(|it| is_mirror(&it)) {
                self.ask_if_present(&about_holder(Verb::Delete))?;
            }
        }
        self.ask(&request).map(drop)
    }

    /// Returns whether the mirror was still there.
    pub fn renew(&self, mirror: &Connection, lifetime: Duration) -> io::Result<bool> {
        let request = || lease(Verb::Update, mirror, lifetime);
        let answer = match self.ask_if_present(&request().labels(mirror.label)) {
            // The kernel keeps labels only while a rule or a module uses them.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EOPNOTSUPP)) => {
                self.ask_if_present(&request())
            }
            answer => answer,
        };
        Ok(answer?.is_some())
    }

    pub fn delete(&self, mirror: &ConnectionId) -> io::Result<()> {
        let request = Request::new(Verb::Delete, mirror.zone, mirror.protocol, mirror.original);
        self.ask_if_present(&request).map(drop)
    }

    /// Waits until [`Self::next_removal`] may have something.
    pub async fn await_removals(&self) -> io::Result<()> {
        self.removals.ready(READABLE_OR_ERROR).await?.clear_ready();
        Ok(())
    }

    /// Call it until it returns `None`.
    pub fn next_removal(&self) -> io::Result<Option<Removal>> {
        let mut buffer = [0; BUFFER_LEN];
        loop {
            let len = match self.removals.get_ref().read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                    return Ok(Some(Removal::Overrun));
                }
                result => result?,
            };
            if let Some(message) = Message::parse(&buffer[..len])
                && let Some(entry) = wire::connection(&message)
            {
                let removal = if message.sender == 0 { Removal::Lapsed } else { Removal::Deleted };
                return Ok(Some(removal(entry)));
            }
        }
    }

    fn ask_if_present(&self, request: &Request) -> io::Result<Option<Vec<u8>>> {
        match self.ask(request) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    fn ask(&self, request: &Request) -> io::Result<Vec<u8>> {
        self.requests.send(&request.bytes())?;
        let mut buffer = [0; BUFFER_LEN];
        let len = (&self.requests).read(&mut buffer)?;
        let answer = Message::parse(&buffer[..len]).ok_or(ErrorKind::InvalidData)?;
        answer.error().map_or_else(|| Ok(buffer[..len].to_vec()), Err)
    }
}

fn lease(verb: Verb, mirror: &Connection, lifetime: Duration) -> Request {
    Request::new(verb, mirror.zone, mirror.protocol, mirror.original)
        .number(wire::MARK, mirror.mark)
        .number(wire::TIMEOUT, lifetime.as_secs() as u32)
        .tcp(mirror.tcp)
}

fn is_mirror(entry: &Message) -> bool {
    wire::connection(entry).is_some_and(|it| it.is_translated())
        && wire::status(entry).is_some_and(|status| status & TRANSLATED == 0)
}

/// Keeps the host's own connections, and the echo of our deletions, from filling the socket.
fn others_in_zones(own: u32) -> [SockFilter; 8] {
    use libc::{BPF_ABS, BPF_IMM, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_RET};
    let step = |code: u32, operand| SockFilter::new(code as u16, 0, 0, operand);
    let skip_if = |value, steps| SockFilter::new((BPF_JMP | BPF_JEQ) as u16, steps, 0, value);
    let find_attribute = (libc::SKF_AD_OFF + libc::SKF_AD_NLATTR).cast_unsigned();
    [
        step(BPF_LD | BPF_ABS, nfnetlink::SENDER_AT as u32),
        skip_if(own.to_be(), 5),
        step(BPF_LD | BPF_IMM, nfnetlink::ATTRIBUTES_AT as u32),
        step(BPF_LDX | BPF_IMM, wire::ZONE.into()),
        step(BPF_LD | BPF_ABS, find_attribute),
        skip_if(0, 1),
        step(BPF_RET, u32::MAX),
        step(BPF_RET, 0),
    ]
}

fn setting(name: &str) -> Option<usize> {
    let path = format!("/proc/sys/net/netfilter/nf_conntrack_{name}");
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}
