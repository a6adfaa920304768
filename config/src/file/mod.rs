//! The configuration file: TOML that is checked, turned into rows, and compared with the database.

mod difference;
mod draft;
mod export;
mod flows;
mod keys;
mod outline;
mod plan;
mod rows;
mod syntax;
mod values;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use difference::{Difference, Preview};
pub use export::Export;
pub use flows::BridgeFlows;
use outline::{ExternalIds, outline};
pub use plan::Plan;
use plan::Writes;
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
    #[error("{}: the file has no settings; to remove everything, add --allow-empty", path.display())]
    Empty { path: PathBuf },
    #[error("{}: the flows of {bridge} are empty; to remove every flow, add --allow-empty", path.display())]
    NoFlows { path: PathBuf, bridge: String },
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
    flows: Vec<BridgeFlows>,
}

impl ConfigFile {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let file = File::open(path).map_err(|cause| unreadable(path, cause))?;
        Self::read(path, file)
    }

    /// Reads and checks UTF-8, or UTF-16 with a byte-order mark. `path` names it in errors.
    pub fn read(path: &Path, source: impl Read) -> Result<Self, FileError> {
        let mut bytes = Vec::new();
        let len = source.take(MAX_LEN + 1).read_to_end(&mut bytes);
        if len.map_err(|cause| unreadable(path, cause))? as u64 > MAX_LEN {
            let cause = format!("the file is longer than the limit of {MAX_LEN} bytes");
            return Err(unreadable(path, io::Error::other(cause)));
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if let Some(at) = text.find('\u{fffd}').filter(|_| is_malformed) {
            let message = "this is not UTF-8; save the file in that encoding".to_owned();
            return Err(locate(path, &text, Fault { at, message }));
        }
        Self::parse(path, &text)
    }

    /// Checks `text`. `path` names it in errors.
    pub fn parse(path: &Path, text: &str) -> Result<Self, FileError> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let (file, root) = check(text).map_err(|fault| locate(path, text, fault))?;
        let flows = file.bridge.iter().filter_map(|(name, bridge)| {
            Some(BridgeFlows::check((path, text), (name, bridge), bridge.flows.as_ref()?))
        });
        let flows = flows.collect::<Result<_, _>>()?;
        Ok(Self { path: path.to_owned(), text: text.to_owned(), root, flows })
    }

    /// Of the bridges that have the key `flows`.
    pub fn flows(&self) -> &[BridgeFlows] {
        &self.flows
    }

    /// Fails for a file of nothing but blanks and comments, or with such `flows`. A generator that has failed leaves one,
    /// and applying it would remove everything.
    pub fn refuse_empty(self) -> Result<Self, FileError> {
        if let Some(bridge) = self.flows.iter().find(|it| it.is_empty()).map(|it| it.bridge.clone())
        {
            return Err(FileError::NoFlows { path: self.path, bridge });
        }
        let is_blank = |line: &str| line.trim_start().chars().next().is_none_or(|it| it == '#');
        match self.text.lines().all(is_blank) {
            true => Err(FileError::Empty { path: self.path }),
            false => Ok(self),
        }
    }

    /// The change that makes `db` agree with the file. It fails if the file would take a port or an
    /// interface away from where someone else put it.
    pub fn plan(&self, db: &Database) -> Result<Plan, FileError> {
        self.outcome(db).map(|outcome| outcome.plan)
    }

    /// What [`Self::plan`] would change.
    pub fn preview(&self, db: &Database) -> Result<Preview, FileError> {
        let plan::Outcome { plan, writes, root } = self.outcome(db)?;
        let [before, after] =
            [&Writes::new(), &writes].map(|writes| outline(db, writes, root, ExternalIds::All));
        Ok(Preview { differences: difference::between(&before, &after), warnings: plan.warnings })
    }

    fn outcome(&self, db: &Database) -> Result<plan::Outcome, FileError> {
        plan::plan(db, &self.root).map_err(|fault| locate(&self.path, &self.text, fault))
    }
}

fn unreadable(path: &Path, cause: io::Error) -> FileError {
    FileError::Unreadable { path: path.to_owned(), cause }
}

fn check(text: &str) -> Result<(syntax::File, Wanted), Fault> {
    let file = toml::from_str(text).map_err(|error: toml::de::Error| {
        let span = error.span().unwrap_or_default();
        let explained = || Fault { at: span.start, message: syntax::explain(error.message()) };
        non_ascii_space(text, span.clone()).unwrap_or_else(explained)
    })?;
    rows::of_file(&file).map(|root| (file, root))
}

/// A blank that only looks like a space, as web pages have, in the part that TOML refused.
fn non_ascii_space(text: &str, span: Range<usize>) -> Option<Fault> {
    let first_line = text.get(span.clone())?.lines().next()?;
    let mut letters = first_line.char_indices();
    let (at, blank) = letters.find(|(_, letter)| letter.is_whitespace() && !letter.is_ascii())?;
    let message = format!("this blank is U+{:04X}; type a plain space", u32::from(blank));
    Some(Fault { at: span.start + at, message })
}

fn locate(path: &Path, text: &str, Fault { at, message }: Fault) -> FileError {
    let before = &text[..text.floor_char_boundary(at)];
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    // The message can quote a key, and a key can hold terminal escapes.
    let message = message.replace(char::is_control, "\u{fffd}");
    FileError::Invalid { path: path.to_owned(), line, column, message }
}
