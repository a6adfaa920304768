//! Carrying out datapath actions.

use vswitch_conntrack::{Reassembly, Request};
use vswitch_packet::tunnel::{Encapsulation, Kind};
use vswitch_packet::{Packet, key};

use super::Engine;
use crate::cache::{Destination, Ending, Program, TableId};
use crate::ports::{lower, must_be_cut};
use crate::{Action, Batch, DpPort, DropReason, Edit, Offloads, SlowPath, descend};

/// A packet, and the table in which its next pass begins.
type NextPass = Option<(TableId, Box<Packet>)>;

impl<S: SlowPath> Engine<'_, S> {
    /// Runs `actions`, which belong to `program`. If the last asks for another pass, that is left
    /// to the caller, so that the usual chain of passes is a loop and needs no copy.
    #[inline(always)]
    pub(super) fn run(
        &mut self,
        program: &Program<S>,
        actions: &[Action],
        ending: Ending,
        mut packet: Box<Packet>,
        passes: u32,
    ) -> NextPass {
        // So few cases are tested one by one, which is cheaper than a jump through a table.
        for action in &actions[..ending.after] {
            let result = match action {
                Action::Conntrack(request) => {
                    if packet.key.get(key::IP_FRAG) != 0 {
                        packet = self.reassemble(program.input, request, packet)?;
                    }
                    self.track(program.input, request, &mut packet)
                }
                &Action::Edit(Edit::Set { word, value, mask }) => {
                    packet.rewrite(word.into(), value, mask);
                    Ok(())
                }
                &Action::Sample(chance, _) if !self.dice.wins(chance) => Ok(()),
                _ => self.run_rare(program, action, &mut packet, passes),
            };
            if let Err(reason) = result {
                self.count_drop(program.input, reason);
                self.slow_path.note_drop(
                    &program.record,
                    &program.actions,
                    action,
                    reason,
                    &packet,
                    self.now,
                );
                self.pool.recycle(packet);
                return None;
            }
        }
        match ending.destination {
            Destination::Table(child) => return Some((child, packet)),
            Destination::Port(port) => self.output(port, packet),
            Destination::Nowhere => self.pool.recycle(packet),
        }
        None
    }

    pub(super) fn run_to_end(
        &mut self,
        program: &Program<S>,
        actions: &[Action],
        packet: Box<Packet>,
        passes: u32,
    ) {
        let ending = Ending::of(actions, &program.children);
        descend(|| {
            if let Some((table, packet)) = self.run(program, actions, ending, packet, passes) {
                self.run_passes(table, None, packet, passes);
            }
        });
    }

    /// The actions that [`Self::run`] keeps out of its loop.
    #[inline(never)]
    fn run_rare(
        &mut self,
        program: &Program<S>,
        action: &Action,
        packet: &mut Packet,
        passes: u32,
    ) -> Result<(), DropReason> {
        match action {
            Action::Conntrack(_) => unreachable!("the loop runs this itself"),
            Action::Output(_) | Action::Recirculate(_) => {
                self.run_on_copy(program, std::slice::from_ref(action), packet, passes);
            }
            &Action::OutputIfUp(port) => {
                if self.snapshot.port(port).is_some_and(|port| self.egress.is_up(port)) {
                    let copy = self.pool.duplicate(packet);
                    self.output(port, copy);
                }
            }
            Action::Clone(actions) => self.run_on_copy(program, actions, packet, passes),
            Action::Truncate(max_len, actions) => {
                for mut frame in self.wire_frames(packet, Offloads::default())? {
                    frame.truncate(*max_len as usize);
                    self.run_to_end(program, actions, frame, passes);
                }
            }
            Action::Edit(edit) => edit.edit_packet(packet).map_err(|_| DropReason::NoHeadroom)?,
            Action::Meter(meter) => {
                meter.admit_or_remark(packet, self.now).then_some(()).ok_or(DropReason::Meter)?
            }
            Action::Police(policer) if policer.admit(packet, self.now) => {}
            Action::Police(_) => return Err(DropReason::Policed),
            &Action::Sample(_, index) => self.sample(program, index, packet),
            &Action::Upcall(index) => self.upcall(program, index, packet)?,
            Action::Encapsulate(header, actions) => {
                self.encapsulate(program, header, actions, packet, passes)?;
            }
            &Action::Decapsulate(kind, port) => self.decapsulate(kind, port, packet, passes)?,
            &Action::Drop(reason) => return Err(reason),
        }
        Ok(())
    }

    fn run_on_copy(
        &mut self,
        program: &Program<S>,
        actions: &[Action],
        packet: &Packet,
        passes: u32,
    ) {
        let copy = self.pool.duplicate(packet);
        self.run_to_end(program, actions, copy, passes);
    }

    #[inline]
    fn output(&mut self, port: DpPort, packet: Box<Packet>) {
        if self.egress.push(port, packet) {
            self.flush();
        }
    }

    #[inline]
    fn track(
        &mut self,
        input: DpPort,
        request: &Request,
        packet: &mut Packet,
    ) -> Result<(), DropReason> {
        let conntrack = &self.shared.conntrack;
        Ok(conntrack.execute_from(input.0, packet, request, self.guess, self.now)?)
    }

    /// The whole packet, if `fragment` completes one.
    #[cold]
    fn reassemble(
        &mut self,
        input: DpPort,
        request: &Request,
        fragment: Box<Packet>,
    ) -> Option<Box<Packet>> {
        let conntrack = &self.shared.conntrack;
        match conntrack.reassemble(fragment, request.zone, input.0, &mut self.pool, self.now) {
            Reassembly::Whole(packet) => return Some(packet),
            Reassembly::Held => {}
            Reassembly::Rejected => self.count_drop(input, DropReason::Reassembly),
        }
        None
    }

    /// Copies of `packet` as a port with `offloads` would be given it.
    fn wire_frames(&mut self, packet: &Packet, offloads: Offloads) -> Result<Batch, DropReason> {
        let (copy, mut frames) = (self.pool.duplicate(packet), Batch::new());
        lower(copy, offloads, &mut self.pool, &mut frames).map(|()| frames)
    }

    fn upcall(
        &mut self,
        program: &Program<S>,
        index: u32,
        packet: &Packet,
    ) -> Result<(), DropReason> {
        for frame in self.wire_frames(packet, Offloads::default())? {
            if let Err(reason) = self.slow_path.upcall(&program.record, index, &frame, self.now) {
                self.count_drop(program.input, reason);
            }
            self.pool.recycle(frame);
        }
        Ok(())
    }

    /// A large frame is chosen as a whole, which gives each of its segments the same chance.
    fn sample(&mut self, program: &Program<S>, index: u32, packet: &Packet) {
        for frame in self.wire_frames(packet, Offloads::default()).unwrap_or_default() {
            self.slow_path.sample(&program.record, index, &frame, self.now);
            self.pool.recycle(frame);
        }
    }

    fn encapsulate(
        &mut self,
        program: &Program<S>,
        header: &Encapsulation,
        actions: &[Action],
        packet: &Packet,
        passes: u32,
    ) -> Result<(), DropReason> {
        if let Some(trains) = self.trains(header, actions, packet) {
            trains.into_iter().for_each(|train| self.run_to_end(program, actions, train, passes));
            return Ok(());
        }
        for mut frame in self.wire_frames(packet, Offloads::default())? {
            frame.encapsulate(header).map_err(|_| DropReason::NoHeadroom)?;
            self.run_to_end(program, actions, frame, passes);
        }
        Ok(())
    }

    /// They pay only on the way to a port that takes large frames.
    fn trains(
        &mut self,
        header: &Encapsulation,
        actions: &[Action],
        packet: &Packet,
    ) -> Option<Batch> {
        let &Action::Output(port) = actions.last().filter(|_| packet.offload.segment_size != 0)?
        else {
            return None;
        };
        let offloads = self.snapshot.port(port)?.offloads();
        (!must_be_cut(packet, offloads))
            .then(|| packet.encapsulate_in_trains(header, &mut self.pool))?
    }

    fn decapsulate(
        &mut self,
        kind: Kind,
        port: DpPort,
        packet: &Packet,
        passes: u32,
    ) -> Result<(), DropReason> {
        let root = self.cache.root(port);
        let mut inner = Batch::new();
        if let Some(bad) = packet.decapsulate_train(kind, &mut self.pool, |it| inner.push(it)) {
            (0..bad).for_each(|_| self.count_drop(port, DropReason::BadTunnelHeader));
            inner.into_iter().for_each(|frame| self.run_passes(root, None, frame, passes));
            return Ok(());
        }
        self.egress.decapsulated = true;
        let frames = match packet.is_several_datagrams() {
            true => self.wire_frames(packet, Offloads { checksum: true, segmentation: false })?,
            false => vec![self.pool.duplicate(packet)],
        };
        for mut frame in frames {
            match frame.decapsulate(kind) {
                Ok(()) => self.run_passes(root, None, frame, passes),
                Err(_) => self.count_drop(port, DropReason::BadTunnelHeader),
            }
        }
        Ok(())
    }
}
