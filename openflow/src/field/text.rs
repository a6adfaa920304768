//! Values and masks in text, by the field's format.

use std::{
    fmt::{self, Display},
    net::{Ipv4Addr, Ipv6Addr},
};

use vswitch_packet::Mac;

use super::{Entry, Field, Format};
use crate::{
    OfPort, Value,
    text::{Names, Parsed, Span},
};

/// The value and mask of each name for `ip_frag`. Of two alike, parsing takes the first.
const FRAGMENTS: [(&str, (u128, u128)); 7] = [
    ("no", (0, 3)),
    ("first", (1, 3)),
    ("later", (3, 3)),
    ("no", (0, 1)),
    ("yes", (1, 1)),
    ("not_later", (0, 2)),
    ("later", (2, 2)),
];

impl Format {
    /// The names of a set of flags, from the lowest bit up.
    const fn flags(self) -> &'static [&'static str] {
        match self {
            Self::CtState => &["new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"],
            Self::TcpFlags => &[
                "fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr", "ns", "[200]", "[400]",
                "[800]",
            ],
            Self::TunnelFlags => &["oam"],
            _ => &[],
        }
    }
}

impl Value {
    /// A number of at most `bits` bits, in as few bytes as hold that many.
    pub(crate) fn parse(text: Span, bits: usize) -> Parsed<Self> {
        let value = match text.hex_digits() {
            Some(digits) if digits.len() > 32 => {
                let even = "0".repeat(digits.len() % 2) + digits;
                Self::from_bytes(&hex::decode(even).map_err(|_| text.expected("a number"))?)
            }
            _ => Self::from_u128(text.number()?, 16),
        };
        if value.width() > bits {
            return Err(text.error(format!("{} does not fit {bits} bits", text.quoted())));
        }
        Ok(value.resized(bits.div_ceil(8)))
    }
}

impl Field {
    /// `value`, `value/mask`, or `*` for any value.
    pub fn parse_value(self, text: Span, names: &Names) -> Parsed<Entry> {
        let entry = self.parse_with_any_mask(text, names)?;
        text.locate(entry.check_mask())?;
        Ok(entry)
    }

    /// Any field can be written in part, even one that can only be matched whole.
    pub(crate) fn parse_with_any_mask(self, text: Span, names: &Names) -> Parsed<Entry> {
        let entry = self.parse_unchecked(text, names)?;
        let entry = Entry { value: entry.value.masked(&entry.mask), ..entry };
        text.locate(entry.check_value())?;
        Ok(entry)
    }

    fn parse_unchecked(self, text: Span, names: &Names) -> Parsed<Entry> {
        let format = self.info().format;
        let is_numeric = text.starts_with(|c: char| c.is_ascii_digit());
        let (value, mask) = match format {
            _ if text.text == "*" => (0, 0),
            Format::Port if !(is_numeric && text.contains('/')) => {
                (names.port(text)?.0.into(), u128::MAX)
            }
            Format::Frag => text.choose("kind of fragment", &FRAGMENTS)?,
            _ if !format.flags().is_empty() && !is_numeric => parse_flags(text, format.flags())?,
            _ => {
                let (value, mask) = text.split_optional("/");
                let value = self.parse_plain(value)?;
                let Some(mask) = mask else { return Ok(Entry::exact(self, value)) };
                return Ok(Entry { field: self, value, mask: self.parse_mask(mask)? });
            }
        };
        let [value, mask] = [value, mask].map(|number| Value::from_u128(number, self.bytes()));
        Ok(Entry { field: self, value, mask })
    }

    fn parse_plain(self, text: Span) -> Parsed<Value> {
        let (number, what) = match self.info().format {
            Format::Mac => (text.parse().map(Mac::to_bits).ok(), "an Ethernet address"),
            Format::Ipv4 => {
                (text.parse().map(|a| Ipv4Addr::to_bits(a).into()).ok(), "an IPv4 address")
            }
            Format::Ipv6 => (text.parse().map(Ipv6Addr::to_bits).ok(), "an IPv6 address"),
            _ => return Value::parse(text, self.bytes() * 8),
        };
        Ok(Value::from_u128(number.ok_or_else(|| text.expected(what))?, self.bytes()))
    }

    fn parse_mask(self, text: Span) -> Parsed<Value> {
        let is_address = matches!(self.info().format, Format::Ipv4 | Format::Ipv6);
        let (true, Ok(prefix)) = (is_address, text.parse::<u32>()) else {
            return self.parse_plain(text);
        };
        let host_bits = u32::from(self.width()).checked_sub(prefix);
        let too_long = || text.expected(&format!("a prefix of at most {} bits", self.width()));
        Ok(Value::from_u128(u128::MAX.unbounded_shl(host_bits.ok_or_else(too_long)?), self.bytes()))
    }
}

/// `a|b` for exactly those flags, or `+a-b` for some that are set and some that are not.
fn parse_flags(text: Span, flags: &[&str]) -> Parsed<(u128, u128)> {
    let bit = |name: Span| {
        let index = flags.iter().position(|flag| name.is(flag));
        index.map(|index| 1_u128 << index).ok_or_else(|| name.unknown("flag", flags))
    };
    if !text.starts_with(['+', '-']) {
        let value = text.split('|').try_fold(0, |value, name| Ok(value | bit(name)?))?;
        return Ok((value, (1 << flags.len()) - 1));
    }
    let (mut value, mut mask) = (0, 0);
    for (at, sign) in text.match_indices(['+', '-']) {
        let rest = text.slice(at + 1..);
        let name = rest.slice(..rest.find(['+', '-']).unwrap_or(rest.len()));
        let bit = bit(name)?;
        if mask & bit != 0 {
            return Err(name.error(format!("flag {name} is given twice")));
        }
        mask |= bit;
        value |= if sign == "+" { bit } else { 0 };
    }
    Ok((value, mask))
}

impl Entry {
    /// The value, and the mask if there is one, as `set_field` has them.
    pub fn display(&self, names: &Names) -> impl Display {
        fmt::from_fn(move |out| {
            let (format, value) = (self.field.info().format, self.value.to_u128());
            let mask = self.mask.to_u128() & self.field.own_bits();
            match format {
                Format::Port if self.is_exact() => {
                    names.show_port(OfPort::from_u16(value as u16)).fmt(out)
                }
                Format::Frag => {
                    let known = FRAGMENTS.iter().find(|(_, bits)| *bits == (value, mask));
                    out.write_str(known.map_or("<error>", |(name, _)| name))
                }
                _ if !format.flags().is_empty() => write_flags(value, mask, format.flags(), out),
                _ => {
                    write_plain(&self.value, format, out)?;
                    if self.is_exact() { Ok(()) } else { self.write_mask(out) }
                }
            }
        })
    }

    fn write_mask(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("/")?;
        match self.field.info().format {
            format @ (Format::Ipv4 | Format::Ipv6) => {
                let mask = self.mask.to_u128() << (128 - self.field.width());
                if mask.leading_ones() == mask.count_ones() {
                    return write!(out, "{}", mask.count_ones());
                }
                write_plain(&self.mask, format, out)
            }
            Format::Mac => write_plain(&self.mask, Format::Mac, out),
            _ => self.mask.fmt(out),
        }
    }
}

fn write_plain(value: &Value, format: Format, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let number = value.to_u128();
    match format {
        Format::Mac => Mac::from_bits(number).fmt(out),
        Format::Ipv4 => Ipv4Addr::from_bits(number as u32).fmt(out),
        // The C library writes an IPv4-compatible address with dots.
        Format::Ipv6 if (17..=32).contains(&value.width()) => {
            write!(out, "::{}", Ipv4Addr::from_bits(number as u32))
        }
        Format::Ipv6 => Ipv6Addr::from_bits(number).fmt(out),
        Format::Hex => value.fmt(out),
        _ => number.fmt(out),
    }
}

fn write_flags(
    value: u128,
    mask: u128,
    flags: &[&str],
    out: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let within = |bits: u128| flags.iter().enumerate().filter(move |(bit, _)| bits >> bit & 1 != 0);
    if mask.count_ones() as usize != flags.len() {
        let sign = |bit: usize| if value >> bit & 1 != 0 { '+' } else { '-' };
        return within(mask).try_for_each(|(bit, name)| write!(out, "{}{name}", sign(bit)));
    }
    let set: Vec<_> = within(value).map(|(_, name)| *name).collect();
    if set.is_empty() { out.write_str("0") } else { out.write_str(&set.join("|")) }
}
