//! A switch in memory, for tests and benchmarks: one bridge, programmed in the operator's language
//! over a real session, whose engines the caller runs on its own threads.

pub mod controller;
pub mod frames;
mod queues;
pub mod tunnels;

use std::sync::Arc;

use parking_lot::Mutex;
use vswitch_dataplane::shortcut::{Entrance, Exit, Model, Way};
use vswitch_dataplane::{Dataplane, Engine, Port, PortIo};
use vswitch_ofproto::history::Author;
use vswitch_ofproto::{Session, SessionKind, SessionOptions, Switch};
use vswitch_openflow::message::text::{parse_flow_file, parse_group_file};
use vswitch_openflow::message::{self, Change, Codec, FlowFilter, FromSwitch, Reply, Request, Xid};
use vswitch_openflow::{Names, OfPort, Version};
use vswitch_packet::{Clock, Mac};
use vswitch_pipeline::{BridgeSpec, FailMode, InterfaceKind, InterfaceSpec, SwitchSpec};

pub use self::queues::{Capture, Replay};

pub const BRIDGE: &str = "br0";

pub struct Rig {
    pub switch: Arc<Switch>,
    /// What the ports have transmitted.
    pub capture: Capture,
    ports: Vec<Arc<Port>>,
    spec: Mutex<SwitchSpec>,
    session: Mutex<Session>,
    codec: Codec,
    shortcut: Option<Model>,
}

impl Rig {
    /// A secure bridge with ports numbered from 1, and a clock that stands still.
    pub fn new(ports: u32) -> Self {
        let clock = Arc::new(Clock::default());
        clock.stop();
        let switch = Switch::new(Dataplane::new(clock), ());
        let (dataplane, capture) = (switch.dataplane(), Capture::default());
        let mut bridge = BridgeSpec { fail_mode: FailMode::Secure, ..BridgeSpec::new(BRIDGE, 1) };
        let add_port = |number: u32| {
            let port = dataplane.add_port(&format!("p{number}"));
            dataplane
                .open_port(&port, PortIo { tx: vec![capture.queue(number)], ..PortIo::default() });
            let (kind, mac) = (InterfaceKind::Device(port.number), Mac::from_bits(number.into()));
            bridge.ports.push(InterfaceSpec::new(&port.name, OfPort(number), kind, mac).into());
            port
        };
        let ports = (1..=ports).map(add_port).collect();
        let spec = SwitchSpec { bridges: vec![bridge], restore_wait: false };
        switch.configure(&spec);

        let options = SessionOptions {
            kind: SessionKind::Primary,
            probe_interval: None,
            async_messages: true,
        };
        let mut session =
            Session::new(Arc::clone(&switch), BRIDGE, Author("the rig".into()), options, || {})
                .expect("the bridge exists");
        let mut hello = Vec::new();
        message::encode_hello([Version::V15].into_iter().collect(), Xid(0), &mut hello);
        session.consume(session.output().len());
        session.handle_bytes(&hello);
        let (spec, session, codec) = (spec.into(), session.into(), Codec::new(Version::V15));
        Self { switch, capture, ports, spec, session, codec, shortcut: None }
    }

    /// The same, with a model of the shortcut that has `slots`. A port's number is its entrance and its device.
    pub fn with_shortcut(ports: u32, slots: usize) -> Self {
        let rig = Self::new(ports);
        let dataplane = rig.switch.dataplane();
        let model = Model::new(slots, Arc::clone(&dataplane.clock));
        dataplane.set_shortcut(Some(Arc::clone(&model.0)));
        for device in 1..=ports {
            let port = rig.port(device);
            dataplane.set_exit(port, Some(Exit { device, way: Way::Plain, mtu: port.mtu() }));
        }
        Self { shortcut: Some(model), ..rig }
    }

    /// Changes what the switch should be, as a commit to the database does.
    pub fn reconfigure(&self, edit: impl FnOnce(&mut SwitchSpec)) {
        let mut spec = self.spec.lock();
        edit(&mut spec);
        self.switch.configure(&spec);
    }

    pub fn port(&self, number: u32) -> &Port {
        &self.ports[number as usize - 1]
    }

    /// An engine that caches at most `flow_limit` translations.
    pub fn engine(&self, flow_limit: usize) -> Engine<'_, Switch> {
        Engine::new(self.switch.dataplane(), &*self.switch, flow_limit)
    }

    /// Has `engine` receive `frames` on a port, in batches, and transmit what comes of them.
    pub fn receive(&self, engine: &mut Engine<Switch>, port: u32, frames: &[Vec<u8>]) {
        let Some(model) = &self.shortcut else {
            return self.replay(engine, port, &mut Replay::new(frames), frames.len());
        };
        for frame in frames.chunks(1) {
            engine.settle();
            match model.forward(Entrance(port), &frame[0]) {
                Some((device, frame)) => self.capture.add(device, frame),
                None => self.replay(engine, port, &mut Replay::new(frame).at(Entrance(port)), 1),
            }
        }
    }

    /// [`Self::receive`] for the next `count` frames of `source`.
    pub fn replay(
        &self,
        engine: &mut Engine<Switch>,
        port: u32,
        source: &mut Replay,
        count: usize,
    ) {
        source.allow(count);
        while engine.receive(self.port(port), source, self.switch.dataplane().clock.real()) > 0 {
            engine.flush();
        }
    }

    /// Sends `request`, and returns all that the switch says until it has carried it out.
    pub fn request(&self, request: &Request) -> Result<Vec<FromSwitch>, String> {
        let (mut bytes, mut heard) = (Vec::new(), Vec::new());
        for request in [request, &Request::Barrier] {
            self.codec
                .encode_request(Xid(1), request, &mut bytes)
                .map_err(|error| error.to_string())?;
        }
        let mut session = self.session.lock();
        session.handle_bytes(&bytes);
        loop {
            session.poll().map_err(|error| error.to_string())?;
            while let Some(message) =
                message::frame(session.output()).expect("the switch frames well")
            {
                let (len, message) = (message.len(), self.codec.decode_from_switch(message));
                session.consume(len);
                match message.map_err(|error| error.to_string())? {
                    FromSwitch::Reply { reply: Reply::Barrier, .. } => return Ok(heard),
                    other => heard.push(other),
                }
            }
        }
    }

    /// [`Self::request`], with the first error that the switch sends as the failure.
    pub fn command(&self, request: &Request) -> Result<(), String> {
        self.request(request)?.into_iter().try_for_each(|message| match message {
            FromSwitch::Error(error) => {
                Err(error.code.map_or_else(|raw| format!("{raw:?}"), |code| code.to_string()))
            }
            _ => Ok(()),
        })
    }

    /// Applies the lines of a flows file, up to the first that fails.
    pub fn flows(&self, text: &str) -> Result<(), String> {
        let lines = parse_flow_file(text, &Names::default()).map_err(|error| error.to_string())?;
        lines.into_iter().try_for_each(|line| self.change(line.line, Change::Flow(line.value)))
    }

    /// Applies the lines of a groups file, up to the first that fails.
    pub fn groups(&self, text: &str) -> Result<(), String> {
        let lines = parse_group_file(text, &Names::default()).map_err(|error| error.to_string())?;
        lines.into_iter().try_for_each(|line| self.change(line.line, Change::Group(line.value)))
    }

    /// Each flow as text, with its packets and bytes.
    pub fn dump(&self) -> Vec<(String, u64, u64)> {
        let replies =
            self.request(&Request::Flows(FlowFilter::default())).expect("flows can be dumped");
        let flows = replies.into_iter().flat_map(|message| match message {
            FromSwitch::Reply { reply: Reply::Flows(flows), .. } => flows,
            _ => Vec::new(),
        });
        let names = Names::default();
        flows
            .map(|flow| {
                (flow.display(&names, false).to_string(), flow.counts.packets, flow.counts.bytes)
            })
            .collect()
    }

    fn change(&self, line: usize, change: Change) -> Result<(), String> {
        self.command(&Request::Change(change)).map_err(|error| format!("line {line}: {error}"))
    }
}
