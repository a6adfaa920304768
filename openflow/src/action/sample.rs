//! The action that samples packets.

use std::fmt;

use super::code::*;
use crate::{
    ErrorCode, OfPort, Reader, Result,
    text::{Names, Pair, Parsed, Span, call},
    wire::BufMut,
};

/// Sends some packets to an IPFIX collector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    /// Out of 65535.
    pub probability: u16,
    pub collector_set: u32,
    pub obs_domain: u32,
    pub obs_point: u32,
    /// [`OfPort::ANY`] if there is none.
    pub port: OfPort,
    pub direction: SampleDirection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SampleDirection {
    Default,
    Ingress,
    Egress,
}

impl Sample {
    const BLANK: Self = Self {
        probability: 0,
        collector_set: 0,
        obs_domain: 0,
        obs_point: 0,
        port: OfPort::ANY,
        direction: SampleDirection::Default,
    };

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let code = match (self.direction, self.port) {
            (SampleDirection::Default, OfPort::ANY) => NX_SAMPLE,
            (SampleDirection::Default, _) => NX_SAMPLE2,
            _ => NX_SAMPLE3,
        };
        code.put(out, |out| {
            out.put_u16(self.probability);
            [self.collector_set, self.obs_domain, self.obs_point]
                .iter()
                .for_each(|&id| out.put_u32(id));
            if code != NX_SAMPLE {
                out.put_u16(self.port.to_u16());
                out.put_u8(self.direction as u8);
            }
        });
    }

    pub(super) fn decode(code: Code, body: &mut Reader) -> Result<Self> {
        let mut sample = Self {
            probability: body.u16()?,
            collector_set: body.u32()?,
            obs_domain: body.u32()?,
            obs_point: body.u32()?,
            ..Self::BLANK
        };
        if code != NX_SAMPLE {
            sample.port = port16(body)?;
        }
        if code == NX_SAMPLE3 {
            sample.direction = match body.u8()? {
                0 => SampleDirection::Default,
                1 => SampleDirection::Ingress,
                2 => SampleDirection::Egress,
                _ => return Err(ErrorCode::OFPBAC_BAD_ARGUMENT.because("unknown sample direction")),
            };
        }
        Ok(sample)
    }

    pub(super) fn parse(text: Span, names: &Names) -> Parsed<Self> {
        const KEYS: &str =
            "probability collector_set_id obs_domain_id obs_point_id sampling_port ingress egress";
        let mut sample = Self::BLANK;
        for Pair { key, value } in text.pairs() {
            match key.to_ascii_lowercase().as_str() {
                "probability" => sample.probability = value.number()?,
                "collector_set_id" => sample.collector_set = value.number()?,
                "obs_domain_id" => sample.obs_domain = value.number()?,
                "obs_point_id" => sample.obs_point = value.number()?,
                "sampling_port" => sample.port = names.port(value)?,
                "ingress" if value.is_empty() => sample.direction = SampleDirection::Ingress,
                "egress" if value.is_empty() => sample.direction = SampleDirection::Egress,
                _ => return Err(key.unknown("argument", KEYS.split(' '))),
            }
        }
        Ok(sample)
    }

    pub(super) fn write(&self, names: &Names, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        call(out, "sample", |list| {
            list.pair("probability", self.probability)?;
            list.pair("collector_set_id", self.collector_set)?;
            list.pair("obs_domain_id", self.obs_domain)?;
            list.pair("obs_point_id", self.obs_point)?;
            let port = (self.port != OfPort::ANY).then(|| names.show_port(self.port));
            list.optional("sampling_port", port)?;
            list.flag("ingress", self.direction == SampleDirection::Ingress)?;
            list.flag("egress", self.direction == SampleDirection::Egress)
        })
    }
}
