//! A host that runs a switch: ours, or stock Open vSwitch.

use std::ops::Deref;
use std::thread;

use crate::{Host, Process, wait_until};

/// It can be used as its [`Host`], where the stock tools and `vswitchctl` find it unaided.
pub struct Switch {
    /// The last is the one that forwards packets.
    daemons: Vec<Process>,
    host: Host,
}

impl Switch {
    /// `vswitchd`, with an empty database, on a new host.
    pub fn start() -> Self {
        Self::run(Host::new(), "vswitchd")
    }

    /// Runs a command line that starts `vswitchd`.
    pub fn run(host: Host, command_line: &str) -> Self {
        let mut switch = Self { daemons: Vec::new(), host };
        switch.resume(command_line);
        switch
    }

    /// Stock Open vSwitch, with its userspace and dummy datapaths, on a new host.
    pub fn stock() -> Self {
        Self::stock_with("--enable-dummy --disable-system")
    }

    /// Stock Open vSwitch with its kernel datapath, whose module must be loaded.
    pub fn stock_in_kernel() -> Self {
        Self::stock_with("")
    }

    /// Stock Open vSwitch, with these flags for `ovs-vswitchd`.
    pub fn stock_with(flags: &str) -> Self {
        let host = Host::new();
        host.sh("ovsdb-tool create conf.db");
        let database = host.spawn("ovsdb-server conf.db --remote=punix:db.sock -vsyslog:off");
        host.sh("ovs-vsctl --retry --no-wait init");
        let mut switch = Self { daemons: vec![database], host };
        switch.resume(&format!("ovs-vswitchd --pidfile {flags} -vANY:ANY:warn"));
        switch
    }

    /// Starts a daemon, after [`Self::stop`] or [`Self::kill`], and waits until it is configured.
    pub fn resume(&mut self, command_line: &str) {
        let mut daemon = self.host.spawn(command_line);
        wait_until("the switch to start", || {
            daemon.assert_running();
            self.host.try_sh("ovs-appctl version").is_ok()
        });
        self.daemons.push(daemon);
        // Any change makes ovs-vsctl wait for the switch to catch up with the database.
        self.sh("ovs-vsctl set Open_vSwitch . external_ids:started=$$");
    }

    /// Runs a command line that takes the daemon over. That must exit cleanly.
    #[track_caller]
    pub fn take_over(&mut self, command_line: &str) {
        let mut successor = self.host.spawn(command_line);
        wait_until("the take-over", || {
            successor.assert_running();
            successor.log().contains("is serving")
        });
        let mut old = self.daemons.pop().expect("the switch is running");
        self.daemons.push(successor);
        assert!(old.await_exit().success());
    }

    /// Stops the daemon, which must exit cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        let mut daemon = self.daemons.pop().expect("the switch is running");
        let status = daemon.terminate();
        assert!(status.success(), "the daemon stopped with {status}");
    }

    /// Ends the daemon as a crash would.
    #[track_caller]
    pub fn kill(&mut self) {
        self.daemons.pop().expect("the switch is running").assert_running();
    }

    /// For a daemon that has been sent a fatal signal.
    #[track_caller]
    pub fn await_death(&mut self) {
        assert!(!self.daemons.pop().expect("the switch was running").await_exit().success());
    }

    pub fn assert_running(&mut self) {
        self.daemons.iter_mut().for_each(Process::assert_running);
    }

    pub fn daemon(&self) -> &Process {
        self.daemons.last().expect("the switch is running")
    }

    /// Adds a bridge, with settings such as `fail_mode=secure`.
    #[track_caller]
    pub fn add_bridge(&self, name: &str, settings: &str) {
        self.sh(&format!(
            "ovs-vsctl add-br {name} -- set Bridge {name} datapath_type=netdev {settings}"
        ));
    }

    /// Adds a port that must open, with settings for its interface such as `type=afxdp`.
    #[track_caller]
    pub fn add_port(&self, bridge: &str, name: &str, settings: &str) {
        self.sh(&format!(
            "ovs-vsctl add-port {bridge} {name} -- set Interface {name} type='\"\"' {settings}"
        ));
        assert_eq!(self.interface(name, "error"), "[]", "{name} did not open");
    }

    /// A [pod](Host::pod) whose veth is a port of `bridge`.
    #[track_caller]
    pub fn add_pod(&self, bridge: &str, name: &str, settings: &str, addresses: &str) -> Host {
        let pod = self.pod(name, "", addresses);
        self.add_port(bridge, name, settings);
        pod
    }

    /// A column of the `Interface` table.
    #[track_caller]
    pub fn interface(&self, name: &str, column: &str) -> String {
        self.sh(&format!("ovs-vsctl get Interface {name} {column}"))
    }

    #[track_caller]
    pub fn add_flows(&self, bridge: &str, flows: &str) {
        self.write("added.flows", flows);
        self.sh(&format!("vswitchctl add-flows {bridge} added.flows"));
    }

    /// The packets counted by the flows whose line in a dump contains `text`, within `filter`.
    #[track_caller]
    pub fn packets(&self, bridge: &str, filter: &str, text: &str) -> u64 {
        let dump = self.sh(&format!("ovs-ofctl -O OpenFlow15 dump-flows {bridge} '{filter}'"));
        let flows = dump.lines().filter(|line| line.contains(text));
        let count = |flow: &str| flow.split_once("n_packets=")?.1.split(',').next()?.parse().ok();
        let counts: Vec<u64> = flows.filter_map(count).collect();
        assert!(!counts.is_empty(), "no flow has {text:?} in:\n{dump}");
        counts.iter().sum()
    }

    /// How many packets have been dropped for `reason`.
    #[track_caller]
    pub fn drops(&self, reason: &str) -> u64 {
        let report = self.sh("ovs-appctl dpctl/show-drops");
        let of_port = |line: &str| line.split_once(&format!(" {reason} "))?.1.parse::<u64>().ok();
        report.lines().filter_map(of_port).sum()
    }

    /// How many packets have taken the shortcut.
    #[track_caller]
    pub fn carried(&self) -> u64 {
        let report = self.sh("ovs-appctl report/shortcut");
        let count = report.split_once(r#""packets":"#).and_then(|(_, rest)| rest.split(',').next());
        count.and_then(|count| count.parse().ok()).expect("the shortcut is on")
    }

    /// TCP gets through in the end whatever is lost, so only this shows that nothing was.
    #[track_caller]
    pub fn assert_no_drops(&self) {
        assert_eq!(self.sh("ovs-appctl dpctl/show-drops"), "");
    }

    /// Waits until exactly `count` packets have been dropped for `reason`.
    #[track_caller]
    pub fn await_drops(&self, reason: &str, count: u64) {
        wait_until(&format!("{count} drops as {reason}"), || self.drops(reason) >= count);
        assert_eq!(self.drops(reason), count, "drops as {reason}");
    }
}

impl Deref for Switch {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.assert_running();
        } else if let Ok(drops) = self.try_sh("ovs-appctl --timeout=5 dpctl/show-drops") {
            eprintln!("---- drops ----\n{drops}");
        }
    }
}
