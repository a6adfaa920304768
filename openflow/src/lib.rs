//! OpenFlow and the Nicira extensions as values, bytes and text.
//!
//! Values belong to no protocol version: a version is named only to encode or decode them.

pub mod action;
mod error;
pub mod field;
#[cfg(feature = "generate")]
pub mod generate;
mod ids;
pub mod layout;
mod matching;
pub mod message;
pub mod text;
mod value;
pub mod wire;

pub use action::Action;
pub use error::{Error, ErrorCode, Result, WireCode};
pub use field::{Field, Prerequisite, Subfield};
pub use ids::{GroupId, MeterId, OfPort, PacketInReason, TableId, Version};
pub use matching::{Match, MatchBuilder, Term, TunnelMatch};
pub use text::{Names, ParseError};
pub use value::Value;
pub use wire::{Put, Reader};
