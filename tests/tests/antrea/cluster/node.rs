//! A node: the switch's container, antrea-agent, and pods that antrea-cni attaches.

use std::ops::{Deref, DerefMut};

use serde_json::{Value, json};
use vswitch_tests::{Host, Process, Switch, wait_until};

use super::{ControlPlane, Settings, shield};
use crate::{container, release};

const PODS: &str = "api/v1/namespaces/default/pods";

pub struct Node {
    pub name: String,
    pub address: String,
    number: u8,
    agent: Option<Process>,
    switch: Switch,
}

pub struct Pod {
    pub name: String,
    pub ipv4: String,
    pub ipv6: String,
    /// What `antrea-cni` answered.
    pub result: Value,
    pub(super) node: String,
    host: Host,
}

impl Node {
    pub(super) fn start(control: &ControlPlane, number: u8, settings: Settings) -> Self {
        let (name, address) = (format!("node{number}"), format!("192.168.77.1{number}"));
        let ipv6 = format!("fd77::1{number}");
        let switch = container::start();
        shield(&switch);
        control.plug_in(&switch, &name, &format!("{address}/24 {ipv6}/64"));
        // The agent would make antrea-egress0 a dummy device, which some kernels lack.
        switch.sh("ip route add default via 192.168.77.1
                   ip route add default via fd77::1
                   echo 1 >/proc/sys/net/ipv4/ip_forward
                   echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
                   ip link add antrea-egress0 type bridge");

        let mut addresses =
            [&ipv6, &address].map(|it| json!({"type": "InternalIP", "address": it}));
        if settings.prefer_ipv6_tunnels {
            addresses.reverse();
        }
        let subnets = [format!("10.10.{number}.0/24"), format!("fd10:{number}::/64")];
        let object = json!({
            "metadata": {"name": name},
            "spec": {"podCIDR": subnets[0], "podCIDRs": subnets},
            "status": {"addresses": addresses},
        });
        control.create("api/v1/nodes", &object);

        let mut node = Self { name, address, number, agent: None, switch };
        node.configure_agent(settings);
        node.start_agent();
        node
    }

    fn configure_agent(&self, Settings { agent, feature_gates, .. }: Settings) {
        ControlPlane::write_kubeconfigs(self);
        let config = [
            "clientConnection: {kubeconfig: kubernetes.conf}",
            "antreaClientConnection: {kubeconfig: antrea.conf}",
            "hostProcPathPrefix: /",
            &format!("featureGates: {{{feature_gates}}}"),
            agent,
        ];
        self.write("agent.conf", &config.join("\n"));
    }

    pub fn start_agent(&mut self) {
        self.agent = Some(self.spawn(&format!(
            "env NODE_NAME={} POD_NAME=antrea-agent POD_NAMESPACE=kube-system {} \
             --config agent.conf --log_dir $PWD",
            self.name,
            release::file("antrea-agent")
        )));
    }

    pub fn stop_agent(&mut self) {
        self.agent.take().expect("the agent is running").terminate();
    }

    pub fn start_kube_proxy(&self) -> Process {
        // The size of the kernel's connection table is the whole machine's.
        self.spawn(&format!(
            "{} --kubeconfig kubernetes.conf --hostname-override {} --proxy-mode iptables \
             --cluster-cidr 10.10.0.0/16,fd10::/16 --conntrack-max-per-core 0 --oom-score-adj 0",
            release::kubernetes("kube-proxy"),
            self.name
        ))
    }

    /// Runs `antctl` as in the agent's container, once the agent's API is up.
    #[track_caller]
    pub fn antctl(&self, arguments: &str) -> String {
        let program = release::file("antctl");
        let antctl = format!("POD_NAME=antrea-agent KUBECONFIG=kubernetes.conf {program}");
        wait_until("the agent's API", || self.try_sh(&format!("{antctl} get agentinfo")).is_ok());
        self.sh(&format!("{antctl} {arguments}"))
    }

    /// The lines of a flow dump; none if the bridge is not there yet.
    pub fn flows(&self) -> Vec<String> {
        let dump = self.try_sh("ovs-ofctl -O OpenFlow13,OpenFlow15 dump-flows br-int");
        let is_flow = |line: &&str| line.contains("actions=");
        dump.unwrap_or_default().lines().filter(is_flow).map(str::to_owned).collect()
    }

    /// The packets counted by the flows that have every one of `texts`.
    pub fn hits(&self, texts: &[&str]) -> u64 {
        let count =
            |flow: &String| flow.split_once("n_packets=")?.1.split(',').next()?.parse::<u64>().ok();
        self.flows().iter().filter(|flow| has_all(flow, texts)).filter_map(count).sum()
    }

    /// Waits for a flow that has every one of `texts`.
    #[track_caller]
    pub fn await_flow(&self, texts: &[&str]) {
        let what = format!("a flow with {texts:?} on {}", self.name);
        wait_until(&what, || self.flows().iter().any(|flow| has_all(flow, texts)));
    }

    pub(super) fn await_peer(&self, peer: &Self) {
        self.await_flow(&[&format!("nw_dst=10.10.{}.0/24", peer.number)]);
        self.await_flow(&[&format!("ipv6_dst=fd10:{}::/64", peer.number)]);
        wait_until("the CNI socket", || self.try_sh("test -S /run/antrea/cni.sock").is_ok());
    }

    pub(super) fn add_pod(&self, control: &ControlPlane, name: &str) -> Pod {
        let object = json!({
            "metadata": {"name": name, "labels": {"app": name}},
            "spec": {"nodeName": self.name, "containers": [{"name": "main", "image": "none"}]},
        });
        control.create(PODS, &object);
        let host = Host::new();
        let result: Value = serde_json::from_str(&self.cni("ADD", name, &host)).expect("JSON");
        let [ipv4, ipv6] = [0, 1].map(|index| {
            let address = result["ips"][index]["address"].as_str().expect("two addresses");
            address.split('/').next().expect("an address").to_owned()
        });
        let status =
            json!({"phase": "Running", "podIP": ipv4, "podIPs": [{"ip": ipv4}, {"ip": ipv6}]});
        control.patch(&format!("{PODS}/{name}/status"), &json!({"status": status}));
        Pod { name: name.to_owned(), ipv4, ipv6, result, node: self.name.clone(), host }
    }

    pub fn remove_pod(&self, pod: &Pod) {
        self.cni("DEL", &pod.name, pod);
    }

    fn cni(&self, command: &str, name: &str, pod: &Host) -> String {
        let ipam = json!({"type": "host-local"});
        let config =
            json!({"cniVersion": "0.3.0", "name": "antrea", "type": "antrea", "ipam": ipam});
        self.write("cni.json", &config.to_string());
        self.sh(&format!(
            "CNI_COMMAND={command} CNI_CONTAINERID={name} CNI_NETNS={} CNI_IFNAME=eth0 \
             CNI_PATH=/usr/lib/cni:/opt/cni/bin CNI_ARGS='IgnoreUnknown=1;K8S_POD_NAME={name};\
             K8S_POD_NAMESPACE=default;K8S_POD_INFRA_CONTAINER_ID={name}' \
             {} <cni.json >result || {{ cat result >&2; exit 1; }}
             cat result",
            pod.netns(),
            release::file("antrea-cni")
        ))
    }
}

/// Lower case makes `NXM_NX_PKT_MARK` in an OpenFlow 1.3 dump look like `pkt_mark` in a later one.
fn has_all(flow: &str, texts: &[&str]) -> bool {
    let flow = flow.to_lowercase();
    texts.iter().all(|text| flow.contains(text))
}

impl Deref for Node {
    type Target = Switch;

    fn deref(&self) -> &Switch {
        &self.switch
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Switch {
        &mut self.switch
    }
}

impl Deref for Pod {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
