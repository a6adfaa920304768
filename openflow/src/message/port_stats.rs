//! Port counters.

use std::time::Duration;

use super::wire::{EXPERIMENTER, Get, PutMessage, for_each_property, put_padded_port};
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, OfPort, Reader, Result, Version};

/// One direction's counters. `None` is a counter that the port does not keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub packets: Option<u64>,
    pub bytes: Option<u64>,
    pub dropped: Option<u64>,
    pub errors: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EthernetErrors {
    pub frame: Option<u64>,
    pub overrun: Option<u64>,
    pub crc: Option<u64>,
    pub collisions: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortStats {
    pub port: OfPort,
    pub rx: Traffic,
    pub tx: Traffic,
    pub ethernet: EthernetErrors,
    /// Since the port was added. It is carried from OpenFlow 1.3 on.
    pub duration: Option<Duration>,
    /// Further counters by name, carried from OpenFlow 1.4 on.
    pub custom: Vec<(String, u64)>,
}

const UNKNOWN: u64 = u64::MAX;
const UNKNOWN_SECONDS: u64 = u32::MAX as u64;
const ETHERNET_PROPERTY: u16 = 0;
/// Intel's experimenter id, then its type for counters with names.
const CUSTOM_COUNTERS: u64 = 0x0000_aa01_0000_0002;

fn counter(body: &mut Reader) -> Result<Option<u64>> {
    Ok(Some(body.u64()?).filter(|&count| count != UNKNOWN))
}

fn put_counters(counters: &[Option<u64>], out: &mut Vec<u8>) {
    counters.iter().for_each(|count| out.put_u64(count.unwrap_or(UNKNOWN)));
}

impl EthernetErrors {
    fn decode(body: &mut Reader) -> Result<Self> {
        let mut next = || counter(body);
        Ok(Self { frame: next()?, overrun: next()?, crc: next()?, collisions: next()? })
    }

    fn encode(&self, out: &mut Vec<u8>) {
        put_counters(&[self.frame, self.overrun, self.crc, self.collisions], out);
    }
}

impl PortStats {
    /// A port that keeps no counters.
    pub fn new(port: OfPort) -> Self {
        let (rx, tx, ethernet) = Default::default();
        Self { port, rx, tx, ethernet, duration: None, custom: Vec::new() }
    }

    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        if version >= Version::V14 {
            return Self::decode_14(&mut body.sized(0, ErrorCode::OFPBRC_BAD_LEN)?);
        }
        let mut stats = Self::new(body.take(8, ErrorCode::OFPBRC_BAD_LEN)?.port(version)?);
        stats.decode_traffic(body)?;
        stats.ethernet = EthernetErrors::decode(body)?;
        if version >= Version::V13 {
            stats.decode_duration(body)?;
        }
        Ok(stats)
    }

    fn decode_14(entry: &mut Reader) -> Result<Self> {
        entry.skip(4)?;
        let mut stats = Self::new(entry.port(Version::V14)?);
        stats.decode_duration(entry)?;
        stats.decode_traffic(entry)?;
        for_each_property(entry, |kind, property| {
            if kind == ETHERNET_PROPERTY {
                property.skip(4)?;
                stats.ethernet = EthernetErrors::decode(property)?;
            } else if kind == EXPERIMENTER && property.u64()? == CUSTOM_COUNTERS {
                property.skip(2)?;
                for _ in 0..property.u16()? {
                    let len = property.u8()?.into();
                    let name = String::from_utf8_lossy(property.bytes(len)?);
                    stats.custom.push((name.into(), property.u64()?));
                }
            }
            Ok(())
        })?;
        Ok(stats)
    }

    fn decode_duration(&mut self, body: &mut Reader) -> Result<()> {
        self.duration = Some(body.duration()?).filter(|age| age.as_secs() < UNKNOWN_SECONDS);
        Ok(())
    }

    fn decode_traffic(&mut self, body: &mut Reader) -> Result<()> {
        let Self { rx, tx, .. } = self;
        let mut pair = || Ok((counter(body)?, counter(body)?));
        (rx.packets, tx.packets) = pair()?;
        (rx.bytes, tx.bytes) = pair()?;
        (rx.dropped, tx.dropped) = pair()?;
        (rx.errors, tx.errors) = pair()?;
        Ok(())
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let duration = self.duration.unwrap_or(Duration::MAX);
        if version < Version::V14 {
            put_padded_port(Some(self.port), version, out);
            self.encode_traffic(out);
            self.ethernet.encode(out);
            if version >= Version::V13 {
                out.put_duration(duration);
            }
            return;
        }
        out.put_sized(0, |out| {
            out.put_zeros(4);
            out.put_port(self.port, version);
            out.put_duration(duration);
            self.encode_traffic(out);
            out.put_property(ETHERNET_PROPERTY, |out| {
                out.put_zeros(4);
                self.ethernet.encode(out);
            });
            if !self.custom.is_empty() {
                out.put_property(EXPERIMENTER, |out| self.encode_custom(out));
            }
        });
    }

    fn encode_traffic(&self, out: &mut Vec<u8>) {
        let Self { rx, tx, .. } = self;
        put_counters(&[rx.packets, tx.packets, rx.bytes, tx.bytes], out);
        put_counters(&[rx.dropped, tx.dropped, rx.errors, tx.errors], out);
    }

    fn encode_custom(&self, out: &mut Vec<u8>) {
        out.put_u64(CUSTOM_COUNTERS);
        out.put_u32(self.custom.len() as u32);
        for (name, count) in &self.custom {
            let len = name.floor_char_boundary(u8::MAX.into());
            out.put_u8(len as u8);
            out.put_slice(&name.as_bytes()[..len]);
            out.put_u64(*count);
        }
    }
}
