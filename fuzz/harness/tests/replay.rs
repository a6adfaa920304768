//! Every fuzz target on its seeds, on damaged seeds, and on each input that once showed a fault.

use std::path::Path;
use std::{fs, panic};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use vswitch_fuzz::{TARGETS, Target};

/// Runs every input, and then names those that failed.
fn assert_survives<'a>(cases: impl Iterator<Item = (&'a Target, String, Vec<u8>)>) {
    let (mut count, mut failures) = (0, Vec::new());
    for (target, name, input) in cases.inspect(|_| count += 1) {
        if panic::catch_unwind(|| (target.run)(&input)).is_err() {
            failures.push(format!("{}: {name}", target.name));
        }
    }
    assert!(count > 0 && failures.is_empty(), "of {count} inputs, these failed: {failures:#?}");
}

fn unnamed(target: &Target, input: Vec<u8>) -> (&Target, String, Vec<u8>) {
    (target, input.escape_ascii().to_string(), input)
}

#[test]
fn findings_stay_fixed() {
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("findings")).unwrap();
    assert_survives(folders.map(Result::unwrap).flat_map(|folder| {
        let target = TARGETS.iter().find(|target| folder.file_name() == target.name).unwrap();
        fs::read_dir(folder.path()).unwrap().map(Result::unwrap).map(move |file| {
            (target, file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())
        })
    }));
}

#[test]
fn seeds_pass_whole_and_with_a_flipped_bit() {
    let rng = &mut StdRng::seed_from_u64(1);
    for target in TARGETS {
        let seeds = (target.seeds)();
        let damaged = (0..200).map(|_| {
            let mut input = seeds.choose(rng).unwrap().clone();
            let at = rng.random_range(0..input.len());
            input[at] ^= 1 << rng.random_range(0..8);
            input
        });
        assert_survives(seeds.iter().cloned().chain(damaged).map(|input| unnamed(target, input)));
    }
}

/// The targets mend the outer lengths, so each inner parser meets its own header cut short.
#[test]
fn packets_may_end_at_any_offset() {
    for target in
        TARGETS.iter().filter(|target| ["conntrack", "links", "tunnel"].contains(&target.name))
    {
        let seeds = (target.seeds)();
        let cut = seeds.iter().flat_map(|seed| (0..seed.len()).map(|len| seed[..len].to_vec()));
        assert_survives(cut.map(|input| unnamed(target, input)));
    }
}
