//! The CNI plugin, called as a container runtime calls it.

mod attaching;
mod chaining;
mod example;
mod failing;
mod requests;
mod upkeep;

use serde_json::{Value, json};
use vswitch_tests::{Host, Switch};

/// A switch with the bridge `br0`, and a network on it.
struct Node {
    switch: Switch,
    config: Value,
}

impl Node {
    /// Addresses are leased from 10.1.0.2 and fd00:1::2 on, by Debian's host-local.
    fn start() -> Self {
        let switch = Switch::start();
        switch.add_bridge("br0", "");
        let config = json!({
            "cniVersion": "1.1.0", "name": "pods", "type": "vswitch-cni", "bridge": "br0",
            "ipam": {
                "type": "host-local", "dataDir": switch.folder().join("leases"),
                "ranges": [[{"subnet": "10.1.0.0/24"}], [{"subnet": "fd00:1::/64"}]],
                "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}],
            },
        });
        Self { switch, config }
    }

    /// Runs the plugin with `input` as it is. Plugins in the host's folder come before Debian's.
    fn run(&self, variables: &str, input: &str) -> Result<Value, Value> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, input).unwrap();
        let output = self.switch.sh(&format!(
            "env CNI_PATH=$PWD:/usr/lib/cni {variables} vswitch-cni <{} && echo + || echo -",
            file.path().display()
        ));
        let (reply, status) = output.split_at(output.len() - 1);
        let reply = if reply.is_empty() { Value::Null } else { reply.parse().unwrap() };
        if status == "+" { Ok(reply) } else { Err(reply) }
    }

    /// Runs the plugin on the network's configuration, with the keys of `changes` replaced.
    fn call(&self, variables: &str, changes: Value) -> Result<Value, Value> {
        let mut config = self.config.clone();
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.run(variables, &config.to_string())
    }

    /// A new container, and the result of its ADD.
    #[track_caller]
    fn add(&self, id: &str, changes: Value) -> (Host, Value) {
        let pod = Host::new();
        let result = self.call(&about("ADD", id, &pod), changes).unwrap();
        (pod, result)
    }

    /// Installs an IPAM plugin that logs its commands, and returns the change that selects it.
    /// `cases` are those of a shell's `case` on the command.
    fn fake_ipam(&self, cases: &str) -> Value {
        let script = format!(
            r#"#!/bin/sh
            echo $CNI_COMMAND >>ipam.log
            case $CNI_COMMAND in
            VERSION) echo '{{"supportedVersions": ["1.1.0"]}}';;
            {cases}
            esac"#
        );
        self.switch.write("fake.txt", &script);
        self.switch.sh("install fake.txt fake; : >ipam.log");
        json!({"ipam": {"type": "fake"}})
    }

    /// The commands that the fake plugin has had, VERSION aside.
    fn ipam_log(&self) -> String {
        self.switch.sh("grep -v VERSION ipam.log | xargs")
    }

    /// How many veth pairs, ports and leased IPv4 addresses containers have.
    fn holdings(&self) -> [usize; 3] {
        [
            "ls /sys/class/net | grep ^veth || true",
            "ovs-vsctl list-ports br0",
            "find . -path './leases/*' -name '10.*'",
        ]
        .map(|listing| self.switch.sh(listing).lines().count())
    }
}

/// The variables of an operation on `eth0` of a container.
fn about(command: &str, id: &str, pod: &Host) -> String {
    format!("CNI_COMMAND={command} CNI_CONTAINERID={id} CNI_IFNAME=eth0 CNI_NETNS={}", pod.netns())
}

#[track_caller]
fn assert_fails(reply: Result<Value, Value>, code: u32, words: &str) {
    let error = reply.expect_err(words);
    assert_eq!(error["code"], code, "{error}");
    assert!(error["msg"].as_str().unwrap().contains(words), "{error}");
    assert!(error["cniVersion"].is_string(), "{error}");
}

/// Leaves the test, loudly, unless Debian's plugins are installed too.
macro_rules! require {
    () => {
        vswitch_tests::require!("/usr/lib/cni/host-local");
    };
}
use require;
