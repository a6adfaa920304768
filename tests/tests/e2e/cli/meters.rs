//! The commands for meters and TLV maps, with `ovs-ofctl` as the reference.

use serde_json::json;
use vswitch_tests::{Switch, require};

use super::{json, outcome};

const CHANGES: [&str; 9] = [
    "add-meter br0 meter=1,kbps,bands=type=drop,rate=1000",
    "add-meter br0 'meter=2 pktps burst stats band=type=drop rate=5 burst_size=7'",
    "add-meter br0 meter=3,kbps,bands=type=drop,rate=1",
    "mod-meter br0 meter=1,kbps,stats,bands=type=drop,rate=2000",
    "del-meter br0 meter=3",
    "add-tlv-map br0 '{class=0xffff,type=0,len=4}->tun_metadata0'",
    "add-tlv-map br0 '{class=0x102,type=0x80,len=8}->tun_metadata1,{class=0,type=3,len=124}->tun_metadata63'",
    "add-tlv-map br0 '{class=1,type=1,len=4}->tun_metadata2'",
    "del-tlv-map br0 '{class=1,type=1,len=4}->tun_metadata2'",
];

fn changed_by(tool: &str, switch: Switch) -> Switch {
    switch.add_bridge("br0", "");
    CHANGES.iter().for_each(|line| _ = switch.sh(&format!("{tool} -O OpenFlow13 {line}")));
    switch
}

#[test]
fn changes_and_dumps_are_those_of_ovs_ofctl_with_either_switch() {
    require!("ovs-vswitchd");
    for start in [Switch::start, Switch::stock] {
        let (ours, theirs) = (changed_by("vswitchctl", start()), changed_by("ovs-ofctl", start()));
        let dump = |switch: &Switch, tool: &str, line: &str| {
            switch.sh(&format!("{tool} -O OpenFlow13 {line} | sed 's/duration:[^ ]*//'; echo end"))
        };
        for line in [
            "dump-meter br0 meter=1",
            "dump-meter br0 meter=2",
            "meter-stats br0 meter=2",
            "meter-features br0",
            "dump-tlv-map br0",
        ] {
            assert_eq!(dump(&ours, "vswitchctl", line), dump(&theirs, "ovs-ofctl", line), "{line}");
        }
        for _ in ["with meters", "without"] {
            for line in ["dump-meters br0", "meter-stats br0", "dump-tlv-map br0"] {
                assert_eq!(
                    dump(&ours, "vswitchctl", line),
                    dump(&ours, "ovs-ofctl", line),
                    "{line}"
                );
            }
            ours.sh("vswitchctl del-meters br0; vswitchctl del-tlv-map br0");
        }
        assert_eq!(
            [json(&ours, "dump-meters br0"), json(&ours, "dump-tlv-map br0")],
            [json!([]), json!([])]
        );
    }
}

#[test]
fn dumps_have_json_and_faults_have_causes() {
    require!();
    let switch = changed_by("vswitchctl", Switch::start());
    let band = json!({"type": "drop", "rate": 5, "burst_size": 7, "prec_level": null});
    assert_eq!(
        json(&switch, "dump-meters br0 2"),
        json!([{"id": 2, "flags": ["pktps", "burst", "stats"], "bands": [band]}])
    );
    assert_eq!(json(&switch, "meter-stats br0")[1]["bands"], json!([{"packets": 0, "bytes": 0}]));
    assert_eq!(json(&switch, "meter-features br0")["band_types"], json!(["drop", "dscp_remark"]));
    assert_eq!(
        json(&switch, "dump-tlv-map br0")[1],
        json!({"class": 258, "type": 128, "len": 8, "field": "tun_metadata1"})
    );
    for (line, cause) in [
        (
            "add-meter br0 meter=1,kbps,bands=type=drop,rate=1",
            "mod-meter changes a meter that exists",
        ),
        ("add-meter br0 meter=4,bands=type=drop,rate=1", "needs kbps or pktps"),
        (
            "add-meter br0 meter=4,kbps,bands=type=drop,rat=1",
            "column 30: unknown keyword \"rat\"; did you mean \"rate\"?",
        ),
        ("add-meter br0 meter=4,kbps,bands=type=drop,rate=1,burst_size=1", "the flag burst"),
        ("del-meter br0 meter=0", "a number from 1"),
        ("add-tlv-map br0 '{class=1,type=1,len=5}->tun_metadata5'", "a multiple of 4"),
        ("add-tlv-map br0 '{class=1,type=1,len=4}->reg0'", "tun_metadata0 to tun_metadata63"),
        ("add-tlv-map br0 '{'", "expected {class="),
    ] {
        let (status, complaint) = outcome(&switch, &format!("vswitchctl {line}"));
        assert!(status == 1 && complaint.contains(cause), "{line}: {complaint}");
    }
}
