//! A match as a rule keeps it: a few bytes for each word, since most masks cover whole bytes.

use smallvec::SmallVec;
use vswitch_openflow::{Match, Names, Term, TunnelMatch};
use vswitch_packet::Bits;

const INLINE: usize = 30;

/// A term is its word's index, a bitmap of the bytes that its mask touches, and one of those that
/// it covers only in part. Each such byte of the value follows, and of a partial mask.
#[derive(Clone, Debug)]
pub enum PackedMatch {
    Short(u8, [u8; INLINE]),
    Long(Box<[u8]>),
    WithOptions(Box<Match>),
}

impl PackedMatch {
    pub fn new(matches: &Match) -> Self {
        if !matches.tunnel_options().is_empty() {
            return Self::WithOptions(Box::new(matches.clone()));
        }
        let mut bytes = SmallVec::<[u8; 128]>::new();
        for term in matches.terms() {
            let (values, masks) = (term.value.to_le_bytes(), term.mask.to_le_bytes());
            let bitmap = |has: fn(u8) -> bool| masks.iter().rfold(0, |m, &b| m << 1 | has(b) as u8);
            bytes.extend_from_slice(&[term.word, bitmap(|mask| mask != 0), bitmap(is_partial)]);
            for (value, mask) in values.into_iter().zip(masks).filter(|&(_, mask)| mask != 0) {
                bytes.push(value);
                if is_partial(mask) {
                    bytes.push(mask);
                }
            }
        }
        let mut short = [0; INLINE];
        match short.get_mut(..bytes.len()) {
            Some(used) => used.copy_from_slice(&bytes),
            None => return Self::Long(bytes.as_slice().into()),
        }
        Self::Short(bytes.len() as u8, short)
    }

    pub fn unpack(&self) -> Match {
        if let Self::WithOptions(matches) = self {
            return Match::clone(matches);
        }
        let mut matches = Match::default();
        for Term { word, value, mask } in self.plain_terms().into_iter().flatten() {
            matches.set(Bits::new(word.into(), 0, u64::BITS), value.into(), mask.into());
        }
        matches
    }

    /// The terms, if they are the whole match.
    pub fn plain_terms(&self) -> Option<impl Iterator<Item = Term>> {
        let bytes = match self {
            Self::Short(len, bytes) => &bytes[..usize::from(*len)],
            Self::Long(bytes) => bytes,
            Self::WithOptions(_) => return None,
        };
        let mut bytes = bytes.iter().copied();
        Some(std::iter::from_fn(move || {
            let (word, touched, partial) = (bytes.next()?, bytes.next()?, bytes.next()?);
            let mut term = Term { word, value: 0, mask: 0 };
            for byte in (0..8).filter(|byte| touched >> byte & 1 != 0) {
                term.value |= u64::from(bytes.next()?) << (8 * byte);
                let mask = if partial >> byte & 1 != 0 { bytes.next()? } else { u8::MAX };
                term.mask |= u64::from(mask) << (8 * byte);
            }
            Some(term)
        }))
    }

    pub fn tunnel_options(&self) -> &[TunnelMatch] {
        match self {
            Self::WithOptions(matches) => matches.tunnel_options(),
            Self::Short(..) | Self::Long(_) => &[],
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Short(0, _))
    }

    pub fn display(&self, names: &Names) -> String {
        self.unpack().display(names).to_string()
    }
}

fn is_partial(mask: u8) -> bool {
    !matches!(mask, 0 | u8::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_of_each_form_comes_back_whole() {
        let cases = [
            ("", "Short"),
            ("tcp,nw_dst=10.0.16.0/20,tp_dst=0x50/0xf0f1", "Short"),
            ("udp6,in_port=7,ipv6_src=fd00::1,ipv6_dst=fd00::/61,reg15=0,tp_src=0", "Long"),
            ("ip,tun_metadata3=0x12/0xff", "WithOptions"),
        ];
        for (text, form) in cases {
            let matches = Match::parse(text, &Names::default()).unwrap();
            let packed = PackedMatch::new(&matches);
            assert!(format!("{packed:?}").starts_with(form), "{text}: {packed:?}");
            assert_eq!((packed.is_empty(), packed.unpack()), (text.is_empty(), matches));
        }
    }
}
