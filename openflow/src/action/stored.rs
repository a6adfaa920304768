//! Lists of actions as the switch keeps them for itself: in a paused packet, or over a restart.
//!
//! No version of OpenFlow can say every list. 1.0 has no meters, and later ones turn its
//! `mod_vlan_vid` into a push that a tagged packet must not get. So each action is stored on its own,
//! after a byte that says how: in a version from which it reads back the same, or in a form of ours.

use super::{Action, MAX_DEPTH, structure, wire};
use crate::{ErrorCode, Field, Reader, Result, TableId, Version, error::ensure, wire::BufMut};

// Lower numbers are versions of OpenFlow.
const CLONE: u8 = 0x80;
const WRITE_ACTIONS: u8 = 0x81;
const CLEAR_ACTIONS: u8 = 0x82;
const GOTO_TABLE: u8 = 0x83;
const VLAN_VID: u8 = 0x84;
const VLAN_PCP: u8 = 0x85;
const TP_SRC: u8 = 0x86;
const TP_DST: u8 = 0x87;

const SOURCE_PORTS: [Field; 3] = [Field::TcpSrc, Field::UdpSrc, Field::SctpSrc];
const DESTINATION_PORTS: [Field; 3] = [Field::TcpDst, Field::UdpDst, Field::SctpDst];

/// Writes `actions` so that [`decode_stored`] gives them back as they are.
pub fn encode_stored(actions: &[Action], out: &mut Vec<u8>) {
    for action in actions {
        let (form, body) = encode(action);
        out.put_u8(form);
        out.put_u32(body.len() as u32);
        out.put_slice(&body);
    }
}

/// The bytes may have been changed by a peer, so they are checked as a flow's actions are.
pub fn decode_stored(bytes: &[u8]) -> Result<Vec<Action>> {
    let actions = decode_list(bytes, 0)?;
    structure::check_flow(&actions, Version::V15)?;
    Ok(actions)
}

fn encode(action: &Action) -> (u8, Vec<u8>) {
    let list = |actions| {
        let mut body = Vec::new();
        encode_stored(actions, &mut body);
        body
    };
    let numbered = |number: u16, rest: &[u8]| [&number.to_be_bytes(), rest].concat();
    let transport = |field, among: [Field; 3]| {
        among.iter().position(|&it| Some(it) == field).unwrap_or(among.len()) as u8
    };
    match *action {
        Action::Clone(ref actions) => (CLONE, list(actions)),
        Action::WriteActions(ref actions) => (WRITE_ACTIONS, list(actions)),
        Action::ClearActions => (CLEAR_ACTIONS, Vec::new()),
        Action::GotoTable(table) => (GOTO_TABLE, vec![table.0]),
        Action::ModVlanVid { vid, push, tagged } => {
            (VLAN_VID, numbered(vid, &[push.into(), tagged.into()]))
        }
        Action::ModVlanPcp { pcp, push, tagged } => {
            (VLAN_PCP, vec![pcp, push.into(), tagged.into()])
        }
        Action::ModTpSrc { port, field } => {
            (TP_SRC, numbered(port, &[transport(field, SOURCE_PORTS)]))
        }
        Action::ModTpDst { port, field } => {
            (TP_DST, numbered(port, &[transport(field, DESTINATION_PORTS)]))
        }
        _ => encode_in_openflow(action),
    }
}

/// What no version gives back exactly differs from 1.5's form only in how it is spelled.
fn encode_in_openflow(action: &Action) -> (u8, Vec<u8>) {
    let encode = |version| {
        let mut body = Vec::new();
        wire::encode(action, version, &mut body);
        (version, body)
    };
    let reads_back = |(version, body): &(Version, Vec<u8>)| {
        wire::Decoder::new(*version).list(body).is_ok_and(|read| read == [action.clone()])
    };
    let exact = [Version::V15, Version::V13, Version::V10, Version::V11]
        .into_iter()
        .map(encode)
        .find(reads_back);
    let (version, body) = exact.unwrap_or_else(|| encode(Version::V15));
    (version.wire(), body)
}

fn decode_list(bytes: &[u8], depth: usize) -> Result<Vec<Action>> {
    ensure!(depth < MAX_DEPTH, OFPBAC_TOO_MANY, "actions nest over {MAX_DEPTH} deep");
    let (mut list, mut actions) = (Reader::new(bytes, ErrorCode::OFPBAC_BAD_LEN), Vec::new());
    while !list.is_empty() {
        let (form, len) = (list.u8()?, list.u32()?);
        let body = list.bytes(len as usize)?;
        match Version::from_wire(form) {
            Some(version) => actions.extend(wire::Decoder::new(version).list(body)?),
            None => {
                let action = decode(form, body, depth)?;
                action.validate()?;
                actions.push(action);
            }
        }
    }
    Ok(actions)
}

fn decode(form: u8, bytes: &[u8], depth: usize) -> Result<Action> {
    let body = &mut Reader::new(bytes, ErrorCode::OFPBAC_BAD_LEN);
    let transport = |index: u8, among: [Field; 3]| among.get(usize::from(index)).copied();
    Ok(match form {
        CLONE => Action::Clone(decode_list(bytes, depth + 1)?.into()),
        WRITE_ACTIONS => Action::WriteActions(decode_list(bytes, depth + 1)?.into()),
        CLEAR_ACTIONS => Action::ClearActions,
        GOTO_TABLE => Action::GotoTable(TableId(body.u8()?)),
        VLAN_VID => {
            Action::ModVlanVid { vid: body.u16()?, push: body.u8()? != 0, tagged: body.u8()? != 0 }
        }
        VLAN_PCP => {
            Action::ModVlanPcp { pcp: body.u8()?, push: body.u8()? != 0, tagged: body.u8()? != 0 }
        }
        TP_SRC => {
            Action::ModTpSrc { port: body.u16()?, field: transport(body.u8()?, SOURCE_PORTS) }
        }
        TP_DST => {
            Action::ModTpDst { port: body.u16()?, field: transport(body.u8()?, DESTINATION_PORTS) }
        }
        _ => {
            return Err(
                ErrorCode::OFPBAC_BAD_TYPE.because(format!("no action is stored as {form}"))
            );
        }
    })
}
