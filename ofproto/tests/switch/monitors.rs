use std::collections::BTreeSet;

use vswitch_openflow::Version;
use vswitch_rig::Rig;
use vswitch_rig::controller::{Controller, monitor_request};

const MULTIPART_REPLY: u8 = 19;
const REMOVED: u8 = 2;
const PAUSED: u8 = 5;
const RESUMED: u8 = 6;

/// Each update's event, and its flow's priority if it has one.
fn updates(controller: &mut Controller, request: &[u8]) -> Vec<(u8, u16)> {
    let mut all = Vec::new();
    for message in controller.send(request) {
        assert_eq!(message[1], MULTIPART_REPLY);
        let mut rest = &message[16..];
        while !rest.is_empty() {
            let number =
                |at: usize| rest.get(at..at + 2).map_or(0, |it| u16::from_be_bytes([it[0], it[1]]));
            let len = usize::from(number(0));
            all.push((rest[3], if len > 8 { number(10) } else { 0 }));
            rest = &rest[len..];
        }
    }
    all
}

fn flows(command: &str, priorities: impl Iterator<Item = u16>) -> String {
    priorities
        .map(|priority| {
            format!(
                "{command} priority={priority},reg0={priority}{}\n",
                if command == "add" { ",actions=drop" } else { "" }
            )
        })
        .collect()
}

#[test]
fn a_monitor_that_falls_behind_is_paused_and_still_ends_with_the_right_table() {
    let rig = Rig::new(1);
    rig.flows(&flows("add", 0..10)).unwrap();
    let mut controller = rig.connect(Version::V14);
    let mut heard = updates(&mut controller, &monitor_request(Version::V14));
    assert_eq!(heard.len(), 10);

    rig.flows(&flows("add", 10..20_000)).unwrap();
    rig.flows(&flows("delete_strict", (0..20_000).step_by(7))).unwrap();
    heard.extend(updates(&mut controller, &[]));

    let marks =
        heard.iter().map(|&(event, _)| event).filter(|event| [PAUSED, RESUMED].contains(event));
    assert_eq!(Vec::from_iter(marks), [PAUSED, RESUMED]);
    let mut known = BTreeSet::new();
    for (event, priority) in heard {
        match event {
            PAUSED | RESUMED => {}
            REMOVED => assert!(known.remove(&priority), "{priority} was never added"),
            _ => assert!(known.insert(priority), "{priority} was added twice"),
        }
    }
    assert_eq!(known, (0..20_000).filter(|priority| priority % 7 != 0).collect());
}

#[test]
fn every_version_has_monitors() {
    let rig = Rig::new(1);
    for version in Version::ALL {
        let mut controller = rig.connect(version);
        let kind = controller.send(&monitor_request(version))[0][1];
        assert_eq!(kind, if version == Version::V10 { 17 } else { MULTIPART_REPLY }, "{version:?}");
        rig.flows("actions=drop").unwrap();
        assert_eq!(controller.send(&[]).len(), 1, "{version:?}");
    }
}
