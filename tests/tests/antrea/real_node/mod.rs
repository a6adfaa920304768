//! A node with a kubelet and containerd goes over from Open vSwitch, by the guide.

mod guest;

use serde_json::json;
use vswitch_tests::{documented, workspace};

use self::guest::Cluster;
use crate::release;
use crate::slow::patiently;

const AGENT: &str = "-n kube-system -l component=antrea-agent";
const SERVE: &str = "nc -ll -p 80 -e /busybox cat";

/// The guide's commands, with its variables set.
fn guide(text: &str) -> String {
    let commands = documented("docs/guides/antrea.md", text);
    let commands = commands.replace("packaging/", &format!("{}/packaging/", workspace().display()));
    format!("node=guest pod=$(kubectl get pods {AGENT} -o name)\n{commands}")
}

fn step(name: &str) {
    eprintln!("real node: {name}");
}

impl Cluster {
    /// Returns the pod's address.
    fn add_pod(&self, name: &str, command: &str) -> String {
        self.kubectl(&format!("run {name} --image localhost/busybox:1 -- {command}"));
        self.kubectl(&format!("wait --for condition=Ready pod/{name}"));
        self.kubectl(&format!("get pod {name} -o 'jsonpath={{.status.podIP}}'"))
    }

    fn echoes(&self, client: &str, address: &str) -> Result<String, String> {
        let exchange = format!("echo hello | /busybox nc -w 10 {address} 80");
        self.try_sh(&format!("kubectl exec {client} -- /busybox sh -c '{exchange}' | grep hello"))
    }

    fn await_antrea(&self) {
        self.kubectl("-n kube-system wait --for condition=Ready pods --all");
    }
}

#[test]
#[ignore = "needs a guest: run scripts/guest --antrea"]
fn pods_a_service_and_a_policy_work_and_outlast_the_agents_pod() {
    let cluster = Cluster::start();
    step("Antrea on Open vSwitch");
    cluster.kubectl(&format!("apply -f {}", release::file("antrea.yml")));
    cluster.kubectl(&format!("wait --for condition=Ready pods {AGENT}"));

    step("changing over");
    cluster.try_sh(&guide("--patch-file")).unwrap();
    let change = guide("kubectl drain");
    let (before, after) = change.split_once("ssh $node reboot").expect("the guide reboots");
    patiently(|| cluster.try_sh(before));
    cluster.kubectl(&format!("logs {AGENT} -c antrea-ovs | grep 'drain and reboot'"));
    cluster.reboot();
    patiently(|| cluster.try_sh(&format!("node=guest\n{after}")));
    let shown = patiently(|| {
        cluster.try_sh(&format!("{{\n{}\n}} | grep antrea-gw0", guide("vswitchctl drops")))
    });
    eprintln!("{shown}");
    cluster.await_antrea();

    step("pods and a Service");
    let server = cluster.add_pod("server", SERVE);
    ["client", "stranger"].iter().for_each(|name| drop(cluster.add_pod(name, "sleep 1d")));
    cluster.kubectl("expose pod server --port 80");
    let service = cluster.kubectl("get service server -o 'jsonpath={.spec.clusterIP}'");
    for (client, address) in [("client", &server), ("client", &service), ("stranger", &service)] {
        patiently(|| cluster.echoes(client, address));
    }

    step("a policy");
    let labelled = |name| json!({"matchLabels": {"run": name}});
    let spec = json!({"podSelector": labelled("server"), "ingress": [{"from": [{"podSelector": labelled("client")}]}]});
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "server"}, "spec": spec,
    });
    cluster.host.write("policy.json", &policy.to_string());
    cluster.kubectl("apply -f policy.json");
    let assert_policy = || {
        patiently(|| {
            cluster.echoes("stranger", &service).err().ok_or("the stranger gets in".into())
        });
        patiently(|| cluster.echoes("client", &service));
        cluster.echoes("stranger", &server).expect_err("the policy holds");
    };
    assert_policy();

    step("a restart of the agent's pod");
    let talk = format!("while /busybox date; do /busybox sleep 1; done | /busybox nc {service} 80");
    let command = format!("--labels run=client --restart Never -- sh -c '{talk}'");
    cluster.kubectl(&format!("run talker --image localhost/busybox:1 {command}"));
    let await_echoes = || {
        let count = || cluster.kubectl("logs talker").lines().count();
        let before = count();
        patiently(|| (count() > before + 3).then_some(()).ok_or("the connection is silent".into()));
    };
    await_echoes();
    cluster.kubectl(&format!("delete pods {AGENT}"));
    cluster.kubectl(&format!("wait --for condition=Ready pods {AGENT}"));
    await_echoes();
    assert_policy();
    let log = cluster.kubectl(&format!("logs {AGENT} -c antrea-ovs --tail -1"));
    assert!(!log.contains("ERROR"), "{log}");
    eprintln!("{log}\n{}", cluster.kubectl("get pods --all-namespaces"));
}
