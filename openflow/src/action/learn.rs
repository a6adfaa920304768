//! The action that adds flows.

use std::fmt;

use super::{SetField, code::*};
use crate::{
    ErrorCode, Field, Match, Prerequisite, Put, Reader, Result, Subfield, TableId, Value,
    error::ensure,
    field::Entry,
    text::{Names, Pair, Parsed, Span, call, hex},
    wire::BufMut,
};

const SEND_FLOW_REM: u16 = 1;
const DELETE_LEARNED: u16 = 2;
const WRITE_RESULT: u16 = 4;

// The parts of the word that begins a spec.
const FROM_CONSTANT: u16 = 1 << 13;
const TO_LOAD: u16 = 1 << 11;
const TO_OUTPUT: u16 = 2 << 11;
const WIDTH: u16 = 0x3ff;

const KEYS: &str = "table priority cookie idle_timeout hard_timeout fin_idle_timeout \
                    fin_hard_timeout send_flow_rem delete_learned limit result_dst load output";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Learn {
    pub table: TableId,
    pub priority: u16,
    pub cookie: u64,
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    /// If either is not zero, the new flow's actions begin with `fin_timeout`.
    pub fin_idle_timeout: u16,
    pub fin_hard_timeout: u16,
    pub send_flow_rem: bool,
    /// Flows with this table and cookie go when the last `learn` that names them does.
    pub delete_learned: bool,
    /// The most flows with this cookie that the table may hold, or 0 for any number.
    pub limit: u32,
    /// One bit, set to whether the flow was learned.
    pub result: Option<Subfield>,
    pub specs: Vec<LearnSpec>,
}

/// One piece of the new flow. Source and target have the same width.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LearnSpec {
    pub source: LearnSource,
    pub target: LearnTarget,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LearnSource {
    /// Bits of the packet that does the learning.
    Field(Subfield),
    Constant(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LearnTarget {
    Match(Subfield),
    Load(Subfield),
    Output,
}

impl LearnSpec {
    pub(super) fn source_field(&self) -> Option<Subfield> {
        match self.source {
            LearnSource::Field(src) => Some(src),
            LearnSource::Constant(_) => None,
        }
    }

    pub(super) fn target_field(&self) -> Option<Subfield> {
        match self.target {
            LearnTarget::Match(dst) | LearnTarget::Load(dst) => Some(dst),
            LearnTarget::Output => None,
        }
    }
}

impl Default for Learn {
    fn default() -> Self {
        Self {
            table: TableId(1),
            priority: Match::DEFAULT_PRIORITY,
            cookie: 0,
            idle_timeout: 0,
            hard_timeout: 0,
            fin_idle_timeout: 0,
            fin_hard_timeout: 0,
            send_flow_rem: false,
            delete_learned: false,
            limit: 0,
            result: None,
            specs: Vec::new(),
        }
    }
}

impl Learn {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(self.table != TableId::ALL, OFPBAC_BAD_ARGUMENT, "learn needs a table below 255");
        let one_bit = self.result.is_none_or(|dst| dst.len == 1);
        ensure!(one_bit, OFPBAC_BAD_ARGUMENT, "result_dst must be one bit");
        self.specs.iter().try_for_each(LearnSpec::validate)
    }

    /// Gives `require` the prerequisite of each field of the new flow, with its match so far.
    pub(super) fn check_targets(
        &self,
        require: impl Fn(&Match, Prerequisite) -> Result<()>,
    ) -> Result<()> {
        let mut learned = Match::default();
        for spec in &self.specs {
            spec.target_field()
                .map_or(Ok(()), |dst| require(&learned, dst.field.prerequisite()))?;
            if let (LearnSource::Constant(bits), LearnTarget::Match(dst)) =
                (&spec.source, spec.target)
            {
                let SetField { field, value, mask, .. } = SetField::load(dst, bits);
                learned.set_field(field, &value, &mask);
            }
        }
        Ok(())
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let extended = self.limit != 0 || self.result.is_some();
        let flags = u16::from(self.send_flow_rem) * SEND_FLOW_REM
            + u16::from(self.delete_learned) * DELETE_LEARNED
            + u16::from(self.result.is_some()) * WRITE_RESULT;
        if extended { NX_LEARN2 } else { NX_LEARN }.put(out, |out| {
            out.put_u16(self.idle_timeout);
            out.put_u16(self.hard_timeout);
            out.put_u16(self.priority);
            out.put_u64(self.cookie);
            out.put_u16(flags);
            out.put_slice(&[self.table.0, 0]);
            out.put_u16(self.fin_idle_timeout);
            out.put_u16(self.fin_hard_timeout);
            if extended {
                out.put_u32(self.limit);
                out.put_u16(self.result.map_or(0, |dst| dst.offset));
                out.put_zeros(2);
                self.result.inspect(|dst| dst.encode_field(out));
            }
            self.specs.iter().for_each(|spec| spec.encode(out));
        });
    }

    pub(super) fn decode(code: Code, body: &mut Reader) -> Result<Self> {
        let mut learn = Self::default();
        (learn.idle_timeout, learn.hard_timeout) = (body.u16()?, body.u16()?);
        (learn.priority, learn.cookie) = (body.u16()?, body.u64()?);
        let flags = body.u16()?;
        let known =
            SEND_FLOW_REM | DELETE_LEARNED | if code == NX_LEARN2 { WRITE_RESULT } else { 0 };
        ensure!(flags & !known == 0, OFPBAC_BAD_ARGUMENT, "unknown learn flags {flags:#x}");
        learn.send_flow_rem = flags & SEND_FLOW_REM != 0;
        learn.delete_learned = flags & DELETE_LEARNED != 0;
        learn.table = TableId(body.u8()?);
        body.zeros(1, ErrorCode::OFPBAC_BAD_ARGUMENT)?;
        (learn.fin_idle_timeout, learn.fin_hard_timeout) = (body.u16()?, body.u16()?);
        if code == NX_LEARN2 {
            learn.limit = body.u32()?;
            let offset = body.u16()?;
            body.zeros(2, ErrorCode::NXBAC_MUST_BE_ZERO)?;
            if flags & WRITE_RESULT != 0 {
                learn.result = Some(Subfield::decode(body, offset, 1)?);
            }
        }
        while !matches!(body.peek(), [] | [0, 0, ..]) {
            learn.specs.push(LearnSpec::decode(body)?);
        }
        body.zeros(body.len(), ErrorCode::OFPBAC_BAD_ARGUMENT)?;
        Ok(learn)
    }

    pub(super) fn parse(text: Span, names: &Names) -> Parsed<Self> {
        let mut learn = Self::default();
        for pair @ Pair { key, value } in text.pairs() {
            match key.to_ascii_lowercase().as_str() {
                "table" => learn.table = names.table(value)?,
                "priority" => learn.priority = value.number()?,
                "cookie" => learn.cookie = value.number()?,
                "idle_timeout" => learn.idle_timeout = value.number()?,
                "hard_timeout" => learn.hard_timeout = value.number()?,
                "fin_idle_timeout" => learn.fin_idle_timeout = value.number()?,
                "fin_hard_timeout" => learn.fin_hard_timeout = value.number()?,
                "send_flow_rem" => learn.send_flow_rem = pair.flag()?,
                "delete_learned" => learn.delete_learned = pair.flag()?,
                "limit" => learn.limit = value.number()?,
                "result_dst" => learn.result = Some(Subfield::parse(value)?),
                _ => learn.specs.push(LearnSpec::parse(pair, names)?),
            }
        }
        Ok(learn)
    }

    pub(super) fn write(&self, names: &Names, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        call(out, "learn", |list| {
            list.pair("table", names.show_table(self.table))?;
            list.unless("idle_timeout", self.idle_timeout, 0)?;
            list.unless("hard_timeout", self.hard_timeout, 0)?;
            list.unless("fin_idle_timeout", self.fin_idle_timeout, 0)?;
            list.unless("fin_hard_timeout", self.fin_hard_timeout, 0)?;
            list.unless("priority", self.priority, Match::DEFAULT_PRIORITY)?;
            list.flag("send_flow_rem", self.send_flow_rem)?;
            list.flag("delete_learned", self.delete_learned)?;
            list.optional("cookie", (self.cookie != 0).then(|| hex(self.cookie)))?;
            list.unless("limit", self.limit, 0)?;
            list.optional("result_dst", self.result)?;
            self.specs
                .iter()
                .try_for_each(|spec| list.item(fmt::from_fn(|out| spec.write(names, out))))
        })
    }
}

impl LearnSpec {
    fn width(&self) -> u16 {
        match (&self.source, self.target_field()) {
            (_, Some(bits)) | (&LearnSource::Field(bits), None) => bits.len,
            (LearnSource::Constant(value), None) => value.len() as u16 * 8,
        }
    }

    fn validate(&self) -> Result<()> {
        if let (Some(src), Some(dst)) = (self.source_field(), self.target_field()) {
            ensure!(src.len == dst.len, OFPBAC_BAD_ARGUMENT, "{src} and {dst} differ in width");
        }
        if let LearnTarget::Load(Subfield { field, .. }) = self.target {
            let writable = field.is_writable() && ![Field::CtMark, Field::CtLabel].contains(&field);
            ensure!(writable, OFPBAC_BAD_SET_ARGUMENT, "a learned flow cannot write {field}");
        }
        Ok(())
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let put_field = |bits: Subfield, out: &mut Vec<u8>| {
            bits.encode_field(out);
            out.put_u16(bits.offset);
        };
        let source = if self.source_field().is_some() { 0 } else { FROM_CONSTANT };
        let target = match self.target {
            LearnTarget::Match(_) => 0,
            LearnTarget::Load(_) => TO_LOAD,
            LearnTarget::Output => TO_OUTPUT,
        };
        out.put_u16(source | target | self.width());
        match &self.source {
            LearnSource::Field(src) => put_field(*src, out),
            LearnSource::Constant(value) => {
                out.put_slice(&value.resized(constant_len(self.width())))
            }
        }
        self.target_field().inspect(|dst| put_field(*dst, out));
    }

    fn decode(body: &mut Reader) -> Result<Self> {
        let head = body.u16()?;
        let len = head & WIDTH;
        let field = |body: &mut Reader| Subfield::new(Field::decode_id(body)?.0, body.u16()?, len);
        let source = match head & FROM_CONSTANT {
            0 => LearnSource::Field(field(body)?),
            _ => LearnSource::Constant(
                Value::from_bytes(body.bytes(constant_len(len))?).extract(0, len.into()),
            ),
        };
        let target = match head & !(FROM_CONSTANT | WIDTH) {
            0 => LearnTarget::Match(field(body)?),
            TO_LOAD => LearnTarget::Load(field(body)?),
            TO_OUTPUT if (1..=64).contains(&len) => LearnTarget::Output,
            _ => {
                return Err(
                    ErrorCode::OFPBAC_BAD_ARGUMENT.because(format!("bad learn spec {head:#x}"))
                );
            }
        };
        Ok(Self { source, target })
    }

    fn parse(Pair { key, value }: Pair, names: &Names) -> Parsed<Self> {
        let field = |text| Subfield::parse(text).map(LearnSource::Field);
        let is_field = |text: Span| Field::from_name(&text).is_some() || text.contains('[');
        let constant =
            |text, dst: Subfield| Value::parse(text, dst.len.into()).map(LearnSource::Constant);
        if key.is("output") {
            return Ok(Self { source: field(value)?, target: LearnTarget::Output });
        }
        if key.is("load") {
            let (src, dst) = value.split_arrow("SOURCE->DESTINATION")?;
            let dst = Subfield::parse(dst)?;
            let source = if is_field(src) { field(src) } else { constant(src, dst) }?;
            return Ok(Self { source, target: LearnTarget::Load(dst) });
        }
        if !is_field(key) {
            let fields = Field::all().flat_map(Field::names);
            return Err(key.unknown("argument", KEYS.split(' ').map(String::from).chain(fields)));
        }
        let dst = Subfield::parse(key)?;
        let source = match value {
            _ if value.is_empty() => LearnSource::Field(dst),
            _ if is_field(value) => field(value)?,
            _ if value.contains('/') => return Err(value.expected("a value without a mask")),
            _ if dst != dst.field.whole() => constant(value, dst)?,
            _ => LearnSource::Constant(
                dst.field.parse_value(value, names)?.value.extract(0, dst.len.into()),
            ),
        };
        Ok(Self { source, target: LearnTarget::Match(dst) })
    }

    fn write(&self, names: &Names, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source: &dyn fmt::Display = match &self.source {
            LearnSource::Field(src) => src,
            LearnSource::Constant(value) => value,
        };
        match (&self.source, self.target) {
            (&LearnSource::Field(src), LearnTarget::Match(dst)) if src == dst => {
                write!(out, "{dst}")
            }
            (LearnSource::Constant(value), LearnTarget::Match(dst)) if dst == dst.field.whole() => {
                let entry = Entry::exact(dst.field, value.resized(dst.field.bytes()));
                write!(out, "{}={}", dst.field, entry.display(names))
            }
            (_, LearnTarget::Match(dst)) => write!(out, "{dst}={source}"),
            (_, LearnTarget::Load(dst)) => write!(out, "load:{source}->{dst}"),
            (_, LearnTarget::Output) => write!(out, "output:{source}"),
        }
    }
}

/// A constant fills whole 16-bit words.
fn constant_len(bits: u16) -> usize {
    usize::from(bits.div_ceil(16)) * 2
}
