//! BFD's control packet.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::settings::End;

const VERSION: u8 = 1;
const LEN: usize = 24;
pub const POLL: u8 = 0x20;
pub const FINAL: u8 = 0x10;
/// Authentication and multipoint, neither of which we speak.
const UNSUPPORTED: u8 = 0x05;

pub const NO_DIAGNOSTIC: u8 = 0;
pub const EXPIRED: u8 = 1;
pub const NEIGHBOUR_DOWN: u8 = 3;
pub const PATH_DOWN: u8 = 5;
pub const CONCATENATED_PATH_DOWN: u8 = 6;
pub const REVERSE_PATH_DOWN: u8 = 8;
pub const DIAGNOSTICS: [&str; 9] = [
    "No Diagnostic",
    "Control Detection Time Expired",
    "Echo Function Failed",
    "Neighbor Signaled Session Down",
    "Forwarding Plane Reset",
    "Path Down",
    "Concatenated Path Down",
    "Administratively Down",
    "Reverse Concatenated Path Down",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    AdminDown,
    #[default]
    Down,
    Init,
    Up,
}

impl State {
    pub fn name(self) -> &'static str {
        ["admin_down", "down", "init", "up"][self as usize]
    }
}

/// A control packet.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Control {
    pub diagnostic: u8,
    pub state: State,
    pub flags: u8,
    pub multiplier: u8,
    pub mine: u32,
    pub yours: u32,
    pub min_tx: Duration,
    pub min_rx: Duration,
}

impl Control {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (words, _) = bytes.first_chunk::<LEN>()?.as_chunks::<4>();
        let word = |index: usize| u32::from_be_bytes(words[index]);
        let [first, second, multiplier, len] = words[0];
        let control = Self {
            diagnostic: first & 0x1f,
            state: [State::AdminDown, State::Down, State::Init, State::Up]
                [usize::from(second >> 6)],
            flags: second & 0x3f,
            multiplier,
            mine: word(1),
            yours: word(2),
            min_tx: Duration::from_micros(word(3).into()),
            min_rx: Duration::from_micros(word(4).into()),
        };
        let is_sound = first >> 5 == VERSION
            && (LEN..=bytes.len()).contains(&len.into())
            && control.flags & UNSUPPORTED == 0
            && multiplier != 0
            && control.mine != 0
            && (control.yours != 0 || matches!(control.state, State::AdminDown | State::Down));
        is_sound.then_some(control)
    }

    pub fn end(self) -> End {
        let Self { flags, mine: discriminator, min_tx, min_rx, multiplier, .. } = self;
        End { flags, discriminator, min_tx, min_rx, multiplier }
    }

    pub fn emit(self) -> Vec<u8> {
        let micros = |interval: Duration| u32::try_from(interval.as_micros()).unwrap_or(u32::MAX);
        let state = (self.state as u8) << 6 | self.flags;
        let header = [VERSION << 5 | self.diagnostic, state, self.multiplier, LEN as u8];
        let words = [self.mine, self.yours, micros(self.min_tx), micros(self.min_rx), 0];
        [&header, words.map(u32::to_be_bytes).as_flattened()].concat()
    }
}
