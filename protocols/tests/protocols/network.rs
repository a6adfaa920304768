use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use vswitch_packet::{Pool, Time, VlanLimit};
use vswitch_protocols::{Effects, LinkProtocol, Settings};

/// Each node runs one protocol. The names of links are unique across nodes.
#[derive(Default)]
pub struct Network {
    pub nodes: Vec<(Box<dyn LinkProtocol>, Effects)>,
    /// Where the frames of a link arrive.
    pub wires: HashMap<String, (usize, String)>,
    pub now: Time,
    pub sent: usize,
    in_flight: VecDeque<(String, Vec<u8>)>,
}

impl Network {
    pub fn add(&mut self, settings: &Settings) {
        let mut effects = Effects::default();
        self.nodes.push((settings.start("node", self.now, &mut effects), effects));
    }

    pub fn join(&mut self, [one, other]: [(usize, &str); 2]) {
        self.wires.insert(one.1.into(), (other.0, other.1.into()));
        self.wires.insert(other.1.into(), (one.0, one.1.into()));
    }

    pub fn reconfigure(&mut self, node: usize, settings: &Settings) {
        let (protocol, effects) = &mut self.nodes[node];
        protocol.reconfigure(settings, self.now, effects);
    }

    pub fn run(&mut self, millis: u64) {
        self.run_watching(millis, |_| {});
    }

    /// `watch` sees the network after every frame and every timer.
    pub fn run_watching(&mut self, millis: u64, mut watch: impl FnMut(&Self)) {
        let end = self.now + Duration::from_millis(millis);
        loop {
            for node in 0..self.nodes.len() {
                let (protocol, effects) = &mut self.nodes[node];
                if protocol.deadline().is_some_and(|at| at <= self.now) {
                    protocol.handle_timeout(self.now, effects);
                    assert!(protocol.deadline().is_none_or(|at| at > self.now), "it would spin");
                }
                self.sent += effects.frames.len();
                self.in_flight.extend(effects.frames.drain(..));
                watch(self);
            }
            if let Some((link, frame)) = self.in_flight.pop_front() {
                self.deliver(&link, &frame);
                watch(self);
                continue;
            }
            let next = self.nodes.iter().filter_map(|(it, _)| it.deadline()).min();
            match next.filter(|&next| next <= end) {
                Some(next) => self.now = self.now.max(next),
                None => return self.now = end,
            }
        }
    }

    fn deliver(&mut self, link: &str, frame: &[u8]) {
        let Some((node, link)) = self.wires.get(link) else { return };
        let mut packet = Pool::default().copy_in(frame);
        packet.extract(VlanLimit::One);
        let (protocol, effects) = &mut self.nodes[*node];
        let fits = |filter: Vec<_>| filter.iter().all(|&(bits, it)| packet.key.get(bits) == it);
        if protocol.filter().is_some_and(fits) {
            protocol.handle_frame(link, &packet, self.now, effects);
        }
    }
}
