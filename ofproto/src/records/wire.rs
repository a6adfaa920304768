//! The parts of the saved state that are in OpenFlow's wire form.
//!
//! A list of actions is written in a version from which it reads back the same. One that has no such
//! version is written in the switch's [own form](action::encode_stored).

use std::sync::Arc;

use vswitch_openflow::message::{Codec, Request, Xid};
use vswitch_openflow::{Action, Error, ErrorCode, Match, Result, TableId, Version, action};
use vswitch_tables::tlv::TlvTable;

use super::format;

/// In the place of a version of OpenFlow.
const OWN_FORM: u8 = 0xff;

/// Whose actions they are.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Flow(&'a Match),
    Bucket,
}

pub fn invalid(detail: impl Into<String>) -> Error {
    ErrorCode::OFPBRC_BAD_TYPE.because(detail)
}

pub fn encode_actions(actions: &[Action], owner: Owner, tlv: &TlvTable) -> format::Actions {
    let encode = |version: Version| {
        let mut bytes = Vec::with_capacity(128);
        match owner {
            Owner::Flow(_) => action::encode_instructions(actions, version, &mut bytes),
            Owner::Bucket => action::encode_list(actions, version, &mut bytes),
        }
        format::Actions { version: version.wire(), bytes }
    };
    let reads_back = |record: &format::Actions| {
        decode_actions(record, owner).is_ok_and(|mut read| {
            if *read == *actions {
                return true;
            }
            // A bucket may name an option that has left the TLV table since.
            let _ = tlv.fit_actions(&mut read);
            *read == *actions
        })
    };
    // Most lists are exact in 1.3, whatever version they came in.
    let exact = [Version::V13, Version::V15, Version::V10].into_iter().map(encode).find(reads_back);
    exact.unwrap_or_else(|| {
        let mut bytes = Vec::new();
        action::encode_stored(actions, &mut bytes);
        format::Actions { version: OWN_FORM, bytes }
    })
}

pub fn decode_actions(record: &format::Actions, owner: Owner) -> Result<Arc<[Action]>> {
    if record.version == OWN_FORM {
        let actions = action::decode_stored(&record.bytes)?;
        if let Owner::Bucket = owner {
            action::check_list(&actions)?;
        }
        return Ok(actions.into());
    }
    let version = Version::from_wire(record.version)
        .ok_or_else(|| invalid(format!("there is no OpenFlow version {}", record.version)))?;
    let Owner::Flow(matches) = owner else {
        return action::decode_list(&record.bytes, version).map(Arc::from);
    };
    let mut actions = action::decode_instructions(&record.bytes, version)?;
    if version == Version::V10 {
        // Only for the notes that it makes for dumps. The actions may have come in a modification,
        // and passed the check with another match.
        let _ = action::check(&mut actions, matches, TableId::ALL, version);
    }
    Ok(actions.into())
}

pub fn encode_request(request: &Request) -> Vec<u8> {
    let mut bytes = Vec::new();
    let encoded = Codec::new(Version::V15).encode_request(Xid(0), request, &mut bytes);
    encoded.expect("a meter or a group without buckets fits a message");
    bytes
}

pub fn decode_request(bytes: &[u8]) -> Result<Request> {
    match vswitch_openflow::message::frame(bytes) {
        Ok(Some(message)) if message.len() == bytes.len() => {
            Ok(Codec::new(Version::V15).decode_request(message)?.1)
        }
        _ => Err(invalid("an OpenFlow message has the wrong length")),
    }
}
