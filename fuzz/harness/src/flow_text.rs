//! Flows, groups and filters as text, and what a switch does with them.
//!
//! An input is the lines of a file, and then frames to forward by them.

use vswitch_conntrack::Filter;
use vswitch_openflow::generate::Generator;
use vswitch_openflow::message::text::{
    parse_filter, parse_flow, parse_flow_file, parse_group_file,
};
use vswitch_openflow::{Names, Version};

use crate::frames::extracted;
use crate::testbed::Testbed;
use crate::{input, scenarios};

/// Each line is parsed in several ways, so more would make the runs slow.
const MAX_LINES: usize = 3;

pub fn run(input: &[u8]) {
    let mut parts = input::parts(input);
    let text = String::from_utf8_lossy(parts.next().expect("there is always one part"));
    let names = &Names::default();
    let (mut flows, mut groups) = (Vec::new(), Vec::new());
    for line in text.lines().take(MAX_LINES) {
        let _ = Filter::parse(None, line, "");
        if let Err(error) = parse_filter(line, names) {
            assert!(line.is_char_boundary(error.offset), "{error:?} is not in the line");
        }
        groups
            .extend(parse_group_file(line, names).is_ok_and(|all| !all.is_empty()).then_some(line));
        flows.extend(parse_flow_file(line, names).is_ok_and(|all| !all.is_empty()).then_some(line));
    }
    // A switch costs a hundred times what parsing does.
    if flows.is_empty() && groups.is_empty() {
        return;
    }
    let testbed = Testbed::populated();
    groups.iter().for_each(|line| _ = testbed.groups(line));
    flows.iter().for_each(|line| _ = testbed.flows(line));
    for (line, ..) in testbed.dump() {
        parse_flow(&line, None, names).unwrap_or_else(|error| panic!("dumped {line}: {error:?}"));
    }
    testbed.deliver(&mut testbed.engine(), 1, parts.map(extracted).collect());
    testbed.exercise();
}

/// Random flows, in the table that packets start in.
pub(crate) fn generated(version: Version) -> Vec<String> {
    let mut generator = Generator::new(version.wire().into());
    let flow = |_| generator.flow(version).split_once(',').expect("a table").1.to_owned();
    (0..40).map(flow).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![b"ct_nw_src=10.0.0.1,ct_nw_proto=17,ct_tp_dst=53".to_vec()];
    for scenario in scenarios::all() {
        let mut frames = scenario.frames.iter().cycle().cloned();
        for lines in scenario.lines.chunks(MAX_LINES) {
            let parts = [lines.join("\n").into_bytes()].into_iter().chain(frames.next());
            seeds.push(input::join(&parts.collect::<Vec<_>>()));
        }
    }
    seeds.extend(Version::ALL.into_iter().flat_map(generated).map(String::into_bytes));
    seeds
}
