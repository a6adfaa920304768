//! A program that runs beside a test.

use std::process::{Child, Command, ExitStatus};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::{wait_for, wait_until};

/// Lines of a log that a failing test shows.
const LOG_TAIL: usize = 40;

/// Dropping it kills the program, and shows its log if the test is failing.
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub(crate) fn start(mut command: Command, name: &str) -> Self {
        let log = tempfile::Builder::new().append(true).tempfile().expect("a temporary file");
        let output = || log.as_file().try_clone().expect("a spare descriptor");
        let child = command.stdout(output()).stderr(output()).spawn().expect("setpriv runs");
        Self { name: name.to_owned(), child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that the program has written to its standard output and error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).expect("the log exists")).into_owned()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        wait_until(&format!("`{}` to log {text:?}", self.name), || self.log().contains(text));
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.status(), None, "`{}` has exited", self.name);
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        wait_for(&format!("`{}` to exit", self.name), || self.status())
    }

    /// Asks the program to stop, as a service manager does, and waits until it has.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.assert_running();
        kill(Pid::from_raw(self.id().cast_signed()), Signal::SIGTERM).expect("the child is ours");
        self.await_exit()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the child is ours")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_TAIL)..];
            eprintln!("---- log of `{}` ----\n{}", self.name, tail.join("\n"));
        }
    }
}
