//! Taking a made-up packet through the cache, with no effect on anything, to see what a slot must repeat.

use std::rc::Rc;
use std::sync::Arc;

use vswitch_conntrack::Bypass;
use vswitch_packet::{Key, Packet, Pool, Time};

use super::sampling::{MAX_CHANCE, Sampling};
use crate::action::Dice;
use crate::cache::{Cache, EntryId, Epoch, Program, TableId};
use crate::ports::{Snapshot, vlan_bytes};
use crate::shortcut::{Exit, Headers, Recipe, Way};
use crate::{Action, DpPort, Edit, Port, SharedState, SlowPath};

/// The most passes and clones of a flow that qualifies. It is below the engine's limit of passes.
const MAX_LISTS: u32 = 24;
const ETHERNET_HEADER_LEN: usize = 14;

/// The parts of an engine that a rehearsal needs.
pub(crate) struct Stage<'a, 'b, S: SlowPath> {
    pub shared: &'a SharedState,
    pub slow_path: &'a S,
    pub snapshot: &'a Snapshot,
    pub cache: &'a mut Cache<'b, S>,
    pub pool: &'a mut Pool,
    pub dice: &'a mut Dice,
    pub epoch: Epoch,
    pub now: Time,
}

pub(super) struct Rehearsal<S: SlowPath> {
    pub recipe: Recipe,
    pub steps: Vec<Step<S>>,
    pub connections: Vec<Bypass>,
    pub samplings: Vec<Sampling<S>>,
    pub output: Arc<Port>,
    pub exit: Exit,
}

/// A megaflow that the packet hit.
pub(super) struct Step<S: SlowPath> {
    pub entry: EntryId,
    pub program: Rc<Program<S>>,
    pub tag_len: u8,
}

/// What a rehearsal has found so far.
struct Findings<S: SlowPath> {
    may_translate: bool,
    lists: u32,
    steps: Vec<Step<S>>,
    connections: Vec<Bypass>,
    samplings: Vec<Sampling<S>>,
    /// The bits of the key that were read or written.
    mask: Key,
    /// The longest frame that would have gone the same way.
    longest: usize,
    output: Option<(DpPort, Box<Packet>)>,
}

impl<S: SlowPath> Stage<'_, '_, S> {
    /// `None` if the flow does not qualify. Unless `may_translate`, its megaflows must be in the cache.
    pub(super) fn rehearse(
        &mut self,
        input: DpPort,
        headers: &Headers,
        may_translate: bool,
    ) -> Option<Rehearsal<S>> {
        let (steps, connections, samplings, mask, output) = Default::default();
        let mut found = Findings {
            may_translate,
            lists: 0,
            steps,
            connections,
            samplings,
            mask,
            longest: usize::MAX,
            output,
        };
        let (root, packet) =
            (self.cache.root(input), headers.to_packet(self.pool, self.snapshot.vlan_limit));
        let outcome = self.pass(root, &packet, &mut found);
        self.pool.recycle(packet);
        let (number, result) = found.output.take()?;
        let rehearsal = outcome.and_then(|()| self.conclude(headers, found, number, &result));
        self.pool.recycle(result);
        rehearsal
    }

    fn conclude(
        &self,
        headers: &Headers,
        Findings { steps, connections, samplings, mask, longest, .. }: Findings<S>,
        number: DpPort,
        result: &Packet,
    ) -> Option<Rehearsal<S>> {
        let output = Arc::clone(self.snapshot.port(number)?);
        let exit = output.exit()?;
        let fitting = match exit.way {
            Way::Tunnel => output.longest_frame(result)?.checked_sub(vlan_bytes(result))?,
            _ => exit.mtu as usize + ETHERNET_HEADER_LEN,
        };
        let recipe = Recipe::new(headers, result, &mask, exit, longest.min(fitting))?;
        Some(Rehearsal { recipe, steps, connections, samplings, output, exit })
    }

    fn pass(&mut self, table: TableId, packet: &Packet, found: &mut Findings<S>) -> Option<()> {
        let entry = match self.cache.lookup(table, packet, self.epoch) {
            None if found.may_translate => {
                self.cache.foresee(table, packet, self.epoch, self.now)?
            }
            entry => entry?,
        };
        let (program, mask) = self.cache.program_and_mask(entry);
        found.mask.0.iter_mut().zip(mask.0).for_each(|(all, own)| *all |= own);
        let tag_len = vlan_bytes(packet) as u8;
        found.steps.push(Step { entry, program: Rc::clone(&program), tag_len });
        self.run_on_copy(&program, &program.actions, packet, found)
    }

    fn run_on_copy(
        &mut self,
        program: &Rc<Program<S>>,
        actions: &[Action],
        packet: &Packet,
        found: &mut Findings<S>,
    ) -> Option<()> {
        found.lists = Some(found.lists + 1).filter(|&lists| lists <= MAX_LISTS)?;
        let mut copy = self.pool.duplicate(packet);
        let outcome = actions.iter().try_for_each(|it| self.run(program, it, &mut copy, found));
        self.pool.recycle(copy);
        outcome
    }

    fn run(
        &mut self,
        program: &Rc<Program<S>>,
        action: &Action,
        packet: &mut Packet,
        found: &mut Findings<S>,
    ) -> Option<()> {
        match action {
            &Action::Output(port) if found.output.is_none() => {
                found.output = Some((port, self.pool.duplicate(packet)));
            }
            Action::Edit(edit) => found.edit(edit, packet)?,
            Action::Conntrack(request) => {
                let connection = self.shared.conntrack.rehearse(packet, request, self.now)?;
                if !found.connections.contains(&connection) {
                    found.connections.push(connection);
                }
            }
            &Action::Recirculate(child) => {
                self.pass(program.children[child as usize], packet, found)?;
            }
            Action::Clone(actions) => self.run_on_copy(program, actions, packet, found)?,
            &Action::Sample(chance, index) if chance <= MAX_CHANCE => {
                found.samplings.push(Sampling::new(
                    program,
                    index,
                    chance,
                    self.pool.duplicate(packet),
                ));
            }
            Action::Output(_)
            | Action::Police(_)
            | Action::Sample(..)
            | Action::OutputIfUp(_)
            | Action::Truncate(..)
            | Action::Meter(_)
            | Action::Upcall(_)
            | Action::Encapsulate(..)
            | Action::Decapsulate(..)
            | Action::Drop(_) => return None,
        }
        Some(())
    }
}

impl<S: SlowPath> Findings<S> {
    fn edit(&mut self, edit: &Edit, packet: &mut Packet) -> Option<()> {
        match *edit {
            Edit::Set { word, mask, .. } => self.mask.0[usize::from(word)] |= mask,
            Edit::CheckLength(limit) if !Edit::is_longer(packet, limit) => {
                self.longest = self.longest.min(limit.into());
            }
            Edit::CheckLength(_)
            | Edit::PushMpls { .. }
            | Edit::PopMpls { .. }
            | Edit::CopyTtlIn
            | Edit::Reframe(_) => return None,
            Edit::SetTunnelOptions(_)
            | Edit::SetQueue(_)
            | Edit::PushVlan { .. }
            | Edit::PopVlan
            | Edit::Untrack
            | Edit::Select(_) => {}
        }
        edit.edit_packet(packet).ok()
    }
}
