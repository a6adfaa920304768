//! From the keys of the file to the rows that they ask for, checking what involves several keys.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Display;

use toml::Spanned;
use vswitch_ovsdb::{Atom, Datum};

use super::Fault;
use super::draft::{OWNER, SETTINGS};
use super::keys::Given;
use super::syntax::{self, Name};
use crate::keyword::{FailMode, InterfaceType, QosType};
use crate::state::{InterfaceKind, Keys, MAX_QUEUE};
use crate::{DATABASE, typo, value};

/// The datapath that holds the zones of a file.
pub(super) const DATAPATH: &str = "system";

/// A row that the file asks for.
#[derive(Debug)]
pub(super) struct Wanted {
    pub table: &'static str,
    /// Its `name`, or its `target`.
    pub name: String,
    /// What leads to it, if its parent holds it in a map.
    pub key: Option<Atom>,
    /// Where the file names it.
    pub at: usize,
    /// By `column`, or by `column:key` for a key of a map.
    pub settings: BTreeMap<String, Datum>,
    /// A mirror's columns, with the names of the ports that they refer to.
    pub port_lists: Vec<(&'static str, Vec<String>)>,
    pub children: Vec<Wanted>,
}

impl Wanted {
    fn new(table: &'static str, name: &str, at: usize) -> Self {
        let (key, settings, port_lists, children) = Default::default();
        Self { table, name: name.to_owned(), key, at, settings, port_lists, children }
    }

    fn named(table: &'static str, name: &Name) -> Result<Self, Fault> {
        let text = name.get_ref();
        if text.is_empty() || text.contains(char::is_control) {
            return Err(fault(name, "a name may not be empty or contain control characters"));
        }
        Ok(Self::new(table, text, name.span().start))
    }

    /// Of the root: the ports of all bridges, each followed by its interfaces.
    pub fn ports_and_interfaces(&self) -> impl Iterator<Item = &Self> {
        let ports =
            self.children.iter().flat_map(|it| &it.children).filter(|it| it.table == "Port");
        ports.flat_map(|port| {
            std::iter::once(port).chain(port.children.iter().filter(|it| it.table == "Interface"))
        })
    }

    fn with(mut self, given: Vec<Given>) -> Self {
        self.settings.extend(given.into_iter().map(|it| (it.setting.to_owned(), it.datum)));
        self
    }

    fn with_ids(mut self, ids: &syntax::Ids) -> Result<Self, Fault> {
        for (key, value) in ids {
            let name = key.get_ref().as_str();
            // The row's record of what a file gave has blanks between the keys.
            if ["", OWNER, SETTINGS].contains(&name) || name.contains(char::is_whitespace) {
                return Err(fault(
                    key,
                    "a key of external_ids may not be empty, reserved, or have blanks",
                ));
            }
            self.settings.insert(format!("external_ids:{name}"), value.into());
        }
        Ok(self)
    }

    /// One that is known by its parent alone, and must have the `required` settings.
    fn only_child(
        table: &'static str,
        given: Vec<Given>,
        required: &[&str],
        at: usize,
    ) -> Result<Self, Fault> {
        let row = Self::new(table, "", given.first().map_or(at, |first| first.at)).with(given);
        let is_missing = |setting: &&&str| row.settings.get(**setting).is_none_or(Datum::is_empty);
        match required.iter().find(is_missing).and_then(|setting| syntax::key_for(table, setting)) {
            Some(key) => Err(Fault {
                at: row.at,
                message: format!("missing field `{}` for {table}", key.name),
            }),
            None => Ok(row),
        }
    }

    /// One that its parent holds under a number, which must be written in one way only.
    fn numbered(table: &'static str, name: &Name, max: u32) -> Result<Self, Fault> {
        let number = name
            .get_ref()
            .parse()
            .ok()
            .filter(|it: &u32| *it <= max && it.to_string() == *name.get_ref());
        let number =
            number.ok_or_else(|| fault(name, format!("expected a number from 0 to {max}")))?;
        Ok(Self { key: Some(number.into()), ..Self::new(table, "", name.span().start) })
    }
}

fn fault<T>(place: &Spanned<T>, message: impl Display) -> Fault {
    Fault { at: place.span().start, message: message.to_string() }
}

pub(super) fn of_file(file: &syntax::File) -> Result<Wanted, Fault> {
    let mut root = Wanted::new(DATABASE, "", 0)
        .with(file.switch.given())
        .with_ids(&file.switch.external_ids)?;
    root.children =
        file.bridge.iter().map(|(name, it)| bridge(name, it)).collect::<Result<_, _>>()?;
    root.children.extend(targets(
        "Manager",
        &file.switch.managers,
        &file.switch.given_to_managers(),
    )?);
    root.children.extend(file.ssl.as_ref().map(ssl).transpose()?);
    root.children.extend(datapath(&file.zone)?);
    check_unique_names(&root)?;
    Ok(root)
}

/// Ports share one namespace across all bridges, and so do interfaces.
fn check_unique_names(root: &Wanted) -> Result<(), Fault> {
    let mut seen = HashMap::new();
    for row in root.ports_and_interfaces() {
        if let Some(other) = seen.insert((row.table, &row.name), row.at) {
            let message = format!("{} {} is named twice", row.table.to_lowercase(), row.name);
            return Err(Fault { at: row.at.max(other), message });
        }
    }
    Ok(())
}

fn bridge(name: &Name, bridge: &syntax::Bridge) -> Result<Wanted, Fault> {
    value::check_bridge_name(name.get_ref()).map_err(|why| fault(name, why))?;
    let mut row =
        Wanted::named("Bridge", name)?.with(bridge.given()).with_ids(&bridge.external_ids)?;
    // Or it would be a learning switch until its flows are loaded.
    if bridge.flows.is_some() {
        row.settings.entry("fail_mode".to_owned()).or_insert(Atom::from(FailMode::Secure).into());
    }
    if !bridge.port.contains_key(name) {
        row.children.push(port(name, &syntax::Port::default(), true)?);
    }
    let mut ofports = HashSet::new();
    for (port_name, settings) in &bridge.port {
        if let Some(ofport) = settings.ofport.as_ref().filter(|it| !ofports.insert(it.get_ref().0))
        {
            return Err(fault(ofport, format!("another port of {name} has this ofport")));
        }
        row.children.push(port(port_name, settings, port_name == name)?);
    }
    for (mirror_name, settings) in &bridge.mirror {
        let ports = bridge.port.keys().chain([name]).map(|port| port.get_ref().as_str());
        row.children.push(mirror(mirror_name, settings, &ports.collect())?);
    }
    row.children.extend(targets(
        "Controller",
        &bridge.controllers,
        &bridge.given_to_controllers(),
    )?);
    for (table, given) in [
        ("sFlow", bridge.sflow.as_ref().map(syntax::Sflow::given)),
        ("NetFlow", bridge.netflow.as_ref().map(syntax::Netflow::given)),
        ("IPFIX", bridge.ipfix.as_ref().map(syntax::Ipfix::given)),
    ] {
        row.children.extend(
            given.map(|it| Wanted::only_child(table, it, &["targets"], row.at)).transpose()?,
        );
    }
    Ok(row)
}

fn datapath(zones: &BTreeMap<Name, syntax::Zone>) -> Result<Option<Wanted>, Fault> {
    let mut row = Wanted { key: Some(DATAPATH.into()), ..Wanted::new("Datapath", "", 0) };
    for (number, timeouts) in zones {
        let zone = Wanted::numbered("CT_Zone", number, u16::MAX.into())?;
        let policy = Wanted::new("CT_Timeout_Policy", "", zone.at).with(timeouts.given());
        row.children.push(Wanted { children: vec![policy], ..zone });
    }
    Ok((!zones.is_empty()).then_some(row))
}

fn targets(table: &'static str, targets: &[Name], given: &[Given]) -> Result<Vec<Wanted>, Fault> {
    if let ([], [Given { at, .. }, ..]) = (targets, given) {
        return Err(Fault {
            at: *at,
            message: format!("this key needs {}s", table.to_lowercase()),
        });
    }
    let mut seen = HashSet::new();
    let row = |target: &Name| {
        let name =
            value::parse_controller_target(target.get_ref()).map_err(|why| fault(target, why))?;
        if !seen.insert(name.clone()) {
            return Err(fault(target, format!("this {} is named twice", table.to_lowercase())));
        }
        Ok(Wanted { name, ..Wanted::named(table, target)?.with(given.to_vec()) })
    };
    targets.iter().map(row).collect()
}

fn ssl(ssl: &Spanned<syntax::Ssl>) -> Result<Wanted, Fault> {
    let (at, required) = (ssl.span().start, ["private_key", "certificate", "ca_cert"]);
    Wanted::only_child("SSL", ssl.get_ref().given(), &required, at)
        .map_err(|fault| Fault { at, ..fault })
}

fn port(name: &Name, port: &syntax::Port, is_local: bool) -> Result<Wanted, Fault> {
    let mut row = Wanted::named("Port", name)?.with(port.given()).with_ids(&port.external_ids)?;
    let kind = port
        .r#type
        .as_ref()
        .map(|it| *it.get_ref())
        .or(is_local.then_some(InterfaceType::Internal));
    if is_local
        && (kind != Some(InterfaceType::Internal) || port.ofport.is_some() || port.bond.is_some())
    {
        return Err(fault(name, "a bridge's local port is internal, and takes no ofport or bond"));
    }
    if let Some(members) = &port.bond
        && (members.len() < 2 || port.ofport.is_some() || port.mac.is_some())
    {
        return Err(fault(name, "a bond has at least two members, and takes no ofport or mac"));
    }
    if let Some(primary) = &port.bond_primary
        && !port.bond.iter().flatten().any(|member| member == primary)
    {
        return Err(fault(primary, "bond_primary must be one of the members in bond"));
    }
    for member in port.bond.as_deref().unwrap_or(std::slice::from_ref(name)) {
        row.children.push(interface(member, kind, port)?);
    }
    row.children.extend(port.qos.as_ref().map(|it| qos(it, row.at)).transpose()?);
    Ok(row)
}

fn qos(qos: &syntax::Qos, at: usize) -> Result<Wanted, Fault> {
    let required: &[_] = match qos.r#type.as_ref().map(Spanned::get_ref) {
        Some(QosType::Policer) => &["other_config:cir", "other_config:cbs"],
        _ => &["type"],
    };
    let mut row = Wanted::only_child("QoS", qos.given(), required, at)?;
    for (number, queue) in &qos.queue {
        row.children.push(Wanted::numbered("Queue", number, MAX_QUEUE)?.with(queue.given()));
    }
    Ok(row)
}

fn interface(
    name: &Name,
    kind: Option<InterfaceType>,
    port: &syntax::Port,
) -> Result<Wanted, Fault> {
    let (mut row, given) = (Wanted::named("Interface", name)?, port.given_to_interfaces());
    row.settings.extend(kind.map(|kind| ("type".to_owned(), kind.into())));
    let options = || given.iter().filter_map(|it| Some((it.setting.strip_prefix("options:")?, it)));
    let place = |key| options().find(|it| it.0 == key).map_or(row.at, |it| it.1.at);
    let mut keys = Keys::new(options().filter_map(|(key, it)| Some((key, it.datum.as_str()?))));
    let kind = kind.unwrap_or(InterfaceType::System);
    InterfaceKind::parse(kind, &mut keys)
        .map_err(|bad| Fault { at: place(bad.key), message: bad.fault })?;
    let applies = |key: &str| key == "n_rxq" && kind == InterfaceType::Afxdp;
    if let Some(key) = keys.unread.keys().find(|key| !applies(key)) {
        return Err(Fault {
            at: place(key),
            message: format!("{key} does not apply to a port of type {kind}"),
        });
    }
    row.with(given).with_ids(&port.interface_external_ids)
}

fn mirror(
    name: &Name,
    mirror: &syntax::Mirror,
    known_ports: &BTreeSet<&str>,
) -> Result<Wanted, Fault> {
    if mirror.output_port.is_some() == mirror.output_vlan.is_some() {
        return Err(fault(name, "a mirror needs one of output_port and output_vlan"));
    }
    let mut row = Wanted::named("Mirror", name)?.with(mirror.given());
    for (column, ports) in [
        ("select_src_port", mirror.select_src_port.as_slice()),
        ("select_dst_port", &mirror.select_dst_port),
        ("output_port", mirror.output_port.as_slice()),
    ] {
        if let Some(port) = ports.iter().find(|port| !known_ports.contains(port.get_ref().as_str()))
        {
            let near = typo::nearest(port.get_ref(), known_ports.iter().copied());
            let hint = near.map(|name| format!("; did you mean {name}?")).unwrap_or_default();
            return Err(fault(port, format!("this file gives the bridge no port {port}{hint}")));
        }
        if !ports.is_empty() {
            row.port_lists.push((column, ports.iter().map(Name::to_string).collect()));
        }
    }
    Ok(row)
}
