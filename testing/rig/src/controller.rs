//! Further connections to the bridge, which speak in bytes.

use std::sync::Arc;

use vswitch_ofproto::history::Author;
use vswitch_ofproto::{Session, SessionKind, SessionOptions};
use vswitch_openflow::Version;
use vswitch_openflow::message::{self, TlvMapping, Xid};

use crate::{BRIDGE, Rig};

impl Rig {
    pub fn connect(&self, version: Version) -> Controller {
        let (kind, probe_interval) = (SessionKind::Primary, None);
        let options = SessionOptions { kind, probe_interval, async_messages: true };
        let session = Session::new(
            Arc::clone(&self.switch),
            BRIDGE,
            Author("the rig".into()),
            options,
            || {},
        );
        let mut controller = Controller(session.expect("the bridge exists"));
        let mut hello = Vec::new();
        message::encode_hello([version].into_iter().collect(), Xid(0), &mut hello);
        controller.send(&hello);
        controller
    }
}

pub struct Controller(pub Session);

impl Controller {
    /// Returns the messages that the switch sends until it has nothing more to say.
    pub fn send(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let (session, mut heard) = (&mut self.0, Vec::new());
        session.handle_bytes(bytes);
        while session.poll().is_ok() && !session.output().is_empty() {
            let mut output = session.output();
            while !output.is_empty() {
                let message = message::frame(output).ok().flatten().expect("a whole message");
                heard.push(message.to_vec());
                output = &output[message.len()..];
            }
            session.consume(session.output().len());
        }
        heard
    }
}

/// A message of any kind, which need not be one that our own tools send.
pub fn raw_message(version: Version, kind: u8, body: &[u8]) -> Vec<u8> {
    let len = (8 + body.len() as u16).to_be_bytes();
    [&[version.wire(), kind][..], &len, &[0, 0, 0, 1], body].concat()
}

pub fn nicira_message(version: Version, subtype: u8, body: &[u8]) -> Vec<u8> {
    raw_message(version, 4, &[&[0, 0, 0x23, 0x20, 0, 0, 0, subtype], body].concat())
}

/// Replaces the table of Geneve options.
pub fn tlv_mods(version: Version, options: &[TlvMapping]) -> [Vec<u8>; 2] {
    const TLV_MOD: u8 = 24;
    let mapping = |own: &TlvMapping| {
        [own.class.to_be_bytes(), [own.kind, own.len], own.index.to_be_bytes(), [0, 0]].concat()
    };
    let add = [0; 8].into_iter().chain(options.iter().flat_map(mapping)).collect();
    [vec![0, 2, 0, 0, 0, 0, 0, 0], add].map(|body| nicira_message(version, TLV_MOD, &body))
}

/// Asks for a monitor of all flows, with those that there are already.
pub fn monitor_request(version: Version) -> Vec<u8> {
    const ANY_MATCH: &str = "0001000400000000";
    let (kind, body) = match version {
        Version::V10 => {
            (16, "ffff0000 00002320 00000002 00000000 00000001 003f ffff 0000 ff 0000000000".into())
        }
        Version::V11 | Version::V12 => {
            (18, "ffff0000 00000000 00002320 00000002 00000001 003f ffff 0000 ff 0000000000".into())
        }
        Version::V13 => (
            18,
            format!(
                "ffff0000 00000000 4f4e4600 0000074e 00000001 003f 0004 ffffffff ff 000000 {ANY_MATCH}"
            ),
        ),
        _ => (18, format!("00100000 00000000 00000001 ffffffff ffffffff 003f ff 00 {ANY_MATCH}")),
    };
    raw_message(
        version,
        kind,
        &hex::decode(body.replace(' ', "")).expect("the digits are hexadecimal"),
    )
}
