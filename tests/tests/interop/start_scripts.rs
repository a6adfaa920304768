//! The scripts with which Kube-OVN and ovn-kubernetes start and probe the switch, unpatched.
//! They are in no package registry, so `SOURCE` must name a checkout.

use std::env;

use vswitch_tests::{Host, Process, require, wait_until, workspace};

/// What the platform's image would have, with our `ovs-ctl` in it.
struct Image {
    host: Host,
    scripts: String,
}

impl Image {
    fn new() -> Self {
        let source = env::var("SOURCE").expect("SOURCE must name the platform's checkout");
        let host = Host::new();
        host.make_private("/etc /usr /var");
        host.sh(&format!(
            "cp {}/packaging/ovs-ctl/ovs-ctl /usr/share/openvswitch/scripts
             cp $(command -v vswitchd) /usr/bin
             cp --recursive {source}/dist/images images
             rm -rf /etc/openvswitch /var/log/openvswitch /var/log/ovn
             mkdir -p /etc/openvswitch /var/log/openvswitch /var/log/ovn /run/openvswitch /run/ovn",
            workspace().display()
        ));
        let scripts = format!("{}/images", host.folder().display());
        Self { host, scripts }
    }

    /// Starts a container, and returns it with the start of a command line that runs inside it.
    fn run(&self, command: &str) -> (Process, String) {
        let clean = "env -u OVS_RUNDIR -u OVS_DBDIR -u OVS_LOGDIR -u OVS_SYSCONFDIR";
        let container = crate::confine(&self.host, &format!("{clean} {command}"));
        let children = format!("grep . /proc/{0}/task/{0}/children", container.id());
        wait_until("the container", || self.host.try_sh(&children).is_ok());
        (container, format!("nsenter --target {} --pid --mount {clean}", self.host.sh(&children)))
    }
}

#[test]
#[ignore = "needs a checkout: run scripts/interop kube-ovn"]
fn kube_ovn_starts_and_is_healthy() {
    require!("ovn-controller", "iptables");
    let image = Image::new();
    let scripts = &image.scripts;
    let (mut container, inside) = image.run(&format!(
        "OVN_SB_ADDR=unix:/run/absent.sock NODE_NAME=node1 bash {scripts}/start-ovs.sh"
    ));
    wait_until("the probe", || {
        container.assert_running();
        image.host.try_sh(&format!("{inside} bash {scripts}/ovs-healthcheck.sh")).is_ok()
    });
    let get = "wait-until Bridge br-int -- get Open_vSwitch . system_type external_ids:hostname";
    assert_eq!(image.host.sh(&format!("{inside} ovs-vsctl {get}")), "vswitch\nnode1");
    container.assert_running();
}

#[test]
#[ignore = "needs a checkout: run scripts/interop ovn-kubernetes"]
fn ovn_kubernetes_starts_and_is_ready() {
    require!();
    let image = Image::new();
    // The script reads its functions from /root, and goes on only if the manifest is of its own version.
    let version = "$(sed -n 's/^ovnkube_version=\"\\(.*\\)\"/\\1/p' images/ovnkube.sh)";
    let (mut container, inside) = image.run(&format!(
        "OVN_DAEMONSET_VERSION={version} K8S_APISERVER=https://127.0.0.1:1 K8S_NODE=node1 \
         sh -ec 'mount --bind images /root; exec bash /root/ovnkube.sh ovs-server'"
    ));
    container.await_log("is serving");
    image.host.sh(&format!(
        "{inside} sh -ec '/usr/share/openvswitch/scripts/ovs-ctl status
                          ovs-appctl -t ovsdb-server ovsdb-server/list-dbs
                          ovs-appctl -t ovs-vswitchd ofproto/list'"
    ));
    container.assert_running();
}
