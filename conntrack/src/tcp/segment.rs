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
const SACK: u8 = 5;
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
    /// What NAT will add to the acknowledgement number.
    ack_shift: u32,
}

impl<'a> Segment<'a> {
    /// `kind` must be what [`Kind::of`] made of `bytes`, which has checked their length.
    pub fn new(kind: Kind, bytes: &'a [u8]) -> Self {
        Self { kind, bytes, ack_shift: 0 }
    }

    /// The segment with the acknowledgement number that its receiver will get.
    pub fn with_ack(self, change: impl FnOnce(u32) -> u32) -> Self {
        Self { ack_shift: change(self.word(8)).wrapping_sub(self.word(8)), ..self }
    }

    pub fn seq(&self) -> u32 {
        self.word(4)
    }

    /// The sequence number that follows the segment.
    pub fn end(&self) -> u32 {
        let flag = matches!(self.kind, Kind::Syn | Kind::SynAck | Kind::Fin);
        let len = self.payload().len() + usize::from(flag);
        self.seq().wrapping_add(len as u32)
    }

    pub fn ack(&self) -> Option<u32> {
        // Some stacks set the flag on a reset and leave the number zero.
        let ack = self.word(8);
        (self.bytes[13] & ACK != 0 && (ack != 0 || self.kind != Kind::Reset))
            .then_some(ack.wrapping_add(self.ack_shift))
    }

    /// Not yet scaled.
    pub fn window(&self) -> u32 {
        self.word(12) & 0xffff
    }

    pub fn window_scale(&self) -> Option<u8> {
        self.options().find_map(|(_, option)| match *option {
            [WINDOW_SCALE, _, shift] => Some(shift.min(MAX_WINDOW_SCALE)),
            _ => None,
        })
    }

    /// The numbers in selective acknowledgements, each with its offset in the header.
    pub fn sack_edges(&self) -> impl Iterator<Item = (usize, u32)> {
        let sacks = self.options().filter(|(_, option)| option[0] == SACK);
        let offsets =
            sacks.flat_map(|(at, sack)| (0..(sack.len() - 2) / 4).map(move |n| at + 2 + 4 * n));
        offsets.map(|at| (at, self.word(at)))
    }

    pub fn header(&self) -> &'a [u8] {
        &self.bytes[..header_len(self.bytes)]
    }

    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[header_len(self.bytes)..]
    }

    /// Each with its offset in the header, up to the first that is malformed.
    fn options(&self) -> impl Iterator<Item = (usize, &'a [u8])> {
        let (header, mut at) = (self.header(), HEADER_LEN);
        std::iter::from_fn(move || {
            let len = match header[at..] {
                [NO_OPERATION, ..] => 1,
                [kind, len @ 2..=u8::MAX, ..] if kind != END_OF_OPTIONS => usize::from(len),
                _ => return None,
            };
            let option = (at, header.get(at..at + len)?);
            at += len;
            Some(option)
        })
    }

    fn word(&self, at: usize) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|index| self.bytes[at + index]))
    }
}
