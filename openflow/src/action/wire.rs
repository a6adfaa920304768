//! Lists of actions on the wire: from each code to its family, and back.

use vswitch_packet::key::eth_type;

use super::{
    Action, Bundle, Controller, Ct, Learn, MAX_DEPTH, Multipath, Nat, Sample, SetField, code::*,
    copy, encap, header, output, pipeline, structure,
};
use crate::{
    ErrorCode, Field, GroupId, MeterId, OfPort, Put, Reader, Result, Version, error::ensure,
    wire::BufMut,
};

/// Writes actions, as near as `version` can say them. Instructions other than those that
/// OpenFlow 1.0 can imitate need [`super::encode_instructions`].
pub fn encode_list(actions: &[Action], version: Version, out: &mut Vec<u8>) {
    actions.iter().for_each(|action| encode(action, version, out));
}

/// Reads the actions of a bucket or a packet-out.
pub fn decode_list(bytes: &[u8], version: Version) -> Result<Vec<Action>> {
    let actions = Decoder::new(version).list(bytes)?;
    structure::check_list(&actions)?;
    Ok(actions)
}

pub(super) fn encode(action: &Action, version: Version, out: &mut Vec<u8>) {
    let by_version = |old: Code, new| old.or(new, version);
    match action {
        &Action::Output { port, max_len } => output::encode(port, max_len, version, out),
        &Action::OutputField { src, max_len } => output::encode_by_field(src, max_len, out),
        Action::OutputTruncated { port, max_len } => NX_OUTPUT_TRUNC.put(out, |out| {
            out.put_u16(port.to_u16());
            out.put_u32(*max_len);
        }),
        &Action::Enqueue { port, queue } if version == Version::V10 => {
            output::encode_enqueue(port, queue, out)
        }
        &Action::Enqueue { port, queue } => {
            let output = Action::Output { port, max_len: u16::MAX };
            encode_list(&[Action::SetQueue(queue), output, Action::PopQueue], version, out);
        }
        Action::SetQueue(queue) => {
            by_version(NX_SET_QUEUE, SET_QUEUE).put_value(out, &queue.to_be_bytes())
        }
        Action::PopQueue => NX_POP_QUEUE.put_value(out, &[]),
        Action::Group(group) => by_version(NX_GROUP, GROUP).put_value(out, &group.0.to_be_bytes()),
        Action::Controller(controller) => controller.encode(out),
        Action::Sample(sample) => sample.encode(out),

        Action::SetField(set) => set.encode(version, out),
        &Action::Move { src, dst, onf } => copy::encode_move(src, dst, onf, version, out),
        Action::Push(src) => copy::encode_stack(NX_STACK_PUSH, *src, out),
        Action::Pop(dst) => copy::encode_stack(NX_STACK_POP, *dst, out),
        &Action::ModTpSrc { port, field } => {
            header::encode_port(by_version(OF10_SET_TP_SRC, SET_TP_SRC), port, field, version, out);
        }
        &Action::ModTpDst { port, field } => {
            header::encode_port(by_version(OF10_SET_TP_DST, SET_TP_DST), port, field, version, out);
        }

        &Action::ModVlanVid { vid, push, tagged } => {
            header::encode_vid(vid, push && !tagged, version, out)
        }
        &Action::ModVlanPcp { pcp, push, tagged } => {
            header::encode_pcp(pcp, push && !tagged, version, out)
        }
        // OpenFlow 1.0 pushes a tag by setting its id.
        Action::PushVlan(_) if version == Version::V10 => {}
        Action::PushVlan(kind) => PUSH_VLAN.put_value(out, &kind.to_be_bytes()),
        Action::PopVlan | Action::StripVlan => {
            by_version(OF10_STRIP_VLAN, POP_VLAN).put_value(out, &[])
        }
        Action::PushMpls(kind) => {
            by_version(NX_PUSH_MPLS, PUSH_MPLS).put_value(out, &kind.to_be_bytes())
        }
        Action::PopMpls(kind) => {
            by_version(NX_POP_MPLS, POP_MPLS).put_value(out, &kind.to_be_bytes())
        }
        Action::DecTtl(ids) => header::encode_dec_ttl(ids, version, out),
        Action::DecMplsTtl => by_version(NX_DEC_MPLS_TTL, DEC_MPLS_TTL).put_value(out, &[]),
        Action::CopyTtlIn
        | Action::CopyTtlOut
        | Action::PushPbb
        | Action::PopPbb
        | Action::Encap(_)
        | Action::Decap(_)
            if version < action.least_version() => {}
        Action::CopyTtlIn => COPY_TTL_IN.put_value(out, &[]),
        Action::CopyTtlOut => COPY_TTL_OUT.put_value(out, &[]),
        Action::PushPbb => PUSH_PBB.put_value(out, &eth_type::PBB.to_be_bytes()),
        Action::PopPbb => POP_PBB.put_value(out, &[]),
        Action::Encap(header) => NX_ENCAP.put(out, |out| header.encode(out)),
        Action::Decap(inner) => NX_DECAP.put(out, |out| inner.encode(out)),
        Action::DeleteField(field) => {
            NX_DELETE_FIELD.put_fixed(out, |out| field.encode_id(Version::V10, false, out))
        }

        &Action::Resubmit { port, table, ct } => pipeline::encode_resubmit(port, table, ct, out),
        Action::Clone(actions) => NX_CLONE.put(out, |out| {
            out.put_zeros(6);
            encode_list(actions, version, out);
        }),
        Action::Exit => NX_EXIT.put_value(out, &[]),
        Action::Conjunction { id, clause, clauses } => NX_CONJUNCTION.put(out, |out| {
            out.put_slice(&[*clause, *clauses]);
            out.put_u32(*id);
        }),
        &Action::CheckPktLarger { len, dst } => copy::encode_check_larger(len, dst, out),
        Action::Note(note) => NX_NOTE.put(out, |out| out.put_slice(note)),

        Action::Ct(ct) => ct.encode(out, |nested, out| encode_list(nested, version, out)),
        Action::Nat(nat) => nat.encode(out),
        Action::CtClear => NX_CT_CLEAR.put_value(out, &[]),
        Action::Learn(learn) => learn.encode(out),
        Action::FinTimeout { idle, hard } => NX_FIN_TIMEOUT.put(out, |out| {
            out.put_u16(*idle);
            out.put_u16(*hard);
        }),
        Action::Multipath(multipath) => multipath.encode(out),
        Action::Bundle(bundle) => bundle.encode(out),

        Action::Meter(meter) if version >= Version::V15 => {
            METER.put_value(out, &meter.0.to_be_bytes())
        }
        Action::WriteMetadata { value, mask } => NX_WRITE_METADATA.put(out, |out| {
            out.put_zeros(6);
            out.put_u64(*value);
            out.put_u64(*mask);
        }),
        Action::GotoTable(table) => {
            pipeline::encode_resubmit(OfPort::IN_PORT, Some(*table), false, out)
        }
        Action::Meter(_) | Action::ClearActions | Action::WriteActions(_) => {}
    }
}

#[derive(Clone, Copy)]
pub(super) struct Decoder {
    version: Version,
    depth: usize,
}

impl Decoder {
    pub fn new(version: Version) -> Self {
        Self { version, depth: 0 }
    }

    /// Reads actions one level further in. Each is valid in itself; the list may not be.
    pub fn list(self, bytes: &[u8]) -> Result<Vec<Action>> {
        ensure!(self.depth < MAX_DEPTH, OFPBAC_TOO_MANY, "actions nest over {MAX_DEPTH} deep");
        ensure!(bytes.len().is_multiple_of(8), OFPBRC_BAD_LEN, "actions of {} bytes", bytes.len());
        let inner = Self { depth: self.depth + 1, ..self };
        let (mut list, mut actions) = (Reader::new(bytes, ErrorCode::OFPBAC_BAD_LEN), Vec::new());
        while !list.is_empty() {
            let (code, mut body) = Code::take(&mut list, self.version)?;
            let action = inner.action(code, &mut body)?;
            ensure!(body.len() < 8, OFPBAC_BAD_LEN, "`{}` is too long", action.quoted());
            action.validate()?;
            actions.push(action);
        }
        Ok(actions)
    }

    fn action(self, code: Code, body: &mut Reader) -> Result<Action> {
        let push = matches!(code, Code::Of10(_));
        Ok(match code {
            OF10_OUTPUT => Action::Output { port: port16(body)?, max_len: body.u16()? },
            OUTPUT => output::decode(body)?,
            NX_OUTPUT_REG | NX_OUTPUT_REG2 => output::decode_by_field(code, body)?,
            NX_OUTPUT_TRUNC => {
                Action::OutputTruncated { port: port16(body)?, max_len: body.u32()? }
            }
            OF10_ENQUEUE => output::decode_enqueue(body)?,
            NX_SET_QUEUE | SET_QUEUE => Action::SetQueue(code.u32(body)?),
            NX_POP_QUEUE => Action::PopQueue,
            NX_GROUP | GROUP => Action::Group(GroupId(code.u32(body)?)),
            NX_CONTROLLER => Action::Controller(Controller::decode_fixed(body)?.into()),
            NX_CONTROLLER2 => Action::Controller(Controller::decode_properties(body)?.into()),
            NX_SAMPLE | NX_SAMPLE2 | NX_SAMPLE3 => Action::Sample(Sample::decode(code, body)?),

            SET_FIELD | NX_REG_LOAD2 => SetField::decode_entry(code, self.version, body)?.into(),
            NX_REG_LOAD => SetField::decode_load(body)?.into(),
            COPY_FIELD | ONF_COPY_FIELD | NX_REG_MOVE => copy::decode_move(code, body)?,
            NX_STACK_PUSH => Action::Push(copy::decode_stack(body)?),
            NX_STACK_POP => Action::Pop(copy::decode_stack(body)?),
            OF10_SET_TP_SRC | SET_TP_SRC => Action::ModTpSrc { port: body.u16()?, field: None },
            OF10_SET_TP_DST | SET_TP_DST => Action::ModTpDst { port: body.u16()?, field: None },

            OF10_SET_VLAN_VID | SET_VLAN_VID => {
                Action::ModVlanVid { vid: body.u16()?, push, tagged: false }
            }
            OF10_SET_VLAN_PCP | SET_VLAN_PCP => {
                Action::ModVlanPcp { pcp: body.u8()?, push, tagged: false }
            }
            PUSH_VLAN => Action::PushVlan(body.u16()?),
            POP_VLAN => Action::PopVlan,
            OF10_STRIP_VLAN => Action::StripVlan,
            NX_PUSH_MPLS | PUSH_MPLS => Action::PushMpls(body.u16()?),
            NX_POP_MPLS | POP_MPLS => Action::PopMpls(body.u16()?),
            NX_DEC_TTL | DEC_NW_TTL => Action::DecTtl([].into()),
            NX_DEC_TTL_IDS => header::decode_dec_ttl(body)?,
            NX_DEC_MPLS_TTL | DEC_MPLS_TTL => Action::DecMplsTtl,
            COPY_TTL_IN => Action::CopyTtlIn,
            COPY_TTL_OUT => Action::CopyTtlOut,
            PUSH_PBB => {
                ensure!(body.u16()? == eth_type::PBB, OFPBAC_BAD_ARGUMENT, "push_pbb needs 0x88e7");
                Action::PushPbb
            }
            POP_PBB => Action::PopPbb,
            NX_ENCAP => encap::decode_encap(body)?,
            NX_DECAP => encap::decode_decap(body)?,
            NX_DELETE_FIELD => {
                let (field, _) = Field::decode_id(body)?;
                zero_tail(body)?;
                Action::DeleteField(field)
            }

            NX_RESUBMIT | NX_RESUBMIT_TABLE | NX_RESUBMIT_CT => {
                pipeline::decode_resubmit(code, body)?
            }
            NX_CLONE => {
                body.skip(6)?;
                Action::Clone(self.list(body.rest())?.into())
            }
            NX_EXIT => Action::Exit,
            NX_CONJUNCTION => {
                Action::Conjunction { clause: body.u8()?, clauses: body.u8()?, id: body.u32()? }
            }
            NX_CHECK_PKT_LARGER => copy::decode_check_larger(body)?,
            NX_NOTE => Action::Note(body.rest().into()),

            NX_CT => Action::Ct(Ct::decode(body, |nested| self.list(nested))?.into()),
            NX_NAT => Action::Nat(Nat::decode(body)?.into()),
            NX_CT_CLEAR => Action::CtClear,
            NX_LEARN | NX_LEARN2 => Action::Learn(Learn::decode(code, body)?.into()),
            NX_FIN_TIMEOUT => Action::FinTimeout { idle: body.u16()?, hard: body.u16()? },
            NX_MULTIPATH => Action::Multipath(Multipath::decode(body)?),
            NX_BUNDLE | NX_BUNDLE_LOAD => Action::Bundle(Bundle::decode(code, body)?.into()),

            METER => Action::Meter(MeterId(body.u32()?)),
            NX_WRITE_METADATA => {
                body.zeros(6, ErrorCode::NXBRC_MUST_BE_ZERO)?;
                Action::WriteMetadata { value: body.u64()?, mask: body.u64()? }
            }
            _ => SetField::decode_dedicated(code, body)?.into(),
        })
    }
}
