//! Large UDP frames whose datagrams are a tunnel's packets, so that many cross a device at the cost of one.

use super::datagram::unpack;
use super::header::Kind;
use super::outer::Encapsulation;
use crate::layout::{MAX_IP_LEN, Transport};
use crate::{Offload, Packet, Pool};

/// The most that every Linux takes in one frame.
const MAX_DATAGRAMS: usize = 64;

impl Packet {
    /// Wraps each segment of this large TCP frame, as [`Self::encapsulate`] would but always with an outer
    /// checksum, and puts them in as few frames as it can. `None` if they must go one by one.
    pub fn encapsulate_in_trains(
        &self,
        outer: &Encapsulation,
        pool: &mut Pool,
    ) -> Option<Vec<Box<Self>>> {
        let tunnel_header =
            outer.inside_udp().filter(|_| self.layout.transport == Transport::Tcp)?;
        let (start, stride) =
            (outer.overhead() - tunnel_header.len(), tunnel_header.len() + self.wire_len());
        let capacity =
            Some(MAX_DATAGRAMS.min((MAX_IP_LEN - start) / stride)).filter(|&it| it > 1)?;
        let mut segments = self.segments().ok()?.peekable();
        let (mut trains, mut headers) = (Vec::new(), tunnel_header.to_vec());
        while segments.peek().is_some() {
            let (mut train, mut end) = (pool.take_like(self, start + capacity * stride), start);
            for segment in segments.by_ref().take(capacity) {
                headers.truncate(tunnel_header.len());
                segment.append_headers(&mut headers);
                for bytes in [&headers, segment.payload] {
                    train.bytes_mut()[end..][..bytes.len()].copy_from_slice(bytes);
                    end += bytes.len();
                }
            }
            train.tail = train.head + end;
            outer.write(train.bytes_mut(), self.flow_hash() as u16, (end - start).div_ceil(stride));
            train.clear_metadata();
            train.extract_again();
            train.offload =
                Offload { checksum: train.layout.partial()?, segment_size: stride as u16 };
            trains.push(train);
        }
        Some(trains)
    }

    /// Emits the inner frames of this large UDP frame, as [`Self::decapsulate`] would give them but with
    /// consecutive TCP segments joined. Returns how many had a bad header, or `None` if it is no train.
    pub fn decapsulate_train(
        &self,
        kind: Kind,
        pool: &mut Pool,
        mut emit: impl FnMut(Box<Self>),
    ) -> Option<u64> {
        let is_train = self.is_several_datagrams()
            && self.layout.transport == Transport::Udp
            && self.suits_segmentation_offload();
        let datagrams = self.layout.payload(self.bytes()).filter(|_| is_train)?..self.layout.end();
        let mut outer = pool.take_like(self, 0);
        outer.clear_metadata();
        outer.copy_outer_fields(true);
        let stride = self.offload.segment_size.into();
        let bad = unpack(kind, &self.bytes()[datagrams], stride, &outer.key, pool, |mut frame| {
            frame.extract(self.vlan_limit);
            emit(frame);
        });
        pool.recycle(outer);
        Some(bad)
    }
}
