//! Damaged input gets an answer, never a panic.

use vswitch_openflow::{ErrorCode, Match, Names, Version, action, generate::Generator};

use crate::{Flow, bytes};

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
        let mut generator = Generator::new(version.wire().into());
        for _ in 0..40 {
            let (pattern, actions) = Flow::parse(&generator.flow(version)).encode(version);
            let matches = damaged(&pattern).map(|pattern| Flow::decode(&pattern, &[], version));
            let lists = damaged(&actions).map(|actions| Flow::decode(&pattern, &actions, version));
            matches.chain(lists).flatten().for_each(|flow| exercise(&flow));
        }
    }
}

#[test]
fn text_cut_short_or_with_a_stray_character() {
    let (mut generator, names) = (Generator::new(1), Names::default());
    let mut strays = "é()[]\"\\/-,:= ".chars().cycle();
    for _ in 0..12 {
        let line = generator.flow(Version::V15);
        let (pattern, actions) =
            line.splitn(3, ',').last().unwrap().split_once("actions=").unwrap();
        for whole in [pattern, actions] {
            for (head, tail) in (0..whole.len()).map(|at| whole.split_at(at)) {
                for text in [head.into(), format!("{head}{}{tail}", strays.next().unwrap())] {
                    let error = match whole == pattern {
                        true => Match::parse(&text, &names).err(),
                        false => action::parse(&text, &names).err(),
                    };
                    assert!(
                        error.is_none_or(|error| text.is_char_boundary(error.offset)),
                        "{text}"
                    );
                }
            }
        }
    }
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
