use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Daemon {
    dir: TempDir,
    process: Child,
}

impl Daemon {
    /// A daemon with the bridge `br0`; `None` if OVS's tools are missing.
    pub fn start() -> Option<Self> {
        if Command::new("ovs-vsctl").arg("--version").output().is_err() {
            assert!(std::env::var_os("CI").is_none(), "ovs-vsctl is not installed");
            // The test runner hides what the print macros write.
            let _ = std::io::stderr().write_all(b"SKIPPED: ovs-vsctl is not installed\n");
            return None;
        }
        let dir = tempfile::tempdir().unwrap();
        let daemon = Self { process: vswitchd(dir.path()).spawn().unwrap(), dir };
        daemon.wait_until_serving();
        daemon.vsctl("add-br br0 -- set bridge br0 datapath_type=dummy");
        Some(daemon)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn kill_and_restart(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        self.process = vswitchd(self.dir()).spawn().unwrap();
        self.wait_until_serving();
    }

    pub fn exit(&mut self) {
        self.appctl("exit");
        assert!(self.process.wait().unwrap().success());
    }

    pub fn add_dummy(&self, name: &str, settings: &str) {
        self.vsctl(&format!("add-port br0 {name} -- set interface {name} type=dummy {settings}"));
    }

    pub fn vsctl(&self, arguments: &str) -> String {
        self.succeed("ovs-vsctl", &format!("--timeout={} {arguments}", PATIENCE.as_secs()))
    }

    pub fn ofctl(&self, arguments: &str) -> String {
        self.succeed("ovs-ofctl", arguments)
    }

    pub fn appctl(&self, arguments: &str) -> String {
        self.succeed("ovs-appctl", arguments)
    }

    fn wait_until_serving(&self) {
        eventually(|| self.run("ovs-appctl", "version").status.success());
    }

    fn succeed(&self, tool: &str, arguments: &str) -> String {
        let output = self.run(tool, arguments);
        assert!(output.status.success(), "{tool} {arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn run(&self, tool: &str, arguments: &str) -> Output {
        let mut command = Command::new(tool);
        command.args(arguments.split_whitespace()).env("OVS_RUNDIR", self.dir()).output().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn vswitchd(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vswitchd"));
    command.arg("--enable-dummy").arg("--rundir").arg(dir).stderr(Stdio::null());
    command
}

pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting");
        std::thread::sleep(Duration::from_millis(20));
    }
}
