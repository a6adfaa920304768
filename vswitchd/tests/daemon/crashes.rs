//! Ending the daemon without warning.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use clap::Parser;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use vswitch_dataplane::{Dummy, ThreadConfig};
use vswitch_ovsdb::{Client, ClientError};
use vswitch_rig::Rig;

use crate::harness::{Daemon, TIMEOUT, eventually};

/// Makes a record span several pages, and the file need compacting every few dozen.
const PADDING: usize = 24 << 10;

fn transact(client: &mut Client, operations: Vec<Value>) -> Result<Value, ClientError> {
    let results = client.call("transact", [vec![json!("Open_vSwitch")], operations].concat())?;
    assert!(results.as_array().unwrap().iter().all(|it| it.get("error").is_none()), "{results}");
    Ok(results)
}

/// Adds one to a sum in one table, and writes what that must now be into another.
fn count(client: &mut Client, serial: u64) -> Result<Value, ClientError> {
    let padding = format!("{serial:08}").repeat(PADDING / 8);
    let ids = json!(["map", [["serial", serial.to_string()], ["padding", padding]]]);
    let add = json!([["next_cfg", "+=", 1]]);
    let operations = vec![
        json!({"op": "mutate", "table": "Open_vSwitch", "where": [], "mutations": add}),
        json!({"op": "update", "table": "Bridge", "where": [], "row": {"external_ids": ids}}),
    ];
    transact(client, operations)
}

/// `scripts/crash` runs more rounds.
#[test]
fn sigkill_loses_no_acknowledged_transaction() {
    let Some(mut daemon) = Daemon::start() else { return };
    let rounds = env::var("CRASH_ROUNDS").map_or(6, |it| it.parse().expect("a number of rounds"));
    let sum = |daemon: &Daemon| daemon.vsctl("get Open_vSwitch . next_cfg").parse::<u64>().unwrap();
    let (mut stored, mut total, mut unanswered, mut rng) =
        (sum(&daemon), 0, 0, StdRng::seed_from_u64(1));
    let mut pause = |most| thread::sleep(Duration::from_micros(rng.random_range(0..most)));
    for round in 1..=rounds {
        let mut client = Client::connect(&daemon.dir().join("db.sock")).unwrap();
        let first = stored + 1;
        count(&mut client, first).unwrap();
        let writer = thread::spawn(move || {
            (first + 1..).take_while(|&serial| count(&mut client, serial).is_ok()).last()
        });
        pause(400_000);
        // Some rounds strike a daemon that is stopping, and some one that is starting as well.
        if round % 3 == 0 {
            daemon.signal(Signal::SIGTERM);
            pause(5_000);
        }
        daemon.signal(Signal::SIGKILL);
        let acknowledged = writer.join().unwrap().unwrap_or(first);
        if round % 2 == 0 {
            daemon.relaunch(|command| command);
            pause(100_000);
        }
        daemon.resume();

        total += acknowledged - stored;
        stored = sum(&daemon);
        let possible = acknowledged..=acknowledged + 1;
        assert!(possible.contains(&stored), "round {round}: {stored} of {acknowledged} are left");
        assert_eq!(daemon.vsctl("br-get-external-id br0 serial"), stored.to_string());
        assert!(!daemon.log().contains("starting cold"), "a state file was half written");
        unanswered += stored - acknowledged;
    }
    let sockets = fs::read_dir(daemon.dir()).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(sockets.filter(|it| it.extension().is_some_and(|it| it == "ctl")).count(), 2);
    println!(
        "{rounds} rounds: none of {total} acknowledged transactions was lost; {unanswered} more \
         were stored but not yet acknowledged"
    );
}

#[test]
fn a_poll_thread_that_panics_ends_the_process() {
    const FOLDER: &str = "PANICKING_DAEMON";
    if let Some(dir) = env::var_os(FOLDER) {
        return panic_beside_a_daemon(dir.as_ref());
    }
    let (dir, test) = (tempfile::tempdir().unwrap(), thread::current());
    let mut copy = Command::new(env::current_exe().unwrap());
    copy.args(["--exact", "--nocapture", test.name().unwrap()]).env(FOLDER, dir.path());
    let output = copy.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.signal(), Some(Signal::SIGABRT as i32), "{log}");
    assert!(log.contains("thread 'poll0'") && log.contains("a port has a fault"), "{log}");
}

/// No input makes the daemon's own poll threads panic, so this starts another in its process.
fn panic_beside_a_daemon(dir: &Path) {
    setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
    let options = vswitchd::Options::parse_from(["vswitchd", "--rundir", dir.to_str().unwrap()]);
    thread::spawn(|| vswitchd::run(options));
    eventually(|| dir.join("db.sock").exists());

    let rig = Rig::new(1);
    rig.flows("actions=in_port").unwrap();
    let dataplane = &rig.switch.dataplane();
    let (dummy, io) = Dummy::open(|_| panic!("a port has a fault"), None).unwrap();
    let port = dataplane.port(rig.port(1).number).unwrap();
    dataplane.close_port(&port);
    dataplane.open_port(&port, io);
    dataplane.run_threads(&rig.switch, ThreadConfig::default()).unwrap();
    dummy.inject(vec![0xff; 60]).unwrap();
    thread::sleep(TIMEOUT);
}
