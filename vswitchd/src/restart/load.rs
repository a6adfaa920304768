//! Finding the state that the last run left: the file of a clean stop, or else the journal.

use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use tracing::{info, warn};
use vswitch_config::RunDir;
use vswitch_dataplane::Dataplane;
use vswitch_ofproto::saved::{SavedBridge, SavedState};
use vswitch_ofproto::{SavedLinks, Surroundings};
use vswitch_packet::Time;

use super::crashes::MAX_CRASHES;
use super::file::StateFile;
use super::{connections, journal};

/// After so long, the network has moved on, and old flows may do more harm than none.
const MAX_AGE: Duration = Duration::from_secs(15 * 60);

/// What an earlier run left, but for the clock and the connections.
pub struct Earlier {
    pub surroundings: Surroundings,
    pub bridges: Vec<SavedBridge>,
    pub links: SavedLinks,
}

pub struct Sources {
    pub file: StateFile,
    pub dir: RunDir,
    /// The identity of the database that the state must be for.
    pub database: u128,
    pub crashes: u32,
}

impl Sources {
    pub fn has_any(&self) -> bool {
        exists(self.file.path()) || exists(&self.dir.journal_file())
    }

    /// Restores the clock and the connections, and returns the rest.
    pub fn load(&self, dataplane: &Dataplane) -> Option<Earlier> {
        let (journal, was_stopped) = (self.dir.journal_file(), exists(self.file.path()));
        if was_stopped || !exists(&journal) {
            forget_crash_state(&self.dir);
        }
        let path =
            Some(if was_stopped { self.file.path() } else { &journal }).filter(|it| exists(it))?;
        let state = self.read(was_stopped, dataplane).map_err(|why| {
            set_aside(path, &why);
            forget_crash_state(&self.dir);
        });
        let (SavedState { surroundings, clock, bridges, links, connections, .. }, age) =
            state.ok()?;
        set_clock(dataplane, clock + age);
        let count = dataplane.conntrack.restore(connections, dataplane.clock.now());
        match was_stopped {
            true => info!("restored {count} connections, from state that was saved {age:.1?} ago"),
            false => warn!(
                "the last run did not stop cleanly; restored {count} connections, as of {age:.1?} ago"
            ),
        }
        Some(Earlier { surroundings, bridges, links })
    }

    fn read(&self, was_stopped: bool, dataplane: &Dataplane) -> Result<(SavedState, Duration)> {
        if self.crashes >= MAX_CRASHES {
            bail!(
                "the daemon has crashed {MAX_CRASHES} times, each within a minute of restoring it"
            );
        }
        let mut state = match was_stopped {
            true => self.file.read()?,
            false => SavedState::decode_journal(&journal::read(&self.dir.journal_file())?)?,
        };
        let is_ours = state.surroundings.database == self.database;
        ensure!(is_ours, "it is stale: it was saved with another database");
        let age = age(state.date, SystemTime::now())?;
        if !was_stopped {
            let (path, now) =
                (self.dir.connections_file(), (state.clock + age).max(dataplane.clock.now()));
            state.assume_traffic(now);
            let records = if exists(&path) { connections::read(&path) } else { Ok(Vec::new()) };
            let connections = records.and_then(|records| {
                state
                    .connections
                    .with_records(&records, &dataplane.conntrack, now)
                    .context("it is damaged")
            });
            state.connections =
                connections.with_context(|| format!("it goes with {}", path.display()))?;
        }
        Ok((state, age))
    }
}

/// The switch's clock never goes back.
pub fn set_clock(dataplane: &Dataplane, now: Time) {
    dataplane.clock.warp(now - dataplane.clock.now());
}

pub fn forget_crash_state(dir: &RunDir) {
    // The connections count only with the journal.
    [dir.journal_file(), dir.connections_file()]
        .iter()
        .for_each(|path| drop(fs::remove_file(path)));
}

fn exists(path: &Path) -> bool {
    !fs::symlink_metadata(path).is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
}

fn set_aside(path: &Path, why: &anyhow::Error) {
    let aside = path.with_added_extension("rejected");
    let fate = match fs::rename(path, &aside) {
        Ok(()) => format!("set aside as {}", aside.display()),
        Err(error) => format!("cannot set it aside: {error}"),
    };
    warn!("starting cold, without {}: {why:#}; {fate}", path.display());
}

fn age(saved: SystemTime, now: SystemTime) -> Result<Duration> {
    let most = MAX_AGE.as_secs();
    // The host's clock may have been set back a little.
    let (age, distance, when) = match now.duration_since(saved) {
        Ok(age) => (age, age, "in the past"),
        Err(ahead) => (Duration::ZERO, ahead.duration(), "in the future"),
    };
    let seconds = distance.as_secs();
    ensure!(
        seconds <= most,
        "it is stale: its date is {seconds} s {when}, and the limit is {most} s"
    );
    Ok(age)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_may_be_a_quarter_of_an_hour_off_either_way() {
        let (now, too_long) = (SystemTime::now(), MAX_AGE + Duration::from_secs(1));
        assert_eq!(age(now - MAX_AGE, now).unwrap(), MAX_AGE);
        assert_eq!(age(now + MAX_AGE, now).unwrap(), Duration::ZERO);
        assert!(age(now - too_long, now).unwrap_err().to_string().contains("901 s in the past"));
        assert!(age(now + too_long, now).unwrap_err().to_string().contains("901 s in the future"));
    }
}
