//! Frames, flows and groups from the scenarios in `tests/scenarios/`, to make seeds of.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use vswitch_packet::key;

use crate::frames::extracted;

/// A longer frame costs the fuzzer time, and teaches it nothing more.
const MAX_FRAME_LEN: usize = 256;

pub struct Scenario {
    /// The lines that tools are given, of which most are flows and groups.
    pub lines: Vec<String>,
    pub frames: Vec<Vec<u8>>,
}

pub fn all() -> Vec<Scenario> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/scenarios");
    let files =
        entries(&root).into_iter().filter(|path| path.is_dir()).flat_map(|dir| entries(&dir));
    files.map(|path| Scenario::parse(&fs::read_to_string(path).expect("a scenario"))).collect()
}

/// One frame of each shape that the scenarios send.
pub fn frames() -> Vec<Vec<u8>> {
    let shape = |frame: &[u8]| {
        let packet = extracted(frame);
        let fields = [key::ETH_TYPE, key::IP_PROTO, key::IP_FRAG].map(|bits| packet.key.get(bits));
        (fields, packet.l4_offset(), frame.len())
    };
    let frames = all().into_iter().flat_map(|scenario| scenario.frames);
    frames.map(|frame| (shape(&frame), frame)).collect::<BTreeMap<_, _>>().into_values().collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("the scenarios are in the source tree");
    let mut paths: Vec<_> = entries.map(|entry| entry.expect("an entry").path()).collect();
    paths.sort();
    paths
}

impl Scenario {
    fn parse(text: &str) -> Self {
        let given = |line: &str| {
            let quoted = || line.strip_prefix("$ ovs-ofctl")?.split('\'').nth(1);
            let text = line.strip_prefix("> ").or_else(quoted)?;
            text.contains('=').then(|| text.to_owned())
        };
        let sent = |line: &str| hex::decode(line.strip_prefix("send ")?.split(' ').nth(1)?).ok();
        let frames = text.lines().filter_map(sent).filter(|frame| frame.len() <= MAX_FRAME_LEN);
        Self { lines: text.lines().filter_map(given).collect(), frames: frames.collect() }
    }
}
