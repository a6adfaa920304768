//! Error messages.

use std::fmt;

use super::Codec;
use super::header::{Direction, Kind, MAX_LEN, Xid};
use crate::wire::BufMut;
use crate::{ErrorCode, Reader, Result, Version, WireCode};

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
