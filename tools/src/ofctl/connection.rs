//! A blocking OpenFlow connection.

use std::io::{BufReader, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use vswitch_openflow::message::{
    Codec, ErrorMessage, FormatRequest, FromSwitch, Reply, Request, Versions, Xid, encode_hello,
    frame,
};
use vswitch_openflow::{ErrorCode, Version};

use super::target::Target;
use crate::progress;

const HELLO_XID: Xid = Xid(1);
/// How much of a load is written between reports of progress.
const CHUNK_LEN: usize = 1 << 16;

/// A connection on which only the switch has spoken, so that we can choose among its versions.
pub struct Greeting {
    pub offered: Versions,
    pub received: Instant,
    incoming: Incoming,
    outgoing: Box<dyn Write + Send>,
}

impl Greeting {
    pub fn receive(target: &Target, patience: Option<Duration>) -> Result<Self> {
        let (reader, outgoing) = target.connect(patience)?;
        let mut incoming = Incoming(BufReader::new(reader));
        let offered = Versions::offered_by(&incoming.message()?);
        Ok(Self {
            offered: offered.context("the peer does not speak OpenFlow")?,
            received: Instant::now(),
            incoming,
            outgoing,
        })
    }

    pub fn agree(self, version: Version) -> Result<Connection> {
        let Self { incoming, outgoing, .. } = self;
        let mut connection =
            Connection { codec: Codec::new(version), last_xid: HELLO_XID, incoming, outgoing };
        let mut hello = Vec::new();
        encode_hello(Versions::from_iter([version]), HELLO_XID, &mut hello);
        send(&mut connection.outgoing, &hello)?;
        Ok(connection)
    }
}

struct Incoming(BufReader<Box<dyn Read + Send>>);

impl Incoming {
    fn message(&mut self) -> Result<Vec<u8>> {
        let mut message = vec![0; 4];
        self.fill(&mut message)?;
        frame(&message)?;
        message.resize(u16::from_be_bytes([message[2], message[3]]).into(), 0);
        self.fill(&mut message[4..])?;
        Ok(message)
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.0.read_exact(buffer).map_err(lost)
    }

    fn decode(&mut self, codec: &Codec) -> Result<(Xid, FromSwitch)> {
        let message = self.message()?;
        let decoded = codec.decode_from_switch(&message);
        Ok((Xid::of(&message), decoded.context("cannot read the switch's reply")?))
    }
}

fn send(outgoing: &mut impl Write, bytes: &[u8]) -> Result<()> {
    outgoing.write_all(bytes).map_err(lost)
}

/// Drops the cause's type, so that it is not taken for a closed standard output.
fn lost(error: std::io::Error) -> anyhow::Error {
    anyhow!("lost the connection to the switch ({}); its log may say why", error.kind())
}

pub type Refusals = Vec<(Xid, ErrorMessage)>;

pub struct Connection {
    pub codec: Codec,
    last_xid: Xid,
    incoming: Incoming,
    outgoing: Box<dyn Write + Send>,
}

impl Connection {
    pub fn next_xid(&mut self) -> Xid {
        self.last_xid.0 += 1;
        self.last_xid
    }

    /// Sends a request, and returns its xid and the parts of its reply.
    pub fn ask(&mut self, request: &Request) -> Result<(Xid, Vec<Reply>)> {
        let (asked, mut parts) = (self.next_xid(), Vec::new());
        self.send(asked, request)?;
        loop {
            match self.incoming.decode(&self.codec)? {
                (xid, FromSwitch::Echo(payload)) => self.send(xid, &Request::EchoReply(payload))?,
                (_, FromSwitch::Error(error)) => bail!("the switch refused the request: {error}"),
                (xid, FromSwitch::Reply { reply, more }) if xid == asked => {
                    parts.push(reply);
                    if !more {
                        return Ok((xid, parts));
                    }
                }
                _ => {}
            }
        }
    }

    pub fn set_dialect(&mut self, dialect: FormatRequest) -> Result<()> {
        let xid = self.next_xid();
        self.send(xid, &Request::SetDialect(dialect))?;
        self.ask(&Request::Barrier).context("the switch lacks the Nicira extensions")?;
        self.codec.apply(dialect);
        Ok(())
    }

    /// Sends requests that have no reply, and returns the errors, each with the place of its request.
    pub fn try_all(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Vec<(usize, ErrorMessage)>> {
        let (first, mut messages) = (self.last_xid.0 + 1, Vec::new());
        for request in requests {
            let xid = self.next_xid();
            self.codec.encode_request(xid, &request, &mut messages)?;
        }
        let refusals = self.pipeline(messages, &Request::Barrier)?.into_iter();
        Ok(refusals.map(|(xid, error)| (xid.0.wrapping_sub(first) as usize, error)).collect())
    }

    /// The same, but any error is a failure.
    pub fn order(&mut self, requests: impl IntoIterator<Item = Request>) -> Result<()> {
        match self.try_all(requests)?.first() {
            Some((_, error)) => bail!("the switch refused it: {error}{}", advice(error)),
            None => Ok(()),
        }
    }

    /// Sends `messages` and then `last` without waiting, and collects the errors that come before
    /// the answer to `last`. A second thread writes, for a switch stops reading while its errors
    /// go unread.
    pub fn pipeline(&mut self, mut messages: Vec<u8>, last: &Request) -> Result<Refusals> {
        let last_xid = self.next_xid();
        self.codec.encode_request(last_xid, last, &mut messages)?;
        let Self { codec, incoming, outgoing, .. } = self;
        let bar = progress::bar("sending", messages.len());
        let send_chunk = |piece: &[u8]| send(outgoing, piece).map(|()| bar.inc(piece.len() as u64));
        thread::scope(|scope| {
            // If writing fails then so does reading, which reports it.
            scope.spawn(|| messages.chunks(CHUNK_LEN).try_for_each(send_chunk));
            let mut refusals = Vec::new();
            loop {
                match incoming.decode(codec)? {
                    (xid, FromSwitch::Error(error)) => {
                        refusals.push((xid, error));
                        if xid == last_xid {
                            return Ok(refusals);
                        }
                    }
                    (xid, FromSwitch::Reply { .. }) if xid == last_xid => return Ok(refusals),
                    _ => {}
                }
            }
        })
    }

    fn send(&mut self, xid: Xid, request: &Request) -> Result<()> {
        let mut message = Vec::new();
        self.codec.encode_request(xid, request, &mut message)?;
        send(&mut self.outgoing, &message)
    }
}

/// Plain words for the errors that a well-formed line can meet.
pub fn advice(error: &ErrorMessage) -> &'static str {
    match error.code {
        Ok(ErrorCode::OFPBAC_BAD_OUT_GROUP) => " (add the group before the flows that use it)",
        Ok(ErrorCode::OFPMMFC_INVALID_METER) => " (add the meter before the flows that use it)",
        Ok(ErrorCode::OFPGMFC_GROUP_EXISTS) => " (mod-group changes a group that exists)",
        Ok(ErrorCode::OFPGMFC_UNKNOWN_GROUP) => " (there is no such group)",
        Ok(ErrorCode::OFPMMFC_METER_EXISTS) => " (mod-meter changes a meter that exists)",
        Ok(ErrorCode::OFPMMFC_UNKNOWN_METER) => " (there is no such meter)",
        Ok(ErrorCode::NXTTMFC_INVALID_TLV_DEL) => " (delete the flows that use the field first)",
        Ok(ErrorCode::OFPFMFC_OVERLAP) => {
            " (a flow of the same priority can match the same packets)"
        }
        Ok(ErrorCode::OFPFMFC_TABLE_FULL) => " (the table has reached its flow limit)",
        Ok(ErrorCode::NXFMFC_INVALID_TLV_FIELD) => {
            " (map the tun_metadata field to an option first)"
        }
        _ => "",
    }
}
