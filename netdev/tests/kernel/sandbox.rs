//! Network namespaces that last as long as a test.

use std::fs::{self, File};
use std::io::{Write, stderr};
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, panic, thread};

use nix::sched::{CloneFlags, setns, unshare};

/// How long to wait for what must happen.
pub const DEADLINE: Duration = Duration::from_secs(10);

/// Runs `test` in a new namespace, which stands for the switch's host.
pub fn sandbox(test: impl AsyncFnOnce() + Send) {
    let name = thread::current().name().unwrap_or_default().to_owned();
    on_thread(|| {
        if let Err(error) = enter_new_namespace() {
            assert!(env::var_os("CI").is_none(), "cannot make a network namespace: {error}");
            // Straight to the terminal, since the harness hides what a passing test prints.
            let _ = writeln!(stderr(), "SKIPPED {name}: it needs root ({error})");
            return;
        }
        runtime().block_on(test());
    });
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// The namespace has no IPv6 until a test asks, so that its devices send nothing of their own.
fn enter_new_namespace() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNET)?;
    fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1").unwrap();
    Ok(())
}

fn on_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|why| panic::resume_unwind(why))
}

/// Runs a script in the calling thread's namespace, and returns its output.
#[track_caller]
pub fn sh(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A namespace whose `eth0` is the peer of a veth on the host.
pub struct Pod(File);

impl Pod {
    pub fn new(veth: &str) -> Self {
        Self::with(veth, "")
    }

    /// Gives both ends `settings`, in the words of `ip link add`.
    pub fn with(veth: &str, settings: &str) -> Self {
        let pod = Self::unplugged();
        let peer = format!("peer name eth0 {settings} netns {}", pod.path());
        sh(&format!("ip link add {veth} up {settings} type veth {peer}"));
        pod.sh("ip link set eth0 up");
        pod
    }

    pub fn unplugged() -> Self {
        on_thread(|| {
            enter_new_namespace().unwrap();
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        })
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }

    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        })
    }

    pub fn sh(&self, script: &str) -> String {
        self.enter(|| sh(script))
    }
}
