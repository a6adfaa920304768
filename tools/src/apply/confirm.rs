//! A change that is undone unless it is confirmed.
//!
//! `apply` leaves a process behind, apart from its terminal, that waits on a socket in the run directory.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use jiff::Timestamp;
use nix::unistd::{daemon, dup2_stderr};
use serde_json::json;
use vswitch_config::RunDir;
use vswitch_report::{Finding, Severity};

use crate::ofctl::Context;
use crate::output::{local_time, print_json};
use crate::signals::outlast_signals;

const CONFIRM: u8 = b'c';
const UNDO: u8 = b'u';
const CONFIRMED: &str = "confirmed";
const UNDONE: &str = "undone";
const FAILED: &str = "not wholly undone";
const POLL_INTERVAL: Duration = Duration::from_millis(50);

fn socket(rundir: &RunDir) -> PathBuf {
    rundir.path().join("vswitchctl-apply.sock")
}

/// It says what became of the last such change, and is locked while one waits.
fn log(rundir: &RunDir) -> PathBuf {
    rundir.path().join("vswitchctl-apply.log")
}

const PENDING: &str =
    "an earlier change is waiting; run `vswitchctl confirm`, with --undo to take it back";

pub fn refuse_if_pending(rundir: &RunDir) -> Result<()> {
    ensure!(File::open(log(rundir)).ok().is_none_or(|log| log.try_lock_shared().is_ok()), PENDING);
    Ok(())
}

/// For `check`.
pub fn finding(rundir: &RunDir) -> Option<Finding> {
    if refuse_if_pending(rundir).is_err() {
        let problem = "a change will be undone unless it is confirmed";
        return Some(Finding::new(Severity::Warning, "apply", problem, "Run: vswitchctl confirm"));
    }
    let outcome = fs::read_to_string(log(rundir)).ok().filter(|it| it.contains(FAILED))?;
    let remedy = format!("Apply the earlier file again, and delete {}.", log(rundir).display());
    Some(Finding::new(Severity::Error, "apply", outcome.trim(), remedy))
}

pub struct Pending {
    log: File,
    listener: UnixListener,
    path: PathBuf,
    is_interrupted: Arc<AtomicBool>,
}

impl Pending {
    /// Call before the change. From then on the process outlasts its terminal.
    pub fn begin(rundir: &RunDir) -> Result<Self> {
        let (log, path) = (log(rundir), socket(rundir));
        let opened = File::options().create(true).append(true).open(&log);
        let log = opened.map_err(|error| crate::daemon::unreachable(&log, error))?;
        ensure!(log.try_lock().is_ok(), PENDING);
        log.set_len(0)?;
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        listener.set_nonblocking(true)?;
        Ok(Self { log, listener, path, is_interrupted: outlast_signals()? })
    }

    /// Ends this process, and waits in another. A request to stop makes that undo at once.
    pub fn watch(self, time: Duration, undo: impl FnOnce() -> Result<()>) -> Result<()> {
        // If there can be no other process, this one waits.
        let _ = daemon(true, false).and_then(|()| dup2_stderr(&self.log));
        let answer = self.await_answer(Instant::now() + time);
        let outcome = match answer {
            Some((CONFIRM, _)) => CONFIRMED.to_owned(),
            _ => undo().map_or_else(|error| format!("{FAILED}: {error:#}"), |()| UNDONE.to_owned()),
        };
        let _ =
            writeln!(&self.log, "at {} the last one was {outcome}", local_time(Timestamp::now()));
        drop(self);
        answer.into_iter().try_for_each(|(_, mut client)| Ok(client.write_all(outcome.as_bytes())?))
    }

    fn await_answer(&self, deadline: Instant) -> Option<(u8, UnixStream)> {
        while Instant::now() < deadline && !self.is_interrupted.load(Ordering::Relaxed) {
            let mut answer = [0];
            if let Ok((mut client, _)) = self.listener.accept()
                && client.set_read_timeout(Some(Duration::from_secs(1))).is_ok()
                && client.read_exact(&mut answer).is_ok()
            {
                return Some((answer[0], client));
            }
            thread::sleep(POLL_INTERVAL);
        }
        None
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// `confirm`.
pub fn answer(undo: bool, context: &Context, out: &mut impl Write) -> Result<()> {
    let (rundir, mut outcome) = (&context.rundir, String::new());
    let asked = UnixStream::connect(socket(rundir)).and_then(|mut watcher| {
        watcher.write_all(&[if undo { UNDO } else { CONFIRM }])?;
        watcher.read_to_string(&mut outcome)
    });
    if let Err(error) = asked {
        if error.kind() == std::io::ErrorKind::PermissionDenied {
            return Err(crate::daemon::unreachable(&socket(rundir), error));
        }
        let last = fs::read_to_string(log(rundir)).unwrap_or_default();
        bail!("no change is waiting\n{last}");
    }
    ensure!([CONFIRMED, UNDONE].contains(&&*outcome), "the change was {outcome}");
    match context.json {
        true => print_json(&json!({"outcome": outcome}), out),
        false => Ok(writeln!(out, "The change is {outcome}.")?),
    }
}
