//! Netlink attributes, for the messages that no library models.

use rtnetlink::packet_core::{DefaultNla, Emitable, NLA_F_NESTED, NLA_HEADER_SIZE, NlasIterator};

/// A list of attributes that is being written. Numbers are big-endian, as netfilter has them.
#[derive(Clone, Default)]
pub(super) struct Builder(Vec<DefaultNla>);

impl Builder {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.push(DefaultNla::new(kind, value.into()));
        self
    }

    pub fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | NLA_F_NESTED, &inner.finish())
    }

    pub fn finish(&self) -> Vec<u8> {
        emit(&self.0.as_slice())
    }
}

pub(super) fn emit(value: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; value.buffer_len()];
    value.emit(&mut bytes);
    bytes
}

/// A list of attributes, or the value of one.
#[derive(Clone, Copy)]
pub(super) struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    pub fn iter(self) -> impl Iterator<Item = (u16, Self)> + use<'a> {
        NlasIterator::new(self.0).map_while(Result::ok).map(|attribute| {
            let (kind, len) = (attribute.kind(), usize::from(attribute.length()));
            (kind, Self(&attribute.into_inner()[NLA_HEADER_SIZE..len]))
        })
    }

    pub fn find(self, kind: u16) -> Option<Self> {
        self.iter().find_map(|(found, value)| (found == kind).then_some(value))
    }

    pub fn value<const N: usize>(self, kind: u16) -> Option<[u8; N]> {
        self.find(kind)?.0.try_into().ok()
    }

    pub fn text(self, kind: u16) -> Option<&'a str> {
        std::ffi::CStr::from_bytes_until_nul(self.find(kind)?.0).ok()?.to_str().ok()
    }
}
