//! Maps from Geneve options to fields, such as `{class=0xffff,type=0,len=4}->tun_metadata0`.

use std::fmt::{self, Display};

use crate::message::tlv::{MAX_OPTION_LEN, OPTION_SPACE};
use crate::message::{TLV_FIELDS, TlvMapping};
use crate::text::{Pair, Parsed, Span, hex};

const FORM: &str = "{class=CLASS,type=TYPE,len=BYTES}->tun_metadataN";

/// Parses mappings with commas between them.
pub fn parse_tlv_map(text: &str) -> Parsed<Vec<TlvMapping>> {
    let (mut rest, mut mappings) = (Some(Span::from(text)), Vec::new());
    while let Some(text) = rest {
        let (option, after) = text.split_arrow(FORM)?;
        let field;
        (field, rest) = after.split_optional(",");
        mappings.push(parse_mapping(option.trim(), field.trim())?);
    }
    Ok(mappings)
}

fn parse_mapping(option: Span, field: Span) -> Parsed<TlvMapping> {
    if !(option.starts_with('{') && option.ends_with('}')) {
        return Err(option.expected(FORM));
    }
    let pairs = Vec::from_iter(option.slice(1..option.len() - 1).pairs());
    let value = |name| {
        let pair = pairs.iter().find(|pair| pairs.len() == 3 && pair.key.is(name));
        pair.map(|&Pair { value, .. }| value).ok_or_else(|| option.expected(FORM))
    };
    let (class, kind, len) = (value("class")?.number()?, value("type")?.number()?, value("len")?);
    let bytes = len.number().ok().filter(|it: &u8| it.is_multiple_of(4) && *it <= MAX_OPTION_LEN);
    let index = (0..TLV_FIELDS).find(|index| field.is(&format!("tun_metadata{index}")));
    Ok(TlvMapping {
        class,
        kind,
        len: bytes.ok_or_else(|| len.expected("a multiple of 4 up to 124"))?,
        index: index.ok_or_else(|| field.expected("one of tun_metadata0 to tun_metadata63"))?,
    })
}

impl Display for TlvMapping {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { class, kind, len, index } = *self;
        write!(out, "{{class={},type={},len={len}}}->tun_metadata{index}", hex(class), hex(kind))
    }
}

/// The body of `dump-tlv-map`.
pub fn display_tlv_table(mappings: &[TlvMapping]) -> impl Display {
    fmt::from_fn(move |out| {
        let used: u32 = mappings.iter().map(|mapping| u32::from(mapping.len)).sum();
        writeln!(out, " max option space={OPTION_SPACE} max fields={TLV_FIELDS}")?;
        writeln!(out, " allocated option space={used}\n\n mapping table:")?;
        writeln!(out, "  class  type  length  match field")?;
        write!(out, " ------  ----  ------  --------------")?;
        mappings.iter().try_for_each(|&TlvMapping { class, kind, len, index }| {
            let (class, kind) = (hex(class).to_string(), hex(kind).to_string());
            write!(out, "\n {class:>6}  {kind:>4}  {len:6}  tun_metadata{index}")
        })
    })
}
