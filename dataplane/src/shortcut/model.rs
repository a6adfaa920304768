//! What the kernel does with the table, in Rust: for dummy ports, and to test the kernel's side against.
//!
//! It has no tickets, since its caller lets the engine finish each frame before it gives the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use vswitch_packet::key::ip_proto;
use vswitch_packet::{Clock, Time, checksum};

use super::headers::{
    ETHERNET_LEN, Headers, MACS_LEN, TCP_FLAGS_SHIFT, TOS_SHIFT, TTL_SHIFT, number,
};
use super::recipe::Recipe;
use super::table::{Entrance, Memory, Table};

const TCP_FIN_OR_RST: u64 = 0x05 << TCP_FLAGS_SHIFT;

pub struct Model(pub Arc<Table>);

impl Model {
    /// A table of `slots` in ordinary memory, which takes a flow at its first packet.
    pub fn new(slots: usize, clock: Arc<Clock>) -> Self {
        let buckets = (0..Table::BUCKET_ENTRIES).map(|_| AtomicU32::new(0)).collect();
        let slots = (0..slots * Table::SLOT_SIZE / 8).map(|_| AtomicU64::new(0)).collect();
        Self(Table::new(Heap { buckets, slots, clock }, 1))
    }

    /// If `frame` takes the shortcut, counts it, and returns the device that it goes to and as what.
    pub fn forward(&self, entrance: Entrance, frame: &[u8]) -> Option<(u32, Vec<u8>)> {
        let headers = Headers::parse(frame, 0)?;
        let slot = self.0.find(entrance, &headers)?;
        let recipe = Some(slot.recipe()).filter(|recipe| recipe.before == headers.flow)?;
        if !recipe.admits(&headers) {
            if headers.details & TCP_FIN_OR_RST != 0 {
                slot.turn_off();
            }
            return None;
        }
        let untagged = &frame[MACS_LEN + headers.flow.tag_len()..];
        slot.count(MACS_LEN + untagged.len());
        let (macs, tag) = (&recipe.after.macs, &recipe.after.tag[..recipe.after.tag_len()]);
        let mut frame = [macs, tag, untagged].concat();
        rewrite_ip(&recipe, &mut frame[ETHERNET_LEN + tag.len()..]);
        Some((recipe.device, frame))
    }
}

fn rewrite_ip(recipe: &Recipe, ip: &mut [u8]) {
    let (after, change) = (recipe.after, recipe.details_change);
    let [of_header, of_addresses, of_ports] = recipe.sum_changes.map(u16::from_be_bytes);
    let (header, transport) = ip.split_at_mut(after.ip_header_len());
    if after.is_ipv6 == 0 {
        header[1] ^= (change >> TOS_SHIFT) as u8;
        header[8] ^= (change >> TTL_SHIFT) as u8;
        header[12..].copy_from_slice(&after.addresses[..8]);
        update_checksum(&mut header[10..12], of_header);
    } else {
        header.iter_mut().zip((change as u32).to_be_bytes()).for_each(|(byte, bits)| *byte ^= bits);
        header[7] ^= (change >> TTL_SHIFT) as u8;
        header[8..].copy_from_slice(&after.addresses);
    }
    if after.has_ports() {
        transport[..4].copy_from_slice(&after.ports);
    }
    let change = checksum::fold(u64::from(of_addresses) + u64::from(of_ports));
    match after.protocol {
        ip_proto::TCP => update_checksum(&mut transport[16..18], change),
        ip_proto::UDP if number(transport, 6) == 0 => {}
        ip_proto::UDP => {
            update_checksum(&mut transport[6..8], change);
            if number(transport, 6) == 0 {
                transport[6..8].fill(0xff);
            }
        }
        _ => update_checksum(&mut transport[2..4], change),
    }
}

fn update_checksum(field: &mut [u8], change: u16) {
    if change != 0 {
        let sum = checksum::fold(u64::from(!number(field, 0)) + u64::from(change));
        field.copy_from_slice(&(!sum).to_be_bytes());
    }
}

struct Heap {
    buckets: Box<[AtomicU32]>,
    slots: Box<[AtomicU64]>,
    clock: Arc<Clock>,
}

impl Memory for Heap {
    fn buckets(&self) -> &[AtomicU32] {
        &self.buckets
    }

    fn slots(&self) -> &[AtomicU64] {
        &self.slots
    }

    fn now(&self) -> Duration {
        self.clock.now() - Time(0)
    }
}
