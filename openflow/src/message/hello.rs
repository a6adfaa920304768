//! Agreeing on a version.

use std::fmt;

use super::header::{HEADER_LEN, Type, Xid};
use super::wire::for_each_property;
use super::{Codec, ErrorMessage};
use crate::error::ensure;
use crate::wire::{BufMut, Put};
use crate::{Error, ErrorCode, Reader, Result, Version};

const HELLO: u8 = 0;
const VERSION_BITMAP: u16 = 1;

/// A set of versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions(u32);

impl Versions {
    pub fn all() -> Self {
        Version::ALL.into_iter().collect()
    }

    pub fn contains(self, version: Version) -> bool {
        self.0 >> version.wire() & 1 != 0
    }

    /// From the oldest to the newest.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Version> {
        Version::ALL.into_iter().filter(move |&version| self.contains(version))
    }

    /// What a peer's hello offers: its bitmap, else every version up to its header's.
    pub fn offered_by(hello: &[u8]) -> Result<Self> {
        let mut body = Reader::new(hello, ErrorCode::OFPHFC_INCOMPATIBLE);
        let [newest, kind, ..] = body.array::<HEADER_LEN>()?;
        ensure!(kind == HELLO, OFPHFC_INCOMPATIBLE, "expected a hello, but got message {kind}");
        let mut offered = u32::MAX >> 31u8.saturating_sub(newest);
        // OpenFlow 1.0 allows a hello any body, so one that makes no sense is no error.
        let _ = for_each_property(&mut body, |kind, element| {
            if kind == VERSION_BITMAP {
                offered = Some(element.u32()?).filter(|&bitmap| bitmap > 1).unwrap_or(offered);
            }
            Ok(())
        });
        Ok(Self(offered))
    }

    fn newest(self) -> Version {
        self.iter().next_back().unwrap_or(Version::V10)
    }
}

impl FromIterator<Version> for Versions {
    fn from_iter<I: IntoIterator<Item = Version>>(versions: I) -> Self {
        Self(versions.into_iter().fold(0, |set, version| set | 1 << version.wire()))
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter().map(Version::name).collect();
        if names.is_empty() {
            out.write_str("no version from OpenFlow 1.0 to 1.5")
        } else {
            out.write_str(&names.join(","))
        }
    }
}

/// Appends a hello with the newest of `versions` in its header, and all of them in a bitmap.
pub fn encode_hello(versions: Versions, xid: Xid, out: &mut Vec<u8>) {
    let start = out.len();
    Type::Plain(HELLO).put_header(versions.newest(), xid, out);
    if versions.newest() > Version::V10 {
        out.put_property(VERSION_BITMAP, |out| out.put_u32(versions.0));
    }
    out.patch_len(start + 2, start);
}

/// The newest of our versions that the peer's first message offers.
pub fn negotiate(ours: Versions, hello: &[u8]) -> Result<Version> {
    let theirs = Versions::offered_by(hello)?;
    Versions(ours.0 & theirs.0).iter().next_back().ok_or_else(|| {
        let detail = format!("no version in common: we speak {ours}, and the peer {theirs}");
        ErrorCode::OFPHFC_INCOMPATIBLE.because(detail)
    })
}

/// Appends the error that tells a peer why [`negotiate`] failed on its `hello`.
pub fn encode_hello_failure(hello: &[u8], error: &Error, out: &mut Vec<u8>) {
    let version = hello.first().copied().and_then(Version::from_wire).unwrap_or(Version::V10);
    ErrorMessage::put(
        &Codec::new(version),
        error.code,
        Xid::of(hello),
        error.detail.as_bytes(),
        out,
    );
}
