//! The bridge of `faucet.yaml` and its hosts, with Faucet and Gauge dialled over TLS.

use std::thread;

use vswitch_tests::{Host, Process, Switch, wait_for, wait_until};

use crate::{assert_no_complaints, assert_not_logged, await_listener, confine};

/// One of the two controllers.
pub struct App {
    name: &'static str,
    openflow_port: u16,
    metrics_port: u16,
}

pub const FAUCET: App = App { name: "faucet", openflow_port: 6653, metrics_port: 9302 };
pub const GAUGE: App = App { name: "gauge", openflow_port: 6654, metrics_port: 9303 };

impl App {
    pub fn start(&self, host: &Host) -> Process {
        let Self { name, openflow_port, .. } = self;
        let prefix = name.to_uppercase();
        let command_line = format!(
            "env {prefix}_CONFIG=$PWD/{name}.yaml {prefix}_LOG=STDERR \
                 {prefix}_EXCEPTION_LOG=STDERR \
             {name} --ryu-ofp-listen-host=127.0.0.1 --ryu-ofp-ssl-listen-port={openflow_port} \
                 --ryu-ctl-privkey=controller-privkey.pem --ryu-ctl-cert=controller-cert.pem \
                 --ryu-ca-certs=pki/switchca/cacert.pem"
        );
        let process = confine(host, &command_line);
        await_listener(host, *openflow_port);
        process
    }
}

/// Dropping it checks the logs.
pub struct Site {
    pub faucet: Option<Process>,
    gauge: Process,
    /// 10.0.1.1, untagged in VLAN 100, behind the ACL.
    pub desk: Host,
    /// 10.0.1.2, untagged in VLAN 100.
    pub printer: Host,
    /// 10.0.2.3, untagged in VLAN 200.
    pub server: Host,
    /// Tagged in both, without an address.
    pub trunk: Host,
    pub switch: Switch,
}

impl Site {
    pub fn start() -> Self {
        let switch = Switch::start();
        switch.write("faucet.yaml", include_str!("faucet.yaml"));
        switch.write("gauge.yaml", include_str!("gauge.yaml"));
        switch.sh("pki='ovs-pki --batch --dir=pki --log=pki.log'
             $pki init
             $pki req+sign switch switch
             $pki req+sign controller controller");
        let (faucet, gauge) = (Some(FAUCET.start(&switch)), GAUGE.start(&switch));

        switch.sh("ovs-vsctl add-br br0 -- set-fail-mode br0 secure \
             -- set Bridge br0 other_config:datapath-id=0000000000000001");
        let [desk, printer, server] = [("desk", 1, 1), ("printer", 1, 2), ("server", 2, 3)]
            .map(|(name, net, port)| add_host(&switch, name, net, port));
        let trunk = switch.add_pod("br0", "trunk", "ofport_request=4", "");
        switch.sh("ovs-vsctl set-ssl \
                 $PWD/switch-privkey.pem $PWD/switch-cert.pem $PWD/pki/controllerca/cacert.pem \
             -- --id=@faucet create Controller target='\"ssl:127.0.0.1:6653\"' \
                 controller_rate_limit=1000 controller_burst_limit=100 \
             -- --id=@gauge create Controller target='\"ssl:127.0.0.1:6654\"' \
             -- set Bridge br0 controller=@faucet,@gauge");

        let site = Self { faucet, gauge, desk, printer, server, trunk, switch };
        for app in [FAUCET, GAUGE] {
            site.await_metric(&app, &["dp_status{"], |up| up == 1.0);
        }
        site.desk.await_ping("10.0.1.254");
        site
    }

    /// The value on the line of a controller's Prometheus page that has all the `parts`.
    pub fn metric(&self, app: &App, parts: &[&str]) -> Option<f64> {
        let port = app.metrics_port;
        let page = self.switch.try_sh(&format!("curl --noproxy '*' 127.0.0.1:{port}")).ok()?;
        let line = page.lines().find(|line| parts.iter().all(|part| line.contains(part)))?;
        line.rsplit(' ').next()?.parse().ok()
    }

    #[track_caller]
    pub fn await_metric(&self, app: &App, parts: &[&str], is_right: impl Fn(f64) -> bool) {
        let what = format!("{parts:?} of {}", app.name);
        wait_until(&what, || self.metric(app, parts).is_some_and(&is_right));
    }

    /// Fails if either controller has had an OpenFlow error, or anything else to complain of.
    #[track_caller]
    pub fn assert_controllers_content(&self) {
        assert_eq!(wait_for("the page", || self.metric(&FAUCET, &["of_errors_total{"])), 0.0);
        for controller in self.faucet.iter().chain([&self.gauge]) {
            // Faucet says that of any switch: it acts on the list of ports during the handshake.
            assert_not_logged(controller, &["ERROR", "Traceback"], &["DP not up"]);
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.assert_controllers_content();
            assert_no_complaints(&self.switch);
        }
    }
}

fn add_host(switch: &Switch, name: &str, net: u8, port: u8) -> Host {
    let addresses = format!("10.0.{net}.{port}/24 fd00:{net}::{port}/64");
    let host = switch.add_pod("br0", name, &format!("ofport_request={port}"), &addresses);
    host.sh(&format!(
        "ip route add default via 10.0.{net}.254; ip route add default via fd00:{net}::254"
    ));
    host
}
