//! All that OpenFlow has put into a bridge, to be put there again, or into another switch.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::{self, Display};

use anyhow::{Result, bail};
use vswitch_openflow::Version::{self, V10, V13};
use vswitch_openflow::message::text::Numbered;
use vswitch_openflow::message::{
    Change, FlowCommand, FlowEncoding, FlowFlags, FlowMod, FormatRequest, Group, GroupMod, Meter,
    MeterMod, Reply, Request, TlvMapping, TlvMod,
};
use vswitch_openflow::text::Names;

use super::connection::Connection;
use super::input::Input;
use super::reply::groups_in;
use super::switch::{NEWEST_FIRST, Switch};
use super::table::key;
use super::{Context, load, table, translate};

/// How many of the things that a switch refuses are named.
const MAX_REPORTED: usize = 10;

pub struct Pipeline {
    pub bridge: String,
    pub tlv_maps: Vec<TlvMapping>,
    pub meters: Vec<Meter>,
    pub groups: Vec<Group>,
    /// In the order in which they are loaded, each with the version that says it exactly.
    flows: Vec<(Version, FlowMod)>,
    newest: Version,
}

impl Pipeline {
    pub fn read(bridge: &str, context: &Context) -> Result<Self> {
        let switch = &Switch::new(bridge, context)?;
        let (flows, versions) = table::exact_flows(switch)?;
        let (newest, mut connection) = (versions[0], switch.connect_in(&NEWEST_FIRST)?);
        let (mut tlv_maps, mut meters) = (Vec::new(), Vec::new());
        let requests = [Request::TlvTable].into_iter();
        for request in requests.chain((newest >= V13).then_some(Request::Meters(None))) {
            for part in connection.ask(&request)?.1 {
                match part {
                    Reply::TlvTable(some) => tlv_maps.extend(some),
                    Reply::Meters(some) => meters.extend(some),
                    _ => {}
                }
            }
        }
        let groups = groups_in(connection.ask(&Request::Groups(None))?.1);
        let mut flows = Vec::from_iter(flows.into_iter().map(|flow| (newest, flow)));
        if newest != V10 && versions.contains(&V10) {
            prefer_openflow_10(&mut flows, switch, newest)?;
        }
        // Table 0 fills last and from the top, so a packet meets either the right flows or none.
        flows.sort_by_key(|(version, it)| (Reverse((it.table(), it.priority)), *version));
        Ok(Self { bridge: bridge.to_owned(), tlv_maps, meters, groups, flows, newest })
    }

    pub fn flow_count(&self) -> usize {
        self.flows.len()
    }

    pub fn tells_meters(&self) -> bool {
        self.newest >= V13
    }

    /// Whether the bridge now has no flow, although this has.
    pub fn is_lost(&self, context: &Context) -> Result<bool> {
        let connection = &mut Switch::new(&self.bridge, context)?.connect_in(&NEWEST_FIRST)?;
        let totals = connection.ask(&Request::Aggregate(Default::default()))?.1;
        Ok(matches!(totals[..], [Reply::Aggregate(ref it)] if it.flows == 0)
            && !self.flows.is_empty())
    }

    /// Takes the place of all that the bridge has. Meanwhile packets may be dropped, but none takes a wrong way.
    pub fn load(&self, context: &Context) -> Result<()> {
        let switch = &Switch::new(&self.bridge, context)?;
        let mut connections = HashMap::new();
        for &version in [self.newest, V10].iter().filter(|&&it| self.speaks(it)) {
            connections.insert(version, connect(switch, version)?);
        }
        let mut send = |version, requests: Vec<Request>| {
            let connection = connections.get_mut(&version).expect("it is spoken");
            let refusals = connection.try_all(requests.iter().cloned())?;
            let lines = refusals.iter().take(MAX_REPORTED).filter_map(|(index, error)| {
                Some(format!(
                    "{}: {error}: {:.300}",
                    self.bridge,
                    requests.get(*index)?.to_string()
                ))
            });
            match refusals.is_empty() {
                true => Ok(()),
                false => bail!(Vec::from_iter(lines).join("\n")),
            }
        };
        send(self.newest, self.groundwork())?;
        for run in self.flows.chunk_by(|one, next| one.0 == next.0) {
            let requests = run.iter().map(|(_, flow)| Request::Change(Change::Flow(flow.clone())));
            send(run[0].0, requests.collect())?;
        }
        Ok(())
    }

    /// Adds the TLV maps, meters and groups to a bridge that has been emptied.
    pub fn load_groundwork(&self, context: &Context) -> Result<()> {
        connect(&Switch::new(&self.bridge, context)?, self.newest)?.order(self.groundwork())
    }

    /// Changes only the flows that differ, so the others keep their counters and authors.
    pub fn restore_flows(&self, context: &Context) -> Result<()> {
        let now = Self::read(&self.bridge, context)?;
        let [wanted, present] = [self, &now]
            .map(|it| HashMap::<_, _>::from_iter(it.flows.iter().map(|it| (key(&it.1), it))));
        let extra = now.flows.iter().filter(|it| !wanted.contains_key(&key(&it.1)));
        let missing = self.flows.iter().filter(|it| present.get(&key(&it.1)) != Some(it));
        let (old, new): (Vec<_>, Vec<_>) = missing.cloned().partition(|it| it.0 != self.newest);
        let deletions = extra.map(|(_, flow)| (self.newest, table::deletion(flow)));
        // Left to itself, a load gives its lines their meaning in OpenFlow 1.0.
        for (protocols, flows) in
            [(Vec::new(), old), (vec![self.newest], new.into_iter().chain(deletions).collect())]
        {
            let mut context = Context::plain(&context.rundir);
            context.options.protocols = protocols;
            let line = |(_, flow)| Numbered { line: Input::NO_LINE, value: Change::Flow(flow) };
            if !flows.is_empty() {
                let (switch, input) =
                    (Switch::new(&self.bridge, &context)?, Input::argument(String::new())?);
                load::apply(&switch, input, flows.into_iter().map(line).collect())?;
            }
        }
        Ok(())
    }

    fn speaks(&self, version: Version) -> bool {
        version == self.newest || self.flows.iter().any(|flow| flow.0 == version)
    }

    /// Empties the bridge, and adds all but the flows.
    fn groundwork(&self) -> Vec<Request> {
        let clear = [
            Change::Flow(FlowMod::new(FlowCommand::Delete)),
            Change::Group(GroupMod::Delete(None)),
        ];
        let mut requests = Vec::from(clear.map(Request::Change));
        requests.extend((self.newest >= V13).then_some(Request::MeterMod(MeterMod::Delete(None))));
        requests.extend([TlvMod::Clear, TlvMod::Add(self.tlv_maps.clone())].map(Request::TlvMod));
        requests.extend(self.meters.iter().cloned().map(MeterMod::Add).map(Request::MeterMod));
        let codec = translate::codec_for(self.newest, [].into_iter());
        let groups = self.groups.iter().cloned().map(GroupMod::Add).map(Change::Group);
        requests.extend(groups.flat_map(|it| translate::fit(it, &codec)).map(Request::Change));
        requests
    }
}

fn connect(switch: &Switch, version: Version) -> Result<Connection> {
    let mut connection = switch.connect_in(&[version])?;
    if version == V10 {
        connection.set_dialect(FormatRequest::FlowFormat(FlowEncoding::Nxm))?;
        connection.set_dialect(FormatRequest::FlowModTableId(true))?;
    }
    Ok(connection)
}

/// Some actions of OpenFlow 1.0 mean more than a later version can say: `mod_vlan_vid` adds a tag only
/// to a frame that has none. A flow that came in 1.0 has `reset_counts`, and goes back in 1.0.
fn prefer_openflow_10(
    flows: &mut [(Version, FlowMod)],
    switch: &Switch,
    newest: Version,
) -> Result<()> {
    let dump = table::flows(&mut switch.connect_in(&[V10])?)?;
    let twins: HashMap<_, _> = dump.iter().map(table::addition).map(|it| (key(&it), it)).collect();
    let text =
        |actions: &[_]| vswitch_openflow::action::display(actions, &Names::default()).to_string();
    for (version, flow) in flows {
        let is_old = flow.flags.contains(FlowFlags::RESET_COUNTS) && flow.importance == 0;
        let Some(twin) = twins.get(&key(flow)).filter(|_| is_old) else { continue };
        if translate::respelled(twin, &twin.actions, newest)
            .is_some_and(|it| text(&it) == text(&flow.actions))
        {
            (*version, flow.actions) = (V10, twin.actions.clone());
        }
    }
    Ok(())
}

/// A line for each thing, after the command that adds it.
impl Display for Pipeline {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (bridge, names) = (&self.bridge, &Names::default());
        self.tlv_maps.iter().try_for_each(|it| writeln!(out, "add-tlv-map {bridge} {it}"))?;
        self.meters.iter().try_for_each(|it| writeln!(out, "add-meter {bridge} {it}"))?;
        for group in &self.groups {
            writeln!(out, "add-group {bridge} {}", group.display(names, self.newest))?;
        }
        self.flows
            .iter()
            .try_for_each(|it| writeln!(out, "add-flow {bridge} {}", it.1.display(names)))
    }
}
