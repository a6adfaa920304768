//! Meters: their mods, configuration, counters and features.

use std::time::Duration;

use bitflags::bitflags;

use super::Counts;
use super::wire::{Get, PutMessage, aligned};
use crate::error::ensure;
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, MeterId, Reader, Result};

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct MeterFlags: u16 {
        /// Rates are in kilobits a second. A meter has either this or `PKTPS`.
        const KBPS = 1 << 0;
        const PKTPS = 1 << 1;
        /// The bands' burst sizes apply.
        const BURST = 1 << 2;
        const STATS = 1 << 3;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band {
    pub rate: u32,
    pub burst: u32,
    /// By how much it raises the drop precedence in a packet's DSCP. `None` drops the packet.
    pub remark: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meter {
    pub id: MeterId,
    pub flags: MeterFlags,
    pub bands: Vec<Band>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MeterMod {
    Add(Meter),
    Modify(Meter),
    /// `None` deletes every meter.
    Delete(Option<MeterId>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MeterStats {
    pub meter: MeterId,
    /// How many flows use the meter.
    pub flows: u32,
    pub input: Counts,
    pub duration: Duration,
    /// What each band dropped or remarked.
    pub bands: Vec<Counts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MeterFeatures {
    pub max_meters: u32,
    pub max_bands: u8,
    pub can_remark: bool,
    pub flags: MeterFlags,
}

const DROP: u16 = 1;
const DSCP_REMARK: u16 = 2;
const BAND_LEN: u16 = 16;

impl MeterMod {
    pub(super) fn decode(body: &mut Reader) -> Result<Self> {
        aligned(body)?;
        let (command, flags, id) = (body.u16()?, body.u16()?, MeterId(body.u32()?));
        match command {
            0 => Meter::decode(id, flags, body).map(Self::Add),
            1 => Meter::decode(id, flags, body).map(Self::Modify),
            2 => body.skip(body.len()).map(|()| Self::Delete((id != MeterId::ALL).then_some(id))),
            _ => Err(ErrorCode::OFPMMFC_BAD_COMMAND.because(format!("unknown command {command}"))),
        }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Add(meter) => meter.encode_after(0, out),
            Self::Modify(meter) => meter.encode_after(1, out),
            Self::Delete(id) => {
                let id = id.unwrap_or(MeterId::ALL);
                Meter { id, flags: MeterFlags::empty(), bands: Vec::new() }.encode_after(2, out);
            }
        }
    }
}

impl Meter {
    fn decode(id: MeterId, bits: u16, body: &mut Reader) -> Result<Self> {
        let flags = MeterFlags::from_bits(bits)
            .filter(|flags| flags.contains(MeterFlags::KBPS) != flags.contains(MeterFlags::PKTPS))
            .ok_or_else(|| ErrorCode::OFPMMFC_BAD_FLAGS.because(format!("bad flags {bits:#x}")))?;
        let bands = body.list(Band::decode)?;
        let ordinary = (1..=MeterId::MAX.0).contains(&id.0);
        let named = ordinary || id == MeterId::SLOWPATH || id == MeterId::CONTROLLER;
        ensure!(named, OFPMMFC_INVALID_METER, "no meter can have the number {}", id.0);
        ensure!(!bands.is_empty(), OFPMMFC_OUT_OF_BANDS, "a meter needs a band");
        Ok(Self { id, flags, bands })
    }

    pub(super) fn decode_description(body: &mut Reader) -> Result<Self> {
        let entry = &mut body.sized(0, ErrorCode::OFPBRC_BAD_LEN)?;
        entry.skip(2)?;
        let (flags, id) = (entry.u16()?, MeterId(entry.u32()?));
        Self::decode(id, flags, entry)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_sized(0, |out| self.encode_after(0, out));
    }

    /// A mod begins with its command, and a description with its length.
    fn encode_after(&self, first: u16, out: &mut Vec<u8>) {
        out.put_u16(first);
        out.put_u16(self.flags.bits());
        out.put_u32(self.id.0);
        for band in &self.bands {
            out.put_padded(if band.remark.is_some() { DSCP_REMARK } else { DROP }, |out| {
                out.put_u32(band.rate);
                out.put_u32(band.burst);
                out.put_u8(band.remark.unwrap_or(0));
            });
        }
    }
}

impl Band {
    fn decode(body: &mut Reader) -> Result<Self> {
        let (kind, len) = (body.u16()?, body.u16()?);
        let (rate, burst, [levels, ..]) = (body.u32()?, body.u32()?, body.array::<4>()?);
        ensure!(len == BAND_LEN, OFPBRC_BAD_LEN, "a band has {len} bytes, not {BAND_LEN}");
        ensure!(
            matches!(kind, DROP | DSCP_REMARK),
            OFPMMFC_BAD_BAND,
            "a band either drops or remarks"
        );
        ensure!(rate != 0, OFPMMFC_BAD_RATE, "a band's rate cannot be zero");
        Ok(Self { rate, burst, remark: (kind == DSCP_REMARK).then_some(levels) })
    }
}

impl MeterStats {
    pub(super) fn decode(body: &mut Reader) -> Result<Self> {
        let entry = &mut body.sized(4, ErrorCode::OFPBRC_BAD_LEN)?;
        let meter = MeterId(entry.u32()?);
        entry.skip(8)?;
        let (flows, input, duration) = (entry.u32()?, entry.counts()?, entry.duration()?);
        Ok(Self { meter, flows, input, duration, bands: entry.list(Get::counts)? })
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_sized(4, |out| {
            out.put_u32(self.meter.0);
            out.put_zeros(8);
            out.put_u32(self.flows);
            out.put_counts(self.input);
            out.put_duration(self.duration);
            self.bands.iter().for_each(|&band| out.put_counts(band));
        });
    }
}

impl MeterFeatures {
    pub(super) fn decode(body: &mut Reader) -> Result<Self> {
        let (max_meters, band_types, flags) = (body.u32()?, body.u32()?, body.u32()?);
        let [max_bands, ..] = body.array::<4>()?;
        let can_remark = band_types & 1 << DSCP_REMARK != 0;
        let flags = MeterFlags::from_bits_truncate(flags as u16);
        Ok(Self { max_meters, max_bands, can_remark, flags })
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.max_meters);
        out.put_u32(1 << DROP | u32::from(self.can_remark) << DSCP_REMARK);
        out.put_u32(self.flags.bits().into());
        out.put_slice(&[self.max_bands, 0, 0, 0]);
    }
}
