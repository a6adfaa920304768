//! The switch's database beside Open vSwitch's schema, tools and files.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};
use std::time::Instant;

use tempfile::TempDir;
use vswitch_config::{Config, open_database, schema};
use vswitch_ovsdb::Schema;

use crate::Host;

pub fn installed_schema() -> Option<Schema> {
    let text = std::fs::read_to_string("/usr/share/openvswitch/vswitch.ovsschema").ok();
    let stock = text.map(|text| Schema::parse(&serde_json::from_str(&text).unwrap()).unwrap());
    let stock = stock.filter(|stock| stock.version == schema().version);
    if stock.is_none() {
        assert!(std::env::var_os("CI").is_none(), "CI must have Open vSwitch 3.1 installed");
        // Straight to the terminal, since Cargo hides what a passing test prints.
        let test = std::thread::current().name().unwrap_or("?").to_owned();
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: Open vSwitch 3.1 is not installed");
    }
    stock
}

fn shell(dir: &TempDir, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(dir).env("OVS_RUNDIR", dir.path());
    command
}

impl Host {
    /// Serves the one connection that `script` makes, and returns what the script prints.
    fn serve(&mut self, script: &str) -> String {
        let path = self.dir.path().join("db.sock");
        let listener = UnixListener::bind(&path).unwrap();
        let child = shell(&self.dir, script).stdout(Stdio::piped()).spawn().unwrap();
        let (mut socket, client) = (listener.accept().unwrap().0, self.server.connect());
        let mut chunk = [0; 4096];
        while let Ok(len @ 1..) = socket.read(&mut chunk) {
            self.server.handle_input(client, &chunk[..len], Instant::now());
            // A tool may exit before it has read its last reply.
            socket.write_all(&self.server.take_output(client, Instant::now()).unwrap()).ok();
        }
        self.server.disconnect(client);
        std::fs::remove_file(path).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{script}");
        String::from_utf8(output.stdout).unwrap()
    }
}

#[test]
fn the_schema_is_that_of_open_vswitch() {
    let Some(stock) = installed_schema() else { return };
    let ours = schema().to_json();
    let stock = stock.to_json();
    for (name, table) in stock["tables"].as_object().unwrap() {
        assert_eq!(&ours["tables"][name], table, "{name}");
    }
    assert_eq!(ours["tables"], stock["tables"]);
}

#[test]
fn the_stock_tools_use_our_server_and_file() {
    let Some(_) = installed_schema() else { return };
    let mut host = Host::new("[bridge.br0.port.p1]");
    host.serve("ovs-vsctl --no-wait add-br br1 -- add-port br1 p2 tag=5 -- del-port p1");
    assert_eq!(host.names("Interface"), ["br0", "br1", "p2"]);
    assert_eq!(host.serve("ovs-vsctl --bare --columns=name find port 'tag>4'"), "p2\n");
    assert_eq!(host.serve("ovsdb-client list-dbs"), "Open_vSwitch\n_Server\n");
    assert_eq!(host.serve("ovsdb-client dump Bridge name"), "Bridge table\nname\n----\nbr0\nbr1\n");
    let log = shell(&host.dir, "ovsdb-tool show-log -mm conf.db").output().unwrap();
    assert!(
        log.status.success() && String::from_utf8_lossy(&log.stdout).contains("tag=5"),
        "{log:?}"
    );
}

#[test]
fn a_file_of_ovsdb_server_opens() {
    let Some(stock) = installed_schema() else { return };
    let dir = TempDir::new().unwrap();
    let script = "ovsdb-tool create conf.db
        ovsdb-server conf.db --remote=punix:db.sock -voff &
        trap 'kill $!; wait' EXIT
        vsctl='ovs-vsctl --no-wait --retry --timeout=30'
        $vsctl add-br br0 -- add-port br0 p1 trunks=1,2 -- add-port br0 p2
        $vsctl set port p1 trunks=2,3 -- del-port p2 -- set interface p1 ofport=4";
    assert!(shell(&dir, script).status().unwrap().success());

    let server = open_database(&dir.path().join("conf.db"), Instant::now()).unwrap();
    assert_eq!(*server.database().schema(), stock);
    let config = Config::read(server.database());
    let [_local, port] = &config.bridges[0].ports[..] else { panic!("two ports") };
    assert_eq!((&port.trunks[..], port.interfaces[0].last_ofport), (&[2, 3][..], Some(4)));
}
