//! State that earlier releases saved. Each folder of `fixtures/` has a database, the state that was
//! saved with it, and commands with what they must print once that is restored. They never change.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::harness::Daemon;
use crate::restarts::without_durations;

/// The signature and the version, after which come the database's UUID and the date.
const HEADER_LEN: usize = 16;

fn fixture(version: u16, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/daemon/fixtures/v{version}/{name}"))
}

/// The state, as if it had been saved at `date`.
fn redated(state: &[u8], date: SystemTime) -> Vec<u8> {
    let ((database, _date), rest): ((u128, u64), _) =
        postcard::take_from_bytes(&state[HEADER_LEN..state.len() - 4]).unwrap();
    let date = date.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64;
    let opening = postcard::to_stdvec(&(database, date)).unwrap();
    let mut bytes = [&state[..HEADER_LEN], &opening, rest].concat();
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    bytes
}

fn start_from(version: u16, age: Duration) -> Option<Daemon> {
    let mut daemon = Daemon::start()?;
    daemon.exit();
    fs::copy(fixture(version, "conf.db"), daemon.dir().join("conf.db")).unwrap();
    let state = fs::read(fixture(version, "conf.db.state")).unwrap();
    let state = redated(&state, SystemTime::now() - age);
    fs::write(daemon.dir().join("conf.db.state"), state).unwrap();
    daemon.resume();
    daemon.appctl("time/stop");
    Some(daemon)
}

#[test]
fn version_1_is_restored_whole() {
    let Some(daemon) = start_from(1, Duration::ZERO) else { return };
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
    let Some(daemon) = start_from(1, Duration::from_secs(16 * 60)) else { return };
    assert!(daemon.log().contains("it is stale: its date is 9"));
    assert!(daemon.dir().join("conf.db.state.rejected").exists());
    assert_eq!(daemon.ofctl("--no-stats dump-flows br0"), "");
}
