//! Matches as lists of NXM or OXM entries.

use std::sync::LazyLock;

use vswitch_packet::key;

use super::{Match, PRESENT};
use crate::{
    ErrorCode, Field, Prerequisite, Put, Reader, Result, Value, Version,
    error::ensure,
    field::{Class, Entry, Header},
    layout,
    wire::BufMut,
};

const MATCH_TYPE_OXM: u16 = 1;
const NXM_COOKIE: u8 = 30;
const OXM_PACKET_TYPE: u8 = 44;

/// The fields that follow the VLAN, in the order in which they are sent: prerequisites first.
const NETWORK_FIELDS: [Field; 38] = {
    use Field::*;
    [
        PbbIsid,
        PbbUca,
        MplsTc,
        MplsBos,
        MplsTtl,
        MplsLabel,
        Ipv4Src,
        Ipv4Dst,
        Ipv6Src,
        Ipv6Dst,
        IpFrag,
        IpDscp,
        IpEcn,
        IpTtl,
        Ipv6Label,
        Ipv6Exthdr,
        IpProto,
        TcpSrc,
        TcpDst,
        TcpFlags,
        UdpSrc,
        UdpDst,
        SctpSrc,
        SctpDst,
        IcmpType,
        IcmpCode,
        Icmpv6Type,
        Icmpv6Code,
        NdReserved,
        NdTarget,
        NdOptionsType,
        NdSll,
        NdTll,
        ArpOp,
        ArpSpa,
        ArpTpa,
        ArpSha,
        ArpTha,
    ]
};

/// A bit for each word of the flow.
type WordSet = u128;
const _: () = assert!(layout::WORDS <= WordSet::BITS as usize);

/// The fields that are sent before the tunnel's options, and after. Each has the words that it lies in,
/// since a match uses few, and asking it for every field would be most of the cost of encoding.
type Order = [Vec<(Field, WordSet)>; 2];

static NXM_ORDER: LazyLock<Order> = LazyLock::new(|| order(None));
static OXM_ORDER: LazyLock<Order> = LazyLock::new(|| order(Some(Version::V13)));
static OXM_15_ORDER: LazyLock<Order> = LazyLock::new(|| order(Some(Version::V15)));

fn order(oxm: Option<Version>) -> Order {
    use Field::*;
    let in_port = if oxm.is_some() { InPortOxm } else { InPort };
    let network =
        NETWORK_FIELDS.map(|field| if field == IpDscp && oxm.is_none() { IpTos } else { field });
    let (register, registers): (fn(u8) -> Field, _) =
        if oxm >= Some(Version::V15) { (Xreg, layout::REGS / 2) } else { (Reg, layout::REGS) };
    let before =
        [ConjId, in_port, ActsetOutput, EthSrc, EthDst, EthType, VlanTci, VlanVid, VlanPcp]
            .into_iter()
            .chain(network)
            .chain([
                TunId,
                TunFlags,
                TunSrc,
                TunDst,
                TunIpv6Src,
                TunIpv6Dst,
                TunGbpId,
                TunGbpFlags,
            ]);
    let after = (0..registers)
        .map(register)
        .chain([PktMark, CtState, CtZone, CtMark, CtLabel, CtNwSrc, CtNwDst])
        .chain([CtIpv6Src, CtIpv6Dst, CtNwProto, CtTpSrc, CtTpDst, Metadata]);
    let with_words = |field: Field| {
        let bits = field.bits()?;
        let [first, second] = bits.place(u128::MAX).map(|span| WordSet::from(span != 0));
        Some((field, (first | second << 1) << bits.word()))
    };
    [before.filter_map(with_words).collect(), after.filter_map(with_words).collect()]
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Strict,
    /// For a packet's metadata: unknown fields are skipped, and prerequisites are not needed.
    Loose,
}

impl Match {
    /// What the match asks of `field`, if it asks anything under that name.
    pub fn entry(&self, field: Field) -> Option<Entry> {
        if let Field::TunMetadata(index) = field {
            let option = self.option(index)?.clone();
            return Some(Entry { field, value: option.value, mask: option.mask });
        }
        let (value, mask) = self.get(field.bits()?);
        let (value, mask) = (value & field.own_bits(), mask & field.own_bits());
        if mask == 0 || !self.owns_its_bits(field) {
            return None;
        }
        // These two keep their masks, so that flags added later stay wildcards.
        let open_ended = matches!(field, Field::CtState | Field::TunFlags);
        let exact = !field.is_maskable() || mask == field.own_bits() && !open_ended;
        let entry = Entry::number(field, value);
        Some(if exact {
            entry
        } else {
            Entry { mask: Value::from_u128(mask, field.bytes()), ..entry }
        })
    }

    /// Whether `field`, and not another that shares its place in the flow, is the one meant.
    fn owns_its_bits(&self, field: Field) -> bool {
        let is_ipv6 = |bits| self.implies(Prerequisite::Ipv6) || self.get(bits).1 >> 32 != 0;
        match field {
            Field::CtNwSrc => !is_ipv6(key::CT_IPV6_SRC),
            Field::CtNwDst => !is_ipv6(key::CT_IPV6_DST),
            Field::CtIpv6Src => is_ipv6(key::CT_IPV6_SRC),
            Field::CtIpv6Dst => is_ipv6(key::CT_IPV6_DST),
            Field::CtNwProto | Field::CtTpSrc | Field::CtTpDst => true,
            _ => self.implies(field.prerequisite()),
        }
    }

    /// The match field by field, as OpenFlow 1.3 has it.
    pub fn fields(&self) -> Vec<Entry> {
        self.entries(Some(Version::V13))
    }

    /// The entries of OXM in a version, or of NXM.
    fn entries(&self, oxm: Option<Version>) -> Vec<Entry> {
        // OXM can match a priority only after a tag's presence, which a match on bits of the id may leave out.
        let (tci, tci_mask) = self.get(key::VLAN_TCI);
        let has_parts = tci & PRESENT != 0 || tci & 0xfff == 0 || tci_mask >> 13 == 0;
        let has_whole_tag = oxm.is_none() || !has_parts;
        let order = match oxm {
            None => &NXM_ORDER,
            Some(Version::V15) => &OXM_15_ORDER,
            Some(_) => &OXM_ORDER,
        };
        let used = self.terms.iter().fold(0, |words, term| words | 1 << term.word);
        let is_sent = |&&(field, words): &&(Field, WordSet)| match field {
            _ if words & used == 0 => false,
            Field::VlanTci => has_whole_tag,
            Field::VlanVid | Field::VlanPcp => !has_whole_tag,
            _ => true,
        };
        let [before, after] = order.each_ref().map(|it| it.iter().filter(is_sent).map(|it| it.0));
        let options = self.options.iter().map(|option| Field::TunMetadata(option.index));
        before.chain(options).chain(after).filter_map(|field| self.entry(field)).collect()
    }

    /// Writes an `ofp_match`: a header, OXM entries and padding.
    pub fn encode_oxm(&self, version: Version, out: &mut Vec<u8>) {
        out.put_property(MATCH_TYPE_OXM, |out| self.encode_entries(version, out));
    }

    /// Writes bare OXM entries.
    pub fn encode_entries(&self, version: Version, out: &mut Vec<u8>) {
        self.entries(Some(version)).iter().for_each(|entry| entry.encode(version, out));
    }

    /// Writes bare NXM entries.
    pub fn encode_nxm(&self, out: &mut Vec<u8>) {
        self.entries(None).iter().for_each(|entry| entry.encode(Version::V10, out));
    }

    /// Like [`Self::encode_nxm`], and then the entry that selects flows by cookie.
    pub fn encode_nxm_with_cookie(&self, cookie: u64, mask: u64, out: &mut Vec<u8>) {
        self.encode_nxm(out);
        if mask != 0 {
            Header::new(Class::NxmNx, NXM_COOKIE, mask != u64::MAX, 8).encode(out);
            out.put_u64(cookie & mask);
            if mask != u64::MAX {
                out.put_u64(mask);
            }
        }
    }

    pub fn decode_oxm(body: &mut Reader) -> Result<Self> {
        decode(oxm_entries(body)?, Mode::Strict, None)
    }

    /// Reads a packet's metadata: unknown fields are skipped, and prerequisites are not needed.
    pub fn decode_oxm_loose(body: &mut Reader) -> Result<Self> {
        decode(oxm_entries(body)?, Mode::Loose, None)
    }

    /// Reads bare entries of either kind.
    pub fn decode_nxm(entries: &[u8]) -> Result<Self> {
        decode(entries, Mode::Strict, None)
    }

    /// Like [`Self::decode_oxm_loose`], for bare entries of either kind.
    pub fn decode_nxm_loose(entries: &[u8]) -> Result<Self> {
        decode(entries, Mode::Loose, None)
    }

    /// Also returns the cookie and its mask, which are zero if the entries have none.
    pub fn decode_nxm_with_cookie(entries: &[u8]) -> Result<(Self, u64, u64)> {
        let mut cookie = (0, 0);
        Ok((decode(entries, Mode::Strict, Some(&mut cookie))?, cookie.0, cookie.1))
    }

    fn add_entry(&mut self, entry: &Entry, mode: Mode) -> Result<()> {
        let Entry { field, value, mask } = entry;
        entry.check_mask()?;
        entry.check_value()?;
        ensure!(
            mode == Mode::Loose || self.implies(field.prerequisite()),
            OFPBMC_BAD_PREREQ,
            "{field} needs a match on {}",
            field.prerequisite().advice()
        );
        let taken = match field.bits() {
            Some(bits) => self.get(bits).1 & field.own_bits() != 0,
            None => self.entry(*field).is_some(),
        };
        ensure!(!taken, OFPBMC_DUP_FIELD, "{field} is matched twice");
        self.set_field(*field, value, mask);
        Ok(())
    }
}

fn oxm_entries<'a>(body: &mut Reader<'a>) -> Result<&'a [u8]> {
    let mut header = body.take(4, ErrorCode::OFPBMC_BAD_LEN)?;
    let (kind, len) = (header.u16()?, usize::from(header.u16()?));
    ensure!(len >= 4, OFPBMC_BAD_LEN, "a match of {len} bytes is shorter than its header");
    ensure!(kind == MATCH_TYPE_OXM, OFPBMC_BAD_TYPE, "match type {kind} is not OXM");
    body.take(len.next_multiple_of(8) - 4, ErrorCode::OFPBMC_BAD_LEN)?.bytes(len - 4)
}

fn decode(bytes: &[u8], mode: Mode, mut cookie: Option<&mut (u64, u64)>) -> Result<Match> {
    let (mut body, mut entries) = (Reader::new(bytes, ErrorCode::OFPBMC_BAD_LEN), Vec::new());
    while !body.is_empty() {
        let header = Header::decode(&mut body)?;
        let mut payload = body.take(header.payload_len(), ErrorCode::OFPBMC_BAD_LEN)?;
        if let Some(cookie) = cookie.as_mut().filter(|_| header.is(Class::NxmNx, NXM_COOKIE, 8)) {
            ensure!(cookie.1 == 0, OFPBMC_DUP_FIELD, "the cookie is matched twice");
            **cookie = (payload.u64()?, if header.masked { payload.u64()? } else { u64::MAX });
        } else if header.is(Class::Basic, OXM_PACKET_TYPE, 4) {
            ensure!(payload.u32()? == 0, OFPBMC_BAD_VALUE, "every packet here is Ethernet");
        } else if mode == Mode::Strict || header.field().is_ok() {
            entries.push(Entry::from_payload(header, payload.rest())?);
        }
    }
    // Controllers send fields in any order. The table of fields has prerequisites first.
    entries.sort_by_key(|entry| entry.field);
    let mut pattern = Match::default();
    entries.iter().try_for_each(|entry| pattern.add_entry(entry, mode))?;
    pattern.terms.shrink_to_fit();
    Ok(pattern)
}
