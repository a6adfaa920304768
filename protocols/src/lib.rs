//! The protocols that a switch speaks on its links, and those that it listens in on.
//!
//! Each is a state machine that owns no socket, thread, clock or lock. Its owner gives it frames and
//! the time, carries out its [`Effects`], and acts on its [`Status`]. A link is named by its interface.

pub mod bfd;
pub mod bond;
mod frame;
pub mod multicast;
pub mod spanning_tree;

use std::collections::BTreeSet;

use vswitch_packet::{Bits, Packet, Time};

/// One protocol, on one link or on several. In the frames that it makes, a source address of all zeros
/// stands for the interface's own.
pub trait LinkProtocol: Send {
    /// `settings` are those of the same protocol.
    fn reconfigure(&mut self, settings: &Settings, now: Time, effects: &mut Effects);

    /// The values that the key of each of its frames has, the most telling first. `None` if it has no frames.
    fn filter(&self) -> Option<Vec<(Bits, u128)>>;

    /// Takes a frame that passed the filter, and returns any answer that need not wait for the effects.
    fn handle_frame(
        &mut self,
        link: &str,
        frame: &Packet,
        now: Time,
        effects: &mut Effects,
    ) -> Option<Vec<u8>>;

    fn handle_timeout(&mut self, now: Time, effects: &mut Effects);

    /// Ignores a command that is for another protocol.
    fn handle_command(&mut self, _command: Command, _now: Time, _effects: &mut Effects) {}

    /// Whether [`Self::note_received`] is of any use to it.
    fn watches_traffic(&self) -> bool {
        false
    }

    /// Takes the count of all packets that its owner, an interface, has received.
    fn note_received(&mut self, _packets: u64, _now: Time, _effects: &mut Effects) {}

    /// Whether a tunnel marks its frames as control packets.
    fn is_oam(&self) -> bool {
        false
    }

    /// When [`Self::handle_timeout`] is next due.
    fn deadline(&self) -> Option<Time>;

    fn status(&self) -> Status;

    /// All but its settings, for a later process with the same clock.
    fn save(&self, now: Time) -> Vec<u8>;

    /// Goes on from what [`Self::save`] gave. Returns false, and changes nothing, if it is anything else
    /// or can no longer be trusted.
    #[must_use]
    fn restore(&mut self, saved: &[u8], now: Time, effects: &mut Effects) -> bool;
}

/// What a protocol asks of its owner.
#[derive(Debug, Default)]
pub struct Effects {
    /// Each with its link.
    pub frames: Vec<(String, Vec<u8>)>,
    /// Its status has changed, in more than counters and ages.
    pub has_news: bool,
    /// A link has stopped forwarding. No frame may leave until that is in effect, since one may promise it.
    pub has_blocked: bool,
    /// The links on which learned addresses no longer hold.
    pub stale_links: BTreeSet<String>,
    /// The same for the whole bridge.
    pub all_are_stale: bool,
}

/// What an operator can tell a protocol to do.
#[derive(Clone, Copy, Debug)]
pub enum Command<'a> {
    /// Enable or disable a bond's member, until its link next changes.
    SetEnabled(&'a str, bool),
    AnnounceTopologyChange,
    /// Overrule BFD, or with `None` no longer.
    ForceForwarding(Option<bool>),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Protocol {
    Bfd,
    Bond,
    SpanningTree,
}

impl Protocol {
    pub fn frame_name(self) -> &'static str {
        match self {
            Self::Bfd => "BFD",
            Self::Bond => "LACP",
            Self::SpanningTree => "STP",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Settings {
    Bfd(bfd::Spec),
    Bond(bond::Spec),
    SpanningTree(spanning_tree::Spec),
}

impl Settings {
    pub fn protocol(&self) -> Protocol {
        match self {
            Self::Bfd(_) => Protocol::Bfd,
            Self::Bond(_) => Protocol::Bond,
            Self::SpanningTree(_) => Protocol::SpanningTree,
        }
    }

    /// `owner` is the interface, port or bridge that the settings are of.
    pub fn start(&self, owner: &str, now: Time, effects: &mut Effects) -> Box<dyn LinkProtocol> {
        let mut protocol: Box<dyn LinkProtocol> = match self {
            Self::Bfd(spec) => Box::new(bfd::Bfd::new(owner, *spec)),
            Self::Bond(_) => Box::<bond::Bond>::default(),
            Self::SpanningTree(spec) => Box::new(spanning_tree::Tree::new(spec.bridge)),
        };
        protocol.reconfigure(self, now, effects);
        protocol
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Bfd(bfd::Status),
    Bond(bond::Status),
    SpanningTree(spanning_tree::Status),
}

fn save(state: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(state).expect("a protocol's state fits in memory")
}
