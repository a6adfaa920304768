//! The two switches as Debian installs them, under systemd.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context as _, Result, ensure};
use vswitch_config::RunDir;

use crate::daemon;
use crate::ofctl::Context;

/// Has copies of what was moved.
pub const FOLDER: &str = "/var/lib/vswitch/migration";
pub const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Ovs,
    Vswitch,
}

impl Service {
    pub fn name(self) -> &'static str {
        self.choose("Open vSwitch", "vswitch")
    }

    pub fn other(self) -> Self {
        self.choose(Self::Vswitch, Self::Ovs)
    }

    pub fn database(self) -> &'static Path {
        Path::new(self.choose("/var/lib/openvswitch/conf.db", "/var/lib/vswitch/conf.db"))
    }

    pub fn unit(self) -> &'static str {
        self.choose("openvswitch-switch", "vswitch")
    }

    fn choose<T>(self, ovs: T, vswitch: T) -> T {
        if self == Self::Ovs { ovs } else { vswitch }
    }

    pub fn is_installed(self) -> bool {
        systemctl(&["cat", self.unit()]).is_ok()
    }

    /// Has it give the devices back and delete the internal ports, if it runs.
    pub fn stop(self, context: &Context) -> Result<()> {
        if let Ok(mut control) = daemon::control(&context.rundir) {
            let deadline = Instant::now() + PATIENCE;
            control.set_deadline(Some(deadline));
            // The answer may come before the work is done, or not at all.
            let _ = control.call("exit", vec!["--cleanup".into()]);
            while context.rundir.vswitchd_pid_file().exists() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(20));
            }
        }
        // Units that require these, as the network's and OVN's may, must not stop with them.
        let units: &[_] = self.choose(
            &["openvswitch-switch", "ovs-vswitchd", "ovsdb-server"],
            &["vswitch", "ovsdb-server"],
        );
        units
            .iter()
            .try_for_each(|unit| systemctl(&["stop", "--job-mode=ignore-dependencies", unit]))?;
        // One that has crashed still keeps its devices from Open vSwitch.
        if self == Self::Vswitch {
            let _ = vswitchd(&context.rundir).arg("--release-devices").process_group(0).status();
        }
        Ok(())
    }

    /// Removes what an earlier stay has saved, which would be taken for the present state.
    pub fn forget(self, context: &Context) -> Result<()> {
        let beside = ["state", "boot"].map(|it| self.database().with_added_extension(it));
        let running = [context.rundir.journal_file(), context.rundir.connections_file()];
        for path in beside.iter().chain(&running).filter(|_| self == Self::Vswitch) {
            match fs::remove_file(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(error).with_context(|| format!("cannot remove {}", path.display()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn start(self) -> Result<()> {
        // It cannot start while vswitch is enabled.
        if self == Self::Ovs {
            self.enable()?;
        }
        systemctl(&["start", self.unit()])
    }

    /// Makes it the one that starts with the host.
    pub fn enable(self) -> Result<()> {
        systemctl(&["enable", self.unit()])?;
        systemctl(&["disable", self.other().unit()])?;
        match self {
            Self::Ovs => Ok(()),
            // A unit of this name now stands in for Open vSwitch's.
            Self::Vswitch => systemctl(&["start", "ovsdb-server"]),
        }
    }
}

/// With no input or output.
pub fn vswitchd(rundir: &RunDir) -> Command {
    let mut command = Command::new("vswitchd");
    // After `su`, root's search path may lack it.
    command.env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap_or_default()));
    command.arg("--rundir").arg(rundir.path());
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Keeps a second `migrate` out.
pub fn lock() -> Result<File> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(FOLDER)
        .with_context(|| format!("cannot create {FOLDER}"))?;
    let folder = File::open(FOLDER)?;
    ensure!(folder.try_lock().is_ok(), "another migrate is running");
    Ok(folder)
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    // In a group of its own, it gets no signal from the terminal.
    let output =
        Command::new("systemctl").args(arguments).stdin(Stdio::null()).process_group(0).output();
    let output = output.context("cannot run systemctl")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "systemctl {} failed: {}",
        arguments.join(" "),
        complaint.trim()
    );
    Ok(())
}
