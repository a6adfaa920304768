//! Actions and instructions, as one flat list.
//!
//! A list keeps just enough of how it was spelled to be dumped as it was written, in any version.

mod check;
mod code;
mod controller;
mod copy;
mod ct;
mod encap;
mod hash;
mod header;
mod instruction;
mod learn;
mod nat;
mod output;
mod pipeline;
mod sample;
mod set;
mod stored;
mod structure;
mod text;
mod wire;

pub use check::{check, least_version};
pub use controller::Controller;
pub use ct::{Ct, Zone};
pub use encap::PacketType;
pub use hash::{Bundle, BundleAlgorithm, HashFields, Multipath, MultipathAlgorithm};
pub use instruction::{decode_instructions, encode_instructions};
pub use learn::{Learn, LearnSource, LearnSpec, LearnTarget};
pub use nat::{Nat, NatFlags};
pub use sample::{Sample, SampleDirection};
pub use set::{SetField, Spelling};
pub use stored::{decode_stored, encode_stored};
pub use structure::check_list;
pub use text::{display, parse};
pub use wire::{decode_list, encode_list};

use crate::{
    Field, GroupId, MeterId, OfPort, Result, Subfield, TableId, error::ensure, matching::option_len,
};

/// How deep lists may lie within lists.
pub const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// `max_len` matters only for [`OfPort::CONTROLLER`].
    Output {
        port: OfPort,
        max_len: u16,
    },
    /// Output to the port whose 16-bit number is in a field.
    OutputField {
        src: Subfield,
        max_len: u16,
    },
    /// Output the first `max_len` bytes of the packet.
    OutputTruncated {
        port: OfPort,
        max_len: u32,
    },
    Enqueue {
        port: OfPort,
        queue: u32,
    },
    SetQueue(u32),
    PopQueue,
    Group(GroupId),
    Controller(Box<Controller>),
    Sample(Sample),

    SetField(Box<SetField>),
    /// `onf`: it came as the ONF's extension, and is dumped as that before OpenFlow 1.5.
    Move {
        src: Subfield,
        dst: Subfield,
        onf: bool,
    },
    Push(Subfield),
    Pop(Subfield),
    /// Sets a port of TCP, UDP or SCTP. `field` is the one that [`check`] found the match to imply.
    ModTpSrc {
        port: u16,
        field: Option<Field>,
    },
    ModTpDst {
        port: u16,
        field: Option<Field>,
    },

    /// An untagged packet gains a tag if `push`, and is otherwise left alone. `tagged` says that
    /// [`check`] found that the packet must have a tag by now.
    ModVlanVid {
        vid: u16,
        push: bool,
        tagged: bool,
    },
    ModVlanPcp {
        pcp: u8,
        push: bool,
        tagged: bool,
    },
    /// Holds the tag's Ethernet type.
    PushVlan(u16),
    PopVlan,
    /// OpenFlow 1.0's name for `PopVlan`.
    StripVlan,
    /// Holds the packet's new Ethernet type.
    PushMpls(u16),
    PopMpls(u16),
    /// Holds the ids of the controllers to tell of an expired TTL; none means id 0.
    DecTtl(Box<[u16]>),
    DecMplsTtl,
    /// From the outermost MPLS label to the header behind it.
    CopyTtlIn,
    CopyTtlOut,
    PushPbb,
    PopPbb,
    /// Holds the type of the header that it adds.
    Encap(PacketType),
    /// Holds the type of what is left.
    Decap(PacketType),
    /// Takes away a Geneve option.
    DeleteField(Field),

    /// Looks up `table` (or the current one) as if the packet came from `port` (unless `IN_PORT`),
    /// and with its connection's original addresses and ports if `ct`.
    Resubmit {
        port: OfPort,
        table: Option<TableId>,
        ct: bool,
    },
    Clone(Box<[Action]>),
    Exit,
    /// `clause` counts from 0.
    Conjunction {
        id: u32,
        clause: u8,
        clauses: u8,
    },
    /// Sets the one bit of `dst` to whether the packet is longer than `len`.
    CheckPktLarger {
        len: u16,
        dst: Subfield,
    },
    Note(Box<[u8]>),

    Ct(Box<Ct>),
    /// Only inside [`Ct::actions`].
    Nat(Box<Nat>),
    CtClear,
    Learn(Box<Learn>),
    /// A zero leaves that timeout alone.
    FinTimeout {
        idle: u16,
        hard: u16,
    },
    Multipath(Multipath),
    Bundle(Box<Bundle>),

    /// An instruction until OpenFlow 1.4, and an action in 1.5.
    Meter(MeterId),
    ClearActions,
    WriteActions(Box<[Action]>),
    WriteMetadata {
        value: u64,
        mask: u64,
    },
    GotoTable(TableId),
}

const _: () = assert!(size_of::<Action>() <= 32);

impl Action {
    /// Output to `port`, of the whole packet if that is the controller.
    pub const fn output(port: OfPort) -> Self {
        let max_len = if port.0 == OfPort::CONTROLLER.0 { u16::MAX } else { 0 };
        Self::Output { port, max_len }
    }

    /// The actions directly inside this one.
    pub fn nested(&self) -> &[Self] {
        match self {
            Self::Clone(actions) | Self::WriteActions(actions) => actions,
            Self::Ct(ct) => &ct.actions,
            _ => &[],
        }
    }

    fn nested_mut(&mut self) -> &mut [Self] {
        match self {
            Self::Clone(actions) | Self::WriteActions(actions) => actions,
            Self::Ct(ct) => &mut ct.actions,
            _ => &mut [],
        }
    }

    /// The bits that the action names as a source.
    pub fn sources(&self) -> Vec<Subfield> {
        match self {
            Self::OutputField { src, .. } | Self::Move { src, .. } | Self::Push(src) => vec![*src],
            Self::Ct(ct) => match ct.zone {
                Zone::Field(src) => vec![src],
                Zone::Number(_) => vec![],
            },
            Self::Learn(learn) => learn.specs.iter().filter_map(LearnSpec::source_field).collect(),
            _ => vec![],
        }
    }

    /// The bits that the action names as its destination.
    pub fn destination(&self) -> Option<Subfield> {
        match self {
            Self::SetField(set) => Some(set.destination()),
            Self::Move { dst, .. } | Self::Pop(dst) | Self::CheckPktLarger { dst, .. } => {
                Some(*dst)
            }
            Self::DeleteField(field) => Some(Subfield { len: 1, ..field.whole() }),
            Self::Multipath(multipath) => Some(multipath.dst),
            Self::Bundle(bundle) => bundle.dst,
            Self::Learn(learn) => learn.result,
            _ => None,
        }
    }
}

/// Every action of a list, each followed by those nested in it.
pub fn walk(actions: &[Action]) -> impl Iterator<Item = &Action> {
    let (mut current, mut outer) = (actions.iter(), Vec::new());
    std::iter::from_fn(move || {
        loop {
            let Some(action) = current.next() else {
                current = outer.pop()?;
                continue;
            };
            if !action.nested().is_empty() {
                outer.push(std::mem::replace(&mut current, action.nested().iter()));
            }
            return Some(action);
        }
    })
}

/// Every part of a field that a list names, at any depth and in the flows that it learns.
pub fn subfields(actions: &[Action]) -> impl Iterator<Item = Subfield> {
    walk(actions).flat_map(|action| {
        let specs = if let Action::Learn(learn) = action { &learn.specs[..] } else { &[] };
        let learned = specs.iter().filter_map(LearnSpec::target_field);
        action.sources().into_iter().chain(action.destination()).chain(learned)
    })
}

/// Checks `tun_metadata` fields against the lengths that the TLV table gives, by index, and cuts
/// the constants for them to those lengths.
pub fn fit_tunnel_options(
    actions: &mut [Action],
    len_of: &impl Fn(u8) -> Option<usize>,
) -> Result<()> {
    for bits in subfields(actions) {
        if let Field::TunMetadata(index) = bits.field {
            let len = option_len(index, len_of)?;
            let fits = usize::from(bits.offset + bits.len) <= len * 8;
            ensure!(fits, OFPBAC_BAD_SET_LEN, "{bits} goes beyond the option's {len} bytes");
        }
    }
    let mut lists = vec![actions];
    while let Some(list) = lists.pop() {
        for action in list {
            if let Action::SetField(set) = action
                && let Field::TunMetadata(index) = set.field
            {
                let len = option_len(index, len_of)?;
                (set.value, set.mask) = (set.value.resized(len), set.mask.resized(len));
            }
            lists.push(action.nested_mut());
        }
    }
    Ok(())
}
