//! The Ethernet framing of LACP and spanning tree.

use vswitch_packet::Mac;
use vswitch_packet::key::eth_type;

const MACS_LEN: usize = 12;
const MIN_LEN: usize = 60;

/// A frame from the interface's own address. `kind` is a type, or for 802.3 a length.
pub(crate) fn build(destination: Mac, kind: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = [&destination.0[..], &[0; 6], &kind.to_be_bytes(), payload].concat();
    frame.resize(frame.len().max(MIN_LEN), 0);
    frame
}

/// The type or length that follows any VLAN tags, and the rest.
pub(crate) fn split(frame: &[u8]) -> Option<(u16, &[u8])> {
    let mut rest = frame.get(MACS_LEN..)?;
    loop {
        let (&kind, payload) = rest.split_first_chunk()?;
        match u16::from_be_bytes(kind) {
            eth_type::VLAN | eth_type::QINQ => rest = payload.get(2..)?,
            kind => return Some((kind, payload)),
        }
    }
}
