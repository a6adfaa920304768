//! The agent's OpenFlow connection.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

use vswitch_openflow::message::text::{parse_flow_file, parse_group_file};
use vswitch_openflow::message::{Change, Codec, Xid};
use vswitch_openflow::{Names, Version};
use vswitch_tests::{Host, TIMEOUT, wait_for};

use super::decode::{FlowDesc, PacketIn, assert_survivable, items, number};
use super::wire::*;

/// The agent picks one at random. Flows that send to the agent must name it.
pub const CONTROLLER_ID: u16 = 62373;
/// The experimenter whose messages carry bundles in OpenFlow 1.3.
pub const ONF: u32 = 0x4f4e_4600;

// Steps of a bundle, and its flags.
pub const OPEN: u16 = 0;
pub const CLOSE: u16 = 2;
pub const COMMIT: u16 = 4;
pub const DISCARD: u16 = 6;
pub const ATOMIC: u16 = 1;
pub const ORDERED: u16 = 2;

pub struct Channel {
    socket: UnixStream,
    /// Filled by a thread, so that the agent reads while it writes.
    incoming: Receiver<Vec<u8>>,
    events: VecDeque<Message>,
    xid: u32,
    pub version: Version,
    pub names: Names,
    /// Goes into the top of each cookie.
    pub round: u16,
}

impl Channel {
    /// Opens the socket of `br-int`, and says nothing.
    pub fn dial(host: &Host, version: Version) -> Self {
        let path = host.folder().join("br-int.mgmt");
        let socket = wait_for("the management socket", || UnixStream::connect(&path).ok());
        socket.set_write_timeout(Some(TIMEOUT)).unwrap();
        let (sender, incoming) = mpsc::channel();
        let mut stream = BufReader::new(socket.try_clone().unwrap());
        thread::spawn(move || {
            while read_message(&mut stream).is_ok_and(|message| sender.send(message).is_ok()) {}
        });
        let (events, names) = Default::default();
        Self { socket, incoming, events, xid: 0, version, names, round: 0 }
    }

    /// Goes through the whole handshake.
    pub fn connect(host: &Host, version: Version) -> Self {
        let mut this = Self::dial(host, version);
        this.hello();
        this.datapath_id();
        if version == Version::V13 {
            this.send(&Message::nicira(TLV_TABLE_REQUEST, &[]));
            assert!(this.reply().is_nicira(TLV_TABLE_REPLY));
        }
        this.set_config();
        this.set_controller_id(CONTROLLER_ID);
        if version == Version::V15 {
            this.send(&Message::nicira(SET_PACKET_IN_FORMAT, &bytes![2u32]));
        }
        this.settle();
        this
    }

    /// Offers OpenFlow 1.0 and the agent's version, and returns the body of the switch's hello.
    pub fn hello(&mut self) -> Vec<u8> {
        let bitmap = 1u32 << 1 | 1 << self.version.wire();
        self.send(&Message::new(HELLO, property(1, &bytes![bitmap])));
        let hello = self.reply();
        assert_eq!(hello.kind, HELLO);
        hello.body
    }

    pub fn datapath_id(&mut self) -> u64 {
        number(&self.ask(&Message::new(FEATURES_REQUEST, vec![]))[..8])
    }

    pub fn set_config(&mut self) {
        self.send(&Message::new(SET_CONFIG, bytes![0u16, 128u16]));
    }

    pub fn set_controller_id(&mut self, id: u16) {
        self.send(&Message::nicira(SET_CONTROLLER_ID, &bytes![[0; 6], id]));
    }

    /// Returns the transaction id that the message was given.
    pub fn send(&mut self, message: &Message) -> u32 {
        self.xid += 1;
        self.send_as(self.xid, message);
        self.xid
    }

    pub fn send_as(&mut self, xid: u32, message: &Message) {
        self.socket.write_all(&message.encode(self.version.wire(), xid)).unwrap();
    }

    /// Sends a request, and returns the body of its reply, which must be the next one.
    #[track_caller]
    pub fn ask(&mut self, request: &Message) -> Vec<u8> {
        let xid = self.send(request);
        let (answered, reply) = self.reply_with_xid();
        assert_eq!((answered, reply.kind), (xid, request.kind + 1), "{reply:?}");
        reply.body
    }

    /// Shows that all that was sent has been taken without an error. The agent has no barriers.
    #[track_caller]
    pub fn settle(&mut self) {
        self.ask(&Message::new(ECHO_REQUEST, vec![]));
    }

    /// The next message that is not an event.
    pub fn reply(&mut self) -> Message {
        self.reply_with_xid().1
    }

    pub fn reply_with_xid(&mut self) -> (u32, Message) {
        loop {
            match self.receive() {
                (_, event) if is_event(&event) => self.events.push_back(event),
                reply => return reply,
            }
        }
    }

    /// The next event of a kind. Other events are passed over.
    #[track_caller]
    pub fn event(&mut self, kind: u8) -> Message {
        loop {
            let message = self.events.pop_front().unwrap_or_else(|| self.receive().1);
            assert!(is_event(&message), "not an event: {message:?}");
            if message.kind == kind {
                return message;
            }
        }
    }

    #[track_caller]
    pub fn packet_in(&mut self) -> PacketIn {
        PacketIn::parse(&self.event(EXPERIMENTER))
    }

    fn receive(&mut self) -> (u32, Message) {
        let bytes = self.incoming.recv_timeout(TIMEOUT).expect("a message from the switch");
        assert_eq!(bytes[0], self.version.wire(), "the version in the header of {bytes:?}");
        let message = Message::new(bytes[1], bytes[8..].into());
        if self.version == Version::V15 {
            assert_survivable(&message);
        }
        (number(&bytes[4..8]) as u32, message)
    }

    #[track_caller]
    pub fn await_close(&mut self) {
        while self.incoming.recv_timeout(TIMEOUT).is_ok() {}
        assert_eq!(self.incoming.recv_timeout(<_>::default()), Err(RecvTimeoutError::Disconnected));
    }

    /// Runs a frame through the pipeline, as if the agent had made it.
    pub fn inject(&mut self, frame: &[u8]) {
        self.send(&packet_out(CONTROLLER, &output(TABLE), frame));
    }

    /// The records of a multipart reply, which must fit the one part that the agent reads.
    #[track_caller]
    pub fn query(&mut self, kind: u16, request: &[u8]) -> Vec<u8> {
        let reply = self.ask(&Message::multipart(kind, 0, request));
        assert_eq!(reply[..4], bytes![kind, 0u16], "the kind and flags of the reply");
        reply[8..].into()
    }

    pub fn dump(&mut self, table: u8, cookie: u64, mask: u64) -> Vec<FlowDesc> {
        let request = bytes![table, [0; 3], ANY, ANY, 0u32, cookie, mask, property(1, &[])];
        items(&self.query(FLOW_DESC, &request), 0).map(FlowDesc::parse).collect()
    }

    /// Encodes the lines of a file of flows. `AGENT` in them stands for the controller's id.
    pub fn flows(&self, text: &str) -> Vec<Message> {
        let text = text.replace("AGENT", &CONTROLLER_ID.to_string());
        let flows = parse_flow_file(&text, &self.names).unwrap().into_iter().map(|line| {
            let mut flow = line.value;
            flow.cookie = flow.cookie.map(|cookie| cookie | u64::from(self.round) << 48);
            self.encode(&Change::Flow(flow))
        });
        flows.collect()
    }

    pub fn groups(&self, text: &str) -> Vec<Message> {
        let groups = parse_group_file(text, &self.names).unwrap();
        groups.into_iter().map(|line| self.encode(&Change::Group(line.value))).collect()
    }

    fn encode(&self, change: &Change) -> Message {
        let mut bytes = Vec::new();
        Codec::new(self.version).encode_change(Xid(0), change, &mut bytes).unwrap();
        Message::new(bytes[1], bytes[8..].into())
    }

    #[track_caller]
    pub fn commit_flows(&mut self, text: &str) {
        self.commit(ATOMIC, &self.flows(text));
    }

    /// Puts groups before flows, in one bundle.
    #[track_caller]
    pub fn commit_with_groups(&mut self, groups: &str, flows: &str) {
        self.commit(ORDERED, &[self.groups(groups), self.flows(flows)].concat());
    }

    /// Takes a bundle through its steps, none of which may fail.
    #[track_caller]
    pub fn commit(&mut self, flags: u16, changes: &[Message]) {
        let id = self.xid;
        self.step(id, OPEN, flags);
        changes.iter().for_each(|change| self.add_to_bundle(id, flags, change));
        self.step(id, CLOSE, flags);
        self.step(id, COMMIT, flags);
    }

    #[track_caller]
    pub fn step(&mut self, id: u32, step: u16, flags: u16) {
        self.send(&self.control(id, step, flags));
        self.expect_step(id, step);
    }

    /// The next reply must confirm this step. Its flags are not read.
    #[track_caller]
    pub fn expect_step(&mut self, id: u32, step: u16) {
        let (reply, expected) = (self.reply(), self.control(id, step + 1, 0));
        let but_flags = &expected.body[..expected.body.len() - 2];
        assert!(reply.kind == expected.kind && reply.body.starts_with(but_flags), "{reply:?}");
    }

    pub fn control(&self, id: u32, step: u16, flags: u16) -> Message {
        self.bundle_message(BUNDLE_CONTROL, 2300, bytes![id, step, flags])
    }

    pub fn add_to_bundle(&mut self, id: u32, flags: u16, change: &Message) {
        let inner = change.encode(self.version.wire(), self.xid + 1);
        self.send(&self.bundle_message(BUNDLE_ADD, 2301, bytes![id, 0u16, flags, inner]));
    }

    fn bundle_message(&self, kind: u8, onf_kind: u32, body: Vec<u8>) -> Message {
        match self.version {
            Version::V13 => Message::new(EXPERIMENTER, bytes![ONF, onf_kind, body]),
            _ => Message::new(kind, body),
        }
    }

    /// What the agent does first on each connection.
    pub fn delete_groups_and_meters(&mut self) {
        let last = if self.version == Version::V15 { bytes![0u32, ANY] } else { vec![] };
        self.send(&Message::new(GROUP_MOD, bytes![0u8, DELETE, 0u16, 0xffff_fffcu32, last]));
        self.send(&delete_meter(ANY));
    }

    pub fn delete_round(&mut self, round: u16) {
        self.send(&delete_flows(u64::from(round) << 48, 0xffff << 48));
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn is_event(message: &Message) -> bool {
    matches!(message.kind, PACKET_IN | PORT_STATUS) || message.is_nicira(PACKET_IN2)
}

fn read_message(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut message = vec![0; 8];
    stream.read_exact(&mut message)?;
    message.resize(number(&message[2..4]) as usize, 0);
    stream.read_exact(&mut message[8..])?;
    Ok(message)
}
