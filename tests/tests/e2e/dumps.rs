//! Comparing what two switches, or two tools, print.

use std::collections::BTreeSet;

use vswitch_tests::Switch;

/// The flows or groups that a command prints. Their order is the switch's own choice.
pub fn dump(switch: &Switch, command: &str) -> BTreeSet<String> {
    let output = switch.sh(command);
    let entries = output.lines().filter(|line| line.contains("actions="));
    entries.map(|line| line.trim().to_owned()).collect()
}

/// Shows that both tools dump from `ours` what `ovs-ofctl` dumps from `stock`, and that this is
/// `count` entries. `vswitchctl` must dump the same from `stock` too.
#[track_caller]
pub fn assert_same_dumps(stock: &Switch, ours: &Switch, arguments: &str, count: usize) {
    let expected = dump(stock, &format!("ovs-ofctl {arguments}"));
    assert_eq!(expected.len(), count, "entries in Open vSwitch's `{arguments}`");
    for (tool, switch, name) in [
        ("vswitchctl", stock, "Open vSwitch"),
        ("ovs-ofctl", ours, "vswitchd"),
        ("vswitchctl", ours, "vswitchd"),
    ] {
        let found = dump(switch, &format!("{tool} {arguments}"));
        let missing: Vec<_> = expected.difference(&found).collect();
        let extra: Vec<_> = found.difference(&expected).collect();
        assert!(
            found == expected,
            "`{tool} {arguments}` on {name} lacks {} entries, such as {:#?}\nand has instead {:#?}",
            missing.len(),
            &missing[..missing.len().min(3)],
            &extra[..extra.len().min(3)],
        );
    }
}
