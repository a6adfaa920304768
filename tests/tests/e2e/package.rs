//! The Debian package, installed where only the test's host sees it.
//!
//! systemd does not run there. The test stands in for it: it starts the unit's command with the
//! unit's capabilities and read-only folders, and waits to be told that the switch is ready.

use std::os::unix::net::{UnixDatagram, UnixListener};

use vswitch_tests::{
    Connection, Host, Process, Switch, TIMEOUT, TcpServer, assert_connected, documented, require,
    wait_for, workspace,
};

const UNIT: &str = "/lib/systemd/system/vswitch.service";
const WANTED: &str = "/etc/systemd/system/multi-user.target.wants";
const INSTALL: &str = "dpkg --no-triggers --path-include='*' --install vswitch_*.deb";

/// Leaves only what is installed within reach, at its usual place.
const AS_INSTALLED: &str = "export PATH=/usr/sbin:/usr/bin:/sbin:/bin; unset OVS_RUNDIR";

/// A host whose folder has the package, made from the programs under test.
struct Machine(Host);

impl Machine {
    fn new() -> Self {
        let host = Host::new();
        host.make_private("/etc /usr /var");
        host.sh(&format!(
            "VSWITCH_BIN=$(dirname $(command -v vswitchd)) DPKG_DEB_COMPRESSOR_TYPE=none \
                 '{}/scripts/package' .
             rm -f {WANTED}/openvswitch-switch.service",
            workspace().display()
        ));
        Self(host)
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.0.sh(&format!("{AS_INSTALLED}\n{script}"))
    }

    fn unit_setting(&self, key: &str) -> String {
        self.sh(&format!("sed -n 's/^{key}=//p' {UNIT}"))
    }

    /// Whether systemd would start Open vSwitch's daemons.
    fn lets_ovs_start(&self) -> bool {
        let conditions = "cat /lib/systemd/system/ovs*.service.d/vswitch.conf | grep ^Condition";
        let forwards = self.0.try_sh(&format!("systemd-analyze condition $({conditions})")).is_ok();
        let generated =
            self.sh("cd $(mktemp -dp .); /lib/systemd/system-generators/vswitch-* .; ls");
        assert_eq!(generated.contains("ovsdb-server.service"), !forwards);
        forwards
    }

    /// Starts the service, less any capability in `without`, and returns once it is ready.
    fn start(&self, without: &str) -> Service {
        let address = self.0.folder().join("notify");
        self.sh("rm -f notify");
        let notices = UnixDatagram::bind(&address).unwrap();
        notices.set_read_timeout(Some(TIMEOUT)).unwrap();
        let capabilities = self.unit_setting("CapabilityBoundingSet");
        let kept = capabilities.split(' ').filter(|&capability| capability != without);
        let kept = kept.collect::<String>().replace("CAP_", ",+").to_lowercase();
        let script = format!(
            "{AS_INSTALLED}
             mkdir -p /var/lib/{} /run/{}
             for folder in /etc /usr; do mount --bind -o ro $folder $folder; done
             . {}
             export NOTIFY_SOCKET={}
             exec prlimit --memlock=8388608 setpriv --no-new-privs --bounding-set=-all{kept} {}",
            self.unit_setting("StateDirectory"),
            self.unit_setting("RuntimeDirectory"),
            self.unit_setting("EnvironmentFile").trim_start_matches('-'),
            address.display(),
            self.unit_setting("ExecStart"),
        );
        self.0.write("service", &script);
        let service = Service { daemon: self.0.spawn("unshare --mount sh -e service"), notices };
        service.await_notice("READY=1");
        service
    }

    /// Gives `br0` a port of each kind that opens a device, and returns the pods behind two.
    fn add_ports(&self) -> [Host; 2] {
        let pods = [1, 2].map(|n| self.0.pod(&format!("pod{n}"), "", &format!("10.0.0.{n}/24")));
        self.sh("vswitchctl add-br br0
                 vswitchctl add-port br0 pod1 type=afxdp
                 vswitchctl add-port br0 pod2
                 vswitchctl add-port br0 gateway type=internal");
        pods
    }

    fn port_errors(&self) -> String {
        self.sh("ovs-vsctl --bare --columns=error list Interface").trim().to_owned()
    }
}

struct Service {
    daemon: Process,
    notices: UnixDatagram,
}

impl Service {
    #[track_caller]
    fn await_notice(&self, expected: &str) {
        let mut notice = [0; 256];
        let len = self.notices.recv(&mut notice).expect(expected);
        let notice = String::from_utf8_lossy(&notice[..len]);
        assert!(notice.lines().any(|line| line == expected), "{notice:?} is not {expected}");
    }

    fn stop(mut self) {
        assert!(self.daemon.terminate().success());
        self.await_notice("STOPPING=1");
    }
}

macro_rules! require_debian {
    () => {
        require!("dpkg-shlibdeps", "prlimit", "strip", "systemd-analyze", "unshare");
    };
}

#[test]
fn the_installed_switch_forwards_by_the_readmes_steps() {
    require_debian!();
    let machine = Machine::new();
    machine.sh(INSTALL);
    assert_eq!(machine.sh(&format!("systemd-analyze verify {UNIT} 2>&1")), "");
    let service = machine.start("");
    let output = machine.sh(&documented("README.md", "ip netns add"));
    assert!(output.contains(" 0% packet loss"), "{output}");

    service.stop();
    let _service = machine.start("");
    assert!(machine.sh("vswitchctl dump-flows br0").contains("tp_dst=23"));
    machine.sh("ip netns exec host1 ping -c 1 10.0.0.2");

    let show = || machine.sh("vswitchctl show | grep -v shortcut:");
    let before = show();
    machine.sh("vswitchctl apply /etc/vswitch/vswitch.toml");
    assert_eq!(show(), before, "the default configuration is empty");
    machine.sh("sed 's/^#\\([^ ]\\)/\\1/; s/br0/br1/' /etc/vswitch/vswitch.toml >sample.toml
                vswitchctl apply --dry-run sample.toml | grep eth2");
}

#[test]
fn the_units_capabilities_serve_every_kind_of_port() {
    require_debian!();
    let machine = Machine::new();
    machine.sh(INSTALL);
    let service = machine.start("");
    let [a, b] = machine.add_ports();
    machine.0.configure("gateway", "10.0.0.3/24");
    assert_connected(&a, &b, "10.0.0.2");
    assert_connected(&a, &machine.0, "10.0.0.3");

    let peer = Switch::start();
    machine.0.connect("uplink", &peer, "uplink", "mtu 1600");
    machine.0.configure("uplink", "192.0.2.1/24");
    peer.configure("uplink", "192.0.2.2/24");
    peer.add_bridge("br0", "");
    let far = peer.add_pod("br0", "pod4", "", "10.0.0.4/24");
    peer.add_port("br0", "tun0", "type=geneve options:remote_ip=192.0.2.1");
    machine.sh("vswitchctl add-port br0 tun0 type=geneve options:remote_ip=192.0.2.2");
    assert_connected(&b, &far, "10.0.0.4");

    let _server = TcpServer::start(&far, 80);
    let mut connection = Connection::open(&a, "10.0.0.4:80");
    service.stop();
    let service = machine.start("");
    connection.echo(1 << 20);
    let log = service.daemon.log();
    assert!(!log.contains("WARN"), "{log}");
}

#[test]
fn each_of_the_units_capabilities_is_needed() {
    require_debian!();
    let machine = Machine::new();
    machine.sh(INSTALL);
    let service = machine.start("");
    let _pods = machine.add_ports();
    // With these the ports' buffers pass systemd's default limit on locked memory.
    machine.sh("for n in 3 4; do
                    ip link add pod$n up type veth
                    vswitchctl add-port br0 pod$n type=afxdp
                done");
    // QEMU's socket belongs to its own user.
    let socket = machine.0.folder().join("vm1.sock");
    let _qemu = UnixListener::bind(&socket).unwrap();
    machine.sh(&format!(
        "chown nobody vm1.sock; chmod 700 vm1.sock
         vswitchctl add-port br0 vm1 type=dpdkvhostuserclient options:vhost-server-path={}",
        socket.display()
    ));
    let has_every_port = || {
        let status = wait_for("an attempt to reach QEMU", || {
            let status = machine.sh("ovs-vsctl get Interface vm1 status");
            (status.contains("=connected") || status.contains("warning")).then_some(status)
        });
        machine.port_errors().is_empty() && !status.contains("Permission denied")
    };
    assert!(has_every_port());
    service.stop();
    for capability in machine.unit_setting("CapabilityBoundingSet").split(' ') {
        let _service = machine.start(capability);
        assert!(!has_every_port(), "every port opened without {capability}");
    }
}

#[test]
fn the_package_has_the_plugin_the_manuals_and_the_completions() {
    require_debian!();
    let machine = Machine::new();
    machine.sh(INSTALL);
    assert!(machine.sh("CNI_COMMAND=VERSION /usr/lib/cni/vswitch-cni").contains("1.1.0"));
    for (program, section) in [("vswitchd", 8), ("vswitchctl", 1), ("vswitch-cni", 1)] {
        let page = machine.sh(&format!("zcat /usr/share/man/man{section}/{program}.{section}.gz"));
        let flags = machine.sh(&format!("{program} -h | grep -oP '^ +(-., )?\\K--[a-z-]+'"));
        for flag in flags.lines() {
            assert!(page.contains(&flag.replace('-', "\\-")), "{program}'s page lacks {flag}");
        }
    }
    machine.sh(
        "bash -ec '. /usr/share/bash-completion/completions/vswitchctl; complete -p vswitchctl'
                test -s /usr/share/doc/vswitch/examples/pod-network/pods.flows",
    );
}

#[test]
fn only_one_of_the_two_switches_is_enabled() {
    require_debian!();
    let machine = Machine::new();
    let is_enabled = || machine.0.try_sh(&format!("test -e {WANTED}/vswitch.service")).is_ok();
    let enabled = || (is_enabled(), machine.lets_ovs_start());

    machine.sh(INSTALL);
    assert_eq!(enabled(), (true, false));
    machine.start("").stop();
    machine.sh(INSTALL);
    assert_eq!(enabled(), (true, false), "after an upgrade");
    machine.sh("dpkg --no-triggers --remove vswitch; test -s /var/lib/vswitch/conf.db");
    machine.sh("dpkg --no-triggers --purge vswitch");
    let left = "find /etc /var/lib -name 'vswitch' -o -name 'vswitch.service*'";
    assert_eq!(machine.sh(left), "");

    machine.sh("systemctl enable openvswitch-switch");
    assert!(machine.sh(INSTALL).contains("Open vSwitch is in use"));
    assert_eq!(enabled(), (false, true));
    machine.sh(INSTALL);
    assert_eq!(enabled(), (false, true), "after an upgrade");
    machine.sh("systemctl enable vswitch");
    assert_eq!(enabled(), (true, false));
}
