//! The ways to move frames, one folder each.

pub(crate) mod afpacket;
pub(crate) mod afxdp;
mod link_probe;
mod packet_socket;
pub(crate) mod tunnel;
pub(crate) mod vhost;
mod vnet;
