//! The file of saved state, which is written whole and used once.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use tracing::warn;
use vswitch_ofproto::saved::SavedState;

/// After so long, the network has moved on, and old flows may do more harm than none.
const MAX_AGE: Duration = Duration::from_secs(15 * 60);
/// Room for as many connections as can be tracked.
const MAX_LEN: u64 = 2 << 30;

#[derive(Clone)]
pub struct StateFile {
    path: PathBuf,
}

impl StateFile {
    pub fn beside(database: &Path) -> Self {
        Self { path: database.with_added_extension("state") }
    }

    /// The state and its age, if there is any that suits `database`. No file is left in its place,
    /// so that a crash cannot bring back flows that have been deleted since.
    pub fn take(&self, database: u128) -> Option<(SavedState, Duration)> {
        if fs::symlink_metadata(&self.path).is_err_and(|it| it.kind() == io::ErrorKind::NotFound) {
            return None;
        }
        let taken = self.read(database).and_then(|state| {
            let removed = fs::remove_file(&self.path).and_then(|()| self.sync_directory());
            removed.map(|()| state).context("it cannot be removed after use")
        });
        taken.map_err(|why| self.set_aside(&why)).ok()
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let copy = self.path.with_added_extension("tmp");
        let replace = || {
            ensure!(bytes.len() as u64 <= MAX_LEN, "it would have more than {MAX_LEN} bytes");
            let _ = fs::remove_file(&copy);
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&copy)?;
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(&copy, &self.path)?;
            Ok(self.sync_directory()?)
        };
        replace().inspect_err(|_| drop(fs::remove_file(&copy))).with_context(|| {
            format!("the next start will be cold, as {} cannot be saved", self.path.display())
        })
    }

    fn read(&self, database: u128) -> Result<(SavedState, Duration)> {
        let metadata = fs::metadata(&self.path)?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() <= MAX_LEN, "it is damaged: it has more than {MAX_LEN} bytes");
        let state = SavedState::decode(&fs::read(&self.path)?)?;
        let is_ours = state.context.database == database;
        ensure!(is_ours, "it is stale: it was saved with another database");
        let age = age(state.context.date, SystemTime::now())?;
        Ok((state, age))
    }

    fn set_aside(&self, why: &anyhow::Error) {
        let aside = self.path.with_added_extension("rejected");
        let fate = match fs::rename(&self.path, &aside) {
            Ok(()) => format!("set aside as {}", aside.display()),
            Err(error) => format!("cannot set it aside: {error}"),
        };
        warn!("starting cold, without {}: {why:#}; {fate}", self.path.display());
    }

    fn sync_directory(&self) -> io::Result<()> {
        File::open(self.path.with_file_name("."))?.sync_all()
    }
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
