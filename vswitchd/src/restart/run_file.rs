//! A mapped file in the run directory, which outlasts the process but not the boot.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use anyhow::{Context, Result, ensure};
use nix::sys::statvfs::fstatvfs;
use vswitch_netdev::process::MappedFile;

/// The signature, the boot's id, zeros, and last a word with the length of the contents.
pub const HEADER_LEN: usize = 128;
const LENGTH_WORD: usize = HEADER_LEN / 8 - 1;
const LENGTH_BITS: u32 = 40;
const DRAFT_SUFFIX: &str = "draft";

/// It has a name of its own until it is published, and goes if it is dropped before that.
pub struct RunFile {
    pub memory: MappedFile,
    path: PathBuf,
    draft: PathBuf,
}

impl RunFile {
    pub fn create(path: &Path, signature: &str, max_len: usize) -> io::Result<Self> {
        let draft = path.with_added_extension(format!("{}.{DRAFT_SUFFIX}", std::process::id()));
        let _ = fs::remove_file(&draft);
        let file =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(&draft)?;
        let memory = MappedFile::new(file, HEADER_LEN + max_len);
        let memory = memory.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        let (mut own, opening) =
            (Self { memory, path: path.to_owned(), draft }, opening(signature)?);
        own.grow_to(0, 0)?;
        own.memory.bytes_mut()[..opening.len()].copy_from_slice(opening.as_bytes());
        own.set_len(0);
        Ok(own)
    }

    /// How long the contents may be.
    pub fn room(&self) -> usize {
        self.memory.size() - HEADER_LEN
    }

    /// Fails unless it leaves `spare` bytes of the file system to others.
    pub fn grow_to(&self, room: usize, spare: usize) -> io::Result<()> {
        let space = fstatvfs(self.memory.file())?;
        let growth = (HEADER_LEN + room).saturating_sub(self.memory.size());
        // A file system without a size reports none.
        if space.blocks() > 0
            && space.blocks_available() * space.fragment_size() < (growth + spare) as _
        {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.memory.grow_to(HEADER_LEN + room)
    }

    #[inline]
    pub fn contents(&self) -> &[AtomicU64] {
        &self.memory.words()[HEADER_LEN / 8..]
    }

    /// Makes so much of the contents count, in one store.
    pub fn set_len(&self, len: usize) {
        self.memory.words()[LENGTH_WORD].store(sealed(len as u64), Release);
    }

    /// Takes the place of any file of its name.
    pub fn publish(&self) -> io::Result<()> {
        fs::rename(&self.draft, &self.path)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for RunFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.draft);
    }
}

/// The contents of the file at `path`.
pub fn read(path: &Path, signature: &str, max_len: usize) -> Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(metadata.len() <= (HEADER_LEN + max_len) as u64, "it is damaged: it is too long");
    let mut bytes = fs::read(path)?;
    ensure!(bytes.starts_with(signature.as_bytes()), "it is damaged: it lacks the signature");
    let header: &[u8; HEADER_LEN] =
        bytes.first_chunk().context("it is damaged: it is cut short")?;
    ensure!(
        header.starts_with(opening(signature)?.as_bytes()),
        "it is stale: it is from another boot"
    );
    let word = u64::from_ne_bytes(header.as_chunks().0[LENGTH_WORD]);
    let len = word % (1 << LENGTH_BITS);
    ensure!(sealed(len) == word, "it is damaged: its length does not match its checksum");
    ensure!(len <= (bytes.len() - HEADER_LEN) as u64, "it is damaged: it is cut short");
    bytes.truncate(HEADER_LEN + len as usize);
    bytes.drain(..HEADER_LEN);
    Ok(bytes)
}

/// Removes what other processes had begun to write in `dir`.
pub fn remove_drafts(dir: &Path) {
    let own = format!(".{}.{DRAFT_SUFFIX}", std::process::id());
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with("vswitch.") && name.ends_with(DRAFT_SUFFIX) && !name.ends_with(&own) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn opening(signature: &str) -> io::Result<String> {
    Ok(signature.to_owned() + &fs::read_to_string("/proc/sys/kernel/random/boot_id")?)
}

fn sealed(len: u64) -> u64 {
    len | u64::from(crc32fast::hash(&len.to_le_bytes())) << LENGTH_BITS
}
