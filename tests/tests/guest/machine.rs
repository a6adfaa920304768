//! The guest itself, outside any namespace of a test's.

use std::path::Path;
use std::process::Command;

use vswitch_tests::{Host, wait_until};

/// Runs a script that must succeed, and returns its output without the last newline.
#[track_caller]
pub fn sh(script: &str) -> String {
    try_sh(script).unwrap_or_else(|complaint| panic!("`{script}` failed: {complaint}"))
}

pub fn try_sh(script: &str) -> Result<String, String> {
    let is_guest = Path::new("/usr/local/bin/run-jobs").exists();
    assert!(is_guest, "these tests change the machine's network; run them with scripts/guest");
    let output = Command::new("timeout").args(["300", "sh", "-ec", script]).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// A NIC under test, and the NIC at the other end of its cable.
#[derive(Clone, Copy, PartialEq)]
pub struct Nic {
    pub name: &'static str,
    pub peer: &'static str,
}

pub const VIRTIO: Nic = Nic { name: "ens16", peer: "ens20" };
pub const E1000E: Nic = Nic { name: "ens17", peer: "ens21" };
pub const VMXNET3: Nic = Nic { name: "ens18", peer: "ens22" };

impl Nic {
    /// Binds both drivers afresh, so that no setting is left of an earlier test.
    pub fn reset(self) {
        for name in [self.name, self.peer] {
            // A NIC comes back a moment after the namespace that had it is gone.
            let exists = || Path::new("/sys/class/net").join(name).exists();
            wait_until(name, exists);
            sh(&format!(
                "device=$(realpath /sys/class/net/{name}/device)
                 driver=$(realpath $device/driver)
                 basename $device >$driver/unbind
                 basename $device >$driver/bind
                 udevadm settle"
            ));
            wait_until(name, exists);
        }
    }

    /// A new host, with the NIC at the other end of the cable.
    pub fn neighbour(self, mtu: u32, addresses: &str) -> Host {
        let host = Host::new();
        sh(&format!("ip link set {} netns {} mtu {mtu}", self.peer, host.netns()));
        host.configure(self.peer, addresses);
        host
    }
}
