//! Damaged input gets an answer, never a panic.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use vswitch_openflow::{ErrorCode, Match, Names, Version, action, generate::Generator};

use crate::{Flow, bytes};

fn seeded(seed: u8, cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(seed.into());
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Splits at the commas that are outside parentheses.
fn outermost_items(list: &str) -> Vec<String> {
    let mut depth = 0;
    let is_separator = |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ',' && depth == 0
    };
    list.split(is_separator).map(String::from).collect()
}

/// A generated flow, in text. It shrinks by losing actions.
fn flows(version: Version) -> impl Strategy<Value = String> {
    any::<u64>().no_shrink().prop_flat_map(move |seed| {
        let line = Generator::new(seed).flow(version);
        let (head, actions) = line.split_once("actions=").unwrap();
        let (head, actions) = (head.to_owned(), outermost_items(actions));
        // Each flag starts as true, and shrinks to false.
        prop::collection::vec(prop::bool::weighted(1.0), actions.len()).prop_map(move |keep| {
            let kept = actions.iter().zip(keep).filter(|(_, keep)| *keep);
            let kept: Vec<_> = kept.map(|(action, _)| action.as_str()).collect();
            format!("{head}actions={}", kept.join(","))
        })
    })
}

/// Whatever is accepted must also print, and encode in every version.
fn exercise(flow: &Flow) {
    flow.text();
    for version in Version::ALL {
        flow.encode(version);
    }
}

fn damaged(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len()).flat_map(|at| {
        let mut flipped = bytes.to_vec();
        flipped[at] ^= 1 << (at / 3 % 8);
        [bytes[..at].to_vec(), flipped]
    })
}

#[test]
fn bytes_cut_short_or_flipped() {
    for version in Version::ALL {
        proptest!(seeded(version.wire(), 40), |(line in flows(version))| {
            let (pattern, actions) = Flow::parse(&line).encode(version);
            let matches = damaged(&pattern).map(|pattern| Flow::decode(&pattern, &[], version));
            let lists = damaged(&actions).map(|actions| Flow::decode(&pattern, &actions, version));
            matches.chain(lists).flatten().for_each(|flow| exercise(&flow));
        });
    }
}

#[test]
fn several_bytes_overwritten() {
    for version in Version::ALL {
        let writes = prop::collection::vec(any::<(Index, u8)>(), 1..5);
        proptest!(seeded(version.wire(), 100), |(line in flows(version), writes in writes)| {
            let (pattern, actions) = Flow::parse(&line).encode(version);
            let mut both = [&pattern[..], &actions].concat();
            for (at, byte) in writes {
                *at.get_mut(&mut both) = byte;
            }
            let (pattern, actions) = both.split_at(pattern.len());
            if let Ok(flow) = Flow::decode(pattern, actions, version) {
                exercise(&flow);
            }
        });
    }
}

#[test]
fn text_cut_short_or_with_a_stray_character() {
    const STRAYS: &str = "é()[]\"\\/-,:= ";
    let names = Names::default();
    let first_strays = (0..STRAYS.len()).no_shrink();
    proptest!(seeded(1, 12), |(line in flows(Version::V15), first_stray in first_strays)| {
        let (pattern, actions) =
            line.splitn(3, ',').last().unwrap().split_once("actions=").unwrap();
        for whole in [pattern, actions] {
            for (at, stray) in (0..whole.len()).zip(STRAYS.chars().cycle().skip(first_stray)) {
                let (head, tail) = whole.split_at(at);
                for text in [head.into(), format!("{head}{stray}{tail}")] {
                    let error = match whole == pattern {
                        true => Match::parse(&text, &names).err(),
                        false => action::parse(&text, &names).err(),
                    };
                    let is_placed = error.is_none_or(|error| text.is_char_boundary(error.offset));
                    prop_assert!(is_placed, "{text}");
                }
            }
        }
    });
}

#[test]
fn nesting_is_bounded() {
    let text = |depth| format!("{}1{}", "clone(".repeat(depth), ")".repeat(depth));
    let deepest = action::parse(&text(action::MAX_DEPTH - 1), &Names::default()).unwrap();
    let error = action::parse(&text(2000), &Names::default()).unwrap_err();
    assert_eq!(error.message, "actions nest over 100 deep");

    let mut encoded = Vec::new();
    action::encode_list(&deepest, Version::V13, &mut encoded);
    assert_eq!(action::decode_list(&encoded, Version::V13), Ok(deepest));
    let outer = bytes(&format!("ffff {:04x} 00002320 002a 000000000000", encoded.len() + 16));
    let error = action::decode_list(&[outer, encoded].concat(), Version::V13).unwrap_err();
    assert_eq!(error.code, ErrorCode::OFPBAC_TOO_MANY);
}
