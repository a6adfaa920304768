//! Cached forwarding against fresh translation, on random pipelines under random changes.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedMutRandom, IndexedRandom};
use rand::{Rng, SeedableRng};
use vswitch_openflow::OfPort;
use vswitch_openflow::message::{Change, PortConfig, PortMod, Request};
use vswitch_packet::{Mac, neighbour};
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

    /// `sync` stands in for that of the poll threads, which expiry waits for.
    fn change(&mut self, rigs: &[Rig; 2], sync: impl FnOnce()) {
        let each = |change: &dyn Fn(&Rig) -> Result<(), String>| {
            rigs.iter().for_each(|rig| change(rig).unwrap())
        };
        match self.0.random_range(0..10) {
            0 => {
                let text = self.expand("delete table={0|1|2|3},{tcp|udp|in_port=1|reg0=1}");
                each(&|rig| rig.flows(&text));
            }
            1 => {
                let text = self
                    .expand("modify table={1|2|3},cookie=0/1,in_port={1|2},actions=output:{3|4}");
                each(&|rig| rig.flows(&text));
            }
            2 => {
                let id = self.0.random_range(1..=3);
                let text = self.group(id);
                each(&|rig| rig.groups(&text));
            }
            3 => {
                let port = self.0.random_range(1..=PORTS);
                let mask = *[PortConfig::PORT_DOWN, PortConfig::NO_FLOOD, PortConfig::NO_FWD]
                    .choose(&mut self.0)
                    .unwrap();
                let config = if self.0.random() { mask } else { PortConfig::empty() };
                let (mac, advertise) = (Mac::from_bits(port.into()), Default::default());
                let change = PortMod { port: OfPort(port), mac, config, mask, advertise };
                each(&|rig| rig.command(&Request::Change(Change::Port(change))));
            }
            4 => {
                let seconds = *[2, 2, 2, 301].choose(&mut self.0).unwrap();
                sync();
                for rig in rigs {
                    rig.switch.dataplane().clock.warp(Duration::from_secs(seconds));
                    rig.switch.expire();
                }
            }
            _ => {
                let text = self.flow();
                each(&|rig| rig.flows(&text).map_err(|error| format!("{error}: {text}")));
            }
        }
    }
}

#[test]
fn cached_forwarding_and_counters_agree_with_fresh_translation() {
    let (mut hits, mut forwarded) = (0, 0);
    for seed in 0..24 {
        let mut dice = Dice(StdRng::seed_from_u64(seed));
        let rigs = [Rig::new(PORTS), Rig::new(PORTS)];
        // Some caches are so small that they evict all the time.
        let [mut cached, mut fresh] =
            [rigs[0].engine(if seed % 4 == 0 { 6 } else { 1000 }), rigs[1].engine(0)];
        let groups = [1, 2, 3].map(|id| dice.group(id)).join("\n");
        let flows =
            [(); 16].map(|()| dice.flow()).join("\n") + "\npriority=0,actions=resubmit(,1),normal";
        rigs.iter()
            .for_each(|rig| rig.groups(&groups).and_then(|()| rig.flows(&flows)).expect(&flows));

        for round in 0..30 {
            let port = dice.0.random_range(1..=3);
            let frames: Vec<_> =
                (0..dice.0.random_range(1..50)).flat_map(|_| dice.twins()).collect();
            let actual = rigs[0].capture.during(|| rigs[0].receive(&mut cached, port, &frames));
            let one_by_one =
                || frames.chunks(1).for_each(|frame| rigs[1].receive(&mut fresh, port, frame));
            assert_eq!(actual, rigs[1].capture.during(one_by_one), "seed {seed}, round {round}");
            forwarded += actual.len();
            // Most changes find packets that have not been credited yet.
            if round % 10 == 9 {
                cached.credit();
                assert_eq!(rigs[0].dump(), rigs[1].dump(), "seed {seed}, round {round}");
            }
            dice.change(&rigs, || cached.credit());
        }
        hits += cached.cache_stats().hits;
        assert_eq!(fresh.cache_stats().hits, 0);
    }
    assert!(hits > 5000 && forwarded > 10_000, "too few cases: {hits} and {forwarded}");
}
