//! A private Open vSwitch, which has no sockets but those in its own directory.

use std::io::Write;
use std::process::{Child, Command, Output, Stdio};

use tempfile::TempDir;

pub const OURS: &str = env!("CARGO_BIN_EXE_vswitchctl");
pub const STOCK: &str = "ovs-ofctl";
/// No option, then each version.
pub const VERSIONS: [&str; 5] =
    ["", "-OOpenFlow10", "-OOpenFlow13", "-OOpenFlow14", "-OOpenFlow15"];

pub struct Ovs {
    pub dir: TempDir,
    daemons: Vec<Child>,
}

impl Ovs {
    /// A run directory in which nothing runs.
    pub fn stopped() -> Self {
        Self { dir: TempDir::new().unwrap(), daemons: Vec::new() }
    }

    /// A switch whose bridge `br0` has the ports `p1` and `p-2`.
    pub fn start() -> Option<Self> {
        let mut ovs = Self::stopped();
        if ovs.command("ovsdb-tool", "create conf.db").status().is_err() {
            assert!(std::env::var_os("CI").is_none(), "CI must have Open vSwitch installed");
            // Straight to the terminal, since Cargo hides what a passing test prints.
            let test = std::thread::current().name().unwrap_or("?").to_owned();
            let _ = writeln!(std::io::stderr(), "SKIPPED {test}: Open vSwitch is not installed");
            return None;
        }
        ovs.spawn("ovsdb-server", "conf.db --remote=punix:db.sock");
        ovs.ok("ovs-vsctl", "--retry --timeout=60 --no-wait init", "");
        ovs.spawn(
            "ovs-vswitchd",
            "--pidfile --enable-dummy --disable-system --disable-system-route",
        );
        let bridge = "--timeout=60 add-br br0 -- set bridge br0 datapath_type=dummy fail_mode=secure \
                      -- add-port br0 p1 -- set interface p1 type=dummy ofport_request=1 \
                      -- add-port br0 p-2 -- set interface p-2 type=dummy ofport_request=12";
        ovs.ok("ovs-vsctl", bridge, "");
        // With the clock stopped, two dumps have the same durations.
        ovs.ok("ovs-appctl", "time/stop", "");
        Some(ovs)
    }

    fn spawn(&mut self, program: &str, arguments: &str) {
        let daemon = self.command(program, arguments).arg("-voff").spawn().unwrap();
        self.daemons.push(daemon);
    }

    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(&self.dir);
        for variable in ["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"] {
            command.env(variable, self.dir.path());
        }
        command
    }

    pub fn run(&self, program: &str, arguments: &str, input: &str) -> Output {
        let mut command = self.command(program, arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    /// What a command that must succeed prints, without the xids, which count a tool's requests.
    #[track_caller]
    pub fn ok(&self, program: &str, arguments: &str, input: &str) -> String {
        let Output { status, stdout, stderr } = self.run(program, arguments, input);
        assert!(status.success(), "{program} {arguments}: {}", String::from_utf8_lossy(&stderr));
        let text = String::from_utf8(stdout).unwrap();
        text.split("(xid=0x")
            .map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_hexdigit()))
            .collect()
    }

    /// The complaint of a `vswitchctl` command that must fail.
    #[track_caller]
    pub fn refused(&self, arguments: &str, input: &str) -> String {
        let Output { status, stdout, stderr } = self.run(OURS, arguments, input);
        assert_eq!((status.code(), stdout), (Some(1), Vec::new()), "{arguments}");
        String::from_utf8(stderr).unwrap()
    }

    /// The flows and groups as each version shows them, in a fixed order.
    pub fn state(&self) -> Vec<String> {
        let dump = |version| {
            let dump = |what| self.ok(STOCK, &format!("{version} --no-stats dump-{what} br0"), "");
            let both = dump("flows") + &dump("groups");
            both.lines().map(|line| format!("{version}{line}")).collect::<Vec<_>>()
        };
        let mut lines: Vec<_> = VERSIONS[1..].iter().flat_map(dump).collect();
        lines.sort();
        lines
    }

    pub fn clear(&self) {
        self.ok(STOCK, "del-flows br0", "");
        self.ok(STOCK, "del-groups br0", "");
    }
}

impl Drop for Ovs {
    fn drop(&mut self) {
        for daemon in self.daemons.iter_mut().rev() {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
    }
}
