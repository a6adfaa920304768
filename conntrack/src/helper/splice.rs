//! Bringing a TCP segment into line with the edits of its connection.

use vswitch_packet::{Checksum, Packet, Pool, checksum};

use crate::CommitError;
use crate::entry::Stream;
use crate::ip::{IPV4_CHECKSUM, IPV6_LEN};
use crate::tcp::{Kind, Segment};

const SEQ: usize = 4;
const ACK: usize = 8;
const CHECKSUM: usize = 16;

/// `own` is the stream that the segment is part of, and `other` the one that it acknowledges.
pub fn apply(
    packet: &mut Packet,
    kind: Kind,
    ipv6: bool,
    own: &Stream,
    other: &Stream,
) -> Result<(), CommitError> {
    if own.is_unedited() && other.is_unedited() {
        return Ok(());
    }
    let l4 = packet.l4_offset().expect("a tracked packet is IP");
    let partial = Checksum::Partial { start: l4 as u16, offset: CHECKSUM as u16 };
    if packet.offload.checksum != partial {
        packet.finish_checksum();
    }
    let old = packet.l4();
    let mut new = edited(&Segment::new(kind, old), own, other);
    let (old_len, new_len) = (old.len() as u64, new.len() as u64);
    let sums = [checksum::sum(old) + old_len, checksum::sum(&new) + new_len];
    update(&mut new, CHECKSUM, |field| match packet.offload.checksum == partial {
        // The field has the sum of the pseudo-header, in which only the length changes.
        true => !checksum::update(!field, old_len, new_len),
        false => checksum::update(field, sums[0], sums[1]),
    });
    if new_len != old_len {
        resize(packet, ipv6, new.len()).ok_or(CommitError::NatExhausted)?;
    }
    packet.bytes_mut()[l4..][..new.len()].copy_from_slice(&new);
    packet.extract_again();
    Ok(())
}

fn edited(segment: &Segment, own: &Stream, other: &Stream) -> Vec<u8> {
    let mut new = segment.header().to_vec();
    let mut renumber =
        |at: usize, number: u32| new[at..at + 4].copy_from_slice(&number.to_be_bytes());
    renumber(SEQ, own.as_received(segment.seq()));
    for (at, ack) in segment.ack().map(|ack| (ACK, ack)).into_iter().chain(segment.sack_edges()) {
        renumber(at, other.as_sent(ack));
    }
    own.write_edited(segment.seq(), segment.payload(), &mut new);
    new
}

/// Leaves `len` bytes after the IP header for the caller to fill, unless that is too many.
fn resize(packet: &mut Packet, ipv6: bool, len: usize) -> Option<()> {
    let (l3, l4) = (packet.l3_offset()?, packet.l4_offset()?);
    let (length_at, uncounted) = if ipv6 { (l3 + 4, IPV6_LEN) } else { (l3 + 2, 0) };
    let length = |len: usize| u16::try_from(l4 - l3 - uncounted + len).ok();
    let (old, new) = (length(packet.l4().len())?, length(len)?);
    if l4 + len > Pool::MAX_FRAME {
        return None;
    }
    let mut resized = Pool::default().take_like(packet, l4 + len);
    let frame = resized.bytes_mut();
    frame[..l4].copy_from_slice(&packet.bytes()[..l4]);
    update(frame, length_at, |_| new);
    if !ipv6 {
        update(frame, l3 + IPV4_CHECKSUM, |field| checksum::update(field, old.into(), new.into()));
    }
    resized.offload = packet.offload;
    (resized.fragment_size, resized.fragment_id) = (packet.fragment_size, packet.fragment_id);
    *packet = *resized;
    Some(())
}

fn update(bytes: &mut [u8], at: usize, change: impl FnOnce(u16) -> u16) {
    let field = bytes[at..].first_chunk_mut().expect("the field is in a header that was checked");
    *field = change(u16::from_be_bytes(*field)).to_be_bytes();
}
