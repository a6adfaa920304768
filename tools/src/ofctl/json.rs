//! What a switch holds, as JSON. Numbers of 64 bits that are not counters are strings in
//! hexadecimal, which no reader rounds.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::{Result, bail};
use bitflags::Flags;
use serde::Serialize;
use serde_json::{Value, json};
use vswitch_openflow::message::{
    Aggregate, Band, Bucket, EthernetErrors, FlowMod, FlowStats, Group, Meter, MeterStats,
    PortDesc, PortStats, Reply, Selection, Traffic,
};
use vswitch_openflow::text::Names;
use vswitch_openflow::{Action, OfPort};

use super::reply::groups_in;
use super::sort::Sort;
use super::table;
use crate::output::print_json;

#[derive(Serialize)]
pub struct Flow {
    table: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    table_name: Option<String>,
    priority: u16,
    #[serde(rename = "match")]
    matches: String,
    actions: Vec<String>,
    cookie: String,
    idle_timeout: u16,
    hard_timeout: u16,
    importance: u16,
    flags: Vec<String>,
    #[serde(flatten)]
    stats: Option<Stats>,
}

#[derive(Serialize)]
struct Stats {
    packets: u64,
    bytes: u64,
    duration: f64,
    idle_age: Option<u32>,
}

impl Flow {
    pub fn new(flow: &FlowMod, names: &Names) -> Self {
        Self {
            table: flow.table().0,
            table_name: names.table_name(flow.table()).map(String::from),
            priority: flow.priority,
            matches: flow.filter.matches.display(names).to_string(),
            actions: actions(&flow.actions, names),
            cookie: format!("{:#x}", flow.cookie.unwrap_or(0)),
            idle_timeout: flow.idle_timeout,
            hard_timeout: flow.hard_timeout,
            importance: flow.importance,
            flags: flag_names(&flow.flags),
            stats: None,
        }
    }
}

/// Prints flows by table, falling priority and match, as far as `sort` leaves the order open.
pub fn flows(
    mut flows: Vec<FlowStats>,
    names: &Names,
    sort: &Sort,
    with_stats: bool,
    out: &mut impl Write,
) -> Result<()> {
    let text = |flow: &FlowStats| flow.matches.display(&Names::default()).to_string();
    flows.sort_by_cached_key(|flow| (flow.table, Reverse(flow.priority), text(flow)));
    flows.sort_by(|left, right| sort.compare(left, right));
    let flow = |flow: &FlowStats| {
        let (packets, bytes) = (flow.counts.packets, flow.counts.bytes);
        let (duration, idle_age) = (flow.duration.as_secs_f64(), flow.idle_age);
        let stats = with_stats.then_some(Stats { packets, bytes, duration, idle_age });
        Flow { stats, ..Flow::new(&table::addition(flow), names) }
    };
    print_json(&flows.iter().map(flow).collect::<Vec<_>>(), out)
}

/// The parts of one reply, put together.
pub fn reply(parts: Vec<Reply>, names: &Names) -> Result<Value> {
    Ok(match parts.first() {
        Some(Reply::Aggregate(Aggregate { counts, flows })) => {
            json!({"flows": flows, "packets": counts.packets, "bytes": counts.bytes})
        }
        Some(Reply::Features(features)) => json!({
            "datapath_id": format!("{:016x}", features.datapath_id),
            "tables": features.tables,
            "buffers": features.buffers,
            "capabilities": flag_names(&features.capabilities),
        }),
        Some(Reply::Config(config)) => {
            json!({"fragments": config.fragments.name(), "miss_send_len": config.miss_send_len})
        }
        Some(Reply::Groups(_)) => {
            in_order(groups_in(parts).iter().map(|it| (it.id.0, group(it, names))))
        }
        Some(Reply::PortDescs(_) | Reply::PortStats(_)) => {
            in_order(parts.iter().flat_map(|part| ports(part, names)))
        }
        Some(Reply::Meters(_) | Reply::MeterStats(_)) => in_order(parts.iter().flat_map(meters)),
        Some(Reply::MeterFeatures(features)) => json!({
            "max_meters": features.max_meters,
            "max_bands": features.max_bands,
            "band_types": &["drop", "dscp_remark"][..=usize::from(features.can_remark)],
            "flags": flag_names(&features.flags),
        }),
        Some(Reply::TlvTable(mappings)) => in_order(mappings.iter().map(|it| {
            let field = format!("tun_metadata{}", it.index);
            (
                it.index.into(),
                json!({"class": it.class, "type": it.kind, "len": it.len, "field": field}),
            )
        })),
        _ => bail!("the switch's reply is to another request"),
    })
}

fn in_order(numbered: impl Iterator<Item = (u32, Value)>) -> Value {
    let mut numbered: Vec<_> = numbered.collect();
    numbered.sort_by_key(|&(number, _)| number);
    numbered.into_iter().map(|(_, value)| value).collect()
}

fn ports(part: &Reply, names: &Names) -> Vec<(u32, Value)> {
    match part {
        Reply::PortDescs(ports) => ports.iter().map(|it| (it.port.0, port_desc(it))).collect(),
        Reply::PortStats(ports) => {
            ports.iter().map(|it| (it.port.0, port_stats(it, names))).collect()
        }
        _ => Vec::new(),
    }
}

fn meters(part: &Reply) -> Vec<(u32, Value)> {
    let band = |Band { rate, burst, remark }: &Band| {
        let kind = remark.map_or("drop", |_| "dscp_remark");
        json!({"type": kind, "rate": rate, "burst_size": burst, "prec_level": remark})
    };
    let meter = |Meter { id, flags, bands }: &Meter| {
        let bands = Value::from_iter(bands.iter().map(band));
        (id.0, json!({"id": id.0, "flags": flag_names(flags), "bands": bands}))
    };
    let stats = |MeterStats { meter, flows, input, duration, bands }: &MeterStats| {
        let bands = bands.iter().map(|it| json!({"packets": it.packets, "bytes": it.bytes}));
        let value = json!({
            "id": meter.0, "flows": flows, "packets": input.packets, "bytes": input.bytes,
            "duration": duration.as_secs_f64(), "bands": Value::from_iter(bands),
        });
        (meter.0, value)
    };
    match part {
        Reply::Meters(meters) => meters.iter().map(meter).collect(),
        Reply::MeterStats(meters) => meters.iter().map(stats).collect(),
        _ => Vec::new(),
    }
}

fn port_desc(port: &PortDesc) -> Value {
    json!({
        "port": port.port.to_u16(),
        "name": port.name,
        "mac": port.mac.to_string(),
        "config": flag_names(&port.config),
        "state": flag_names(&port.state),
        "current": flag_names(&port.link.current),
        "advertised": flag_names(&port.link.advertised),
        "supported": flag_names(&port.link.supported),
        "peer": flag_names(&port.link.peer),
        "current_kbps": port.link.current_kbps,
        "max_kbps": port.link.max_kbps,
    })
}

fn port_stats(port: &PortStats, names: &Names) -> Value {
    let EthernetErrors { frame, overrun, crc, collisions } = port.ethernet;
    json!({
        "port": port.port.to_u16(),
        "name": names.port_name(port.port),
        "rx": traffic(port.rx),
        "tx": traffic(port.tx),
        "ethernet_errors": {"frame": frame, "overrun": overrun, "crc": crc, "collisions": collisions},
        "duration": port.duration.map(|duration| duration.as_secs_f64()),
        "custom": Value::from_iter(port.custom.iter().cloned()),
    })
}

fn traffic(Traffic { packets, bytes, dropped, errors }: Traffic) -> Value {
    json!({"packets": packets, "bytes": bytes, "dropped": dropped, "errors": errors})
}

fn group(group: &Group, names: &Names) -> Value {
    let bucket = |bucket: &Bucket| {
        json!({
            "id": bucket.id,
            "weight": bucket.weight,
            "watch_port": bucket.watch_port.map(OfPort::to_u16),
            "watch_group": bucket.watch_group.map(|group| group.0),
            "actions": actions(&bucket.actions, names),
        })
    };
    json!({
        "id": group.id.0,
        "type": group.kind.name(),
        "selection": selection(&group.selection),
        "buckets": Value::from_iter(group.buckets.iter().map(bucket)),
    })
}

fn selection(selection: &Selection) -> Value {
    match selection {
        Selection::Default => Value::Null,
        Selection::DpHash { parameter } => {
            json!({"method": "dp_hash", "parameter": format!("{parameter:#x}")})
        }
        Selection::Hash { basis, fields } => {
            let masks =
                fields.iter().map(|(field, mask)| (field.to_string(), format!("{mask:#x}")));
            let fields = Value::from_iter(masks);
            json!({"method": "hash", "parameter": format!("{basis:#x}"), "fields": fields})
        }
    }
}

fn actions(actions: &[Action], names: &Names) -> Vec<String> {
    actions.iter().map(|action| action.display(names).to_string()).collect()
}

fn flag_names(flags: &impl Flags) -> Vec<String> {
    flags.iter_names().map(|(name, _)| name.to_lowercase()).collect()
}
