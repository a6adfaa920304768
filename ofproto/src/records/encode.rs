//! From the running switch to its records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use serde::{Serialize, Serializer};
use vswitch_dataplane::{Dataplane, Tally};
use vswitch_openflow::message::{
    Change, Group, GroupMod, MeterMod, Request, Selection, TlvMapping,
};
use vswitch_openflow::{Match, OfPort};
use vswitch_packet::{Mac, Time};
use vswitch_pipeline::model::{
    Attendance, Bridge, Interface, MacTable, MulticastTable, Neighbour, NeighbourKey, Readiness,
    Route, Routing, Station,
};
use vswitch_pipeline::{BridgeId, Controllers, FailMode};
use vswitch_tables::groups::GroupEntry;
use vswitch_tables::meters::MeterEntry;
use vswitch_tables::rule::Rule;
use vswitch_tables::tlv::TlvTable;

use super::format;
use super::wire::{self, Owner};

pub fn clock(now: Time) -> format::Clock {
    let date = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or(Duration::ZERO);
    format::Clock { date: date.as_millis() as u64, reading: now.0 }
}

pub fn routing(routing: &Routing) -> (Vec<(String, format::Network)>, Vec<format::Route>) {
    let network = |network: IpNet| (network.addr(), network.prefix_len());
    let addresses = routing.addresses.iter().map(|it| (it.device.clone(), network(it.network)));
    let routes = routing.routes.iter().cloned().map(|route| {
        let Route { destination, device, gateway, source, metric } = route;
        format::Route { destination: network(destination), device, gateway, source, metric }
    });
    (addresses.collect(), routes.collect())
}

pub fn bridge(dataplane: &Dataplane, bridge: &Bridge) -> format::Bridge {
    let tables = bridge.tables.flows.iter().map(|(id, table)| format::Table {
        id: id.0,
        name: table.name.clone(),
        evicts: table.config.eviction,
        matched: traffic(table.matched.tally()),
        missed: traffic(table.missed.tally()),
    });
    let is_touched = |it: &format::Table| {
        !it.name.is_empty() || it.evicts || [it.matched, it.missed] != [(0, 0); 2]
    };
    let mirrors = bridge.spec.mirrors.iter().zip(&bridge.mirrored);
    let details = format::Details {
        is_secure: bridge.spec.fail_mode == FailMode::Secure,
        has_controllers: bridge.spec.controllers != Controllers::None,
        has_forwarded: bridge.readiness != Readiness::AwaitingFlows,
        fragments: bridge.fragments as u8,
        interfaces: bridge.ports.interfaces().map(|it| interface(dataplane, bridge, it)).collect(),
        tables: tables.filter(is_touched).collect(),
        mirrors: mirrors.map(|(it, copied)| (it.name.clone(), traffic(copied.tally()))).collect(),
    };
    format::Bridge {
        name: bridge.spec.name.clone(),
        pipeline: bridge.tables.id.0,
        has_failed_open: bridge.has_failed_open(),
        details,
    }
}

pub fn table_modes(bridge: &Bridge) -> format::TableModes {
    let tables = bridge.tables.flows.iter().map(|(id, table)| format::TableMode {
        id: id.0,
        miss: table.miss as u8,
        vacancy: table.config.vacancy.map(|it| (it.down, it.up)),
        is_running_out: table.is_running_out,
    });
    let tables = tables.filter(|it| it.miss != 0 || it.vacancy.is_some()).collect();
    format::TableModes { name: bridge.spec.name.clone(), tables }
}

/// `None` if no bond balances.
pub fn balances(bridge: &Bridge) -> Option<format::Balances> {
    let balances = bridge.ports.ports().filter_map(|port| port.balance.as_ref());
    let bonds = balances.map(|it| it.members().iter().map(|member| member.to_u16()).collect());
    let record = format::Balances { name: bridge.spec.name.clone(), bonds: bonds.collect() };
    (!record.bonds.is_empty()).then_some(record)
}

pub fn multicast(name: String, table: &MulticastTable) -> format::Multicast {
    let listener =
        |Attendance { audience: (vlan, group), port, heard }| (vlan, group, port.to_u16(), heard.0);
    format::Multicast { name, listeners: table.attendances().into_iter().map(listener).collect() }
}

pub fn stations(macs: &MacTable, now: Time) -> Vec<format::Station> {
    let station = |Station { port, vlan, mac, age }| {
        let heard = age.map(|age| now.0 - age.as_nanos() as u64);
        format::Station { vlan, mac: mac.0, port: port.to_u16(), heard }
    };
    macs.stations(now).into_iter().map(station).collect()
}

pub fn neighbours(all: &[(NeighbourKey, Neighbour)], bridge: BridgeId) -> Vec<format::Neighbour> {
    let neighbour = |&((owner, address), ref known): &(NeighbourKey, Neighbour)| {
        let (Mac(mac), Time(heard)) = (known.mac, known.last_heard());
        (owner == bridge).then_some(format::Neighbour { address, mac, heard })
    };
    all.iter().filter_map(neighbour).collect()
}

pub fn tlv_table(tlv: &TlvTable) -> Vec<format::TlvMapping> {
    let mapping = |it: TlvMapping| (it.class, it.kind, it.len, it.index as u8);
    tlv.mappings().into_iter().map(mapping).collect()
}

pub fn meter(entry: &MeterEntry) -> format::Meter {
    let (input, dropped) = entry.buckets.statistics();
    format::Meter {
        meter_mod: wire::encode_request(&Request::MeterMod(MeterMod::Add(entry.meter.clone()))),
        created: entry.created.0,
        input: traffic(input),
        dropped_by_band: dropped.into_iter().map(traffic).collect(),
    }
}

pub fn group(entry: &GroupEntry, tlv: &TlvTable) -> format::Group {
    let Group { id, kind, ref selection, ref buckets } = entry.group;
    let selection = (*selection != Selection::Default).then(|| {
        let empty = Group { id, kind, selection: selection.clone(), buckets: Vec::new() };
        wire::encode_request(&Request::Change(Change::Group(GroupMod::Add(empty))))
    });
    let buckets =
        buckets.iter().zip(&entry.bucket_counters).map(|(bucket, counters)| format::Bucket {
            id: bucket.id,
            weight: bucket.weight,
            watch_port: bucket.watch_port.map(OfPort::to_u16),
            watch_group: bucket.watch_group.map(|group| group.0),
            actions: wire::encode_actions(&bucket.actions, Owner::Bucket, tlv),
            traffic: traffic(counters.tally()),
        });
    format::Group {
        id: id.0,
        kind: kind as u8,
        selection,
        created: entry.created.0,
        traffic: traffic(entry.counters.tally()),
        buckets: buckets.collect(),
    }
}

/// Not a match that OpenFlow cannot say, such as of some bits of the IP protocol. Only `learn` makes those.
fn can_be_saved(rule: &Rule, tlv: &TlvTable) -> bool {
    if !rule.is_learned {
        return true;
    }
    let (matches, mut bytes) = (rule.matches.unpack(), Vec::new());
    matches.encode_nxm(&mut bytes);
    Match::decode_nxm(&bytes).is_ok_and(|mut it| tlv.fit(&mut it).is_ok() && it == matches)
}

fn flow(rule: &Rule, tlv: &TlvTable, now: Time) -> format::NumberedFlow {
    let (flow, mut matches) = (rule.stats(now), Vec::with_capacity(64));
    flow.matches.encode_nxm(&mut matches);
    let flow = format::Flow {
        table: flow.table.0,
        priority: flow.priority,
        matches,
        instructions: wire::encode_actions(&flow.actions, Owner::Flow(&flow.matches), tlv),
        cookie: flow.cookie,
        idle_timeout: flow.idle_timeout,
        hard_timeout: flow.hard_timeout,
        importance: flow.importance,
        flags: flow.flags.bits(),
        created: rule.created.0,
        idle_age: flow.idle_age.unwrap_or(0),
        hard_age: flow.hard_age.unwrap_or(0),
        traffic: (flow.counts.packets, flow.counts.bytes),
    };
    format::NumberedFlow { number: rule.serial, is_learned: rule.is_learned, flow }
}

pub fn flows(rules: &[Arc<Rule>], tlv: &TlvTable, now: Time) -> Vec<format::NumberedFlow> {
    rules.iter().filter(|it| can_be_saved(it, tlv)).map(|it| flow(it, tlv, now)).collect()
}

/// The same as [`flows`], but each record is made as it is written, so a large bundle's are never all held.
pub fn lazy_flows(mut rules: Vec<Arc<Rule>>, tlv: TlvTable, now: Time) -> impl Serialize {
    struct Flows(Vec<Arc<Rule>>, TlvTable, Time);

    impl Serialize for Flows {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let Self(rules, tlv, now) = self;
            serializer.collect_seq(rules.iter().map(|rule| flow(rule, tlv, *now)))
        }
    }

    rules.retain(|rule| can_be_saved(rule, &tlv));
    Flows(rules, tlv, now)
}

/// `None` if no rule has one.
pub fn authors(pipeline: u64, rules: &[Arc<Rule>]) -> Option<format::Authors> {
    let mut flows = BTreeMap::<&str, Vec<u64>>::new();
    for (author, number) in rules.iter().filter_map(|it| Some((it.author.as_ref()?, it.serial))) {
        flows.entry(&author.0).or_default().push(number);
    }
    let flows = Vec::from_iter(flows.into_iter().map(|(client, it)| (client.to_owned(), it)));
    (!flows.is_empty()).then_some(format::Authors { pipeline, flows })
}

fn interface(dataplane: &Dataplane, bridge: &Bridge, interface: &Interface) -> format::Interface {
    let number = interface.spec.number;
    let [received, sent] = match interface.device().and_then(|it| dataplane.port(it)) {
        Some(port) => [port.received.get(), port.sent.get()],
        None => [interface.received.tally(), interface.sent.tally()],
    };
    format::Interface {
        name: interface.spec.name.clone(),
        number: number.to_u16(),
        config: interface.config.bits(),
        is_active: bridge.ports.port_of(number).is_some_and(|it| it.active == Some(number)),
        added: interface.added.0,
        received: traffic(received),
        sent: traffic(sent),
    }
}

fn traffic(Tally { packets, bytes }: Tally) -> format::Traffic {
    (packets, bytes)
}
