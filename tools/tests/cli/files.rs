//! Files as people have them. Comparing two files needs no switch.

use std::fs;

use crate::ovs::{OURS, Ovs};

const CLEAN: &str = "\
priority=5,ipv6,ipv6_dst=fe80::,actions=set_field:1->reg0,ct(commit),output:2
ip,nw_dst=10.0.0.0/8,actions=drop
";

#[test]
fn the_way_a_file_was_typed_or_saved_does_not_matter() {
    let ovs = Ovs::stopped();
    fs::write(ovs.dir.path().join("clean"), CLEAN).unwrap();
    for untidy in [
        CLEAN.replace('=', " = ").replace(',', " , ").replace("->", " -> ").replace('/', " / "),
        CLEAN.replace(",actions", " actions").replace("output:", "output: ").replace('(', " ("),
        CLEAN.replace(',', ",\u{a0}").replace('\n', "\u{200b}\r\n"),
        CLEAN.replace('\n', "\n\u{feff}# another file\n\u{feff}"),
        CLEAN.replace("actions=", "\x1b[36mactions=\x1b[0m"),
        CLEAN.to_uppercase(),
    ] {
        assert_eq!(ovs.ok(OURS, "diff-flows clean -", &untidy), "", "{untidy:?}");
    }
}

#[test]
fn a_slip_among_stray_blanks_is_found_in_its_column() {
    let ovs = Ovs::stopped();
    let complaint = ovs.refused("diff-flows /dev/null -", "priority = 5, ip, actions = dorp");
    assert!(complaint.contains(r#"input:1:29: unknown action "dorp""#), "{complaint}");
    let complaint =
        ovs.refused("--no-names add-groups br0 -", "group_id=1,type=all,bucket=wieght:1");
    assert!(complaint.contains(r#"1:28: unknown keyword "wieght"; did you mean "weight"?"#));
}

#[test]
fn an_invisible_line_does_not_delete_every_flow() {
    let complaint = Ovs::stopped().refused("--no-names del-flows br0 -", "\u{200b}\n");
    assert!(complaint.contains("1:1: unknown keyword"), "{complaint}");
}
