//! The parts of a TCP header that tracking reads.

const HEADER_LEN: usize = 20;

const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;
const URG: u8 = 0x20;

const END_OF_OPTIONS: u8 = 0;
const NO_OPERATION: u8 = 1;
const WINDOW_SCALE: u8 = 3;
/// RFC 7323, section 2.3.
const MAX_WINDOW_SCALE: u8 = 14;

/// The combinations of flags that a TCP sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Syn,
    SynAck,
    Ack,
    Fin,
    Reset,
}

impl Kind {
    /// `None` if the header is cut short or its flags make no sense.
    #[inline(always)]
    pub fn of(segment: &[u8]) -> Option<Self> {
        let header: &[u8; HEADER_LEN] = segment.first_chunk()?;
        if !(HEADER_LEN..=segment.len()).contains(&header_len(header)) {
            return None;
        }
        let flags = header[13];
        match (flags & (FIN | SYN | RST), flags & ACK != 0, flags & URG != 0) {
            (0, true, _) => Some(Self::Ack),
            (FIN, true, _) => Some(Self::Fin),
            (SYN, false, _) => Some(Self::Syn),
            (SYN, true, false) => Some(Self::SynAck),
            (RST, _, false) => Some(Self::Reset),
            _ => None,
        }
    }
}

fn header_len(header: &[u8]) -> usize {
    usize::from(header[12] >> 4) * 4
}

pub struct Segment<'a> {
    pub kind: Kind,
    bytes: &'a [u8],
}

impl<'a> Segment<'a> {
    /// `kind` must be what [`Kind::of`] made of `bytes`, which vouches for their length.
    pub fn new(kind: Kind, bytes: &'a [u8]) -> Self {
        Self { kind, bytes }
    }

    pub fn seq(&self) -> u32 {
        self.word(4)
    }

    /// The sequence number that follows the segment.
    pub fn end(&self) -> u32 {
        let flag = matches!(self.kind, Kind::Syn | Kind::SynAck | Kind::Fin);
        let len = self.bytes.len() - header_len(self.bytes) + usize::from(flag);
        self.seq().wrapping_add(len as u32)
    }

    pub fn ack(&self) -> Option<u32> {
        // Some stacks set the flag on a reset and leave the number zero.
        let ack = self.word(8);
        (self.bytes[13] & ACK != 0 && (ack != 0 || self.kind != Kind::Reset)).then_some(ack)
    }

    /// Not yet scaled.
    pub fn window(&self) -> u32 {
        self.word(12) & 0xffff
    }

    pub fn window_scale(&self) -> Option<u8> {
        let mut options = &self.bytes[HEADER_LEN..header_len(self.bytes)];
        loop {
            options = match *options {
                [WINDOW_SCALE, 3, shift, ..] => return Some(shift.min(MAX_WINDOW_SCALE)),
                [NO_OPERATION, ..] => &options[1..],
                [kind, len @ 2..=u8::MAX, ..] if kind != END_OF_OPTIONS => {
                    options.get(len.into()..)?
                }
                _ => return None,
            };
        }
    }

    fn word(&self, at: usize) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|index| self.bytes[at + index]))
    }
}
