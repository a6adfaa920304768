//! Flows and packets in `ovs-ofctl`'s syntax, with the names that their bridge gives things.

use std::collections::HashMap;

use jiff::Timestamp;
use vswitch_openflow::field::Entry;
use vswitch_openflow::{Field, Match, Names, OfPort, TableId, Value, action, layout};
use vswitch_packet::key::{self, eth_type};
use vswitch_packet::{Bits, Time};
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Bridge, FlowLocation, State};
use vswitch_report::history::Origin;
use vswitch_report::trace::Change;
use vswitch_report::{Flow, Location, Table};
use vswitch_tables::pattern;
use vswitch_tables::rule::Rule;
use vswitch_tables::tlv::TlvTable;

/// Turns times on the switch's clock into dates.
#[derive(Clone, Copy)]
pub struct Today {
    reading: Time,
    date: Timestamp,
}

impl Today {
    pub fn new(reading: Time) -> Self {
        Self { reading, date: Timestamp::now() }
    }

    pub fn origin(self, time: Time, client: &str) -> Origin {
        let time = self.date.checked_sub(self.reading - time).unwrap_or_default();
        Origin { time, client: client.to_owned() }
    }
}

/// Gathers each bridge's names once.
pub struct Namer<'a> {
    state: &'a State,
    today: Today,
    names: HashMap<BridgeId, Names>,
}

impl<'a> Namer<'a> {
    pub fn new(state: &'a State, now: Time) -> Self {
        Self { state, today: Today::new(now), names: HashMap::new() }
    }

    pub fn names(&mut self, bridge: &Bridge) -> &Names {
        self.names.entry(bridge.id).or_insert_with(|| {
            let mut names = Names::default();
            let interfaces = bridge.ports.interfaces();
            interfaces.for_each(|own| names.add_port(own.spec.number, &own.spec.name));
            for (id, table) in bridge.tables.flows.iter() {
                names.add_table(id, &bridge.table_features(id, table).name);
            }
            names
        })
    }

    pub fn flow(&mut self, bridge: &Bridge, rule: &Rule) -> Flow {
        let client = rule.author.as_ref().map(|author| author.0.as_str());
        let client = client.or(rule.is_learned.then_some("a learn action"));
        let origin = client.map(|client| self.today.origin(rule.modified.get(), client));
        let names = self.names(bridge);
        Flow {
            priority: rule.priority,
            matches: rule.matches.display(names).to_string(),
            actions: action::display(&rule.actions, names).to_string(),
            cookie: format!("{:#x}", rule.cookie),
            origin,
        }
    }

    /// `None` if the bridge has gone.
    pub fn place(&mut self, location: &FlowLocation) -> Option<Location> {
        let bridge = self.state.bridges.get(&location.bridge)?;
        Some(Location {
            bridge: bridge.spec.name.clone(),
            table: location.table.map(|id| table(bridge, id)),
            flow: location.rule.as_ref().map(|rule| self.flow(bridge, rule)),
        })
    }
}

pub fn table(bridge: &Bridge, id: TableId) -> Table {
    let name = bridge.tables.flows.get(id).map(|table| bridge.table_features(id, table).name);
    Table { id: id.0, name: name.filter(|name| !name.is_empty()) }
}

/// A flow without its tunnel options.
pub fn pipeline_flow(words: &[u64]) -> layout::Flow {
    vswitch_packet::Words(std::array::from_fn(|word| words[word]))
}

/// Every header field that the packet has, and the rest where they are set.
pub fn describe(flow: &layout::Flow, names: &Names) -> String {
    let mut fields = Match::default();
    for (_, bits) in placed_fields().filter(|&(field, bits)| has(flow, field, bits)) {
        fields.set(bits, flow.get(bits), u128::MAX);
    }
    fields.display(names).to_string()
}

/// The fields that differ. Of several that show the same bits, it is the first.
pub fn changes(before: &pattern::Flow, after: &pattern::Flow, tlv: &TlvTable) -> Vec<Change> {
    let mut changes = Vec::new();
    if before == after {
        return changes;
    }
    let (old, new) = (pipeline_flow(&before.0), pipeline_flow(&after.0));
    let mut told = layout::Flow::ZERO;
    for (field, bits) in placed_fields() {
        let untold = (old.get(bits) ^ new.get(bits)) & !told.get(bits);
        if untold != 0 && (has(&old, field, bits) || has(&new, field, bits)) {
            told.set(bits, u128::MAX);
            let values = [old, new].map(|flow| Value::from_u128(flow.get(bits), field.bytes()));
            changes.push(change(field, values));
        }
    }
    for index in tlv.mappings().iter().map(|mapping| mapping.index as u8) {
        let values = tlv.field(index).map(|option| [option.get(before), option.get(after)]);
        let values = values.filter(|[old, new]| old != new);
        changes.extend(values.map(|values| change(Field::TunMetadata(index), values)));
    }
    changes
}

fn change(field: Field, values: [Value; 2]) -> Change {
    let [from, to] =
        values.map(|value| Entry::exact(field, value).display(&Names::default()).to_string());
    Change { field: field.to_string(), from, to }
}

fn placed_fields() -> impl Iterator<Item = (Field, Bits)> {
    Field::all().filter_map(|field| Some((field, field.bits()?)))
}

/// Whether the field is worth showing, and the usual name for its `bits`.
fn has(flow: &layout::Flow, field: Field, bits: Bits) -> bool {
    match field {
        Field::InPortOxm | Field::VlanTci => true,
        Field::InPort | Field::DlVlan | Field::DlVlanPcp | Field::VlanVid | Field::VlanPcp => false,
        Field::Xreg(_) | Field::Xxreg(_) => false,
        // These share their bits with the IPv4 ones.
        Field::CtIpv6Src | Field::CtIpv6Dst if flow.get(key::ETH_TYPE) != eth_type::IPV6.into() => {
            false
        }
        Field::ActsetOutput => flow.get(bits) != OfPort::UNSET.0.into(),
        _ if key::HEADER_WORDS.contains(&bits.word()) => {
            field.prerequisite().holds(&mut |bits| flow.get(bits))
        }
        _ => flow.get(bits) != 0,
    }
}
