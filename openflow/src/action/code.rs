//! The numbers of actions, and the header that carries them.

use Code::{Nx, Of, Of10, Onf};

use crate::{
    Error, ErrorCode, OfPort, Put, Reader, Result, Value, Version,
    error::ensure,
    ids::{NICIRA, ONF},
    wire::BufMut,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Of10(u16),
    /// OpenFlow 1.1 and later.
    Of(u16),
    Nx(u16),
    Onf(u16),
}

pub const OF10_OUTPUT: Code = Of10(0);
pub const OF10_SET_VLAN_VID: Code = Of10(1);
pub const OF10_SET_VLAN_PCP: Code = Of10(2);
pub const OF10_STRIP_VLAN: Code = Of10(3);
pub const OF10_SET_TP_SRC: Code = Of10(9);
pub const OF10_SET_TP_DST: Code = Of10(10);
pub const OF10_ENQUEUE: Code = Of10(11);

pub const OUTPUT: Code = Of(0);
pub const SET_VLAN_VID: Code = Of(1);
pub const SET_VLAN_PCP: Code = Of(2);
pub const SET_TP_SRC: Code = Of(9);
pub const SET_TP_DST: Code = Of(10);
pub const COPY_TTL_OUT: Code = Of(11);
pub const COPY_TTL_IN: Code = Of(12);
pub const DEC_MPLS_TTL: Code = Of(16);
pub const PUSH_VLAN: Code = Of(17);
pub const POP_VLAN: Code = Of(18);
pub const PUSH_MPLS: Code = Of(19);
pub const POP_MPLS: Code = Of(20);
pub const SET_QUEUE: Code = Of(21);
pub const GROUP: Code = Of(22);
pub const DEC_NW_TTL: Code = Of(24);
pub const SET_FIELD: Code = Of(25);
pub const PUSH_PBB: Code = Of(26);
pub const POP_PBB: Code = Of(27);
pub const COPY_FIELD: Code = Of(28);
pub const METER: Code = Of(29);

pub const NX_RESUBMIT: Code = Nx(1);
pub const NX_SET_TUNNEL: Code = Nx(2);
pub const NX_SET_QUEUE: Code = Nx(4);
pub const NX_POP_QUEUE: Code = Nx(5);
pub const NX_REG_MOVE: Code = Nx(6);
pub const NX_REG_LOAD: Code = Nx(7);
pub const NX_NOTE: Code = Nx(8);
pub const NX_SET_TUNNEL64: Code = Nx(9);
pub const NX_MULTIPATH: Code = Nx(10);
pub const NX_BUNDLE: Code = Nx(12);
pub const NX_BUNDLE_LOAD: Code = Nx(13);
pub const NX_RESUBMIT_TABLE: Code = Nx(14);
pub const NX_OUTPUT_REG: Code = Nx(15);
pub const NX_LEARN: Code = Nx(16);
pub const NX_EXIT: Code = Nx(17);
pub const NX_DEC_TTL: Code = Nx(18);
pub const NX_FIN_TIMEOUT: Code = Nx(19);
pub const NX_CONTROLLER: Code = Nx(20);
pub const NX_DEC_TTL_IDS: Code = Nx(21);
pub const NX_WRITE_METADATA: Code = Nx(22);
pub const NX_PUSH_MPLS: Code = Nx(23);
pub const NX_POP_MPLS: Code = Nx(24);
pub const NX_DEC_MPLS_TTL: Code = Nx(26);
pub const NX_STACK_PUSH: Code = Nx(27);
pub const NX_STACK_POP: Code = Nx(28);
pub const NX_SAMPLE: Code = Nx(29);
pub const NX_OUTPUT_REG2: Code = Nx(32);
pub const NX_REG_LOAD2: Code = Nx(33);
pub const NX_CONJUNCTION: Code = Nx(34);
pub const NX_CT: Code = Nx(35);
pub const NX_NAT: Code = Nx(36);
pub const NX_CONTROLLER2: Code = Nx(37);
pub const NX_SAMPLE2: Code = Nx(38);
pub const NX_OUTPUT_TRUNC: Code = Nx(39);
pub const NX_GROUP: Code = Nx(40);
pub const NX_SAMPLE3: Code = Nx(41);
pub const NX_CLONE: Code = Nx(42);
pub const NX_CT_CLEAR: Code = Nx(43);
pub const NX_RESUBMIT_CT: Code = Nx(44);
pub const NX_LEARN2: Code = Nx(45);
pub const NX_ENCAP: Code = Nx(46);
pub const NX_DECAP: Code = Nx(47);
pub const NX_CHECK_PKT_LARGER: Code = Nx(49);
pub const NX_DELETE_FIELD: Code = Nx(50);

pub const ONF_COPY_FIELD: Code = Onf(3200);

const EXPERIMENTER: u16 = 0xffff;
/// 24 bytes, less Nicira's header.
const FIXED_BODY_LEN: usize = 14;

impl Code {
    /// Splits the next action off a list, as its code and what follows its header.
    pub fn take<'a>(list: &mut Reader<'a>, version: Version) -> Result<(Self, Reader<'a>)> {
        let (kind, mut body) = take_padded(list, ErrorCode::OFPBAC_BAD_LEN)?;
        let code = match kind {
            EXPERIMENTER => match body.u32()? {
                NICIRA => Nx(body.u16()?),
                ONF => Onf(body.u16()?),
                other => {
                    let detail = format!("experimenter {other:#x} is unknown");
                    return Err(ErrorCode::OFPBAC_BAD_VENDOR.because(detail));
                }
            },
            _ if version == Version::V10 => Of10(kind),
            _ => Of(kind),
        };
        let since = match code {
            SET_FIELD => Version::V12,
            PUSH_PBB | POP_PBB => Version::V13,
            COPY_FIELD | METER => Version::V15,
            _ => Version::V10,
        };
        ensure!(since <= version, OFPBAC_BAD_TYPE, "action {kind} needs {}", since.name());
        Ok((code, body))
    }

    /// Writes a whole action.
    pub fn put(self, out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
        let (experimenter, subtype) = match self {
            Of10(kind) | Of(kind) => return out.put_padded(kind, body),
            Nx(subtype) => (NICIRA, subtype),
            Onf(subtype) => (ONF, subtype),
        };
        out.put_padded(EXPERIMENTER, |out| {
            out.put_u32(experimenter);
            out.put_u16(subtype);
            body(out);
        });
    }

    /// Writes a Nicira action that is always 24 bytes long, which leaves room for a field's header
    /// of either length.
    pub fn put_fixed(self, out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
        self.put(out, |out| {
            let end = out.len() + FIXED_BODY_LEN;
            body(out);
            out.resize(end, 0);
        });
    }

    /// Writes an action whose body is one big-endian value, or nothing.
    pub fn put_value(self, out: &mut Vec<u8>, value: &[u8]) {
        self.put(out, |out| {
            out.put_zeros(self.gap_before(value.len()));
            out.put_slice(value);
        });
    }

    /// The inverse of [`Self::put_value`].
    pub fn value(self, body: &mut Reader, len: usize) -> Result<Value> {
        body.skip(self.gap_before(len))?;
        body.bytes(len).map(Value::from_bytes)
    }

    pub fn u32(self, body: &mut Reader) -> Result<u32> {
        Ok(self.value(body, 4)?.to_u128() as u32)
    }

    pub fn unsupported(self) -> Error {
        let (error, owner, number) = match self {
            Of10(kind) | Of(kind) => (ErrorCode::OFPBAC_BAD_TYPE, "OpenFlow", kind),
            Nx(subtype) => (ErrorCode::OFPBAC_BAD_VENDOR_TYPE, "Nicira", subtype),
            Onf(subtype) => (ErrorCode::OFPBAC_BAD_VENDOR_TYPE, "ONF", subtype),
        };
        error.because(format!("{owner} action {number} is not supported"))
    }

    /// This code in OpenFlow 1.0, and `later` after it.
    pub fn or(self, later: Self, version: Version) -> Self {
        if version == Version::V10 { self } else { later }
    }

    /// Nicira's header is 10 bytes long, and a value after it is aligned to its own length.
    fn gap_before(self, len: usize) -> usize {
        if matches!(self, Nx(_)) && len > 2 { len - 2 } else { 0 }
    }
}

/// Splits off an action or instruction, as its type and body.
pub fn take_padded<'a>(list: &mut Reader<'a>, bad_len: ErrorCode) -> Result<(u16, Reader<'a>)> {
    let (kind, len) = (list.u16()?, usize::from(list.u16()?));
    if len == 0 || len % 8 != 0 {
        return Err(bad_len.because(format!("a length of {len} is not a positive multiple of 8")));
    }
    Ok((kind, list.take(len - 4, bad_len)?))
}

/// Skips what is left of an action, which must be zeros.
pub fn zero_tail(body: &mut Reader) -> Result<()> {
    body.zeros(body.len(), ErrorCode::NXBRC_MUST_BE_ZERO)
}

/// Reads a port in its 16-bit form.
pub fn port16(body: &mut Reader) -> Result<OfPort> {
    body.u16().map(OfPort::from_u16)
}
