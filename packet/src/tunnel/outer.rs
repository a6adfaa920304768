//! Tunnels whose Ethernet, IP and UDP headers we write and check ourselves.

use std::sync::atomic::{AtomicU16, Ordering};

use super::gre;
use super::header::{BadHeader, Header, Kind, flags};
use crate::fragment::DONT_FRAGMENT;
use crate::key::{self, TunnelFlags, eth_type};
use crate::layout::{
    ETHERNET_LEN, IPV4_ID, IPV4_LEN, IPV6_LEN, Layout, MAX_IP_LEN, Network, Transport, UDP_LEN,
    read16, write,
};
use crate::{Checksum, Key, Mac, Offload, Packet, Pool, TooLong, VlanLimit};

/// The dynamic range, from which RFC 7348 takes source ports.
const FIRST_SOURCE_PORT: u16 = 0xc000;

/// All the headers that go in front of a tunnelled frame, ready but for what varies by packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encapsulation {
    headers: Box<[u8]>,
    /// The layout of `headers`, with no inner frame.
    layout: Layout,
    flags: TunnelFlags,
}

impl Encapsulation {
    /// Takes the rest from the [`key::TUNNEL_WORDS`] of `tunnel`, over IPv6 if that is what its
    /// destination is.
    pub fn new(
        kind: Kind,
        dst_port: u16,
        eth_src: Mac,
        eth_dst: Mac,
        tunnel: &Key,
        options: &[u8],
    ) -> Self {
        let mut headers = [eth_dst.0, eth_src.0].concat();
        let (network, ip_header_len) = if tunnel.get(key::TUN_IPV6_DST) == 0 {
            append_ipv4(kind, tunnel, &mut headers);
            (Network::Ipv4, IPV4_LEN)
        } else {
            append_ipv6(kind, tunnel, &mut headers);
            (Network::Ipv6, IPV6_LEN)
        };
        let transport = if kind == Kind::Gre { Transport::Other } else { Transport::Udp };
        if transport == Transport::Udp {
            headers.extend([0, dst_port, 0, 0].map(u16::to_be_bytes).as_flattened());
        }
        kind.append_header(tunnel, options, &mut headers);
        let (l3, l3_len) = (ETHERNET_LEN, headers.len() - ETHERNET_LEN);
        let layout = Layout { network, transport, l3, ip_header_len, l3_len, ..Layout::default() };
        write_lengths(layout, &mut headers);
        Self { headers: headers.into(), layout, flags: flags(tunnel) }
    }

    /// The number of bytes that it adds to a frame.
    pub fn overhead(&self) -> usize {
        self.headers.len()
    }

    /// The header words of an encapsulated packet, with 0 for the source port.
    pub fn outer_key(&self) -> Key {
        let mut packet = Pool::default().copy_in(&self.headers);
        packet.extract(VlanLimit::One);
        packet.key
    }

    /// The Geneve or VXLAN header.
    pub(super) fn inside_udp(&self) -> Option<&[u8]> {
        (self.layout.transport == Transport::Udp)
            .then(|| &self.headers[self.layout.l4() + UDP_LEN..])
    }

    /// Makes `frame` begin with these headers. It stands for `count` packets, of the flow with that hash.
    pub(super) fn write(&self, frame: &mut [u8], flow_hash: u16, count: usize) {
        let layout = Layout { l3_len: frame.len() - self.layout.l3, ..self.layout };
        frame[..self.headers.len()].copy_from_slice(&self.headers);
        if layout.transport == Transport::Udp {
            write::<2>(frame, layout.l4(), FIRST_SOURCE_PORT | flow_hash);
        }
        if layout.network == Network::Ipv4 && !self.flags.contains(TunnelFlags::DONT_FRAGMENT) {
            write::<2>(frame, layout.l3 + IPV4_ID, next_ip_ids(count));
        }
        write_lengths(layout, frame);
    }
}

fn write_lengths(layout: Layout, headers: &mut [u8]) {
    match layout.transport {
        Transport::Udp => layout.write_lengths(headers),
        _ => layout.write_ip_length(headers),
    }
}

fn append_ipv4(kind: Kind, tunnel: &Key, out: &mut Vec<u8>) {
    let byte = |field| tunnel.get(field) as u8;
    let dont_fragment = u16::from(flags(tunnel).contains(TunnelFlags::DONT_FRAGMENT));
    out.extend(eth_type::IPV4.to_be_bytes());
    out.extend([0x45, byte(key::TUN_TOS), 0, 0, 0, 0]);
    out.extend((dont_fragment * DONT_FRAGMENT).to_be_bytes());
    out.extend([byte(key::TUN_TTL), kind.protocol(), 0, 0]);
    for address in [key::TUN_IPV4_SRC, key::TUN_IPV4_DST] {
        out.extend((tunnel.get(address) as u32).to_be_bytes());
    }
}

fn append_ipv6(kind: Kind, tunnel: &Key, out: &mut Vec<u8>) {
    out.extend(eth_type::IPV6.to_be_bytes());
    out.extend((6 << 28 | (tunnel.get(key::TUN_TOS) as u32) << 20).to_be_bytes());
    out.extend([0, 0, kind.protocol(), tunnel.get(key::TUN_TTL) as u8]);
    for address in [key::TUN_IPV6_SRC, key::TUN_IPV6_DST] {
        out.extend(tunnel.get(address).to_be_bytes());
    }
}

/// Tells apart the outer packets that a router may fragment. Returns the first of `count`.
fn next_ip_ids(count: usize) -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    NEXT.fetch_add(count as u16, Ordering::Relaxed)
}

impl Packet {
    /// Wraps this extracted frame, which must need no segmentation or fragmentation. It becomes
    /// the outer packet: extracted, untracked, and with no tunnel fields.
    pub fn encapsulate(&mut self, outer: &Encapsulation) -> Result<(), TooLong> {
        let layout = Layout { l3_len: outer.layout.l3_len + self.bytes().len(), ..outer.layout };
        if layout.l3_len > MAX_IP_LEN {
            return Err(TooLong);
        }
        self.finish_checksum();
        let flow_hash = self.flow_hash() as u16;
        self.insert(0, outer.headers.len())?;
        outer.write(self.bytes_mut(), flow_hash, 1);

        self.clear_metadata();
        self.extract_again();
        if layout.transport != Transport::Udp {
            gre::finish_checksum(&mut self.bytes_mut()[layout.l4()..], &[]);
        } else if outer.flags.contains(TunnelFlags::CHECKSUM) {
            self.finish_checksum_at(layout.l4(), Transport::Udp.checksum_offset());
        } else {
            write::<2>(self.bytes_mut(), layout.checksum_at(), 0u16);
        }
        self.offload = Offload { checksum: Checksum::Verified, segment_size: 0 };
        Ok(())
    }

    /// Unwraps this extracted packet. It becomes the inner frame: extracted, untracked, and
    /// with the outer headers in its tunnel fields. A frame that stands for several UDP packets
    /// must be segmented first.
    pub fn decapsulate(&mut self, kind: Kind) -> Result<(), BadHeader> {
        let (outer, inner_is_partial) = (self.layout, self.inner_is_partial());
        if self.is_several_datagrams() || !outer.is_ip() {
            return Err(BadHeader);
        }
        let (header, payload, has_checksum) = match kind {
            Kind::Gre => (Header::parse(kind, self.l4())?, outer.l4(), false),
            Kind::Geneve | Kind::Vxlan => self.check_datagram(kind)?,
        };

        self.queue = 0;
        self.clear_metadata();
        self.copy_outer_fields(has_checksum);
        self.truncate(outer.end());
        header.strip(self, payload);
        self.extract_again();
        if !inner_is_partial {
            self.offload.checksum = Checksum::Unverified;
            self.detect_partial_in(self.layout);
        }
        Ok(())
    }

    /// The tunnel header, its place, and whether the UDP header has a checksum.
    fn check_datagram(&mut self, kind: Kind) -> Result<(Header, usize, bool), BadHeader> {
        let (outer, udp) = (self.layout, self.l4());
        let payload = outer.payload(self.bytes()).filter(|_| outer.transport == Transport::Udp);
        let payload =
            payload.filter(|_| usize::from(read16(udp, 4)) == udp.len()).ok_or(BadHeader)?;
        let (header, has_checksum) = (Header::parse(kind, &udp[UDP_LEN..])?, read16(udp, 6) != 0);
        let is_sound =
            self.verify_checksum() || self.verify_with_inner_finished(payload + header.len);
        if is_sound { Ok((header, payload, has_checksum)) } else { Err(BadHeader) }
    }

    /// Whether this large tunnel packet stands for several outer datagrams. If not, it is the inner
    /// frame that is large, as when Linux sends over a veth, and it can be decapsulated whole.
    pub fn is_several_datagrams(&self) -> bool {
        self.offload.segment_size != 0 && !self.inner_is_partial()
    }

    pub(super) fn inner_is_partial(&self) -> bool {
        matches!(self.offload.checksum, Checksum::Partial { .. }) && !self.transport_is_partial()
    }

    /// Linux computes the outer checksum as if the inner one were finished. Over a veth nothing
    /// finishes it, and AF_XDP does not say so.
    #[cold]
    fn verify_with_inner_finished(&mut self, inner_at: usize) -> bool {
        let frame = &self.bytes()[inner_at..self.layout.end()];
        let inner = Layout::of(frame);
        if inner.looks_partial(frame) {
            self.finish_checksum_at(inner_at + inner.l4(), inner.transport.checksum_offset());
        }
        self.verify_checksum()
    }

    /// Conntrack, tunnel and reassembly state does not carry over to the inner or outer packet.
    pub(super) fn clear_metadata(&mut self) {
        self.key.0[key::CT_WORDS].fill(0);
        self.key.0[key::TUNNEL_WORDS].fill(0);
        self.tunnel_options.clear();
        (self.fragment_size, self.fragment_id) = (0, 0);
    }

    pub(super) fn copy_outer_fields(&mut self, has_checksum: bool) {
        let key = &mut self.key;
        key.set(key::TUN_IPV4_SRC, key.get(key::IPV4_SRC));
        key.set(key::TUN_IPV4_DST, key.get(key::IPV4_DST));
        key.set(key::TUN_IPV6_SRC, key.get(key::IPV6_SRC));
        key.set(key::TUN_IPV6_DST, key.get(key::IPV6_DST));
        key.set(key::TUN_TOS, key.get(key::IP_TOS));
        key.set(key::TUN_TTL, key.get(key::IP_TTL));
        key.set(key::TUN_FLAGS, (u16::from(has_checksum) * TunnelFlags::CHECKSUM.bits()).into());
    }
}
