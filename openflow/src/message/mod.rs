//! OpenFlow messages as version-free values, and their wire and text forms.
//!
//! A connection starts with [`encode_hello`] and [`negotiate`], which yields a [`Codec`]. From then
//! on [`frame`] cuts the stream into messages, and the codec turns them into values and back. It
//! settles every difference between versions, so the switch never asks which one is spoken. It
//! also refuses whatever is wrong regardless of the switch's state, with the error that OVS gives.

mod async_config;
mod bundle;
mod client;
mod codec;
mod conntrack;
mod counts;
mod error;
mod flow;
mod flow_removed;
mod flow_stats;
mod forwarded;
mod group;
mod group_stats;
mod group_wire;
mod header;
mod hello;
mod ipfix;
mod matching;
mod meter;
mod monitor;
mod multipart;
mod oxs;
mod packet;
mod port;
mod port_stats;
mod queue;
mod role;
mod server;
mod switch;
mod table;
mod table_features;
mod table_stats;
pub mod text;
mod tlv;
mod wire;

pub use async_config::{AsyncConfig, AsyncUpdate};
pub use bundle::{BundleAdd, BundleCommand, BundleControl, BundleFlags, Change};
pub use codec::{Codec, FlowEncoding, FormatRequest, PacketInFormat};
pub use conntrack::{CtFlush, CtTupleFilter};
pub use counts::Counts;
pub use error::ErrorMessage;
pub use flow::{FlowCommand, FlowFilter, FlowFlags, FlowMod};
pub use flow_removed::{FlowRemoved, RemovalReason};
pub use flow_stats::{Aggregate, FlowStats};
pub use forwarded::{Forwarded, ForwardedRequest};
pub use group::{Bucket, BucketPosition, Group, GroupMod, GroupType, Selection, has_bucket_ids};
pub use group_stats::GroupStats;
pub use header::{MAX_LEN, Xid, frame};
pub use hello::{Versions, encode_hello, encode_hello_failure, negotiate};
pub use ipfix::IpfixStats;
pub use matching::CookieFilter;
pub use meter::{Band, Meter, MeterFeatures, MeterFlags, MeterMod, MeterStats};
pub use monitor::{FlowEvent, FlowUpdate, Monitor, MonitorFlags, MonitorMod};
pub use packet::{PacketIn, PacketOut};
pub use port::{Link, LinkModes, PortChange, PortConfig, PortDesc, PortMod, PortState, PortStatus};
pub use port_stats::{EthernetErrors, PortStats, Traffic};
pub use queue::{Queue, QueueUsage};
pub use role::{Role, RoleRequest, RoleStatus};
pub use server::ReplyTo;
pub use switch::{Capabilities, Description, Features, FragmentHandling, SwitchConfig};
pub use table::{TableConfig, TableDesc, TableMiss, TableMod, TableStatus, Vacancy, VacancyEvent};
pub use table_features::{TableFeatures, TableFeaturesRequest};
pub use table_stats::TableStats;
pub use tlv::{TLV_FIELDS, TlvMapping, TlvMod};

use crate::{GroupId, MeterId, OfPort};

/// How many tables a controller can use.
pub const TABLE_COUNT: u8 = 254;

/// What a controller sends. Where a request names an `Option`, `None` means all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// A hello after the first, which means nothing.
    Hello,
    Echo(Vec<u8>),
    EchoReply(Vec<u8>),
    /// Never answer this, or two peers could exchange errors for ever.
    Error(ErrorMessage),
    Barrier,

    /// For [`Codec::apply`].
    SetDialect(FormatRequest),
    SetConfig(SwitchConfig),
    SetControllerId(u16),
    SetAsync(AsyncUpdate),
    Role(RoleRequest),

    Change(Change),
    BundleControl(BundleControl),
    BundleAdd(BundleAdd),
    MeterMod(MeterMod),
    TableMod(TableMod),
    TlvMod(TlvMod),
    CtFlush(CtFlush),
    Resume(PacketIn),
    /// With `more`, further parts follow. Answer the last with [`Codec::encode_flow_updates`].
    Monitor {
        changes: Vec<MonitorMod>,
        more: bool,
    },
    CancelMonitor(u32),

    // Each of these is answered by the `Reply` of the same name.
    Features,
    Config,
    Async,
    Description,
    Flows(FlowFilter),
    Aggregate(FlowFilter),
    TableStats,
    TableDescs,
    TableFeatures(TableFeaturesRequest),
    PortStats(Option<OfPort>),
    PortDescs(Option<OfPort>),
    GroupStats(Option<GroupId>),
    Groups(Option<GroupId>),
    GroupFeatures,
    MeterStats(Option<MeterId>),
    Meters(Option<MeterId>),
    MeterFeatures,
    TlvTable,
    /// Those of the bridge's own exporter, or else of its collector sets.
    IpfixStats {
        of_bridge: bool,
    },
    /// The counters or the configuration of queues.
    Queues {
        port: Option<OfPort>,
        queue: Option<u32>,
    },
}

/// What a switch answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Echo(Vec<u8>),
    Barrier,
    Role(RoleStatus),
    BundleControl(BundleControl),
    Features(Features),
    Config(SwitchConfig),
    Async(AsyncConfig),
    Description(Description),
    /// A switch with many uses [`Codec::encode_flows`].
    Flows(Vec<FlowStats<'static>>),
    Aggregate(Aggregate),
    TableStats(Vec<TableStats>),
    TableDescs(Vec<TableDesc>),
    TableFeatures(Vec<TableFeatures>),
    PortStats(Vec<PortStats>),
    PortDescs(Vec<PortDesc>),
    GroupStats(Vec<GroupStats>),
    Groups(Vec<Group>),
    /// Every type and action, with weights, liveness and chaining.
    GroupFeatures,
    MeterStats(Vec<MeterStats>),
    Meters(Vec<Meter>),
    MeterFeatures(MeterFeatures),
    TlvTable(Vec<TlvMapping>),
    IpfixStats(Vec<IpfixStats>),
    /// With the port that was asked about.
    Queues {
        port: Option<OfPort>,
        queues: Vec<Queue>,
    },
}

/// What a switch sends unasked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    PacketIn(PacketIn),
    FlowRemoved(FlowRemoved),
    PortStatus(PortStatus),
    RoleStatus(RoleStatus),
    TableStatus(TableStatus),
    Forwarded(Box<Forwarded>),
}

/// Anything that a switch sends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FromSwitch {
    /// With `more`, further parts of the same reply follow.
    Reply {
        reply: Reply,
        more: bool,
    },
    Event(Event),
    Error(ErrorMessage),
    Echo(Vec<u8>),
}
