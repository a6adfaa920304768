//! The file with a record for each connection. Poll threads only store into it, so its room is taken
//! ahead of them.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use vswitch_conntrack::{Conntrack, RecordMemory};

use super::run_file::{self, RunFile};

const SIGNATURE: &str = "vswitch connections 1\n";
/// Room for 32,768 more connections.
const HEADROOM: usize = 4 << 20;
const STEP: usize = 256 << 10;
const MIN_SPARE: usize = 1 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    run_file::read(path, SIGNATURE, Conntrack::MAX_RECORDS_LEN)
}

pub struct ConnectionFile {
    pub file: RunFile,
}

impl ConnectionFile {
    pub fn create(path: &Path) -> io::Result<Arc<Self>> {
        RunFile::create(path, SIGNATURE, Conntrack::MAX_RECORDS_LEN)
            .map(|file| Arc::new(Self { file }))
    }

    /// Fails if any connection is left without a record.
    pub fn keep_ahead_of(self: &Arc<Self>, conntrack: &Conntrack) -> io::Result<()> {
        let (file, needed) = (&self.file, conntrack.records_len());
        let wanted = (needed + HEADROOM + HEADROOM.min(needed)).min(Conntrack::MAX_RECORDS_LEN);
        let mut grown = Ok(());
        while file.room() < wanted && grown.is_ok() {
            let (size, room) =
                (file.memory.size(), (file.room() + STEP).min(Conntrack::MAX_RECORDS_LEN));
            // The journal matters more, so this takes half of the space at most.
            grown = file.grow_to(room, room.max(MIN_SPARE));
            file.set_len(file.room());
            if needed > 0 {
                file.memory.prepare_from(size);
            }
        }
        conntrack.record_in(Arc::clone(self) as _);
        if file.room() >= needed { Ok(()) } else { grown }
    }
}

impl RecordMemory for ConnectionFile {
    #[inline]
    fn words(&self) -> &[AtomicU64] {
        self.file.contents()
    }
}
