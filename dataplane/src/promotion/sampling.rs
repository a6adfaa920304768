//! Sampling flows whose packets never leave the kernel.
//!
//! All packets of such a flow have the same headers, and its slot counts them. So samples are made up in the
//! right number, from those headers and the packets' mean length.

use std::rc::Rc;

use vswitch_packet::{Packet, Pool};

use crate::action::Dice;
use crate::cache::Program;
use crate::ports::vlan_bytes;
use crate::{Chance, SlowPath, Tally};

/// A flow that is sampled more often stays out of the shortcut. Whoever asks for that wants real packets.
pub(super) const MAX_CHANCE: Chance = Chance::new(1, 64);
const ETHERNET_FRAME_LEN: u64 = 1514;

/// A `Sample` action on a flow's way.
pub(super) struct Sampling<S: SlowPath> {
    program: Rc<Program<S>>,
    index: u32,
    chance: Chance,
    /// The shortest packet of the flow, as it is there.
    frame: Box<Packet>,
}

impl<S: SlowPath> Sampling<S> {
    pub fn new(program: &Rc<Program<S>>, index: u32, chance: Chance, frame: Box<Packet>) -> Self {
        Self { program: Rc::clone(program), index, chance, frame }
    }

    /// Calls `take` for each sample of `traffic`, in which a large frame counts as one packet.
    pub fn draw(
        &self,
        traffic: Tally,
        longest_frame: u64,
        (dice, pool): (&mut Dice, &mut Pool),
        take: impl Fn(&S::Record, u32, &Packet),
    ) {
        let frames =
            traffic.packets.max(traffic.bytes.div_ceil(longest_frame.max(ETHERNET_FRAME_LEN)));
        let count = dice.wins_among(frames, self.chance);
        if count > 0 {
            let len = (traffic.bytes / frames) as usize + vlan_bytes(&self.frame);
            let frame = pool.lengthened(&self.frame, len);
            (0..count).for_each(|_| take(&self.program.record, self.index, &frame));
            pool.recycle(frame);
        }
    }
}
