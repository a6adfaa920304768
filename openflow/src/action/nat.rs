//! Address translation, inside the `ct` action.

use std::{fmt, net::IpAddr};

use super::code::NX_NAT;
use crate::{
    ErrorCode, Prerequisite, Put, Reader, Result,
    error::ensure,
    text::{Pair, Parsed, Span, call},
    wire::BufMut,
};

/// With neither `SRC` nor `DST`, only applies a translation that the connection already has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Nat {
    pub flags: NatFlags,
    /// The first and last, of one family.
    pub addresses: Option<(IpAddr, IpAddr)>,
    pub ports: Option<(u16, u16)>,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct NatFlags: u16 {
        const SRC = 0x01;
        const DST = 0x02;
        const PERSISTENT = 0x04;
        const HASH = 0x08;
        const RANDOM = 0x10;
    }
}

const FLAGS: [(&str, NatFlags); 5] = [
    ("src", NatFlags::SRC),
    ("dst", NatFlags::DST),
    ("persistent", NatFlags::PERSISTENT),
    ("hash", NatFlags::HASH),
    ("random", NatFlags::RANDOM),
];
const SIDES: NatFlags = NatFlags::SRC.union(NatFlags::DST);

// Where each kind of range has its two bits, which say that its first and last follow.
const IPV4_RANGE: u16 = 0;
const IPV6_RANGE: u16 = 2;
const PORT_RANGE: u16 = 4;

impl Nat {
    pub(super) fn prerequisite(&self) -> Prerequisite {
        match self.addresses {
            Some((IpAddr::V4(_), _)) => Prerequisite::Ipv4,
            Some((IpAddr::V6(_), _)) => Prerequisite::Ipv6,
            None => Prerequisite::Ip,
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let sides = (self.flags & SIDES).bits().count_ones();
        let one_side = sides == 1 || *self == Self::default();
        ensure!(one_side, OFPBAC_BAD_ARGUMENT, "nat with arguments needs either src or dst");
        let both = self.flags.contains(NatFlags::HASH | NatFlags::RANDOM);
        ensure!(!both, OFPBAC_BAD_ARGUMENT, "nat cannot be both hash and random");
        let ordered = self.addresses.is_none_or(|(a, b)| a.is_ipv4() == b.is_ipv4() && a <= b)
            && self.ports.is_none_or(|(first, last)| first <= last);
        ensure!(ordered, OFPBAC_BAD_ARGUMENT, "a nat range must run upwards, in one family");
        Ok(())
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let (mut present, mut ranges) = (0, Vec::new());
        let mut put = |place: u16, first: &[u8], last: &[u8]| {
            present |= if first == last { 1 } else { 3 } << place;
            ranges.put_slice(first);
            ranges.put_slice(if first == last { &[] } else { last });
        };
        match self.addresses {
            Some((IpAddr::V4(first), IpAddr::V4(last))) => {
                put(IPV4_RANGE, &first.octets(), &last.octets())
            }
            Some((IpAddr::V6(first), IpAddr::V6(last))) => {
                put(IPV6_RANGE, &first.octets(), &last.octets())
            }
            _ => {}
        }
        if let Some((first, last)) = self.ports {
            put(PORT_RANGE, &first.to_be_bytes(), &last.to_be_bytes());
        }
        NX_NAT.put(out, |out| {
            out.put_zeros(2);
            out.put_u16(self.flags.bits());
            out.put_u16(present);
            out.put_slice(&ranges);
        });
    }

    pub(super) fn decode(body: &mut Reader) -> Result<Self> {
        body.skip(2)?;
        let unknown = || ErrorCode::OFPBAC_BAD_ARGUMENT.because("unknown nat flags");
        let (flags, present) = (NatFlags::from_bits(body.u16()?).ok_or_else(unknown)?, body.u16()?);
        let ipv4 = decode_range::<_, 4>(present >> IPV4_RANGE, body, IpAddr::from)?;
        let ipv6 = decode_range::<_, 16>(present >> IPV6_RANGE, body, IpAddr::from)?;
        let ports = decode_range(present >> PORT_RANGE, body, u16::from_be_bytes)?;
        ensure!(ipv4.and(ipv6).is_none(), OFPBAC_BAD_ARGUMENT, "nat has ranges of both families");
        Ok(Self { flags, addresses: ipv4.or(ipv6), ports }.without_zeros())
    }

    /// A range of zeros asks for no change, as no range does.
    fn without_zeros(self) -> Self {
        let ports = self.ports.filter(|&ports| ports != (0, 0));
        let is_zero = |(first, last): (IpAddr, IpAddr)| first == last && first.is_unspecified();
        let addresses = self.addresses.filter(|&range| ports.is_some() || !is_zero(range));
        Self { addresses, ports, ..self }
    }

    pub(super) fn parse(text: Span) -> Parsed<Self> {
        let mut nat = Self::default();
        for pair @ Pair { key, value } in text.pairs() {
            let flag = key.choose("argument", &FLAGS)?;
            nat.flags |= flag;
            if SIDES.contains(flag) && !value.is_empty() {
                nat.parse_ranges(value)?;
            } else {
                pair.flag()?;
            }
        }
        Ok(nat.without_zeros())
    }

    /// `ADDRESS[-ADDRESS][:PORT[-PORT]]`, where an IPv6 address before a port is in brackets.
    fn parse_ranges(&mut self, text: Span) -> Parsed<()> {
        let has_ports = text.contains("]:") || text.matches(':').count() == 1;
        let colon = text.rfind(':').filter(|_| has_ports);
        let address = |text: Span| {
            text.trim_matches(['[', ']']).parse().map_err(|_| text.expected("an IP address"))
        };
        self.addresses = Some(parse_range(text.slice(..colon.unwrap_or(text.len())), address)?);
        self.ports = colon.map(|at| parse_range(text.slice(at + 1..), Span::number)).transpose()?;

        Ok(())
    }

    pub(super) fn write(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.flags.intersects(SIDES) {
            return out.write_str("nat");
        }
        let side = if self.flags.contains(NatFlags::SRC) { "src" } else { "dst" };
        call(out, "nat", |list| {
            let Some((first, last)) = self.addresses else { return list.item(side) };
            let address = |address: IpAddr| match self.ports {
                Some(_) if address.is_ipv6() => format!("[{address}]"),
                _ => address.to_string(),
            };
            let ports = self.ports.map(|(first, last)| format!(":{}", range(first, last)));
            list.pair(side, range(address(first), address(last)) + &ports.unwrap_or_default())?;
            let mut options = FLAGS.iter().filter(|(_, flag)| !SIDES.contains(*flag));
            options.try_for_each(|(name, flag)| list.flag(name, self.flags.contains(*flag)))
        })
    }
}

fn decode_range<T: Copy, const N: usize>(
    present: u16,
    body: &mut Reader,
    convert: fn([u8; N]) -> T,
) -> Result<Option<(T, T)>> {
    if present & 1 == 0 {
        ensure!(present & 2 == 0, OFPBAC_BAD_ARGUMENT, "a nat range has an end but no start");
        return Ok(None);
    }
    let first = convert(body.array()?);
    Ok(Some((first, if present & 2 == 0 { first } else { convert(body.array()?) })))
}

fn parse_range<'a, T>(text: Span<'a>, end: impl Fn(Span<'a>) -> Parsed<T>) -> Parsed<(T, T)> {
    let (first, last) = text.split_optional("-");
    Ok((end(first)?, end(last.unwrap_or(first))?))
}

fn range<T: fmt::Display + PartialEq>(first: T, last: T) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}
