//! Meter lines, and the dumps about meters.

use std::fmt::{self, Display};

use super::{lookup, seconds};
use crate::MeterId;
use crate::message::{Band, Counts, Meter, MeterFeatures, MeterFlags, MeterStats};
use crate::text::{Pair, Parsed, Span};

const FLAGS: [(&str, MeterFlags); 4] = [
    ("kbps", MeterFlags::KBPS),
    ("pktps", MeterFlags::PKTPS),
    ("burst", MeterFlags::BURST),
    ("stats", MeterFlags::STATS),
];

const NAMED_IDS: [(&str, MeterId); 3] =
    [("all", MeterId::ALL), ("controller", MeterId::CONTROLLER), ("slowpath", MeterId::SLOWPATH)];

const BAND_KEYS: [&str; 4] = ["type", "rate", "burst_size", "prec_level"];

/// Parses such as `meter=1,kbps,bands=type=drop,rate=1000`.
pub fn parse_meter(line: &str) -> Parsed<Meter> {
    let (line, mut id) = (Span::from(line), None);
    let (mut flags, mut bands) = (MeterFlags::empty(), Vec::new());
    for pair @ Pair { key, value } in line.pairs() {
        if key.is("meter") {
            id = Some(parse_id(value)?.ok_or_else(|| value.expected("one meter"))?);
        } else if key.is("band") || key.is("bands") {
            value.pairs().try_for_each(|pair| parse_band(pair, &mut bands))?;
        } else if let Some(flag) = lookup(&FLAGS, key) {
            flags.set(flag, pair.flag()?);
        } else {
            parse_band(pair, &mut bands)?;
        }
    }
    let has_burst = flags.contains(MeterFlags::BURST);
    let needs = [
        (id.is_some(), "meter=NUMBER"),
        (flags.contains(MeterFlags::KBPS) != flags.contains(MeterFlags::PKTPS), "kbps or pktps"),
        (!bands.is_empty(), "a band, such as bands=type=drop,rate=1000"),
        (bands.iter().all(|band| band.rate > 0), "a rate in each band"),
        (!has_burst || bands.iter().all(|band| band.burst > 0), "a burst_size in each band"),
        (has_burst || bands.iter().all(|band| band.burst == 0), "the flag burst for a burst_size"),
    ];
    match needs.into_iter().find(|(is_met, _)| !is_met) {
        Some((_, need)) => Err(line.slice(line.len()..).error(format!("the meter needs {need}"))),
        None => Ok(Meter { id: id.expect("it was needed"), flags, bands }),
    }
}

/// Each `type` begins a band.
fn parse_band(Pair { key, value }: Pair, bands: &mut Vec<Band>) -> Parsed<()> {
    if !BAND_KEYS.iter().any(|name| key.is(name)) {
        let others = FLAGS.map(|(name, _)| name).into_iter().chain(["meter", "bands"]);
        return Err(key.unknown("keyword", others.chain(BAND_KEYS)));
    }
    if key.is("type") {
        let remark = value.choose("type of band", &[("drop", None), ("dscp_remark", Some(0))])?;
        bands.push(Band { rate: 0, burst: 0, remark });
        return Ok(());
    }
    match bands.last_mut() {
        None => return Err(key.error("a band begins with bands=type=drop")),
        Some(band) if key.is("rate") => band.rate = value.number()?,
        Some(band) if key.is("burst_size") => band.burst = value.number()?,
        Some(Band { remark: Some(levels), .. }) => *levels = value.number()?,
        Some(_) => return Err(key.error("only a dscp_remark band has a prec_level")),
    }
    Ok(())
}

/// Parses `meter=1` or `1`. `None` is all of them.
pub fn parse_meter_id(text: &str) -> Parsed<Option<MeterId>> {
    let text = Span::from(text).trim();
    match text.split_once("=") {
        Some((key, value)) if key.is("meter") => parse_id(value),
        _ => parse_id(text),
    }
}

fn parse_id(text: Span) -> Parsed<Option<MeterId>> {
    if let Some(id) = lookup(&NAMED_IDS, text) {
        return Ok(Some(id).filter(|&id| id != MeterId::ALL));
    }
    match text.number()? {
        number if (1..=MeterId::MAX.0).contains(&number) => Ok(Some(MeterId(number))),
        _ => Err(text.expected(&format!("a number from 1 to {}", MeterId::MAX.0))),
    }
}

pub(super) fn show_id(id: MeterId) -> String {
    let named = NAMED_IDS.iter().find(|named| named.1 == id);
    named.map_or_else(|| id.0.to_string(), |named| named.0.to_owned())
}

fn flag_names(flags: MeterFlags) -> String {
    let set = FLAGS.iter().filter(|(_, flag)| flags.contains(*flag));
    Vec::from_iter(set.map(|(name, _)| *name)).join(" ")
}

/// On one line, or with `{:#}` as a dump has it, with a line for each band.
impl Display for Meter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "meter={} {} bands=", show_id(self.id), flag_names(self.flags))?;
        for (index, Band { rate, burst, remark }) in self.bands.iter().enumerate() {
            let gap = if out.alternate() { "\n" } else { &" "[..index.min(1)] };
            write!(out, "{gap}type={} rate={rate}", remark.map_or("drop", |_| "dscp_remark"))?;
            if self.flags.contains(MeterFlags::BURST) {
                write!(out, " burst_size={burst}")?;
            }
            remark.iter().try_for_each(|levels| write!(out, " prec_level={levels}"))?;
        }
        Ok(())
    }
}

impl Display for MeterStats {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { meter, flows, input: Counts { packets, bytes }, duration, bands } = self;
        write!(out, "meter:{} flow_count:{flows} ", show_id(*meter))?;
        write!(out, "packet_in_count:{packets} byte_in_count:{bytes} ")?;
        write!(out, "duration:{} bands:", seconds(*duration))?;
        bands.iter().enumerate().try_for_each(|(index, Counts { packets, bytes })| {
            write!(out, "\n{index}: packet_count:{packets} byte_count:{bytes}")
        })
    }
}

impl Display for MeterFeatures {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "max_meter:{} max_bands:{} max_color:0", self.max_meters, self.max_bands)?;
        writeln!(out, "band_types: drop{}", if self.can_remark { " dscp_remark" } else { "" })?;
        write!(out, "capabilities: {}", flag_names(self.flags))
    }
}
