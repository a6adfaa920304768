//! Tests of the runner itself. Above all, it must be able to fail.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::normalise::normalise;
use crate::parse::parse;
use crate::session::Subject;
use crate::{files, frame, replay};

/// A name, the switch that it needs, and the test.
type Check = (&'static str, Option<Subject>, fn() -> Result<()>);

macro_rules! checks {
    ($($test:ident: $needs:expr,)+) => { [$((stringify!($test), $needs, $test)),+] };
}

pub const ALL: [Check; 10] = checks![
    right_expectations_pass: Some(Subject::Ours),
    a_changed_frame_is_reported: Some(Subject::Ours),
    missing_and_surplus_lines_are_reported: Some(Subject::Ours),
    a_wrong_exit_status_is_reported: Some(Subject::Ours),
    a_step_that_cannot_be_carried_out_is_reported: Some(Subject::Ours),
    recording_restores_the_results: Some(Subject::Stock),
    malformed_files_are_refused: None,
    finding_no_scenario_is_an_error: None,
    only_what_may_vary_is_normalised: None,
    a_wrong_tunnel_checksum_is_not_masked: None,
];

const SAMPLE: &str = "\
# Every kind of step and result.

bridge br0 p1=1 p2=2
monitor br0 65534 -O OpenFlow13 -P standard
$ ovs-ofctl -O OpenFlow13 add-flows br0 - <<'END'
> send_flow_rem,hard_timeout=1,in_port=1 actions=output:2
> END
send p1 02000000000202000000000188b5cafe  # forwarded
  out p2 02000000000202000000000188b5cafe  # ethertype 0x88b5
warp 500
$ ovs-ofctl del-flows br0
  msg OFPT_FLOW_REMOVED (OF1.3): in_port=1 reason=delete table_id=0 idle0 hard1 pkts1 bytes16
$ ls; echo $OVS_RUNDIR >&2; (exit 3) | cat
  sample.scenario
  $OVS_RUNDIR
  [exit 3]
";

fn write(text: &str) -> Result<(TempDir, PathBuf)> {
    let folder = TempDir::new()?;
    let path = folder.path().join("sample.scenario");
    fs::write(&path, text)?;
    Ok((folder, path))
}

fn compare(text: &str) -> Result<()> {
    let (_folder, path) = write(text)?;
    replay::compare(&path, Subject::Ours)
}

fn fails_with<T>(outcome: Result<T>, parts: &[&str]) -> Result<()> {
    let report = outcome.err().map_or("no failure".into(), |error| format!("{error:#}"));
    ensure!(parts.iter().all(|part| report.contains(part)), "expected {parts:?} in:\n{report}");
    Ok(())
}

fn right_expectations_pass() -> Result<()> {
    compare(SAMPLE)
}

fn a_changed_frame_is_reported() -> Result<()> {
    let report = "sample.scenario:8: send p1 ...  # forwarded  (- expected, + actual)
  - out p2 02000000000202000000000188b5c0fe  # ethertype 0x88b5
  + out p2 02000000000202000000000188b5cafe  # ethertype 0x88b5
                                        ^
";
    fails_with(compare(&SAMPLE.replace("cafe  # ethertype", "c0fe  # ethertype")), &[report])
}

fn missing_and_surplus_lines_are_reported() -> Result<()> {
    let text = SAMPLE.replace("  out ", "# out ").replace("  msg ", "# msg ");
    let text = text.replace("  sample.scenario\n", "").replace("warp 500\n", "warp 500\n  tick\n");
    let lines = ["  + out p2", "  - tick", "  + msg OFPT_FLOW_REMOVED", "  + sample.scenario"];
    fails_with(compare(&text), &lines)
}

fn a_wrong_exit_status_is_reported() -> Result<()> {
    let text = "$ exit 3\n  [exit 4]\n$ false\n$ true\n  [exit 2]\n";
    fails_with(compare(text), &["- [exit 4]\n  + [exit 3]", "+ [exit 1]", "- [exit 2]"])
}

fn a_step_that_cannot_be_carried_out_is_reported() -> Result<()> {
    let outcome = compare("$ echo early\nsend nowhere 00\n");
    fails_with(outcome, &["+ early", "sample.scenario:2: `ovs-appctl netdev-dummy/receive"])
}

fn recording_restores_the_results() -> Result<()> {
    let steps: String = SAMPLE.split_inclusive('\n').filter(|it| !it.starts_with("  ")).collect();
    let (_folder, path) = write(&format!("{steps}  stale\n"))?;
    replay::record(&path)?;
    assert_eq!(fs::read_to_string(path)?, SAMPLE);
    Ok(())
}

fn malformed_files_are_refused() -> Result<()> {
    fails_with(parse("warp 1\nsned p1 00\n"), &["line 2 is not a step"])?;
    fails_with(parse("  result\n"), &["line 1 is not a step"])?;
    fails_with(parse("bridge\n"), &["line 1 is not a step"])?;
    fails_with(parse("warp 1\n# And then?\n"), &["must end with a step"])?;
    fails_with(parse(""), &["must end with a step"])
}

fn finding_no_scenario_is_an_error() -> Result<()> {
    let (folder, path) = write(SAMPLE)?;
    assert_eq!(files::find(folder.path())?, [("sample".to_owned(), path.clone())]);
    assert_eq!(files::find(&path)?, files::find(folder.path())?);
    fs::rename(&path, path.with_extension("txt"))?;
    fails_with(files::find(folder.path()), &["no scenarios in"])?;
    fails_with(files::find(&path), &["sample.scenario: No such file"])
}

fn only_what_may_vary_is_normalised() -> Result<()> {
    let output = "NXST_FLOW reply (xid=0x4):
 duration=0.5s, table=10, n_packets=1, idle_age=3, actions=drop
 duration=0.5s, table=2, n_packets=2, priority=9 actions=drop
 duration=0.5s, table=2, n_packets=3, actions=drop
second
first
OFPT_ERROR (xid=0x2): OFPBAC_BAD_OUT_PORT
OFPT_FLOW_MOD (xid=0x2): ADD actions=output:0
";
    let compared = [
        " table=2, n_packets=3, actions=drop",
        " table=2, n_packets=2, priority=9 actions=drop",
        " table=10, n_packets=1, actions=drop",
        "second",
        "first",
        "OFPT_ERROR: OFPBAC_BAD_OUT_PORT",
    ];
    assert_eq!(normalise(output), compared);
    Ok(())
}

fn a_wrong_tunnel_checksum_is_not_masked() -> Result<()> {
    let vxlan = |id: &str, ip_sum: &str, port: &str, udp_sum: &str| {
        let ip = format!("4500001c{id}00004011{ip_sum}0a0000010a000002");
        format!("0200000000020200000000010800{ip}{port}12b50008{udp_sum}")
    };
    let summary = "  # 10.0.0.1 > 10.0.0.2 ttl 64 udp tunnel 4789";
    let right = hex::decode(vxlan("0001", "66ce", "c000", "1926"))?;
    assert_eq!(frame::show(&right), vxlan("xxxx", "xxxx", "xxxx", "xxxx") + summary);
    let wrong = hex::decode(vxlan("0001", "66cf", "c000", "1927"))?;
    assert_eq!(frame::show(&wrong), vxlan("0001", "66cf", "xxxx", "1927") + summary);
    // However short a frame is, it can be shown.
    (0..right.len()).for_each(|length| drop(frame::show(&right[..length])));
    Ok(())
}
