//! Finding the scenarios, and naming them as tests.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The file `root`, or the scenarios below that folder, with names such as `tables::meters`.
pub fn find(root: &Path) -> Result<Vec<(String, PathBuf)>> {
    let (base, mut paths) = match root.parent() {
        Some(folder) if root.is_file() => (folder, vec![root.to_owned()]),
        _ => (root, below(root)?),
    };
    ensure!(!paths.is_empty(), "no scenarios in {}", root.display());
    paths.sort();
    let name = |path: &Path| {
        let relative = path.strip_prefix(base).expect("it was found there");
        relative.with_extension("").to_string_lossy().replace('/', "::")
    };
    Ok(paths.into_iter().map(|path| (name(&path), path)).collect())
}

fn below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            paths.extend(below(&path)?);
        } else if path.extension().is_some_and(|it| it == "scenario") {
            paths.push(path);
        }
    }
    Ok(paths)
}
