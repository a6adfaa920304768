//! Pieces that many messages share.

use std::time::Duration;

use super::Counts;
use crate::error::ensure;
use crate::wire::{BufMut, Put};
use crate::{Error, ErrorCode, GroupId, OfPort, Reader, Result, TableId, Version};

pub(super) const NO_BUFFER: u32 = u32::MAX;
/// The wildcard bits of an OpenFlow 1.0 match.
pub(super) const ALL_WILDCARDS: u32 = 0x3f_ffff;

pub(super) trait Get<'a> {
    /// A port number, which has 16 bits in OpenFlow 1.0 and 32 later.
    fn port(&mut self, version: Version) -> Result<OfPort>;
    /// A port number, or `None` for `ANY`.
    fn some_port(&mut self, version: Version) -> Result<Option<OfPort>>;
    /// A group number, or `None` for `ANY`.
    fn some_group(&mut self) -> Result<Option<GroupId>>;
    /// A table number, or `None` for `ALL`.
    fn some_table(&mut self) -> Result<Option<TableId>>;
    /// Text in a field of `len` bytes, the last of which is always taken for a terminator.
    fn text(&mut self, len: usize) -> Result<String>;
    fn duration(&mut self) -> Result<Duration>;
    fn counts(&mut self) -> Result<Counts>;
    /// Splits off a structure that holds its own length at offset `at`.
    fn sized(&mut self, at: usize, bad_len: ErrorCode) -> Result<Reader<'a>>;
    /// Reads items until nothing is left.
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>>;
}

impl<'a> Get<'a> for Reader<'a> {
    fn port(&mut self, version: Version) -> Result<OfPort> {
        if version == Version::V10 {
            return self.u16().map(OfPort::from_u16);
        }
        let number = self.u32()?;
        OfPort::from_u32(number).ok_or_else(|| {
            ErrorCode::OFPBAC_BAD_OUT_PORT.because(format!("port {number} is out of range"))
        })
    }

    fn some_port(&mut self, version: Version) -> Result<Option<OfPort>> {
        Ok(Some(self.port(version)?).filter(|&port| port != OfPort::ANY))
    }

    fn some_group(&mut self) -> Result<Option<GroupId>> {
        Ok(Some(GroupId(self.u32()?)).filter(|&group| group != GroupId::ANY))
    }

    fn some_table(&mut self) -> Result<Option<TableId>> {
        Ok(Some(TableId(self.u8()?)).filter(|&table| table != TableId::ALL))
    }

    fn text(&mut self, len: usize) -> Result<String> {
        let field = &self.bytes(len)?[..len - 1];
        let text = field.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(String::from_utf8_lossy(text).into())
    }

    fn duration(&mut self) -> Result<Duration> {
        Ok(Duration::new(self.u32()?.into(), self.u32()?))
    }

    fn counts(&mut self) -> Result<Counts> {
        Ok(Counts { packets: self.u64()?, bytes: self.u64()? })
    }

    fn sized(&mut self, at: usize, bad_len: ErrorCode) -> Result<Reader<'a>> {
        let mut head = Reader::new(self.peek(), bad_len);
        head.skip(at)?;
        let len = usize::from(head.u16()?);
        if len < at + 2 {
            return Err(
                bad_len.because(format!("{len} bytes cannot hold a structure's own header"))
            );
        }
        self.take(len, bad_len)
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        std::iter::from_fn(|| (!self.is_empty()).then(|| item(self))).collect()
    }
}

/// The inverses of [`Get`].
pub(super) trait PutMessage {
    fn put_port(&mut self, port: impl Into<Option<OfPort>>, version: Version);
    fn put_some_group(&mut self, group: Option<GroupId>);
    fn put_some_table(&mut self, table: Option<TableId>);
    fn put_text(&mut self, text: &str, len: usize);
    /// In whole milliseconds, so that `ovs-ofctl` prints it as scripts are used to seeing it.
    fn put_duration(&mut self, duration: Duration);
    fn put_counts(&mut self, counts: Counts);
    /// Writes a structure, then puts its length at offset `at`.
    fn put_sized(&mut self, at: usize, body: impl FnOnce(&mut Self));
}

impl PutMessage for Vec<u8> {
    fn put_port(&mut self, port: impl Into<Option<OfPort>>, version: Version) {
        let port = port.into().unwrap_or(OfPort::ANY);
        if version == Version::V10 { self.put_u16(port.to_u16()) } else { self.put_u32(port.0) }
    }

    fn put_some_group(&mut self, group: Option<GroupId>) {
        self.put_u32(group.unwrap_or(GroupId::ANY).0);
    }

    fn put_some_table(&mut self, table: Option<TableId>) {
        self.put_u8(table.unwrap_or(TableId::ALL).0);
    }

    fn put_text(&mut self, text: &str, len: usize) {
        let kept = text.floor_char_boundary(len - 1);
        self.put_slice(&text.as_bytes()[..kept]);
        self.put_zeros(len - kept);
    }

    fn put_duration(&mut self, duration: Duration) {
        self.put_u32(duration.as_secs().try_into().unwrap_or(u32::MAX));
        self.put_u32(duration.subsec_millis() * 1_000_000);
    }

    fn put_counts(&mut self, counts: Counts) {
        self.put_u64(counts.packets);
        self.put_u64(counts.bytes);
    }

    fn put_sized(&mut self, at: usize, body: impl FnOnce(&mut Self)) {
        let start = self.len();
        body(self);
        self.patch_len(start + at, start);
    }
}

/// Hands `visit` the type and the payload of each property that is left in `body`.
pub(super) fn for_each_property<'a>(
    body: &mut Reader<'a>,
    mut visit: impl FnMut(u16, &mut Reader<'a>) -> Result<()>,
) -> Result<()> {
    let mut list = Reader::new(body.rest(), ErrorCode::OFPBPC_BAD_LEN);
    while !list.is_empty() {
        let mut property = list.sized(2, ErrorCode::OFPBPC_BAD_LEN)?;
        list.skip_padding(property.len())?;
        let kind = property.u16()?;
        property.skip(2)?;
        visit(kind, &mut property)?;
    }
    Ok(())
}

pub(super) const EXPERIMENTER: u16 = 0xffff;

pub(super) fn unknown_property(owner: &str, kind: u16) -> Error {
    let code = match kind {
        EXPERIMENTER => ErrorCode::OFPBPC_BAD_EXP_TYPE,
        _ => ErrorCode::OFPBPC_BAD_TYPE,
    };
    code.because(format!("{owner} has no property {kind}"))
}

/// Checks a body that is made of 8-byte units.
pub(super) fn aligned(body: &Reader) -> Result<()> {
    let len = body.len();
    ensure!(len.is_multiple_of(8), OFPBRC_BAD_LEN, "a body of {len} bytes is not a multiple of 8");
    Ok(())
}

pub(super) fn refuse_buffer(id: u32) -> Result<()> {
    ensure!(id == NO_BUFFER, OFPBRC_BUFFER_UNKNOWN, "the switch buffers no packets, so not {id}");
    Ok(())
}

pub(super) fn put_padded_port(port: Option<OfPort>, version: Version, out: &mut Vec<u8>) {
    let start = out.len();
    out.put_port(port, version);
    out.pad_from(start);
}
