//! The configuration file: TOML that is checked, turned into rows, and compared with the database.

mod plan;
mod rows;
mod syntax;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use plan::Plan;
use rows::Wanted;
use vswitch_ovsdb::Database;

const MAX_LEN: u64 = 16 << 20;

/// Why a configuration file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}:{line}:{column}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, column: usize, message: String },
}

/// What is wrong, and at which byte of the text.
#[derive(Debug)]
struct Fault {
    at: usize,
    message: String,
}

/// A configuration file that has been checked.
#[derive(Debug)]
pub struct ConfigFile {
    path: PathBuf,
    text: String,
    root: Wanted,
}

impl ConfigFile {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let text =
            read(path).map_err(|cause| FileError::Unreadable { path: path.to_owned(), cause })?;
        Self::parse(path, &text)
    }

    /// Checks `text`. `path` names it in errors.
    pub fn parse(path: &Path, text: &str) -> Result<Self, FileError> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let parsed = toml::from_str(text).map_err(|error: toml::de::Error| Fault {
            at: error.span().map_or(0, |span| span.start),
            message: error.message().to_owned(),
        });
        let root =
            parsed.and_then(|file| rows::of_file(&file)).map_err(|it| locate(path, text, it))?;
        Ok(Self { path: path.to_owned(), text: text.to_owned(), root })
    }

    /// The change that makes `db` agree with the file. It fails if the file would take a port or an
    /// interface away from where someone else put it.
    pub fn plan(&self, db: &Database) -> Result<Plan, FileError> {
        plan::plan(db, &self.root).map_err(|fault| locate(&self.path, &self.text, fault))
    }
}

fn read(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?.take(MAX_LEN + 1);
    let text = io::read_to_string(&mut file);
    if file.limit() == 0 {
        return Err(io::Error::other(format!(
            "the file is longer than the limit of {MAX_LEN} bytes"
        )));
    }
    text
}

fn locate(path: &Path, text: &str, Fault { at, message }: Fault) -> FileError {
    let before = &text[..text.floor_char_boundary(at)];
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    // The message can quote a key, and a key can hold terminal escapes.
    let message = message.replace(char::is_control, "\u{fffd}");
    FileError::Invalid { path: path.to_owned(), line, column, message }
}
