//! The parts of the saved state that are in OpenFlow's wire form.
//!
//! No one version of OpenFlow can say every list of actions. 1.0 has no meters; later ones turn its
//! `mod_vlan_vid` into a push that a tagged packet must not get; 1.5 respells `load`. A list came in
//! some version, so it is written in one from which it reads back the same.

use std::sync::Arc;

use vswitch_openflow::message::{Codec, Request, Xid};
use vswitch_openflow::{Action, Error, ErrorCode, Match, Result, TableId, Version, action};
use vswitch_tables::tlv::TlvTable;

use super::format;

/// Whose actions they are.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Flow(&'a Match),
    Bucket,
}

pub fn invalid(detail: impl Into<String>) -> Error {
    ErrorCode::OFPBRC_BAD_TYPE.because(detail)
}

pub fn encode_actions(actions: &[Action], owner: Owner, tlv: &TlvTable) -> Result<format::Actions> {
    let is_old = |action: &Action| {
        matches!(
            action,
            Action::ModVlanVid { push: true, .. } | Action::ModVlanPcp { push: true, .. }
        )
    };
    // The first keeps the meaning. The others may also keep the spelling.
    let versions: &[_] = match action::walk(actions).any(is_old) {
        true => &[Version::V10],
        false => &[Version::V15, Version::V13, Version::V10],
    };
    let mut respelled = None;
    for &version in versions {
        let mut record = format::Actions { version: version.wire(), bytes: Vec::new() };
        match owner {
            Owner::Flow(_) => action::encode_instructions(actions, version, &mut record.bytes),
            Owner::Bucket => action::encode_list(actions, version, &mut record.bytes),
        }
        let read_back = decode_actions(&record, owner).map(|mut read| {
            // A bucket may name an option that has left the TLV table since.
            let _ = tlv.fit_actions(&mut read);
            read
        });
        if read_back.as_deref() == Ok(actions) {
            return Ok(record);
        }
        respelled.get_or_insert(read_back.map(|_| record));
    }
    respelled.expect("a version was tried")
}

pub fn decode_actions(record: &format::Actions, owner: Owner) -> Result<Arc<[Action]>> {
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

/// Fails for a match that only `learn` can make, such as of some bits of the IP protocol.
pub fn encode_match(matches: &Match, tlv: &TlvTable) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    matches.encode_nxm(&mut bytes);
    let mut read_back = Match::decode_nxm(&bytes)?;
    tlv.fit(&mut read_back)?;
    let inexpressible = || ErrorCode::OFPBMC_BAD_MASK.because("OpenFlow cannot say its match");
    (read_back == *matches).then_some(bytes).ok_or_else(inexpressible)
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
