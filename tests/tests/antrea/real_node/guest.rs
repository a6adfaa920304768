//! A Debian guest that is a Kubernetes node, and the control plane on its cable.

use std::path::PathBuf;
use std::{env, fs, thread};

use vswitch_tests::{Host, Process, workspace};

use crate::release;
use crate::slow::patiently;

pub struct Cluster {
    _programs: Vec<Process>,
    share: PathBuf,
    pub host: Host,
}

impl Cluster {
    pub fn start() -> Self {
        let variable = |name| env::var(name).expect("scripts/guest --antrea sets it");
        let host = Host::new();
        let share = host.folder().join("share");
        host.sh("mkdir share");
        let boot = workspace().join("tests/guest/boot");
        let (image, kernel) = (variable("GUEST_IMAGE"), variable("GUEST_KERNEL"));
        let mut programs = vec![host.spawn(&format!("{} {image} share {kernel}", boot.display()))];
        patiently(|| host.try_sh("ip address add 192.168.77.1/24 dev cable"));
        programs.extend(start_control_plane(&host));

        for name in ["kubelet", "kube-proxy"] {
            host.sh(&format!("cp {} share", release::kubernetes(name)));
        }
        for name in ["antrea.tar", "vswitch-antrea.tar"] {
            host.sh(&format!("cp {} share", release::file(name)));
        }
        host.sh("cp admin.conf share
                 export STORAGE_DRIVER=vfs
                 buildah() { command buildah --root $PWD/store --runroot $PWD/store/run \"$@\"; }
                 box=$(buildah from scratch)
                 buildah copy $box /bin/busybox /busybox
                 buildah config --entrypoint '[\"/busybox\"]' --cmd 'sleep 1d' $box
                 buildah commit $box docker-archive:share/busybox.tar:localhost/busybox:1");
        let cluster = Self { _programs: programs, share, host };
        cluster.on_node(include_str!("set-up-node"));
        cluster
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        patiently(|| self.try_sh(&format!("kubectl {arguments}")))
    }

    /// Runs a script that may use `kubectl`.
    pub fn try_sh(&self, script: &str) -> Result<String, String> {
        let kubectl = release::kubernetes("kubectl");
        self.host.try_sh(&format!(
            "kubectl() {{ {kubectl} --kubeconfig admin.conf --cache-dir cache \"$@\"; }}\n{script}"
        ))
    }

    #[track_caller]
    pub fn on_node(&self, script: &str) -> String {
        self.hand_in(script);
        let read =
            |name| fs::read_to_string(self.share.join(name)).map_err(|error| error.to_string());
        let (status, output) = (patiently(|| read("status")), read("output").unwrap_or_default());
        assert_eq!(status.trim(), "0", "on the node: {output}");
        output
    }

    pub fn reboot(&self) {
        self.hand_in("systemctl reboot; sleep infinity");
        patiently(|| self.host.try_sh("test ! -e share/job"));
        self.on_node("true");
    }

    fn hand_in(&self, script: &str) {
        self.host.write("job", script);
        self.host.sh("rm -f share/status share/output; mv job share");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            let report = "kubectl get pods --all-namespaces; kubectl get events --all-namespaces | tail -n 30";
            eprintln!("{}", self.try_sh(report).unwrap_or_else(|complaint| complaint));
        }
    }
}

fn start_control_plane(host: &Host) -> Vec<Process> {
    let flags = "--cert-dir $PWD/pki --apiserver-advertise-address 192.168.77.1 \
        --kubernetes-version $($kubeadm version --output short)";
    host.sh(&format!(
        "kubeadm={}
         $kubeadm init phase certs all {flags}
         $kubeadm init phase kubeconfig admin --kubeconfig-dir . {flags}",
        release::kubernetes("kubeadm")
    ));
    let kubernetes = |name, flags| host.spawn(&format!("{} {flags}", release::kubernetes(name)));
    let etcd = host.spawn("etcd --data-dir etcd");
    let api = kubernetes(
        "kube-apiserver",
        "--etcd-servers http://127.0.0.1:2379 --advertise-address 192.168.77.1 --allow-privileged \
         --service-cluster-ip-range 10.96.0.0/12 --authorization-mode RBAC --enable-aggregator-routing \
         --client-ca-file pki/ca.crt --tls-cert-file pki/apiserver.crt --tls-private-key-file pki/apiserver.key \
         --service-account-issuer test --service-account-key-file pki/sa.pub \
         --service-account-signing-key-file pki/sa.key --kubelet-preferred-address-types InternalIP \
         --requestheader-client-ca-file pki/front-proxy-ca.crt --requestheader-username-headers X-Remote-User \
         --requestheader-group-headers X-Remote-Group --proxy-client-cert-file pki/front-proxy-client.crt \
         --proxy-client-key-file pki/front-proxy-client.key",
    );
    patiently(|| {
        host.try_sh("curl --fail --insecure --noproxy '*' https://192.168.77.1:6443/readyz")
    });
    let controllers = kubernetes(
        "kube-controller-manager",
        "--kubeconfig admin.conf --leader-elect=false --secure-port 0 --allocate-node-cidrs \
         --cluster-cidr 10.10.0.0/16 --root-ca-file pki/ca.crt --service-account-private-key-file pki/sa.key \
         --node-monitor-grace-period 10m --flex-volume-plugin-dir volumes",
    );
    let scheduler = kubernetes(
        "kube-scheduler",
        "--kubeconfig admin.conf --leader-elect=false --secure-port 0",
    );
    vec![etcd, api, controllers, scheduler]
}
