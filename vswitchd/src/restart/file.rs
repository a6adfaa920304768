//! The file of saved state, which is written whole and used once.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tracing::warn;
use vswitch_ofproto::saved::SavedState;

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

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Call once the journal has taken its place, so that no later start brings back old flows.
    pub fn remove(&self) {
        match fs::remove_file(&self.path).and_then(|()| self.sync_directory()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                warn!(
                    "a crash could bring back old flows: cannot remove {}: {error}",
                    self.path.display()
                );
            }
            _ => {}
        }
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
            format!(
                "a start after a reboot will be cold, as {} cannot be saved",
                self.path.display()
            )
        })
    }

    pub fn read(&self) -> Result<SavedState> {
        let metadata = fs::metadata(&self.path)?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() <= MAX_LEN, "it is damaged: it has more than {MAX_LEN} bytes");
        Ok(SavedState::decode(&fs::read(&self.path)?)?)
    }

    fn sync_directory(&self) -> io::Result<()> {
        File::open(self.path.with_file_name("."))?.sync_all()
    }
}
