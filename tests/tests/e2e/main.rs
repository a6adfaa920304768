//! The programs, as their users run them. `vswitch_tests` describes the harness.

/// Runs each of the named functions as two tests, with the two values of its argument.
macro_rules! for_both {
    ($first:ident = $one:expr, $second:ident = $other:expr; $($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn $first() {
                vswitch_tests::require!();
                super::$test($one);
            }

            #[test]
            fn $second() {
                vswitch_tests::require!();
                super::$test($other);
            }
        }
    )+};
}

/// Runs each of the named functions with the interface settings of the two kinds of port.
macro_rules! on_both_port_types {
    ($($test:ident),+ $(,)?) => {
        for_both!(afxdp = "type=afxdp", default_type = ""; $($test),+);
    };
}

mod antrea;
mod bonds;
mod cli;
mod cni;
mod containers;
mod controller;
mod crash;
mod daemon;
mod devices;
mod diagnose;
mod differential;
mod dumps;
mod export;
mod floods;
mod host;
mod identity;
mod limits;
mod migrate;
mod multicast;
mod node;
mod offloads;
mod ovs_ctl;
mod package;
mod pitfalls;
mod ports;
mod qos;
mod restart;
mod settings;
mod shaping;
mod shortcut;
mod spanning_tree;
mod take_over;
mod tunnels;
mod uplinks;
mod virtual_machine;

use vswitch_tests::{Host, Switch};

/// A learning switch `br0` with two pods: `pod-a` is 10.0.0.1 and fd00::1, and `pod-b` the next.
fn two_pods(port_type: &str) -> (Switch, Host, Host) {
    let switch = Switch::start();
    switch.add_bridge("br0", "");
    let a = switch.add_pod("br0", "pod-a", port_type, "10.0.0.1/24 fd00::1/64");
    let b = switch.add_pod("br0", "pod-b", port_type, "10.0.0.2/24 fd00::2/64");
    (switch, a, b)
}
