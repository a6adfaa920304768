//! The commands against a stock ovsdb-server, with ovs-vsctl as the reference.

use std::io::Write;
use std::process::{self, Child};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

struct Ovs {
    dir: TempDir,
    server: Child,
}

impl Ovs {
    fn start() -> Option<Self> {
        let dir = TempDir::new().unwrap();
        if tool(&dir, "ovsdb-tool create conf.db").status().is_err() {
            assert!(std::env::var_os("CI").is_none(), "CI must have Open vSwitch installed");
            // Straight to the terminal, since Cargo hides what a passing test prints.
            let test = std::thread::current().name().unwrap_or("?").to_owned();
            let _ = writeln!(std::io::stderr(), "SKIPPED {test}: Open vSwitch is not installed");
            return None;
        }
        let server =
            tool(&dir, "ovsdb-server conf.db --remote=punix:db.sock -voff").spawn().unwrap();
        let ovs = Self { dir, server };
        ovs.stock("--retry --dry-run init");
        Some(ovs)
    }

    fn stock(&self, args: &str) -> String {
        let output =
            tool(&self.dir, &format!("ovs-vsctl --no-wait --timeout=30 {args}")).output().unwrap();
        assert!(output.status.success(), "{args}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn ours(&self, args: &str) -> Result<String, String> {
        let line = format!("{} {args}", env!("CARGO_BIN_EXE_vswitchctl"));
        let output = tool(&self.dir, &line).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    fn edit(&self, args: &str) {
        assert_eq!(self.ours(&format!("{args} --no-wait")), Ok(String::new()), "{args}");
    }

    fn show(&self) -> String {
        self.ours("show").unwrap()
    }
}

impl Drop for Ovs {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}

fn tool(dir: &TempDir, line: &str) -> process::Command {
    let (program, args) = line.split_once(' ').unwrap();
    let mut command = process::Command::new(program);
    command.args(args.split(' ')).current_dir(dir).env("OVS_RUNDIR", dir.path());
    command
}

#[test]
fn show_is_that_of_ovs_vsctl() {
    let Some(ovs) = Ovs::start() else { return };
    ovs.stock(
        "add-br br0 -- set bridge br0 fail_mode=secure datapath_type=netdev -- add-br 1st \
         -- set-controller br0 tcp:127.0.0.1:1 ptcp:2 -- set-manager punix:m -- set Open_vSwitch . ovs_version=3.1 \
         -- add-port br0 p1 tag=5 trunks=7 -- add-bond br0 bond a.1 true trunks=1,2 \
         -- set interface p1 type=geneve options:remote_ip=192.0.2.1 options:key=flow error=\"a\\tb\" bfd_status:x=y",
    );
    assert_eq!(ovs.show(), ovs.stock("show"));
    ovs.stock("set interface br0 status:io=tap");
    assert!(ovs.show().contains("type: internal\n                io: tap\n"));
}

#[test]
fn edits_reach_the_database() {
    let Some(ovs) = Ovs::start() else { return };
    ovs.edit("add-br br0 fail-mode=Secure protocols=OpenFlow13,openflow15");
    ovs.edit("add-br br0 --may-exist");
    ovs.edit("add-port br0 p1 trunks=[3,5-7] type=vxlan ofport_request=9 options:key=1 options:remote_ip=::1");
    ovs.edit("add-port br0 p1 --may-exist");
    ovs.edit("set-controller br0 tcp:127.0.0.1:1 ptcp:2");
    assert_eq!(
        ovs.stock("get bridge br0 fail_mode protocols -- get interface br0 type -- get port p1 trunks \
                   -- get interface p1 ofport_request options -- get-controller br0 -- get Open_vSwitch . next_cfg"),
        "secure\n[OpenFlow13, OpenFlow15]\ninternal\n[3, 5, 6, 7]\n9\n{key=\"1\", remote_ip=\"::1\"}\n\
         ptcp:2\ntcp:127.0.0.1:1\n3\n"
    );
    ovs.edit("del-port p1");
    ovs.edit("del-port br0 p1 --if-exists");
    assert_eq!(ovs.stock("list-ports br0"), "");
    ovs.stock("--id=@b get bridge br0 -- create Flow_Sample_Collector_Set id=1 bridge=@b");
    ovs.edit("del-br br0");
    ovs.edit("del-br br0 --if-exists");
    assert_eq!(ovs.stock("list interface"), "");

    let file = ovs.dir.path().join("switch.toml");
    std::fs::write(&file, "[bridge.br1.port.p2]\ntag = 4\n").unwrap();
    ovs.edit(&format!("apply {}", file.display()));
    assert_eq!(ovs.stock("port-to-br p2 -- get port p2 tag"), "br1\n4\n");
}

#[test]
fn a_refused_command_says_why_and_changes_nothing() {
    let Some(ovs) = Ovs::start() else { return };
    ovs.stock("add-br br0 -- add-br br1 -- add-bond br0 p1 a b");
    let before = ovs.show();
    for (args, cause) in [
        ("add-br br0", "because a bridge named br0 already exists"),
        ("add-br ../x", "contains a slash"),
        ("add-port br1 p1 --may-exist", "a port named p1 already exists on bridge br0"),
        ("add-port br1 a", "an interface named a already exists on bridge br0"),
        ("add-port br9 p2", "no bridge named br9"),
        ("add-port br0 p2 tag=5000", "constraint violation"),
        ("add-port br0 p2 tag=x", "tag=x: \"x\" is not a valid integer"),
        ("add-port br0 p2 trunks=1-99999999999", "at most 4096"),
        ("add-port br0 p2 colour=red", "colour=red: no such column"),
        ("del-port br1 p1", "is on bridge br0"),
        ("del-port br0", "local port"),
        ("add-port br0 p2 tga=1", "no such column; did you mean \"tag\"?"),
        ("add-port br0 p2 option:key=1", "no such column; did you mean \"options\"?"),
        ("add-br br2 fial_mode=secure", "no such column; did you mean \"fail_mode\"?"),
        ("del-port p2", "no port named p2"),
        ("set-controller br0 192.0.2.1", "expected a target"),
    ] {
        let error = ovs.ours(&format!("{args} --no-wait")).unwrap_err();
        assert!(error.contains(cause), "{args}: {error}");
    }
    assert_eq!(ovs.show(), before);
}

#[test]
fn a_command_waits_for_the_switch_and_reports_its_error() {
    let Some(ovs) = Ovs::start() else { return };
    assert!(ovs.ours("add-br br0 -t 1").unwrap_err().contains("timed out"));
    ovs.edit("add-br br0 --may-exist");
    thread::scope(|scope| {
        let adding = scope.spawn(|| ovs.ours("add-port br0 p1 --timeout 30"));
        ovs.stock("wait-until interface p1");
        thread::sleep(Duration::from_millis(50));
        ovs.stock("set interface p1 error=missing -- set Open_vSwitch . cur_cfg=2");
        assert_eq!(adding.join().unwrap().unwrap(), "warning: could not set up p1: missing\n");
    });
}

#[test]
fn concurrent_commands_lose_nothing() {
    let Some(ovs) = &Ovs::start() else { return };
    thread::scope(|scope| {
        for n in 0..8 {
            scope.spawn(move || {
                ovs.edit("add-br br0 --may-exist");
                ovs.edit(&format!("add-port br0 p{n}"));
                ovs.edit(&format!("add-port br0 gone{n}"));
                ovs.edit(&format!("del-port gone{n}"));
            });
        }
    });
    assert_eq!(ovs.stock("list-ports br0"), "p0\np1\np2\np3\np4\np5\np6\np7\n");
}
