//! The database file, in OVS's standalone format: the schema, then a log of transactions.
//!
//! The first `len` bytes of the file are always whole, synced records. An append that fails is cut
//! off again, and a rewrite replaces the file by renaming a complete copy over it.

mod log;
mod record;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use tracing::warn;

use crate::database::Database;
use crate::edit::{Changes, Edit};
use crate::error::Error;
use crate::schema::Schema;

/// The file is compacted when it has grown by this factor, and is at least this long.
const GROWTH_FACTOR: u64 = 4;
const MIN_COMPACTION_LEN: u64 = 1 << 20;

const MODE: u32 = 0o600;

/// Why a database file cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the database is in use; stop the vswitchd or ovsdb-server that has it open")]
    Locked,
    #[error("the running daemon has another database; give the same --db")]
    NotTheirs,
    #[error("the database is clustered; convert it with `ovsdb-tool cluster-to-standalone`")]
    Clustered,
    #[error("the file holds the database {found}, not {wanted}")]
    OtherDatabase { found: String, wanted: String },
    #[error("damaged at byte {offset}, and left as it is: {fault}")]
    Damaged { offset: usize, fault: String },
    #[error("the rows break the rules of the schema: {0}")]
    Rows(#[from] Error),
}

#[derive(Debug)]
pub(crate) struct Storage {
    path: PathBuf,
    file: File,
    len: u64,
    compact_at: u64,
    /// Bytes may lie past `len`, or the file's name may not be on disk yet.
    needs_repair: bool,
    /// The file has another schema than the database.
    needs_rewriting: bool,
    pub lock: File,
}

impl Storage {
    /// Opens or creates the file. The database has every table and column of the file and of `schema`.
    pub fn open(path: &Path, schema: Schema) -> Result<(Self, Database), FileError> {
        Self::try_open(path, schema).map_err(|cause| FileError { path: path.to_owned(), cause })
    }

    /// The same, but it changes nothing yet.
    pub fn inherit(path: &Path, schema: Schema, lock: File) -> Result<(Self, Database), FileError> {
        let inherit = || {
            let path = follow_links(path)?;
            let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
            if fs::metadata(lock_path(&path)?).map(identity).ok()
                != Some(identity(lock.metadata()?))
            {
                return Err(Cause::NotTheirs);
            }
            let (db, len, is_current) = load_as(&fs::read(&path)?, &schema)?;
            let (file, len, compact_at) = (open_private(&path)?, len as u64, MIN_COMPACTION_LEN);
            let (needs_repair, needs_rewriting) = (true, !is_current);
            Ok((Self { path, file, len, compact_at, needs_repair, needs_rewriting, lock }, db))
        };
        inherit().map_err(|cause| FileError { path: path.to_owned(), cause })
    }

    fn try_open(path: &Path, schema: Schema) -> Result<(Self, Database), Cause> {
        // The lock and the rename belong beside the real file, not beside a link to it.
        let path = follow_links(path)?;
        let lock = lock(&path)?;
        let file = open_private(&path)?;
        // A crash during a rewrite leaves the copy.
        let _ = fs::remove_file(path.with_added_extension("tmp"));
        let bytes = fs::read(&path)?;
        // This can still refuse the file, which must then be left as it is.
        let (db, len, is_current) = load_as(&bytes, &schema)?;

        file.set_permissions(fs::Permissions::from_mode(MODE))?;
        if len < bytes.len() {
            let aside = path.with_added_extension("torn");
            // It was never acknowledged, so a full disk is no reason to keep the switch down.
            let fate = match write_synced(&aside, &bytes[len..]) {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                    "and had no room to keep it".into()
                }
                written => written.map(|_| format!("and moved it to {}", aside.display()))?,
            };
            warn!("{}: cut off an incomplete last record, {fate}", path.display());
        }
        let (len, compact_at) = (len as u64, MIN_COMPACTION_LEN);
        let mut storage =
            Self { path, file, len, compact_at, needs_repair: true, needs_rewriting: false, lock };
        storage.repair()?;
        if !is_current {
            storage.rewrite(&db)?;
        }
        Ok((storage, db))
    }

    /// Puts `changes`, which `db` already holds, on disk. Returns whether there was any to store.
    pub fn commit(
        &mut self,
        db: &Database,
        changes: &Changes,
        comment: &str,
    ) -> Result<bool, Error> {
        let Some(record) = record::of_changes(db, changes, comment) else { return Ok(false) };
        let stored = if self.needs_rewriting {
            self.rewrite(db)
        } else {
            self.append(&log::encode(&record))
        };
        stored.map_err(|error| Error::new("I/O error", self.file_error(error)))?;
        if self.len >= self.compact_at
            && let Err(error) = self.compact(db)
        {
            warn!("cannot compact {error}");
            self.compact_at = self.len + MIN_COMPACTION_LEN;
        }
        Ok(true)
    }

    pub fn compact(&mut self, db: &Database) -> Result<(), FileError> {
        self.rewrite(db).map_err(|error| self.file_error(error))
    }

    fn file_error(&self, error: io::Error) -> FileError {
        FileError { path: self.path.clone(), cause: error.into() }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.repair()?;
        let written = self.file.write_all_at(bytes, self.len).and_then(|()| self.file.sync_data());
        if written.is_ok() {
            self.len += bytes.len() as u64;
        } else {
            self.needs_repair = true;
            // If this fails as well, the next append tries again before it writes.
            self.repair().ok();
        }
        written
    }

    fn repair(&mut self) -> io::Result<()> {
        if self.needs_repair {
            self.file.set_len(self.len)?;
            self.file.sync_all()?;
            File::open(directory_of(&self.path))?.sync_all()?;
            self.needs_repair = false;
        }
        Ok(())
    }

    fn rewrite(&mut self, db: &Database) -> io::Result<()> {
        let mut bytes = log::encode(&db.schema().to_json());
        bytes.extend(record::of_database(db).iter().flat_map(log::encode));
        let copy = self.path.with_added_extension("tmp");
        let replaced = write_synced(&copy, &bytes)
            .and_then(|file| fs::rename(&copy, &self.path).map(|()| file));
        self.file = replaced.inspect_err(|_| drop(fs::remove_file(&copy)))?;
        self.len = bytes.len() as u64;
        self.compact_at = MIN_COMPACTION_LEN.max(self.len * GROWTH_FACTOR);
        (self.needs_repair, self.needs_rewriting) = (true, false);
        self.repair()
    }
}

/// Returns the database with the tables of both schemas, the length of the whole records, and whether the
/// file has that schema already.
fn load_as(bytes: &[u8], schema: &Schema) -> Result<(Database, usize, bool), Cause> {
    let (db, len) =
        if bytes.is_empty() { (Database::new(schema.clone()), 0) } else { load(bytes, schema)? };
    let merged = db.schema().merge(schema);
    let is_current = len > 0 && merged == *db.schema();
    Ok((if is_current { db } else { convert(&db, merged)? }, len, is_current))
}

/// Replays a file under its own schema. Returns the database and the length of the whole records.
fn load(bytes: &[u8], wanted: &Schema) -> Result<(Database, usize), Cause> {
    if bytes.starts_with(b"OVSDB CLUSTER") {
        return Err(Cause::Clustered);
    }
    let damaged =
        |offset, fault: &dyn ToString| Cause::Damaged { offset, fault: fault.to_string() };
    let (schema, mut offset) = log::decode(bytes).map_err(|fault| damaged(0, &fault))?;
    let schema = Schema::parse(&schema).map_err(|error| damaged(0, &error))?;
    if schema.name != wanted.name {
        return Err(Cause::OtherDatabase { found: schema.name, wanted: wanted.name.clone() });
    }
    let mut db = Database::new(schema);
    let mut edit = Edit::new(&mut db);
    while offset < bytes.len() {
        let (record, len) = match log::decode(&bytes[offset..]) {
            Ok(decoded) => decoded,
            Err(_) if log::is_last(&bytes[offset..]) => break,
            Err(fault) => return Err(damaged(offset, &fault)),
        };
        record::replay(&mut edit, &record).map_err(|error| damaged(offset, &error))?;
        offset += len;
    }
    edit.check_deferred_rules()?;
    edit.keep();
    Ok((db, offset))
}

fn convert(old: &Database, schema: Schema) -> Result<Database, Error> {
    let mut db = Database::new(schema);
    let mut edit = Edit::new(&mut db);
    record::of_database(old).iter().try_for_each(|record| record::replay(&mut edit, record))?;
    edit.check_deferred_rules()?;
    edit.keep();
    Ok(db)
}

/// Unlike `canonicalize`, this follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path = directory_of(&path).join(target);
    }
    Err(Errno::ELOOP.into())
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// OVS takes a POSIX write lock on `.NAME.~lock~`. Ours conflicts with that one, but belongs to
/// the open file and not to the process, so a second open in this process is refused too.
fn lock(path: &Path) -> Result<File, Cause> {
    let file = open_private(&lock_path(path)?)?;
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    let whole_file = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
    match fcntl(&file, FcntlArg::F_OFD_SETLK(&whole_file)) {
        Ok(_) => Ok(file),
        Err(Errno::EAGAIN | Errno::EACCES) => Err(Cause::Locked),
        Err(errno) => Err(Cause::Io(errno.into())),
    }
}

fn lock_path(path: &Path) -> io::Result<PathBuf> {
    let name = path.file_name().ok_or(io::ErrorKind::IsADirectory)?;
    Ok(path.with_file_name(format!(".{}.~lock~", name.display())))
}

fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(MODE).open(path)
}

fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let mut file = open_private(path)?;
    file.set_permissions(fs::Permissions::from_mode(MODE))?;
    file.set_len(0)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    Ok(file)
}
