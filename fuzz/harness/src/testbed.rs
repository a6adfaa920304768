//! A switch in memory with a little of everything, for inputs to be tried on.

use std::io::{Stdin, stdin};
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use vswitch_dataplane::{Batch, Drops, Engine, RxQueue};
use vswitch_ofproto::Switch;
use vswitch_ofproto::inspect::{TraceRequest, trace};
use vswitch_openflow::message::{
    Band, FlowFilter, FromSwitch, Meter, MeterFlags, MeterMod, Reply, Request, TlvMapping,
};
use vswitch_openflow::{MeterId, Names, Version, generate};
use vswitch_packet::Pool;
use vswitch_protocols::{Settings, bfd};
use vswitch_rig::Rig;
use vswitch_rig::controller::tlv_mods;
use vswitch_rig::frames::{Endpoint, syn, udp};
use vswitch_rig::tunnels::GENEVE;

use crate::frames::extracted;

pub const BRIDGE: &str = "br0";
/// So small that entries are evicted too.
const FLOW_LIMIT: usize = 8;

pub struct Testbed(Rig);

impl Testbed {
    /// With nothing in its tables.
    pub fn empty() -> Self {
        let testbed = Self(Rig::with_tunnels());
        let bfd = (format!("p{GENEVE}"), Settings::Bfd(bfd::Spec::default()));
        testbed.switch.configure_link_protocols(&[bfd]);
        testbed
    }

    /// With the groups, meters and options that generated flows use.
    pub fn populated() -> Self {
        let testbed = Self::empty();
        let group = |id| format!("group_id={id},type=select,bucket=output:2,bucket=output:3\n");
        testbed.groups(&generate::GROUPS.map(group).collect::<String>()).expect("valid groups");
        let meters = generate::METERS.map(|id| {
            let bands = vec![Band { rate: 2, burst: 0, remark: None }];
            Request::MeterMod(MeterMod::Add(Meter {
                id: MeterId(id),
                flags: MeterFlags::PKTPS,
                bands,
            }))
        });
        meters.for_each(|request| testbed.command(&request).expect("a valid meter"));
        let options = [(0xffff, 0, 4), (0xffff, 1, 16), (0x102, 0x80, 4)].into_iter().zip(0..);
        let options =
            options.map(|((class, kind, len), index)| TlvMapping { class, kind, len, index });
        testbed
            .connect(Version::V15)
            .send(&tlv_mods(Version::V15, &options.collect::<Vec<_>>()).concat());
        testbed
    }

    pub fn engine(&self) -> Engine<'_, Switch> {
        self.0.engine(FLOW_LIMIT)
    }

    pub fn deliver(&self, engine: &mut Engine<Switch>, port: u32, packets: Batch) {
        let now = self.switch.dataplane().clock.real();
        engine.receive(self.port(port), &mut Arrivals(packets, stdin()), now);
        engine.flush();
    }

    /// Uses what is in the tables in every way: forwards by it, traces it, dumps it and ages it.
    pub fn exercise(&self) {
        let engine = &mut self.engine();
        for _ in 0..2 {
            self.deliver(engine, 1, traffic().iter().map(|frame| extracted(frame)).collect());
        }
        engine.credit();
        let names = Names::default();
        let replies = self.request(&Request::Flows(FlowFilter::default()));
        for reply in replies.expect("all that the switch sends can be decoded") {
            let FromSwitch::Reply { reply: Reply::Flows(flows), .. } = reply else { continue };
            for flow in flows.iter().take(FLOW_LIMIT) {
                flow.display(&names, true).to_string();
                let flow = &flow.matches.display(&names).to_string();
                let _ = trace(
                    &self.switch,
                    &TraceRequest { bridge: Some(BRIDGE), flow, ..Default::default() },
                );
            }
        }
        self.switch.dataplane().clock.warp(Duration::from_secs(100));
        self.switch.expire();
    }
}

impl Deref for Testbed {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.0
    }
}

pub fn traffic() -> [Vec<u8>; 3] {
    let ends = |sockets: [&str; 2]| {
        let [from, to] = sockets;
        [Endpoint::new("02:00:00:00:00:01", from), Endpoint::new("02:00:00:00:00:02", to)]
    };
    let [a, b] = ends(["10.0.0.1:1000", "10.0.0.2:2000"]);
    let [c, d] = ends(["[2001:db8::1]:1000", "[2001:db8::2]:2000"]);
    [udp(a, b), syn(a, b), udp(c, d)]
}

/// Packets with their offload state. The descriptor is never read.
struct Arrivals(Batch, Stdin);

impl RxQueue for Arrivals {
    fn receive(&mut self, _: &mut Pool, batch: &mut Batch, _: &Drops) {
        batch.append(&mut self.0);
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.1.as_fd()]
    }
}
