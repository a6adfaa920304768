//! Writes each target's seeds to `FOLDER/TARGET/`, and their words to `FOLDER/TARGET.dict`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs, io};

use vswitch_fuzz::TARGETS;

/// libFuzzer takes no longer word.
const MAX_WORD_LEN: usize = 64;

fn main() -> io::Result<()> {
    let folder = env::args_os().nth(1).map(PathBuf::from);
    let folder = folder.ok_or_else(|| io::Error::other("usage: vswitch-fuzz-seeds FOLDER"))?;
    for target in TARGETS {
        let (corpus, seeds) = (folder.join(target.name), (target.seeds)());
        fs::create_dir_all(&corpus)?;
        fs::write(corpus.with_extension("dict"), dictionary(&seeds))?;
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}

/// Without a sanitizer the fuzzer does not see strings being compared, so it must be told them.
fn dictionary(seeds: &[Vec<u8>]) -> String {
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || *byte == b'_';
    let words = seeds.iter().flat_map(|seed| seed.split(|byte| !is_letter(byte)));
    let words = words.filter(|word| (3..=MAX_WORD_LEN).contains(&word.len()));
    let extremes = ["-1", "255", "65535", "4294967295", "9223372036854775807", "1e308"];
    let words: BTreeSet<_> = words.chain(extremes.map(str::as_bytes)).collect();
    words.iter().map(|word| format!("\"{}\"\n", word.escape_ascii())).collect()
}
