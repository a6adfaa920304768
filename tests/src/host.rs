//! A machine of the test's own: a node, a pod or a router.

use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{self, Command, Stdio};

use nix::sched::{CloneFlags, setns};
use tempfile::TempDir;

use crate::namespaces::{on_thread, unshare_namespaces};
use crate::programs::SEARCH_PATH;
use crate::{Process, TIMEOUT, wait_for, wait_until};

/// A network namespace, with its own `/run` and `/sys`, and a folder in which its commands run.
/// That folder is also the run directory of any switch on the host.
pub struct Host {
    net: File,
    mounts: File,
    folder: TempDir,
}

impl Host {
    #[expect(clippy::new_without_default, reason = "making namespaces is no default value")]
    pub fn new() -> Self {
        let [net, mounts] = unshare_namespaces().expect("`require!` found that this works");
        let host = Self { net, mounts, folder: TempDir::new().expect("a temporary folder") };
        host.sh("ip link set lo up");
        host
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file into [`Self::folder`].
    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.folder().join(name), text).expect("the folder is writable");
    }

    /// Keeps what the host writes under `folders`, such as `/etc /var`, from the machine.
    pub fn make_private(&self, folders: &str) {
        self.sh(&format!(
            "for folder in {folders}; do
                 layer=/run/overlay$folder
                 mkdir -p $layer/upper $layer/work
                 mount -t overlay -o lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work none $folder
             done"
        ));
    }

    /// The network namespace, as `ip link` takes it after `netns`.
    pub fn netns(&self) -> String {
        path_of(&self.net)
    }

    /// Runs a script that must succeed, and returns its output without the last newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        match self.try_sh(script) {
            Ok(output) => output,
            Err(complaint) => panic!("`{script}` failed: {complaint}"),
        }
    }

    /// Runs a script, and returns its output, or its complaint if it fails.
    pub fn try_sh(&self, script: &str) -> Result<String, String> {
        let output = self.timed(&["sh", "-ec", script]).output().expect("setpriv runs");
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// A command that runs a program here, and kills it after [`TIMEOUT`].
    pub fn timed(&self, arguments: &[&str]) -> Command {
        let limit = TIMEOUT.as_secs().to_string();
        let mut command = self.command();
        command.args(["timeout", "--verbose", "--signal=KILL", &limit]).args(arguments);
        command
    }

    /// Starts one program, which must stay in the foreground.
    pub fn spawn(&self, command_line: &str) -> Process {
        let mut command = self.command();
        command.args(["sh", "-c", &format!("exec {command_line}")]);
        Process::start(command, command_line)
    }

    /// The start of a command line that runs here, and dies with the calling thread.
    fn command(&self) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", "nsenter"]);
        command.arg(format!("--net={}", self.netns()));
        command.arg(format!("--mount={}", path_of(&self.mounts)));
        command.args(["env", "--chdir"]).arg(self.folder());
        for name in ["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"] {
            command.env(name, self.folder());
        }
        command.env("PATH", &*SEARCH_PATH).env("LC_ALL", "C").stdin(Stdio::null());
        command
    }

    /// Runs `work` in the network namespace. The sockets that it opens stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_thread(|| {
            setns(&self.net, CloneFlags::CLONE_NEWNET).expect("the namespace is ours");
            work()
        })
    }

    /// Opens a socket here. One that was just closed may keep its port for a moment: a child that
    /// another test is starting holds copies of all our descriptors until it runs its program.
    #[track_caller]
    pub fn bind<T: Send>(&self, bind: impl Fn() -> io::Result<T> + Sync) -> T {
        let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
        let attempt = || Some(self.enter(&bind)).filter(|it| !it.as_ref().is_err_and(is_taken));
        wait_for("the port to be free", attempt).expect("the socket opens")
    }

    /// Joins two hosts with a veth pair. Both ends get `settings`, in the words of `ip link add`.
    pub fn connect(&self, device: &str, peer: &Self, peer_device: &str, settings: &str) {
        let far_end = format!("name {peer_device} {settings} netns {}", peer.netns());
        self.sh(&format!("ip link add name {device} up {settings} type veth peer {far_end}"));
        peer.sh(&format!("ip link set dev {peer_device} up"));
    }

    /// A new host, whose `eth0` has `addresses` and is the peer of `device` here.
    pub fn pod(&self, device: &str, settings: &str, addresses: &str) -> Self {
        let pod = Self::new();
        self.connect(device, &pod, "eth0", settings);
        pod.configure("eth0", addresses);
        pod
    }

    /// Sets a device up, with addresses such as `10.0.0.1/24 fd00::1/64`.
    pub fn configure(&self, device: &str, addresses: &str) {
        self.sh(&format!(
            "ip link set dev {device} up
             for address in {addresses}; do ip address add $address dev {device}; done"
        ));
    }

    /// A file of the device's folder in `/sys`, such as `address` or `statistics/rx_bytes`.
    pub fn attribute(&self, device: &str, name: &str) -> String {
        self.sh(&format!("cat /sys/class/net/{device}/{name}"))
    }

    pub fn received_bytes(&self, device: &str) -> u64 {
        self.attribute(device, "statistics/rx_bytes").parse().expect("a counter")
    }

    /// The MTU of the device through which `address` is reached.
    pub(crate) fn mtu_towards(&self, address: IpAddr) -> usize {
        let route = self.sh(&format!("ip route get {address}"));
        let device = route.split(' ').skip_while(|&word| word != "dev").nth(1).expect("a device");
        self.attribute(device, "mtu").parse().expect("a number")
    }

    /// How many packets the host's stack has discarded for a wrong checksum.
    pub fn checksum_errors(&self) -> u64 {
        let counters = self.sh("nstat --ignore --noupdate '*CsumErrors'");
        counters
            .lines()
            .filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok())
            .sum()
    }

    #[track_caller]
    pub fn await_ping(&self, address: &str) {
        let ping = format!("ping -c 1 -W 1 {address}");
        wait_until(&format!("an answer from {address}"), || self.try_sh(&ping).is_ok());
    }
}

fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd())
}
