//! Error messages.

use std::fmt;

use super::Codec;
use super::header::{Direction, Kind, MAX_LEN, Xid};
use crate::wire::BufMut;
use crate::{ErrorCode, Reader, Result, Version, WireCode};

const EXPERIMENTER: u16 = 0xffff;
/// OpenFlow 1.0 and 1.1 have no experimenter errors, so Nicira took this type for them.
const NICIRA_VENDOR: u16 = 0xb0c2;

impl WireCode {
    /// Writes an error message's body, up to the quoted request.
    pub fn encode(self, version: Version, out: &mut Vec<u8>) {
        if self.experimenter != 0 && version > Version::V11 {
            out.put_u16(EXPERIMENTER);
            out.put_u16(self.kind);
            return out.put_u32(self.experimenter);
        }
        if self.experimenter != 0 {
            out.put_u16(NICIRA_VENDOR);
            out.put_u16(0);
            out.put_u32(self.experimenter);
        }
        out.put_u16(self.kind);
        out.put_u16(self.code);
    }

    /// The inverse of [`Self::encode`].
    pub fn decode(body: &mut Reader) -> Result<Self> {
        Ok(match (body.u16()?, body.u16()?) {
            (EXPERIMENTER, kind) => Self { experimenter: body.u32()?, kind, code: 0 },
            (NICIRA_VENDOR, 0) => {
                Self { experimenter: body.u32()?, kind: body.u16()?, code: body.u16()? }
            }
            (kind, code) => Self { experimenter: 0, kind, code },
        })
    }
}

/// An error that the peer reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorMessage {
    /// The bare numbers, if we know no such error.
    pub code: Result<ErrorCode, WireCode>,
    /// The start of the request that failed, or for a failed hello some text.
    pub quote: Vec<u8>,
}

impl ErrorMessage {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let numbers = WireCode::decode(body)?;
        let code = ErrorCode::from_wire(numbers, version).ok_or(numbers);
        Ok(Self { code, quote: body.rest().into() })
    }

    pub(super) fn put(codec: &Codec, code: ErrorCode, xid: Xid, quote: &[u8], out: &mut Vec<u8>) {
        let end = out.len() + MAX_LEN;
        let error = codec.put(Kind::Error, Direction::ToController, xid, out, |out| {
            code.to_wire(codec.version).encode(codec.version, out);
            out.put_slice(quote);
            out.truncate(end);
        });
        error.expect("the quotation is cut to fit");
    }
}

impl fmt::Display for ErrorMessage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            Ok(code) => code.fmt(out),
            Err(WireCode { experimenter, kind, code }) => {
                write!(out, "error type {kind}, code {code}, experimenter {experimenter:#x}")
            }
        }
    }
}
