//! Showing an operator what the switch does with packets.

mod capture;
mod compose;
mod datapath_flow;
mod drops;
mod history;
mod listing;
mod overview;
mod packet_trace;
mod simulate;
mod steps;
mod trace;

pub use self::capture::{Capture, CaptureError};
pub use self::compose::Payload;
pub use self::datapath_flow::frame_of_flow;
pub use self::drops::drops;
pub use self::history::history;
pub use self::listing::{MegaflowQuery, bridge_flows, megaflows};
pub use self::overview::{Sampler, overview, shortcut};
pub use self::packet_trace::trace_packet;
pub use self::trace::{TraceError, TraceRequest, TracedPacket, trace};
