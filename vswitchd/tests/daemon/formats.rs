//! State that earlier releases saved. `fixtures/` has the same switch's state in each version, and
//! beside the first its database, and commands with what they must print. They never change.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::harness::Daemon;
use crate::restarts::without_durations;

/// The signature and the version.
const HEADER_LEN: usize = 16;
const CLOCK_TAG: [u8; 2] = [0, 1];

fn fixture(version: u16, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/daemon/fixtures/v{version}/{name}"))
}

/// The state, as if it had been saved at `date`.
fn dated_state(version: u16, date: SystemTime) -> Vec<u8> {
    let state = fs::read(fixture(version, "conf.db.state")).unwrap();
    let date = date.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64;
    let (header, body) = state.split_at(HEADER_LEN);
    let with_checksum =
        |bytes: Vec<u8>| [&bytes[..], &crc32fast::hash(&bytes).to_be_bytes()].concat();
    if version == 1 {
        let ((database, _date), rest): ((u128, u64), _) =
            postcard::take_from_bytes(&body[..body.len() - 4]).unwrap();
        let opening = postcard::to_stdvec(&(database, date)).unwrap();
        return with_checksum([header, &opening, rest].concat());
    }
    let (mut dated, mut rest) = (header.to_vec(), body);
    while !rest.is_empty() {
        let len = u32::from_be_bytes(rest[2..6].try_into().unwrap()) as usize;
        let (tag, mut record) = (&rest[..2], rest[6..][..len].to_vec());
        if tag == CLOCK_TAG {
            let (_date, time): (u64, u64) = postcard::from_bytes(&record).unwrap();
            record = postcard::to_stdvec(&(date, time)).unwrap();
        }
        dated.extend(with_checksum([tag, &(record.len() as u32).to_be_bytes(), &record].concat()));
        rest = &rest[6 + len + 4..];
    }
    dated
}

fn start_from(version: u16, age: Duration) -> Option<Daemon> {
    let mut daemon = Daemon::start()?;
    daemon.exit();
    fs::copy(fixture(1, "conf.db"), daemon.dir().join("conf.db")).unwrap();
    let state = dated_state(version, SystemTime::now() - age);
    fs::write(daemon.dir().join("conf.db.state"), state).unwrap();
    daemon.resume();
    daemon.appctl("time/stop");
    Some(daemon)
}

#[test]
fn version_1_is_restored_whole() {
    assert_restored_whole(1);
}

#[test]
fn version_2_is_restored_whole() {
    assert_restored_whole(2);
}

fn assert_restored_whole(version: u16) {
    let Some(daemon) = start_from(version, Duration::ZERO) else { return };
    let words =
        |text: &str| without_durations(text).split_whitespace().collect::<Vec<_>>().join(" ");
    let transcript = fs::read_to_string(fixture(1, "transcript")).unwrap();
    for step in transcript.split("$ ").skip(1) {
        let (command, wanted) = step.split_once('\n').unwrap();
        let (tool, arguments) = command.split_once(' ').unwrap();
        let output = daemon.run(tool, arguments);
        assert!(output.status.success(), "{command}: {output:?}");
        let output = String::from_utf8(output.stdout).unwrap();
        let lines: Vec<_> = output.lines().map(words).collect();
        for line in wanted.lines() {
            let line = words(line);
            assert!(
                lines.iter().any(|it| it.starts_with(&line)),
                "{command} lacks {line}:\n{output}"
            );
        }
    }
}

#[test]
fn state_that_is_too_old_is_set_aside() {
    for version in [1, 2] {
        let Some(daemon) = start_from(version, Duration::from_secs(16 * 60)) else { return };
        assert!(daemon.log().contains("it is stale: its date is 9"));
        assert!(daemon.dir().join("conf.db.state.rejected").exists());
        assert_eq!(daemon.ofctl("--no-stats dump-flows br0"), "");
    }
}
