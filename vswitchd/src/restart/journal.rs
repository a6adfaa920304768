//! The journal's file: a copy of the switch's state, and then every change to it.

use std::path::Path;
use std::{fs, io};

use anyhow::Result;
use tracing::warn;
use vswitch_ofproto::{Journal, JournalUse, Switch};

use super::run_file::{self, HEADER_LEN, RunFile};

const SIGNATURE: &str = "vswitch journal\n";
const MAX_LEN: usize = 2 << 30;
/// Left for the database and the pid files.
const SPARE: usize = 64 << 10;
/// A journal is not rewritten to save less than this.
const MIN_WASTE: usize = 1 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    run_file::read(path, SIGNATURE, MAX_LEN)
}

/// Gives the switch a new journal, while changes go on. Returns its length. After a failure the switch has
/// the one that it had.
pub fn rewrite(switch: &Switch, path: &Path) -> io::Result<usize> {
    let mut journal = JournalFile { file: RunFile::create(path, SIGNATURE, MAX_LEN)?, len: 0 };
    let mut feed = switch.feed();
    feed.copy(|piece| journal.write(piece))?;
    // The last piece is written while barriers wait, so it should be short.
    journal.write(&feed.take())?;
    let len = journal.len;
    feed.into_journal(|rest| {
        journal.write(rest)?;
        journal.file.set_len(journal.len);
        journal.file.publish()?;
        Ok::<_, io::Error>(Box::new(journal) as _)
    })?;
    Ok(len)
}

/// Whether most of a journal that began with `first_len` bytes is outdated.
pub fn is_wasteful(used: JournalUse, first_len: usize) -> bool {
    let per_entry = (used.bytes - used.other_bytes) / used.entries.max(1);
    let waste = used.other_bytes + used.outdated_entries * per_entry;
    // The outdated entries may have been far larger than the rest.
    let may_mislead = used.outdated_entries > 0 && used.bytes > 4 * first_len + 64 * MIN_WASTE;
    waste > MIN_WASTE.max(used.bytes / 2) || may_mislead
}

pub fn warn_of_failure(path: &Path, error: &io::Error) {
    warn!(
        "a crash would now lose all flows and connections: cannot write {}: {error}",
        path.display()
    );
}

struct JournalFile {
    file: RunFile,
    len: usize,
}

impl JournalFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (end, size) = (self.len + bytes.len(), self.file.memory.size());
        if end > self.file.room() {
            let step = (end / 8).clamp(64 << 10, 1 << 20);
            self.file.grow_to((end + step).min(MAX_LEN).max(end), SPARE)?;
            self.file.memory.prepare_from(size);
        }
        self.file.memory.bytes_mut()[HEADER_LEN..][self.len..end].copy_from_slice(bytes);
        self.len = end;
        Ok(())
    }
}

impl Journal for JournalFile {
    fn append(&mut self, pieces: &[Vec<u8>]) -> bool {
        if let Err(error) = pieces.iter().try_for_each(|piece| self.write(piece)) {
            // It lacks what is about to be acknowledged. Empty, it is refused even if it cannot be removed.
            self.file.set_len(0);
            let _ = fs::remove_file(self.file.path());
            warn_of_failure(self.file.path(), &error);
            return false;
        }
        self.file.set_len(self.len);
        true
    }
}
