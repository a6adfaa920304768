//! An OpenFlow connection that keeps a change apart from its acknowledgement.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use vswitch_openflow::message::text::{parse_flow, parse_group};
use vswitch_openflow::message::{self, Change, Codec, FromSwitch, Reply, Request, Xid};
use vswitch_openflow::{Names, Version};
use vswitch_tests::{Host, TIMEOUT};

const VERSION: Version = Version::V15;

pub struct Controller {
    socket: UnixStream,
    /// Barriers that have yet to be answered.
    pending: usize,
}

impl Controller {
    pub fn connect(host: &Host) -> Self {
        let mut socket = UnixStream::connect(host.folder().join("br0.mgmt")).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut hello = Vec::new();
        message::encode_hello([VERSION].into_iter().collect(), Xid(0), &mut hello);
        socket.write_all(&hello).unwrap();
        let mut controller = Self { socket, pending: 0 };
        controller.receive();
        controller
    }

    /// Sends lines of flows and of groups, and a barrier.
    pub fn submit(&mut self, lines: &str) {
        let (names, mut bytes) = (&Names::default(), Vec::new());
        let change = |line: &str| match line.contains("group_id=") {
            true => parse_group(line, None, names).map(Change::Group).expect(line),
            false => parse_flow(line, None, names).map(Change::Flow).expect(line),
        };
        for request in lines.lines().map(change).map(Request::Change).chain([Request::Barrier]) {
            Codec::new(VERSION).encode_request(Xid(1), &request, &mut bytes).unwrap();
        }
        self.socket.write_all(&bytes).unwrap();
        self.pending += 1;
    }

    /// Waits until the switch has acknowledged all that was submitted.
    pub fn confirm(&mut self) {
        while self.pending > 0 {
            match Codec::new(VERSION).decode_from_switch(&self.receive()).unwrap() {
                FromSwitch::Reply { reply: Reply::Barrier, .. } => self.pending -= 1,
                other => panic!("the switch said {other:?}"),
            }
        }
    }

    fn receive(&mut self) -> Vec<u8> {
        let mut message = vec![0; 4];
        self.socket.read_exact(&mut message).unwrap();
        message.resize(u16::from_be_bytes([message[2], message[3]]).into(), 0);
        self.socket.read_exact(&mut message[4..]).unwrap();
        message
    }
}
