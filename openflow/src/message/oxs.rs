//! OpenFlow 1.5's list of statistics.

use std::time::Duration;

use super::Counts;
use super::wire::{Get, PutMessage};
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, Reader, Result};

const BASIC_CLASS: u16 = 0x8002;
const DURATION: u8 = 0;
const IDLE_TIME: u8 = 1;
const FLOW_COUNT: u8 = 3;
const PACKET_COUNT: u8 = 4;
const BYTE_COUNT: u8 = 5;

#[derive(Default)]
pub(super) struct Oxs {
    pub duration: Option<Duration>,
    pub idle_age: Option<u32>,
    pub counts: Counts,
    pub flows: Option<u32>,
}

impl Oxs {
    pub fn decode(body: &mut Reader) -> Result<Self> {
        let mut list = body.sized(2, ErrorCode::OFPBRC_BAD_LEN)?;
        body.skip_padding(list.len())?;
        list.skip(4)?;
        let mut stats = Self::default();
        while !list.is_empty() {
            let (class, field, len) = (list.u16()?, list.u8()? >> 1, list.u8()?);
            let mut value = list.take(len.into(), ErrorCode::OFPBRC_BAD_LEN)?;
            match (class, field) {
                (BASIC_CLASS, DURATION) => stats.duration = Some(value.duration()?),
                (BASIC_CLASS, IDLE_TIME) => stats.idle_age = Some(value.u32()?),
                (BASIC_CLASS, FLOW_COUNT) => stats.flows = Some(value.u32()?),
                (BASIC_CLASS, PACKET_COUNT) => stats.counts.packets = value.u64()?,
                (BASIC_CLASS, BYTE_COUNT) => stats.counts.bytes = value.u64()?,
                _ => {}
            }
        }
        Ok(stats)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_property(0, |out| {
            if let Some(duration) = self.duration {
                field(DURATION, 8, out).put_duration(duration);
            }
            if let Some(seconds) = self.idle_age {
                field(IDLE_TIME, 8, out).put_duration(Duration::from_secs(seconds.into()));
            }
            field(PACKET_COUNT, 8, out).put_u64(self.counts.packets);
            field(BYTE_COUNT, 8, out).put_u64(self.counts.bytes);
            if let Some(flows) = self.flows {
                field(FLOW_COUNT, 4, out).put_u32(flows);
            }
        });
    }
}

fn field(number: u8, len: u8, out: &mut Vec<u8>) -> &mut Vec<u8> {
    out.put_u16(BASIC_CLASS);
    out.put_slice(&[number << 1, len]);
    out
}
