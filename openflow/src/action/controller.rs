//! The action that sends the packet to controllers.

use std::fmt;

use super::{Action, code::*};
use crate::{
    ErrorCode, MeterId, OfPort, PacketInReason, Put, Reader, Result,
    error::ensure,
    text::{Pair, Parsed, Span, call, dotted},
    wire::BufMut,
};

const MAX_LEN: u16 = 0;
const ID: u16 = 1;
const REASON: u16 = 2;
const USERDATA: u16 = 3;
const PAUSE: u16 = 4;
const METER_ID: u16 = 5;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Controller {
    pub max_len: u16,
    /// Only connections with this controller id get the packet.
    pub id: u16,
    pub reason: PacketInReason,
    pub userdata: Vec<u8>,
    /// Stop the pipeline here, until the controller resumes it.
    pub pause: bool,
    pub meter: Option<MeterId>,
}

impl Default for Controller {
    fn default() -> Self {
        let reason = PacketInReason::Action;
        Self { max_len: u16::MAX, id: 0, reason, userdata: Vec::new(), pause: false, meter: None }
    }
}

impl Controller {
    /// Whether a plain output to the controller port says the same.
    fn is_plain(&self) -> bool {
        *self == Self { max_len: self.max_len, ..Self::default() }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        if self.userdata.is_empty() && !self.pause && self.meter.is_none() {
            return NX_CONTROLLER.put(out, |out| {
                out.put_u16(self.max_len);
                out.put_u16(self.id);
                out.put_u8(self.reason as u8);
            });
        }
        let meter = self.meter.map_or(0, |meter| meter.0);
        let properties: [(u16, bool, &[u8]); 6] = [
            (MAX_LEN, self.max_len != u16::MAX, &self.max_len.to_be_bytes()),
            (ID, self.id != 0, &self.id.to_be_bytes()),
            (REASON, self.reason != PacketInReason::Action, &[self.reason as u8]),
            (USERDATA, !self.userdata.is_empty(), &self.userdata),
            (PAUSE, self.pause, &[]),
            (METER_ID, meter != 0, &meter.to_be_bytes()),
        ];
        NX_CONTROLLER2.put(out, |out| {
            out.put_zeros(6);
            for (kind, _, value) in properties.into_iter().filter(|property| property.1) {
                let body = |out: &mut Vec<u8>| out.put_slice(value);
                // The 16-bit properties count their padding, as Open vSwitch has them.
                if kind <= ID { out.put_padded(kind, body) } else { out.put_property(kind, body) }
            }
        });
    }

    pub(super) fn decode_fixed(body: &mut Reader) -> Result<Self> {
        Ok(Self { max_len: body.u16()?, id: body.u16()?, reason: reason(body)?, ..Self::default() })
    }

    pub(super) fn decode_properties(body: &mut Reader) -> Result<Self> {
        body.zeros(6, ErrorCode::NXBRC_MUST_BE_ZERO)?;
        let mut controller = Self::default();
        while !body.is_empty() {
            let (kind, len) = (body.u16()?, usize::from(body.u16()?));
            ensure!(len >= 4, OFPBPC_BAD_LEN, "a property is shorter than its header");
            let value = &mut body.take(len - 4, ErrorCode::OFPBPC_BAD_LEN)?;
            body.skip_padding(len)?;
            match kind {
                MAX_LEN => controller.max_len = value.u16()?,
                ID => controller.id = value.u16()?,
                REASON => controller.reason = reason(value)?,
                USERDATA => controller.userdata = value.rest().into(),
                PAUSE => controller.pause = true,
                METER_ID => controller.meter = meter(value.u32()?),
                _ => {
                    let detail = format!("controller property {kind} is unknown");
                    return Err(ErrorCode::OFPBPC_BAD_TYPE.because(detail));
                }
            }
        }
        Ok(controller)
    }

    /// `controller`, `controller:MAX_LEN` or `controller(KEY=VALUE,...)`.
    pub(super) fn parse(text: Span) -> Parsed<Action> {
        const KEYS: [&str; 6] = ["reason", "max_len", "id", "userdata", "pause", "meter_id"];
        let mut controller = Self::default();
        for pair @ Pair { key, value } in text.pairs() {
            match key.to_ascii_lowercase().as_str() {
                "reason" => {
                    let reasons = PacketInReason::WIRE.map(|reason| (reason.name(), reason));
                    controller.reason = value.choose("reason", &reasons)?;
                }
                "max_len" => controller.max_len = value.number()?,
                "id" => controller.id = value.number()?,
                "userdata" => controller.userdata = value.dotted_bytes()?,
                "pause" => controller.pause = pair.flag()?,
                "meter_id" => controller.meter = meter(value.number()?),
                _ if text.starts_with(|c: char| c.is_ascii_digit()) => {
                    controller.max_len = text.number()?
                }
                _ => return Err(key.unknown("argument", KEYS)),
            }
        }
        if controller.is_plain() {
            return Ok(Action::Output { port: OfPort::CONTROLLER, max_len: controller.max_len });
        }
        Ok(Action::Controller(controller.into()))
    }

    pub(super) fn write(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_plain() {
            return write!(out, "CONTROLLER:{}", self.max_len);
        }
        call(out, "controller", |list| {
            list.unless("reason", self.reason.name(), PacketInReason::Action.name())?;
            list.unless("max_len", self.max_len, u16::MAX)?;
            list.unless("id", self.id, 0)?;
            list.optional("userdata", (!self.userdata.is_empty()).then(|| dotted(&self.userdata)))?;
            list.flag("pause", self.pause)?;
            list.optional("meter_id", self.meter.map(|meter| meter.0))
        })
    }
}

fn reason(body: &mut Reader) -> Result<PacketInReason> {
    let number = body.u8()?;
    let unknown = || ErrorCode::NXBRC_BAD_REASON.because(format!("reason {number} is unknown"));
    PacketInReason::from_wire(number).ok_or_else(unknown)
}

fn meter(number: u32) -> Option<MeterId> {
    (number != 0).then_some(MeterId(number))
}
