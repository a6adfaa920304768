//! Instructions on the wire. In a list they stand among the actions, in the order in which they run.

use super::{
    Action,
    code::take_padded,
    structure::{self, Stage},
    wire::{self, Decoder, encode_list},
};
use crate::{
    ErrorCode, MeterId, Put, Reader, Result, TableId, Version, error::ensure, wire::BufMut,
};

const GOTO_TABLE: u16 = 1;
const WRITE_METADATA: u16 = 2;
const WRITE_ACTIONS: u16 = 3;
const APPLY_ACTIONS: u16 = 4;
const CLEAR_ACTIONS: u16 = 5;
const METER: u16 = 6;
const EXPERIMENTER: u16 = 0xffff;

/// Writes a flow's actions. OpenFlow 1.0 gets a plain list, without what it cannot imitate.
pub fn encode_instructions(actions: &[Action], version: Version, out: &mut Vec<u8>) {
    if version == Version::V10 {
        return encode_list(actions, version, out);
    }
    let in_stage = |stage| actions.iter().filter(move |action| action.stage(version) == stage);
    // OpenFlow 1.5 allows many meters, anywhere. Before it there is room for one.
    if let Some(Action::Meter(meter)) =
        in_stage(Stage::Meter).next().filter(|_| version >= Version::V13)
    {
        out.put_padded(METER, |out| out.put_u32(meter.0));
    }
    if in_stage(Stage::Apply).next().is_some() {
        put_actions(APPLY_ACTIONS, in_stage(Stage::Apply), version, out);
    }
    for action in actions {
        match action {
            Action::ClearActions => put_actions(CLEAR_ACTIONS, [], version, out),
            Action::WriteActions(set) => put_actions(WRITE_ACTIONS, set, version, out),
            Action::WriteMetadata { value, mask } => out.put_padded(WRITE_METADATA, |out| {
                out.put_zeros(4);
                out.put_u64(*value);
                out.put_u64(*mask);
            }),
            Action::GotoTable(table) => out.put_padded(GOTO_TABLE, |out| out.put_u8(table.0)),
            _ => {}
        }
    }
}

fn put_actions<'a>(
    kind: u16,
    actions: impl IntoIterator<Item = &'a Action>,
    version: Version,
    out: &mut Vec<u8>,
) {
    out.put_padded(kind, |out| {
        out.put_zeros(4);
        actions.into_iter().for_each(|action| wire::encode(action, version, out));
    });
}

/// Reads a flow's actions, which in OpenFlow 1.0 are a plain list.
pub fn decode_instructions(bytes: &[u8], version: Version) -> Result<Vec<Action>> {
    let mut actions = match version {
        Version::V10 => Decoder::new(version).list(bytes)?,
        _ => decode_in_order(bytes, version)?,
    };
    structure::check_flow(&actions, version)?;
    actions.shrink_to_fit();
    Ok(actions)
}

fn decode_in_order(bytes: &[u8], version: Version) -> Result<Vec<Action>> {
    let (mut list, mut found) = (Reader::new(bytes, ErrorCode::OFPBIC_BAD_LEN), Vec::new());
    while !list.is_empty() {
        let (kind, mut body) = take_padded(&mut list, ErrorCode::OFPBIC_BAD_LEN)?;
        let (stage, actions) = decode_one(kind, &mut body, version)?;
        ensure!(body.len() < 8, OFPBIC_BAD_LEN, "instruction {kind} is too long");
        let is_new = found.iter().all(|(seen, _)| *seen != stage);
        ensure!(is_new, OFPBIC_DUP_INST, "instruction {kind} is given twice");
        found.push((stage, actions));
    }
    found.sort_by_key(|(stage, _)| *stage);
    Ok(found.into_iter().flat_map(|(_, actions)| actions).collect())
}

fn decode_one(kind: u16, body: &mut Reader, version: Version) -> Result<(Stage, Vec<Action>)> {
    if (WRITE_METADATA..=CLEAR_ACTIONS).contains(&kind) {
        body.skip(4)?;
    }
    let action = match kind {
        APPLY_ACTIONS => {
            let actions = Decoder::new(version).list(body.rest())?;
            actions.iter().try_for_each(structure::refuse_instruction)?;
            return Ok((Stage::Apply, actions));
        }
        METER if version >= Version::V13 => Action::Meter(MeterId(body.u32()?)),
        CLEAR_ACTIONS => Action::ClearActions,
        WRITE_ACTIONS => Action::WriteActions(Decoder::new(version).list(body.rest())?.into()),
        WRITE_METADATA => Action::WriteMetadata { value: body.u64()?, mask: body.u64()? },
        GOTO_TABLE => Action::GotoTable(TableId(body.u8()?)),
        EXPERIMENTER => {
            return Err(ErrorCode::OFPBIC_BAD_EXPERIMENTER.because("no experimenter is known"));
        }
        _ => {
            return Err(
                ErrorCode::OFPBIC_UNKNOWN_INST.because(format!("instruction {kind} is unknown"))
            );
        }
    };
    action.validate()?;
    Ok((action.stage(Version::V13), vec![action]))
}
