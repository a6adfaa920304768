use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

pub const TIMEOUT: Duration = Duration::from_secs(20);

/// Hidden, so as not to count among the files that the daemon leaves.
const LOG: &str = ".log";

/// A child that ends when this is dropped.
pub struct Process(Child);

impl Process {
    /// Its standard error goes to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        // A daemon that is being taken over goes on writing to the old one.
        let _ = fs::remove_file(log);
        Self(command.stderr(File::create(log).unwrap()).spawn().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Daemon {
    /// The switch, and for stock OVS its database server too.
    processes: Vec<Process>,
    dir: TempDir,
}

impl Daemon {
    /// A daemon with the bridge `br0`; `None` if OVS's tools are missing.
    pub fn start() -> Option<Self> {
        let mut daemon = Self::prepare("ovs-vsctl")?;
        daemon.launch(&mut vswitchd(daemon.dir()), LOG);
        Some(daemon.with_bridge())
    }

    /// Stock OVS with the bridge `br0`, and no datapath but the dummy one.
    pub fn start_stock() -> Option<Self> {
        let mut daemon = Self::prepare("ovs-vswitchd")?;
        let dir = daemon.dir().display().to_string();
        daemon.succeed("ovsdb-tool", &format!("create {dir}/conf.db"));
        let server = format!("{dir}/conf.db --remote=punix:{dir}/db.sock");
        daemon.launch(&mut daemon.tool("ovsdb-server", &server), "db.log");
        daemon.vsctl("--retry --no-wait init");
        let switch = "--enable-dummy --disable-system --disable-system-route --pidfile";
        daemon.launch(&mut daemon.tool("ovs-vswitchd", switch), LOG);
        Some(daemon.with_bridge())
    }

    fn prepare(needed: &str) -> Option<Self> {
        installed(needed).then(|| Self { processes: Vec::new(), dir: tempfile::tempdir().unwrap() })
    }

    fn launch(&mut self, command: &mut Command, log: &str) {
        self.processes.push(Process::spawn(command, &self.dir().join(log)));
    }

    fn with_bridge(self) -> Self {
        self.wait_until_serving();
        self.vsctl("add-br br0 -- set bridge br0 datapath_type=dummy");
        self
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir().join(LOG)).unwrap()
    }

    /// The value of a key of the `status` of a table's only row, once it has one.
    pub fn status(&self, table: &str, key: &str) -> String {
        let mut value = String::new();
        eventually(|| {
            let row = self.vsctl(&format!("--bare --columns=_uuid list {table}"));
            value = self.vsctl(&format!("--if-exists get {table} {row} status:{key}"));
            !value.is_empty()
        });
        value.trim_matches('"').to_owned()
    }

    /// Waits for `words` in the `last_error` of a table's only row, and expects them in the log.
    #[track_caller]
    pub fn await_error(&self, table: &str, words: &str) {
        eventually(|| self.status(table, "last_error").contains(words));
        assert!(self.log().contains(words));
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Stops the daemon cleanly, and starts it again.
    pub fn restart(&mut self) {
        self.exit();
        self.resume();
    }

    /// Kills the daemon if it still runs, and waits for a new one.
    pub fn resume(&mut self) {
        self.relaunch(|command| command);
        self.wait_until_serving();
    }

    /// Has a process take the daemon over, which must exit cleanly.
    pub fn take_over(&mut self) {
        let mut old = self.processes.remove(0);
        self.launch(vswitchd(self.dir()).arg("--take-over").stdout(Stdio::null()), LOG);
        eventually(|| self.log().contains("is serving"));
        assert!(old.0.wait().unwrap().success());
    }

    /// Waits for the daemon to die of it.
    pub fn kill(&mut self, signal: Signal) {
        self.signal(signal);
        assert_eq!(self.processes[0].0.wait().unwrap().signal(), Some(signal as i32));
    }

    pub fn pid(&self) -> u32 {
        self.processes[0].0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    /// Kills the daemon if it still runs, and starts another with changes to its command.
    pub fn relaunch(&mut self, change: impl FnOnce(&mut Command) -> &mut Command) {
        self.processes.clear();
        self.launch(change(&mut vswitchd(self.dir())), LOG);
    }

    pub fn relaunch_with_log(&mut self, log: Stdio) {
        self.processes.clear();
        self.processes.push(Process(vswitchd(self.dir()).stderr(log).spawn().unwrap()));
        self.wait_until_serving();
    }

    /// Kills the daemon, and starts another that may open `limit` files.
    pub fn relaunch_with_descriptors(&mut self, limit: u32) {
        self.processes.clear();
        let (daemon, mut limited) = (vswitchd(self.dir()), Command::new("prlimit"));
        limited.arg(format!("--nofile={limit}")).arg(daemon.get_program()).args(daemon.get_args());
        self.launch(&mut limited, LOG);
        self.wait_until_serving();
    }

    pub fn exit(&mut self) {
        self.appctl("exit");
        assert!(self.processes[0].0.wait().unwrap().success());
    }

    pub fn add_dummy(&self, name: &str, settings: &str) {
        self.vsctl(&format!("add-port br0 {name} -- set interface {name} type=dummy {settings}"));
    }

    pub fn vsctl(&self, arguments: &str) -> String {
        self.succeed("ovs-vsctl", &format!("--timeout={} {arguments}", TIMEOUT.as_secs()))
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

    pub fn run(&self, tool: &str, arguments: &str) -> Output {
        self.tool(tool, arguments).output().unwrap()
    }

    pub fn tool(&self, tool: &str, arguments: &str) -> Command {
        let mut command = Command::new(tool);
        command.args(arguments.split_whitespace()).env("OVS_RUNDIR", self.dir());
        command
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.dir().join(LOG)).unwrap_or_default());
        }
    }
}

/// Says so loudly if `tool` is missing.
pub fn installed(tool: &str) -> bool {
    let found = Command::new(tool).arg("--version").output().is_ok();
    if !found {
        assert!(std::env::var_os("CI").is_none(), "{tool} is not installed");
        // The test runner hides what the print macros write.
        let _ = writeln!(std::io::stderr(), "SKIPPED: {tool} is not installed");
    }
    found
}

/// A listener on the loopback interface, for [`accept`], and the target that dials it.
pub fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let target = format!("tcp:{}", listener.local_addr().unwrap());
    (listener, target)
}

pub fn accept(listener: &TcpListener) -> TcpStream {
    let mut accepted = None;
    eventually(|| listener.accept().map(|(stream, _)| accepted = Some(stream)).is_ok());
    let stream = accepted.unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

pub fn dial(port: &str) -> TcpStream {
    let stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

pub fn vswitchd(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vswitchd"));
    command.arg("--enable-dummy").arg("--rundir").arg(dir).stderr(Stdio::null());
    command
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting");
        std::thread::sleep(Duration::from_millis(20));
    }
}
