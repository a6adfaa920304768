//! The frames that the dummy ports have written to their pcap files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const FILE_HEADER: usize = 24;
const RECORD_HEADER: usize = 16;

/// How far each file has been read.
#[derive(Default)]
pub struct Captures(BTreeMap<PathBuf, usize>);

impl Captures {
    /// The frames since the last call, with their ports: by port, then in order of transmission.
    pub fn unread(&mut self, folder: &Path) -> Result<Vec<(String, Vec<u8>)>> {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == "pcap") {
                self.0.entry(path).or_insert(FILE_HEADER);
            }
        }
        let mut frames = Vec::new();
        for (path, offset) in self.0.iter_mut().filter(|(path, _)| path.exists()) {
            let port = path.file_stem().unwrap_or_default().to_string_lossy();
            let bytes = fs::read(path)?;
            while let Some(header) = bytes.get(*offset..*offset + RECORD_HEADER) {
                let start = *offset + RECORD_HEADER;
                *offset = start + u32::from_ne_bytes(header[8..12].try_into()?) as usize;
                let frame = bytes.get(start..*offset);
                let frame = frame.with_context(|| format!("{port}.pcap ends within a frame"))?;
                frames.push((port.to_string(), frame.to_vec()));
            }
        }
        Ok(frames)
    }
}
