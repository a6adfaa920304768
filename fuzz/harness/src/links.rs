//! The frames of LACP, spanning tree, IGMP and MLD, and what the exporters make of any frame.
//!
//! Each part of an input is some time that passes, a link, and a frame for it.

use std::net::Ipv4Addr;
use std::time::Duration;

use vswitch_export::ipfix::{self, Ipfix, Probe};
use vswitch_export::sflow::{self, Sflow};
use vswitch_export::{Exporter, Occasion, Passage};
use vswitch_packet::{Mac, Packet, Time};
use vswitch_protocols::spanning_tree::{self, BridgeId, Times, Version};
use vswitch_protocols::{Effects, LinkProtocol, Settings, bond, multicast};

use crate::frames::{self, PLAIN};
use crate::input::{self, Choices};

const LINKS: [&str; 2] = ["a", "b"];
const STEP: Duration = Duration::from_millis(250);
const MAX_DATAGRAM_LEN: usize = 1400;

pub fn run(input: &[u8]) {
    let (mut now, mut effects) = (Time(0), Effects::default());
    let mut protocols = settings(2).map(|it| it.start("own", now, &mut effects));
    for mut part in input::parts(input).map(Choices) {
        let choice = part.byte();
        now = now + STEP * u32::from(choice >> 1);
        let packet = frames::receive(part);
        for protocol in &mut protocols {
            deliver(&mut **protocol, LINKS[usize::from(choice & 1)], &packet, now);
        }
        multicast::read(&packet);
        export(&packet, now);
    }
    for (protocol, settings) in protocols.iter().zip(settings(2)) {
        let mut successor = settings.start("own", now, &mut effects);
        assert!(successor.restore(&protocol.save(now), now, &mut effects));
    }
}

fn deliver(protocol: &mut dyn LinkProtocol, link: &str, packet: &Packet, now: Time) {
    let effects = &mut Effects::default();
    let fits = |filter: Vec<_>| filter.iter().all(|&(bits, value)| packet.key.get(bits) == value);
    if protocol.filter().is_some_and(fits) {
        protocol.handle_frame(link, packet, now, effects);
    }
    protocol.handle_timeout(now, effects);
    assert!(protocol.deadline().is_none_or(|deadline| deadline > now), "its thread would spin");
    protocol.status();
}

fn export(packet: &Packet, now: Time) {
    let (targets, passage) = (Vec::new(), Passage::default());
    let sflow = Sflow::new(sflow::Spec {
        targets,
        sampling: 1,
        polling: None,
        header_len: usize::MAX,
        agent: None,
        sub_agent: 0,
    });
    let ipfix =
        Ipfix::new(ipfix::Spec { virtual_id: Some("x".repeat(254)), ..ipfix::Spec::default() });
    sflow.sample(packet, &passage);
    ipfix.sample(
        packet,
        &passage,
        Probe { domain: 0, point: 0, is_egress: false, weight: 65535.0 },
        now,
    );
    let occasion =
        Occasion { now, date: Duration::ZERO, source: Ipv4Addr::LOCALHOST.into(), is_last: true };
    for datagrams in [sflow.take_datagrams(&occasion), ipfix.take_datagrams(&occasion)] {
        assert!(matches!(&datagrams[..], [only] if only.len() <= MAX_DATAGRAM_LEN));
    }
}

/// Those of a bond, of STP and of RSTP, for the system with this `number`.
fn settings(number: u8) -> [Settings; 3] {
    let (system, links) =
        (Mac([2, 0, 0, 0, 0, number]), || LINKS.map(String::from).into_iter().zip(1..));
    let lacp = bond::LacpSpec {
        is_active: true,
        is_fast: true,
        falls_back: true,
        system,
        system_priority: 9,
        key: 1,
    };
    let members =
        links().map(|(link, port)| bond::MemberSpec { link, has_carrier: true, port, priority: 1 });
    let tree = |version| {
        let [hello, max_age, forward_delay] = [2, 6, 4].map(Duration::from_secs);
        let (id, times) = (
            BridgeId::new(0x8000, system),
            Times { hello, max_age, forward_delay, ..Times::default() },
        );
        let ports = links().map(|(link, id)| spanning_tree::PortSpec {
            link,
            has_carrier: true,
            id,
            cost: 4,
            is_edge: false,
            may_become_edge: id == 1,
            checks_protocol: false,
        });
        let bridge = spanning_tree::BridgeSpec { version, id, times, hold_count: 6 };
        Settings::SpanningTree(spanning_tree::Spec { bridge, ports: ports.collect() })
    };
    let bond = bond::Spec {
        up_delay: STEP,
        down_delay: STEP,
        lacp: Some(lacp),
        members: members.collect(),
    };
    [Settings::Bond(bond), tree(Version::Stp), tree(Version::Rstp)]
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut effects = Effects::default();
    for settings in [1, 3].into_iter().flat_map(settings) {
        settings.start("other", Time(0), &mut effects).handle_timeout(Time(0), &mut effects);
    }
    let ipv4 =
        "01005e010203 020000000001 0800 46c00000 00004000 01020000 0a000001 ef010203 94040000";
    let ipv6 = "333300000016 020000000001 86dd 60000000 00000001 fe800000000000000000000000000001 \
                ff020000000000000000000000000016 3a000502 00000100";
    let group = "ff150000000000000000000000000123";
    let written = [
        "0180c2000002 020000000001 8809 02010110 0001 020000000001 00000007".to_owned()
            + &"00".repeat(94),
        "0180c2000000 020000000001 0007 424203 00000080".to_owned(),
        format!("{ipv4} 11640000 00000000"),
        format!("{ipv4} 16000000 ef010203"),
        format!("{ipv4} 22000000 00000002 04000000 ef010203 03000001 ef010204 0a000009"),
        format!("{ipv6} 82000000 03e80000 {group}"),
        format!("{ipv6} 84000000 00000000 {group}"),
        format!("{ipv6} 8f000000 00000001 04000000 {group}"),
    ];
    let written = written.map(|text| hex::decode(text.replace(' ', "")).expect("hex"));
    let frames = effects.frames.into_iter().map(|(_, frame)| frame).chain(written);
    let parts: Vec<_> =
        frames.zip(0..).map(|(frame, choice)| [&[choice][..], &PLAIN, &frame].concat()).collect();
    [parts.clone(), vec![input::join(&parts)]].concat()
}
