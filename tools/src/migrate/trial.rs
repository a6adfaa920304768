//! Loading the flows into a vswitchd of their own, which can reach nothing.

use std::process::Child;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context as _, Result, ensure};
use nix::sched::{CloneFlags, unshare};
use vswitch_config::{ConfigFile, RunDir};

use super::service::{PATIENCE, vswitchd};
use crate::daemon;
use crate::ofctl::{Context, Pipeline};
use crate::vsctl::{Waiting, commit};

/// What vswitch refuses of the pipelines, a line for each thing.
pub fn refusals(pipelines: &[Pipeline]) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let rundir = RunDir::new(folder.path());
    let mut daemon = start(&rundir).context("cannot start vswitchd for a trial")?;
    let refusals = load(pipelines, &rundir, &mut daemon);
    daemon.kill().and_then(|()| daemon.wait())?;
    refusals.context("the trial failed")
}

fn start(rundir: &RunDir) -> io::Result<Child> {
    // A namespace belongs to a thread, and to what that starts.
    let spawn = || {
        unshare(CloneFlags::CLONE_NEWNET)?;
        vswitchd(rundir).arg("--enable-dummy").spawn()
    };
    thread::scope(|scope| scope.spawn(spawn).join()).expect("it does not panic")
}

fn load(pipelines: &[Pipeline], rundir: &RunDir, daemon: &mut Child) -> Result<Vec<String>> {
    let start = Instant::now();
    while daemon::control(rundir).is_err() {
        ensure!(
            daemon.try_wait()?.is_none() && start.elapsed() < PATIENCE,
            "vswitchd does not start"
        );
        thread::sleep(Duration::from_millis(20));
    }
    let bridge = |it: &Pipeline| {
        format!("[bridge.{}]\ndatapath_type = 'dummy'\n", serde_json::json!(it.bridge))
    };
    let file = ConfigFile::parse(
        "the bridges".as_ref(),
        &String::from_iter(pipelines.iter().map(bridge)),
    )?;
    commit(rundir, Waiting { for_switch: true, timeout: Some(PATIENCE) }, |db| Ok(file.plan(db)?))?;
    let errors = pipelines.iter().filter_map(|it| it.load(&Context::plain(rundir)).err());
    Ok(errors
        .flat_map(|error| Vec::from_iter(format!("{error:#}").lines().map(String::from)))
        .collect())
}
