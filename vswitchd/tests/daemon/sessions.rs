//! Several controllers at once, and what one can do to the others.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{Daemon, accept, listen};

const OPENFLOW_1_3: u8 = 4;
const HELLO: u8 = 0;
const ERROR: u8 = 1;
const ECHO_REQUEST: u8 = 2;
const ECHO_REPLY: u8 = 3;
const PACKET_IN: u8 = 10;
const FLOW_MOD: u8 = 14;
const ROLE_REQUEST: u8 = 24;
const ROLE_REPLY: u8 = 25;
const PRIMARY: u8 = 2;
const SECONDARY: u8 = 3;

struct Controller {
    stream: TcpStream,
    /// The UUID of its row.
    row: String,
}

impl Controller {
    fn add(daemon: &Daemon, settings: &str) -> Self {
        let (listener, target) = listen();
        let row = daemon.vsctl(&format!(
            "--id=@c create controller target=\"{target}\" inactivity_probe=0 {settings} \
             -- add bridge br0 controller @c"
        ));
        let mut controller = Self { stream: accept(&listener), row };
        controller.send(HELLO, &[]);
        controller.echo();
        controller
    }

    fn send(&mut self, kind: u8, body: &[u8]) {
        let [high, low] = (8 + body.len() as u16).to_be_bytes();
        let header = [OPENFLOW_1_3, kind, high, low, 0, 0, 0, 1];
        self.stream.write_all(&[&header, body].concat()).unwrap();
    }

    /// Returns the bodies of the messages of type `wanted` that come before the reply to an echo.
    fn collect(&mut self, wanted: u8) -> Vec<Vec<u8>> {
        self.send(ECHO_REQUEST, &[]);
        let mut bodies = Vec::new();
        loop {
            let mut header = [0; 8];
            self.stream.read_exact(&mut header).unwrap();
            let mut body = vec![0; usize::from(u16::from_be_bytes([header[2], header[3]])) - 8];
            self.stream.read_exact(&mut body).unwrap();
            match header[1] {
                ECHO_REPLY => return bodies,
                kind if kind == wanted => bodies.push(body),
                _ => {}
            }
        }
    }

    fn echo(&mut self) {
        assert_eq!(self.collect(ERROR).len(), 0);
    }

    fn claim(&mut self, role: u8) {
        let mut request = [0; 16];
        request[3] = role;
        self.send(ROLE_REQUEST, &request);
        assert_eq!(self.collect(ROLE_REPLY), [request]);
    }

    fn may_add_a_flow(&mut self) -> bool {
        const IS_SECONDARY: [u8; 4] = [0, 1, 0, 10];
        let no_buffer_port_or_group = [0xff; 12];
        let empty_match = [0, 1, 0, 4, 0, 0, 0, 0];
        self.send(
            FLOW_MOD,
            &[&[0; 24][..], &no_buffer_port_or_group, &[0; 4], &empty_match].concat(),
        );
        let errors = self.collect(ERROR);
        assert!(errors.iter().all(|error| error.starts_with(&IS_SECONDARY)), "{errors:?}");
        errors.is_empty()
    }

    fn await_role(&self, daemon: &Daemon, role: &str) {
        daemon.vsctl(&format!("wait-until controller {} role={role}", self.row));
    }
}

/// Asks for a hundred packet-ins of `len` bytes for each of `frames`.
fn flood(daemon: &Daemon, frames: usize, len: usize) {
    daemon.ofctl(&format!("add-flow br0 actions={}", ["controller"; 100].join(",")));
    let frame = format!("ffffffffffff02000000000188b5 --len {len} ");
    daemon.appctl(&format!("netdev-dummy/receive br0 {}", frame.repeat(frames)));
}

#[test]
fn a_new_primary_demotes_the_old_and_a_secondary_changes_nothing() {
    let Some(daemon) = Daemon::start() else { return };
    let [mut old, mut new, mut equal] = [(); 3].map(|()| Controller::add(&daemon, ""));
    old.claim(PRIMARY);
    new.claim(SECONDARY);
    assert!(!new.may_add_a_flow());
    assert!(!daemon.ofctl("dump-flows br0").contains("actions=drop"));
    assert!(old.may_add_a_flow());
    old.await_role(&daemon, "master");

    new.claim(PRIMARY);
    for (controller, role) in [(&old, "slave"), (&new, "master"), (&equal, "other")] {
        controller.await_role(&daemon, role);
    }
    assert_eq!(
        [&mut old, &mut new, &mut equal].map(Controller::may_add_a_flow),
        [false, true, true]
    );
}

#[test]
fn each_controller_has_its_own_limit_on_packet_ins() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.appctl("time/stop");
    let mut controllers =
        ["controller_rate_limit=200", "controller_rate_limit=100 controller_burst_limit=30", ""]
            .map(|settings| Controller::add(&daemon, settings));
    let mut flood_and_count = || {
        flood(&daemon, 1, 60);
        controllers.each_mut().map(|it| it.collect(PACKET_IN).len())
    };
    assert_eq!(flood_and_count(), [50, 30, 100]);
    assert_eq!(flood_and_count(), [0, 0, 100]);
    daemon.appctl("time/warp 100");
    assert_eq!(flood_and_count(), [20, 10, 100]);
}

#[test]
fn a_rate_limit_changes_without_a_reconnection() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.appctl("time/stop");
    let mut controller = Controller::add(&daemon, "");
    for (rate, expected) in [("200", 50), ("[]", 100)] {
        daemon.vsctl(&format!("set controller {} controller_rate_limit={rate}", controller.row));
        controller.echo();
        flood(&daemon, 1, 60);
        assert_eq!(controller.collect(PACKET_IN).len(), expected);
    }
}

#[test]
fn a_controller_that_does_not_read_loses_packet_ins_and_stalls_nobody() {
    const FRAMES: usize = 200;
    let Some(daemon) = Daemon::start() else { return };
    let mut deaf = Controller::add(&daemon, "");
    let mut other = Controller::add(&daemon, "controller_rate_limit=100");
    flood(&daemon, FRAMES, 1500);
    other.echo();
    assert!(other.may_add_a_flow());
    assert!((1..FRAMES * 100 / 2).contains(&deaf.collect(PACKET_IN).len()));
}
