//! A packet's way through the switch.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{Flow, Location, Table};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub bridge: String,
    /// In `ovs-ofctl`'s syntax. With a `frame`, only what is not in its headers counts.
    pub flow: String,
    pub frame: Option<Vec<u8>>,
    /// What a flow cannot say of the frame that is made from it.
    pub length: Option<u16>,
    pub icmp_id: u16,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trace {
    /// Every field of the packet as it came in.
    pub packet: String,
    /// In the order in which they begin.
    pub passes: Vec<Pass>,
    /// One for each copy of the packet, in the order in which they end.
    pub verdicts: Vec<Verdict>,
    /// Whether the trace was cut short because of its length.
    pub truncated: bool,
}

/// One run through the pipeline, up to where the data plane must look at the packet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pass {
    /// From 1.
    pub number: usize,
    /// The pass that led to it, and how.
    pub after: Option<(usize, String)>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// How deeply the step is nested in other lists of actions.
    pub depth: usize,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// The steps that follow are this bridge's.
    Bridge {
        name: String,
    },
    Lookup {
        table: Table,
        flow: Option<Flow>,
    },
    Action {
        action: String,
        changes: Vec<Change>,
        connection: Option<String>,
    },
    Remark {
        text: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub field: String,
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub pass: usize,
    #[serde(flatten)]
    pub fate: Outcome,
    /// How its headers and mark differ from those that came in.
    pub changes: Vec<Change>,
    /// The meters on its way, any of which drops it when traffic exceeds its rate.
    pub meters: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Outcome {
    Output {
        port: String,
        up: bool,
    },
    /// Handed to the host's UDP stack.
    Tunnel {
        port: String,
        remote: IpAddr,
        key: u64,
    },
    Controller,
    /// Kept by the switch, for good or until something else has happened.
    Kept {
        why: String,
    },
    Drop {
        reason: String,
        meaning: String,
        place: Option<Location>,
    },
}
