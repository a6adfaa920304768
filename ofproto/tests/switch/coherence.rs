//! Cached forwarding and the shortcut against fresh translation, on random pipelines under random changes.

use std::cell::Cell;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use rand::rngs::StdRng;
use rand::seq::{IndexedMutRandom, IndexedRandom};
use rand::{Rng, SeedableRng};
use vswitch_openflow::OfPort;
use vswitch_openflow::message::{Change, PortConfig, PortMod, Request};
use vswitch_packet::{Mac, checksum, neighbour};
use vswitch_pipeline::{BridgeSpec, VlanMode, Vlans};
use vswitch_property::for_all;
use vswitch_rig::Rig;
use vswitch_rig::frames::{self, Endpoint};

const PORTS: u32 = 4;
const TABLES: u32 = 4;
const TCP: u8 = 6;
/// Behind IPv4.
const TCP_FLAGS_AT: usize = 47;

/// Makes text from patterns in which `{a|b}` stands for one of its alternatives.
struct Dice(StdRng);

impl Dice {
    fn expand(&mut self, pattern: &str) -> String {
        let Some((before, rest)) = pattern.split_once('{') else { return pattern.into() };
        let (choices, after) = rest.split_once('}').unwrap();
        let choice = *choices.split('|').collect::<Vec<_>>().choose(&mut self.0).unwrap();
        format!("{before}{choice}{}", self.expand(after))
    }

    fn some_of(&mut self, patterns: &[&str], count: usize) -> String {
        let chosen: Vec<_> = patterns.choose_multiple(&mut self.0, count).collect();
        chosen.into_iter().map(|pattern| self.expand(pattern) + ",").collect()
    }

    fn flow(&mut self) -> String {
        const ANY_MATCH: &[&str] = &[
            "in_port={1|2|3}",
            "reg0={0|1|1/1}",
            "dl_dst=02:00:00:00:00:{01|02|00/ff:ff:ff:ff:ff:fe}",
            "vlan_tci={0|0x1000/0x1000|0x1005/0x1fff}",
            "pkt_mark={0|1}",
            "ct_state={-trk|+trk+new|+trk+est|+trk+rpl}",
            "ct_mark={0|1}",
        ];
        const IP_MATCH: &[&str] = &[
            "nw_src=10.0.{0.1|0.2/31|0.0/24|1.1}",
            "nw_dst=10.0.{0.1|0.2|0.0/30|1.0/24}",
            "tp_dst={80|81|80/0xfffe|0x100/0x100}",
            "tp_src={80|336}",
            "nw_ttl={63|64}",
        ];
        const RARE_MATCH: &[&str] = &[
            "tcp,tp_dst={80|81},tcp_flags={+syn|+ack|-syn+ack|+rst},",
            "icmp6,icmp_type=135,icmp_code=0,nd_target=fd00::{1|2|2/127|0/120},",
            "{ip|ipv6},ip_frag={no|yes|later},",
        ];
        const ANY_ACTION: &[&str] = &[
            "output:{1|2|3|4}",
            "output:{2|3|4}",
            "{in_port|normal|flood|output:reg0[0..1]}",
            "set_field:{0|1|2}->{reg0|pkt_mark}",
            "set_field:02:00:00:00:00:0{1|2}->eth_{src|dst}",
            "{push_vlan:0x8100,set_field:4101->vlan_vid|load:0->vlan_tci|load:0x1007->vlan_tci}",
            "move:{eth_dst[0..1]|vlan_tci[0..1]|ct_state[0..1]}->reg0[0..1]",
            "group:{1|2|3}",
            "resubmit(,LATER)",
            "clone(set_field:1->reg0,resubmit(,LATER))",
            "check_pkt_larger(58)->reg0[0],resubmit(,LATER)",
            "push:eth_src,pop:eth_dst",
            "learn(table=3,priority=999,idle_timeout=9,eth_dst=eth_src,output:in_port)",
        ];
        const IP_ACTION: &[&str] = &[
            "dec_ttl,output:4",
            "set_field:10.0.{0.1|0.2|1.1}->ip_{src|dst},resubmit(,LATER)",
            "move:ip_src[0..7]->ip_dst[0..7],output:3",
            "ct({|commit,}zone={0|1},table=LATER)",
            "ct(commit,exec(set_field:1->ct_mark))",
            // One address onto another, since each switch would settle a clash with a port of its own.
            "set_field:10.0.0.2->ip_dst,ct(commit,zone=2,nat(dst=10.0.1.2),table=LATER)",
        ];
        let table = self.0.random_range(0..TABLES);
        let [few, fewer, some] = [0..3, 0..2, 1..4].map(|range| self.0.random_range(range));
        let (mut matches, mut actions) =
            (self.some_of(ANY_MATCH, fewer), self.some_of(ANY_ACTION, some));
        if self.0.random() {
            matches += &(self.expand("{tcp|udp},") + &self.some_of(IP_MATCH, few));
            actions.insert_str(0, &self.some_of(IP_ACTION, 1));
        } else if self.0.random() {
            matches += &self.some_of(RARE_MATCH, 1);
        }
        let actions =
            actions.replace("LATER", &self.0.random_range(table + 1..=TABLES).to_string());
        let (timeout, priority) = (self.expand("{0|0|0|5}"), self.0.random_range(0..900));
        format!(
            "table={table},priority={priority},idle_timeout={timeout},{matches} actions={actions}"
        )
    }

    fn group(&mut self, id: u32) -> String {
        let bucket =
            "actions={|set_field:1->reg0,|push_vlan:0x8100,}{output:2|output:3|resubmit(,3)}";
        let kind = *["all", "select", "ff"].choose(&mut self.0).unwrap();
        let watch = if kind == "all" { "" } else { "watch_port:{2|3|4}," };
        self.expand(&format!(
            "add_or_mod group_id={id},type={kind}{}",
            format!(",bucket={watch}{bucket}").repeat(2)
        ))
    }

    fn frame(&mut self) -> Vec<u8> {
        let hosts =
            if self.0.random_ratio(1, 8) { "[fd00::{1|2}]" } else { "10.0.{0.1|0.2|0.3|1.1}" };
        let [from, to] = [(); 2].map(|()| {
            let (mac, port) = (self.expand("02:00:00:00:00:0{1|2|3}"), self.expand("{80|81|336}"));
            Endpoint::new(&mac, &format!("{}:{port}", self.expand(hosts)))
        });
        let mut frame = if self.0.random() { frames::udp(from, to) } else { frames::syn(from, to) };
        if self.0.random_ratio(1, 8) {
            let [source, target] =
                [(); 2].map(|()| self.expand("fd00::{1|2|3|100}").parse().unwrap());
            frame = neighbour::solicitation(from.mac, source, target);
        } else if frame[23] == TCP && self.0.random() {
            frame[TCP_FLAGS_AT] = *[0x04, 0x10, 0x12].choose(&mut self.0).unwrap();
        }
        if self.0.random_ratio(1, 5) {
            frame.splice(12..12, [0x81, 0, 0, self.0.random_range(5..7)]);
        }
        frame
    }

    /// A frame, and often a copy with one bit flipped, which hits the frame's entry in the cache
    /// unless its mask has that bit.
    fn twins(&mut self) -> Vec<Vec<u8>> {
        let mut twins = vec![self.frame(); self.0.random_range(1..=2)];
        if let [_, twin] = &mut twins[..] {
            *twin.choose_mut(&mut self.0).unwrap() ^= 1 << self.0.random_range(0..8);
        }
        twins
    }

    /// A frame that could take the shortcut, or would but for a bit in its headers or a flag.
    fn of_few_flows(&mut self) -> Vec<u8> {
        let mut ends = [
            ("01", "10.0.0.1:336"),
            ("02", *["10.0.0.2:80", "10.0.1.2:80"].choose(&mut self.0).unwrap()),
        ]
        .map(|(mac, socket)| Endpoint::new(&format!("02:00:00:00:00:{mac}"), socket));
        ends.rotate_left(self.0.random_range(0..2));
        let make = [frames::udp, frames::udp, frames::ack, frames::ack, frames::ack, frames::syn];
        let mut frame = make.choose(&mut self.0).unwrap()(ends[0], ends[1]);
        match self.0.random_range(0..12) {
            0 => drop(frame.splice(12..12, [0x81, 0, 0, 5])),
            1 => frame[self.0.random_range(0..12)] ^= 1,
            2 => set_ttl(&mut frame, *[1, 63].choose(&mut self.0).unwrap()),
            _ => {}
        }
        frame
    }

    fn setting(&mut self) -> Setting {
        use Setting::*;
        *[Access, Protected, Carrier, Number, FloodVlan].choose(&mut self.0).unwrap()
    }

    fn change(&mut self) -> Step {
        match self.0.random_range(0..12) {
            0 => Step::Flows(self.expand("delete table={0|1|2|3},{tcp|udp|in_port=1|reg0=1}")),
            1 => Step::Flows(
                self.expand("modify table={1|2|3},cookie=0/1,in_port={1|2},actions=output:{3|4}"),
            ),
            2 => {
                let id = self.0.random_range(1..=3);
                Step::Group(self.group(id))
            }
            3 => {
                let port = self.0.random_range(1..=PORTS);
                let mask = *[PortConfig::PORT_DOWN, PortConfig::NO_FLOOD, PortConfig::NO_FWD]
                    .choose(&mut self.0)
                    .unwrap();
                let config = if self.0.random() { mask } else { PortConfig::empty() };
                let (mac, advertise) = (Mac::from_bits(port.into()), Default::default());
                Step::Port(PortMod { port: OfPort(port), mac, config, mask, advertise })
            }
            4 => Step::Wait(Duration::from_secs(*[2, 2, 2, 301].choose(&mut self.0).unwrap())),
            5 | 6 => Step::Setting(self.0.random_range(0..PORTS as usize), self.setting()),
            _ => Step::Flows(self.flow()),
        }
    }
}

/// With the right checksum, since only conntrack in the engine would mind a wrong one.
fn set_ttl(frame: &mut [u8], ttl: u8) {
    (frame[22], frame[24], frame[25]) = (ttl, 0, 0);
    let sum = checksum::of(&frame[14..34]);
    frame[24..26].copy_from_slice(&sum.to_be_bytes());
}

#[derive(Clone, Debug)]
enum Step {
    Flows(String),
    Group(String),
    Port(PortMod),
    /// Toggles a setting of the port with this index.
    Setting(usize, Setting),
    Wait(Duration),
}

#[derive(Clone, Copy, Debug)]
enum Setting {
    Access,
    Protected,
    Carrier,
    /// Flows then name a port that does not exist.
    Number,
    FloodVlan,
}

impl Setting {
    fn toggle(self, bridge: &mut BridgeSpec, index: usize) {
        let port = &mut bridge.ports[index];
        match self {
            Self::Access if port.vlans.mode == VlanMode::Access => port.vlans = Vlans::default(),
            Self::Access => (port.vlans.mode, port.vlans.tag) = (VlanMode::Access, 5),
            Self::Protected => port.protected ^= true,
            Self::Carrier => port.interfaces[0].carrier ^= true,
            Self::Number => port.interfaces[0].number.0 ^= 8,
            Self::FloodVlan => bridge.flood_vlans = &bridge.flood_vlans ^ &[5].into(),
        }
    }
}

impl Step {
    fn apply(&self, rig: &Rig) {
        match self {
            Self::Flows(text) => rig.flows(text).unwrap(),
            Self::Group(text) => rig.groups(text).unwrap(),
            // It fails while the port has another number.
            Self::Port(change) => _ = rig.command(&Request::Change(Change::Port(*change))),
            Self::Setting(index, setting) => {
                rig.reconfigure(|spec| setting.toggle(&mut spec.bridges[0], *index));
            }
            Self::Wait(time) => {
                rig.switch.dataplane().clock.warp(*time);
                rig.switch.expire();
            }
        }
    }
}

/// Values that do not shrink themselves. A failing case shrinks by losing flows, frames and rounds.
fn rolled<T: std::fmt::Debug>(roll: fn(&mut Dice) -> T) -> impl Strategy<Value = T> {
    any::<u64>().no_shrink().prop_map(move |seed| roll(&mut Dice(StdRng::seed_from_u64(seed))))
}

#[test]
fn cached_forwarding_and_counters_agree_with_fresh_translation() {
    let (hits, forwarded) = (Cell::new(0), Cell::new(0));
    // Some caches are so small that they evict all the time.
    let cache_size = select(vec![1000, 1000, 1000, 6]);
    let groups = rolled(|dice| [1, 2, 3].map(|id| dice.group(id)).join("\n"));
    let rounds = vec((1..=3u32, vec(rolled(Dice::twins), 1..50), rolled(Dice::change)), 0..60);
    let cases = (cache_size, groups, vec(rolled(Dice::flow), 0..32), rounds);
    for_all(28, cases, |(cache_size, groups, flows, rounds)| {
        let rigs = [Rig::new(PORTS), Rig::new(PORTS)];
        let [mut cached, mut fresh] = [rigs[0].engine(cache_size), rigs[1].engine(0)];
        let flows = flows.join("\n") + "\npriority=0,actions=resubmit(,1),normal";
        rigs.iter().for_each(|rig| rig.groups(&groups).and_then(|()| rig.flows(&flows)).unwrap());

        for (round, (port, twins, step)) in rounds.into_iter().enumerate() {
            let frames = twins.concat();
            let actual = rigs[0].capture.during(|| rigs[0].receive(&mut cached, port, &frames));
            let one_by_one =
                || frames.chunks(1).for_each(|frame| rigs[1].receive(&mut fresh, port, frame));
            assert_eq!(actual, rigs[1].capture.during(one_by_one), "round {round}");
            forwarded.set(forwarded.get() + actual.len());
            // Most changes find packets that have not been credited yet.
            if round % 10 == 9 {
                cached.credit();
                assert_eq!(rigs[0].dump(), rigs[1].dump(), "round {round}");
            }
            // Expiry waits for the poll threads to credit their packets.
            if let Step::Wait(_) = step {
                cached.credit();
            }
            rigs.iter().for_each(|rig| step.apply(rig));
        }
        hits.set(hits.get() + cached.cache_stats().hits);
        assert_eq!(fresh.cache_stats().hits, 0);
    });
    let (hits, forwarded) = (hits.get(), forwarded.get());
    assert!(hits > 5000 && forwarded > 10_000, "too few cases: {hits} and {forwarded}");
}

#[test]
fn the_shortcut_and_its_counters_agree_with_fresh_translation() {
    let carried = Cell::new(0);
    let groups = rolled(|dice| [1, 2, 3].map(|id| dice.group(id)).join("\n"));
    let rounds =
        vec((1..=3u32, vec(rolled(Dice::of_few_flows), 1..40), rolled(Dice::change)), 0..50);
    let cases = (select(vec![1000, 1000, 8]), groups, vec(rolled(Dice::flow), 0..10), rounds);
    for_all(40, cases, |(cache_size, groups, flows, rounds)| {
        let rigs = [Rig::with_shortcut(PORTS, 4096), Rig::new(PORTS)];
        let [mut cached, mut fresh] = [rigs[0].engine(cache_size), rigs[1].engine(0)];
        let flows = flows.join("\n")
            + "\npriority=0,ip,actions=ct(commit,zone=3,table=1)
               table=1,priority=0,ct_state=-rpl,actions=resubmit(,2),output:4
               table=1,priority=0,ct_state=+rpl,ip,actions=dec_ttl,normal";
        rigs.iter().for_each(|rig| rig.groups(&groups).and_then(|()| rig.flows(&flows)).unwrap());
        let state = |rig: &Rig| {
            let ports =
                (1..=PORTS).map(|it| [rig.port(it).received.get(), rig.port(it).sent.get()]);
            let connections = rig.switch.dataplane().conntrack.dump(None, rig.switch.now());
            let mut connections = Vec::from_iter(connections.iter().map(|it| format!("{it:?}")));
            connections.sort();
            (rig.dump(), Vec::from_iter(ports), connections)
        };

        for (round, (port, frames, step)) in rounds.into_iter().enumerate() {
            let actual = rigs[0].capture.during(|| rigs[0].receive(&mut cached, port, &frames));
            let one_by_one =
                || frames.chunks(1).for_each(|frame| rigs[1].receive(&mut fresh, port, frame));
            assert_eq!(actual, rigs[1].capture.during(one_by_one), "round {round}");
            if round % 10 == 9 || matches!(step, Step::Wait(_)) {
                cached.credit();
                assert_eq!(state(&rigs[0]), state(&rigs[1]), "round {round}");
            }
            let is_wait = matches!(step, Step::Wait(_));
            rigs.iter().for_each(|rig| step.apply(rig));
            // A poll thread would have found the flows that are idle now.
            if is_wait {
                cached.credit();
            }
        }
        carried.set(carried.get() + cached.shortcut_stats().carried.packets);
    });
    assert!(carried.get() > 2000, "too few cases: {}", carried.get());
}
