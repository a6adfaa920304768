//! The control plane: etcd, kube-apiserver and antrea-controller, on the host that is also the LAN.

use serde_json::{Value, json};
use vswitch_tests::{Host, Process};

use super::{Settings, shield};
use crate::release;
use crate::slow::eventually;

const KUBERNETES: &str = "https://192.168.77.1:6443";
const ANTREA: &str = "https://192.168.77.1:10349";
const TOKEN: &str = "test-token";
const DEFINITIONS: &str = "apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub struct ControlPlane {
    daemons: Vec<Process>,
    host: Host,
}

impl ControlPlane {
    pub(super) fn start(settings: Settings) -> Self {
        let host = Host::new();
        shield(&host);
        host.sh("ip link add lan address 02:00:00:00:77:01 type bridge mcast_snooping 0");
        host.configure("lan", "192.168.77.1/24 fd77::1/64");
        let mut control = Self { daemons: Vec::new(), host };
        control.start_kubernetes();
        for definition in release::definitions() {
            control.send("POST", DEFINITIONS, "application/yaml", &definition);
        }
        control.start_controller(settings);
        control
    }

    fn start_kubernetes(&mut self) {
        self.host.write("tokens.csv", &format!("{TOKEN},admin,admin,system:masters\n"));
        self.host.sh("openssl ecparam -name prime256v1 -genkey -noout -out accounts.key");
        self.daemons.push(self.host.spawn("etcd --data-dir /var/lib/etcd"));
        self.daemons.push(self.host.spawn(&format!(
            "{} --etcd-servers http://127.0.0.1:2379 --advertise-address 192.168.77.1 \
             --cert-dir certificates --token-auth-file tokens.csv \
             --service-account-issuer test --service-account-key-file accounts.key \
             --service-account-signing-key-file accounts.key \
             --service-cluster-ip-range 10.96.0.0/16,fd96::/112 \
             --disable-admission-plugins ServiceAccount",
            release::kubernetes("kube-apiserver")
        )));
        self.await_answer(&format!("{KUBERNETES}/api/v1/namespaces/default"));
    }

    fn start_controller(&mut self, settings: Settings) {
        Self::write_kubeconfigs(&self.host);
        let gates = settings.feature_gates;
        let config =
            format!("clientConnection: {{kubeconfig: kubernetes.conf}}\nfeatureGates: {{{gates}}}");
        self.host.write("controller.conf", &config);
        self.daemons.push(self.host.spawn(&format!(
            "env POD_NAME=antrea-controller POD_NAMESPACE=kube-system {} --config controller.conf",
            release::file("antrea-controller")
        )));
    }

    pub(super) fn await_controller(&self) {
        self.await_answer(&format!("{ANTREA}/apis/controlplane.antrea.io/v1beta2/networkpolicies"));
    }

    fn await_answer(&self, url: &str) {
        eventually(|| self.curl(url));
    }

    /// Writes `kubernetes.conf` and `antrea.conf`, with which a host's programs find the two APIs.
    pub(super) fn write_kubeconfigs(host: &Host) {
        for (name, server) in [("kubernetes.conf", KUBERNETES), ("antrea.conf", ANTREA)] {
            let cluster = json!({"server": server, "insecure-skip-tls-verify": true});
            let config = json!({
                "apiVersion": "v1", "kind": "Config", "current-context": "test",
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": "test", "user": {"token": TOKEN}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            });
            host.write(name, &config.to_string());
        }
    }

    /// Connects a host's `eth0` to the LAN.
    pub(super) fn plug_in(&self, host: &Host, name: &str, addresses: &str) {
        self.host.connect(name, host, "eth0", "");
        self.host.sh(&format!("ip link set dev {name} master lan"));
        host.configure("eth0", addresses);
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.curl(&format!("{KUBERNETES}/{path}")).expect("the object exists")
    }

    /// The sessions and bytes of a policy, from the table that `kubectl get` would show.
    pub fn statistics(&self, path: &str) -> Option<[u64; 2]> {
        let table = "-H 'Accept: application/json;as=Table;g=meta.k8s.io;v=v1'";
        let url = format!("'{ANTREA}/apis/stats.antrea.io/v1alpha1/{path}?includeObject=None'");
        let table = self.curl(&format!("{table} {url}")).ok()?;
        let cell = |name| {
            let index =
                table["columnDefinitions"].as_array()?.iter().position(|it| it["name"] == name)?;
            table["rows"][0]["cells"][index].as_u64()
        };
        Some([cell("Sessions")?, cell("Bytes")?])
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: &Value) {
        self.send("POST", collection, "application/json", &object.to_string());
    }

    #[track_caller]
    pub fn patch(&self, path: &str, change: &Value) {
        self.send("PATCH", path, "application/merge-patch+json", &change.to_string());
    }

    /// Creates one of Antrea's cluster-wide resources, in whichever version of its API this
    /// release stores, and returns its path.
    #[track_caller]
    pub fn create_antrea(&self, plural: &str, name: &str, spec: &Value) -> String {
        let definition = self.get(&format!("{DEFINITIONS}/{plural}.crd.antrea.io"));
        let version = definition["status"]["storedVersions"][0].as_str().expect("a version");
        let api = format!("crd.antrea.io/{version}");
        let kind = &definition["spec"]["names"]["kind"];
        let object =
            json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.create(&format!("apis/{api}/{plural}"), &object);
        format!("apis/{api}/{plural}/{name}")
    }

    #[track_caller]
    fn send(&self, method: &str, path: &str, kind: &str, body: &str) {
        self.host.write("body", body);
        let request = format!("-X {method} -H 'Content-Type: {kind}' --data-binary @body");
        if let Err(complaint) = self.curl(&format!("{request} {KUBERNETES}/{path}")) {
            panic!("{method} {path}: {complaint}");
        }
    }

    fn curl(&self, arguments: &str) -> Result<Value, String> {
        let reply = self.host.try_sh(&format!(
            "rm -f reply
             curl --silent --show-error --fail-with-body --insecure --noproxy '*' \
             --oauth2-bearer {TOKEN} --output reply {arguments} || {{ cat reply >&2; exit 1; }}
             cat reply"
        ))?;
        Ok(serde_json::from_str(&reply).expect("the API answers in JSON"))
    }
}
