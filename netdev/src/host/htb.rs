//! Queues in the kernel's hierarchical token bucket, laid out as OVS does it.
//!
//! The qdisc `1:` has the class `1:fffe` for the whole port, and under that the class `1:N+1` for queue N.

use std::collections::BTreeMap;
use std::io;

use rtnetlink::packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE};
use rtnetlink::packet_route::RouteNetlinkMessage as Message;
use rtnetlink::packet_route::tc::{TcAttribute, TcHandle, TcMessage};
use vswitch_dataplane::Tally;

use super::attributes::{Attributes, Builder, emit};
use super::netlink::Netlink;

const MAJOR: u16 = 1;
const QDISC: TcHandle = class(0);
const PORT: TcHandle = class(0xfffe);
/// Stands in a setting that has no effect once each class has a quantum, and says that the qdisc is ours.
const SIGNATURE: u32 = u32::from_be_bytes(*b"vswq");

const OPTIONS: u16 = 2;
const CLASS_PARAMETERS: u16 = 1;
const QDISC_PARAMETERS: u16 = 2;
const RATE: u16 = 6;
const CEILING: u16 = 7;
const VERSION: u32 = 3;
const ETHERNET: u8 = 1;
const NANOS_PER_TICK: u128 = 64;
const MAX_QUANTUM: u64 = 200_000;
const LOWEST_PRIORITY: u32 = 7;

/// A queue may send this long at once, so that a timer that is late costs it nothing.
const BURST_MILLIS: u64 = 4;
/// It holds what it can send in this time, but some large frames at least, and far less than a port's socket may.
const BACKLOG_MILLIS: u64 = 50;
const BACKLOG_BYTES: std::ops::RangeInclusive<u64> = 256 << 10..=1 << 20;

/// Rates are in bytes a second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shaping {
    pub max_rate: u64,
    pub longest_frame: u64,
    /// Queue 0 takes the frames that name no other.
    pub queues: BTreeMap<u16, ShapedQueue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShapedQueue {
    pub min_rate: u64,
    pub max_rate: u64,
    pub burst: u64,
    pub priority: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct QueueTally {
    pub queue: u16,
    pub sent: Tally,
    pub dropped: u64,
}

/// The priority that leads a frame to its queue, given as [`vswitch_packet::Packet::queue`].
pub(crate) fn priority_of(queue: u16) -> u32 {
    if queue == 0 { 0 } else { class(queue).into() }
}

const fn class(minor: u16) -> TcHandle {
    TcHandle { major: MAJOR, minor }
}

impl Netlink {
    /// Queues that the device has already keep their frames and their counters.
    pub(super) async fn shape(&self, index: u32, shaping: &Shaping) -> io::Result<()> {
        if !self.is_shaped_by_us(index).await? {
            // The kernel would only change a qdisc that has the same handle.
            self.delete_root(index).await.ok();
            let parameters = [VERSION, SIGNATURE, 1, 0, 0];
            let options =
                Builder::default().bytes(QDISC_PARAMETERS, bytemuck::bytes_of(&parameters));
            let qdisc = object(index, [TcHandle::ROOT, QDISC], "htb", options.finish());
            self.request(Message::NewQueueDiscipline(qdisc), NLM_F_CREATE | NLM_F_REPLACE).await?;
        }
        let whole = ShapedQueue {
            min_rate: shaping.max_rate,
            max_rate: shaping.max_rate,
            burst: 0,
            priority: 0,
        };
        self.set_class(index, [QDISC, PORT], whole, shaping).await?;
        for (&number, &queue) in &shaping.queues {
            let handle = class(number + 1);
            self.set_class(index, [PORT, handle], queue, shaping).await?;
            let limit = queue.max_rate.min(shaping.max_rate) * BACKLOG_MILLIS / 1000;
            let limit = limit.clamp(*BACKLOG_BYTES.start(), *BACKLOG_BYTES.end()) as u32;
            let fifo = object(
                index,
                [handle, TcHandle { major: handle.minor + MAJOR, minor: 0 }],
                "bfifo",
                limit.to_ne_bytes().into(),
            );
            self.request(Message::NewQueueDiscipline(fifo), NLM_F_CREATE | NLM_F_REPLACE).await?;
        }
        let existing = self.queue_tallies(index).await?.into_iter().map(|it| it.queue);
        for unwanted in existing.filter(|queue| !shaping.queues.contains_key(queue)) {
            self.request(Message::DelTrafficClass(place(index, [PORT, class(unwanted + 1)])), 0)
                .await?;
        }
        Ok(())
    }

    /// Leaves alone a qdisc that someone else has made.
    pub(crate) async fn unshape(&self, index: u32) -> io::Result<()> {
        if self.is_shaped_by_us(index).await? { self.delete_root(index).await } else { Ok(()) }
    }

    pub(super) async fn queue_tallies(&self, index: u32) -> io::Result<Vec<QueueTally>> {
        let request = Message::GetTrafficClass(TcMessage::with_index(index as i32));
        let tally = |reply| {
            let Message::NewTrafficClass(TcMessage { header, attributes, .. }) = reply else {
                return None;
            };
            let queue = header.handle.minor.checked_sub(1).filter(|_| header.parent == PORT)?;
            attributes.into_iter().find_map(|attribute| {
                let TcAttribute::Stats(it) = attribute else { return None };
                let sent = Tally { packets: it.packets.into(), bytes: it.bytes };
                Some(QueueTally { queue, sent, dropped: it.drops.into() })
            })
        };
        let mut all: Vec<_> =
            self.request(request, NLM_F_DUMP).await?.into_iter().filter_map(tally).collect();
        all.sort_by_key(|it| it.queue);
        Ok(all)
    }

    async fn is_shaped_by_us(&self, index: u32) -> io::Result<bool> {
        let request = Message::GetQueueDiscipline(TcMessage::with_index(index as i32));
        let signature = |attributes: &[TcAttribute]| {
            let options = attributes.iter().find_map(|attribute| match attribute {
                TcAttribute::Options(options) => Some(emit(&options.as_slice())),
                _ => None,
            })?;
            let parameters = Attributes(&options).find(OPTIONS)?.value::<20>(QDISC_PARAMETERS)?;
            Some(bytemuck::cast::<_, [u32; 5]>(parameters)[1])
        };
        Ok(self.request(request, NLM_F_DUMP).await?.iter().any(|reply| {
            matches!(reply, Message::NewQueueDiscipline(TcMessage { header, attributes, .. })
                if (header.index, header.parent) == (index as i32, TcHandle::ROOT)
                    && signature(attributes) == Some(SIGNATURE))
        }))
    }

    async fn delete_root(&self, index: u32) -> io::Result<()> {
        let root = place(index, [TcHandle::ROOT, TcHandle::UNSPEC]);
        self.request(Message::DelQueueDiscipline(root), 0).await.map(drop)
    }

    async fn set_class(
        &self,
        index: u32,
        handles: [TcHandle; 2],
        queue: ShapedQueue,
        port: &Shaping,
    ) -> io::Result<()> {
        let ceiling = queue.max_rate.min(port.max_rate).max(1);
        let rate = queue.min_rate.max(port.longest_frame).min(ceiling);
        let ticks = |rate: u64| {
            let bytes = queue.burst.max(rate * BURST_MILLIS / 1000 + port.longest_frame);
            u32::try_from(u128::from(bytes) * 1_000_000_000 / u128::from(rate) / NANOS_PER_TICK)
                .unwrap_or(u32::MAX)
        };
        let mut parameters = Vec::new();
        for rate in [rate, ceiling] {
            parameters.extend([0, ETHERNET, 0, 0, 0, 0, 0, 0]);
            parameters.extend(u32::try_from(rate).unwrap_or(u32::MAX).to_ne_bytes());
        }
        let quantum = (rate / 10).min(MAX_QUANTUM).max(port.longest_frame) as u32;
        let rest = [ticks(rate), ticks(ceiling), quantum, 0, queue.priority.min(LOWEST_PRIORITY)];
        parameters.extend(bytemuck::bytes_of(&rest));
        let options = Builder::default().bytes(CLASS_PARAMETERS, &parameters);
        let options =
            options.bytes(RATE, &rate.to_ne_bytes()).bytes(CEILING, &ceiling.to_ne_bytes());
        let class = object(index, handles, "htb", options.finish());
        self.request(Message::NewTrafficClass(class), NLM_F_CREATE).await.map(drop)
    }
}

fn place(index: u32, [parent, handle]: [TcHandle; 2]) -> TcMessage {
    let mut message = TcMessage::with_index(index as i32);
    (message.header.parent, message.header.handle) = (parent, handle);
    message
}

fn object(index: u32, handles: [TcHandle; 2], kind: &str, options: Vec<u8>) -> TcMessage {
    let mut message = place(index, handles);
    message.attributes =
        vec![TcAttribute::Kind(kind.into()), TcAttribute::Other(DefaultNla::new(OPTIONS, options))];
    message
}
