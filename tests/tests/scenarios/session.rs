//! A fresh switch, driven through the stock tools one step at a time.

use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use vswitch_tests::{Host, Process, Switch, TIMEOUT, wait_until};

use crate::capture::Captures;
use crate::frame;
use crate::normalise::normalise;
use crate::parse::Action;

/// The switch that a scenario runs on.
#[derive(Clone, Copy)]
pub enum Subject {
    Ours,
    /// Ours, with a model of the shortcut that takes each flow at its first packet.
    Modelled,
    Stock,
}

impl Subject {
    /// The programs that it needs besides the harness's.
    pub fn tools(self) -> &'static [&'static str] {
        match self {
            Self::Ours | Self::Modelled => &["bash", "ovsdb-client"],
            Self::Stock => &["bash", "ovsdb-client", "ovsdb-server", "ovsdb-tool", "ovs-vswitchd"],
        }
    }

    fn start(self) -> Switch {
        match self {
            Self::Ours => Switch::run(Host::new(), "vswitchd --enable-dummy"),
            Self::Modelled => Switch::run(Host::new(), "vswitchd --enable-dummy --model-shortcut"),
            Self::Stock => {
                let flags = "--enable-dummy --disable-system --disable-system-route";
                let switch = Switch::stock_with(flags);
                // Its cache and counters catch up some time after a barrier, unless the cache is off.
                switch.sh("ovs-vsctl set Open_vSwitch . other_config:flow-limit=0");
                switch
            }
        }
    }
}

pub struct Session {
    monitor: Option<Process>,
    /// How much of the monitor's log has been reported.
    monitor_offset: usize,
    captures: Captures,
    switch: Switch,
    /// Where commands run, so that they find the files beside the scenario.
    folder: PathBuf,
}

impl Session {
    pub fn start(subject: Subject, folder: &Path) -> Self {
        let switch = subject.start();
        // A scenario may list the database, so the harness's mark must go.
        switch.sh("ovs-vsctl remove Open_vSwitch . external_ids started; ovs-appctl time/stop");
        let (captures, folder) = (Captures::default(), folder.to_owned());
        Self { monitor: None, monitor_offset: 0, captures, switch, folder }
    }

    /// Carries out a step, and returns everything that it made observable.
    pub fn perform(&mut self, action: &Action) -> Result<Vec<String>> {
        let mut results = Vec::new();
        match action {
            Action::Shell(script) => {
                let (status, output) = self.call(&["bash", "-o", "pipefail", "-c", script])?;
                results = normalise(&output);
                results.extend((status != 0).then(|| format!("[exit {status}]")));
            }
            Action::Bridge { name, ports } => self.add_bridge(name, ports)?,
            Action::Monitor(arguments) => self.start_monitor(arguments)?,
            Action::Send(arguments) => self.control("netdev-dummy/receive", arguments)?,
            Action::Warp(arguments) => self.control("time/warp", arguments)?,
        }
        // Messages come first, since a monitor that resumes a packet makes the switch send frames.
        let messages = self.messages()?;
        self.switch.assert_running();
        let frames = self.captures.unread(self.switch.folder())?;
        results.extend(frames.iter().map(|(port, it)| format!("out {port} {}", frame::show(it))));
        results.extend(messages.iter().map(|line| format!("msg {line}")));
        Ok(results)
    }

    fn add_bridge(&self, name: &str, ports: &[String]) -> Result<()> {
        let split = |text: String| text.split(' ').map(str::to_owned).collect::<Vec<_>>();
        let mut words = split(format!(
            "ovs-vsctl add-br {name} -- set Bridge {name} datapath_type=dummy fail_mode=secure"
        ));
        for port in ports {
            let (port, number) = port.split_once('=').unwrap_or((port, ""));
            words.extend(split(format!(
                "-- add-port {name} {port} -- set Interface {port} type=dummy ofport_request={number}"
            )));
            words.push(format!("options:tx_pcap={}/{port}.pcap", self.switch.folder().display()));
        }
        self.check(&words.iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn start_monitor(&mut self, arguments: &[String]) -> Result<()> {
        ensure!(self.monitor.is_none(), "a scenario can have only one monitor");
        let quoted = arguments.iter().map(|word| format!(" '{}'", word.replace('\'', r"'\''")));
        let mut monitor = self.switch.spawn(&format!(
            "ovs-ofctl --unixctl=\"$OVS_RUNDIR/monitor.ctl\" monitor{}",
            quoted.collect::<String>()
        ));
        wait_until("the monitor to start", || {
            monitor.assert_running();
            self.monitor_socket().exists()
        });
        self.monitor = Some(monitor);
        Ok(())
    }

    fn monitor_socket(&self) -> PathBuf {
        self.switch.folder().join("monitor.ctl")
    }

    /// Runs an `ovs-appctl` command, and waits until it has taken effect.
    fn control(&self, command: &str, arguments: &[String]) -> Result<()> {
        let mut words = vec!["ovs-appctl", command];
        words.extend(arguments.iter().map(String::as_str));
        self.check(&words)?;
        // The next request is answered only after that.
        self.check(&["ovs-appctl", "version"])
    }

    /// What the monitor has received since the last call, up to a barrier that brings nothing new.
    fn messages(&mut self) -> Result<Vec<String>> {
        let Some(monitor) = &self.monitor else { return Ok(Vec::new()) };
        let (socket, start, mut messages) = (self.monitor_socket(), Instant::now(), Vec::new());
        loop {
            self.check(&["ovs-appctl", "-t", &socket.to_string_lossy(), "ofctl/barrier"])?;
            let log = monitor.log();
            let lines = normalise(&log[self.monitor_offset..]);
            self.monitor_offset = log.len();
            if lines.is_empty() {
                return Ok(messages);
            }
            ensure!(start.elapsed() < TIMEOUT, "messages still arrive after {TIMEOUT:?}");
            messages.extend(lines);
        }
    }

    fn check(&self, words: &[&str]) -> Result<()> {
        let (status, output) = self.call(words)?;
        ensure!(status == 0, "`{:.200}` failed: {}", words.join(" "), output.trim());
        Ok(())
    }

    /// Returns a program's status, which is negative for a signal, and all that it wrote, in order.
    fn call(&self, words: &[&str]) -> Result<(i32, String)> {
        let (start, (mut reader, writer)) = (Instant::now(), io::pipe()?);
        let folder = self.folder.to_string_lossy();
        let mut child = self
            .switch
            .timed(&[&["env", "--chdir", &folder], words].concat())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let mut output = Vec::new();
        reader.read_to_end(&mut output)?;
        let status = child.wait()?;
        ensure!(start.elapsed() < TIMEOUT, "no answer in {TIMEOUT:?}: {:.200}", words.join(" "));
        let status = status.code().or(status.signal().map(|signal| -signal));
        let run_folder = self.switch.folder().to_string_lossy();
        let output = String::from_utf8_lossy(&output).replace(&*run_folder, "$OVS_RUNDIR");
        Ok((status.expect("a program exits or is killed"), output))
    }
}
