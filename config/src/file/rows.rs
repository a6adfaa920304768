//! From the keys of the file to the rows that they ask for, checking what involves several keys.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Display;

use toml::Spanned;
use vswitch_ovsdb::{Atom, Datum};

use super::Fault;
use super::syntax::{self, Name, Scalar};
use crate::keyword::InterfaceType;
use crate::state::{InterfaceKind, Keys};
use crate::{DATABASE, typo, value};

/// A row that the file asks for.
#[derive(Debug)]
pub(super) struct Wanted {
    pub table: &'static str,
    /// Its `name`, or its `target`.
    pub name: String,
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
        let (settings, port_lists, children) = Default::default();
        Self { table, name: name.to_owned(), at, settings, port_lists, children }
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
        ports.flat_map(|port| std::iter::once(port).chain(&port.children))
    }

    fn set(&mut self, column: &str, value: Option<impl Into<Datum>>) {
        self.settings.extend(value.map(|value| (column.to_owned(), value.into())));
    }

    fn set_list<T: Copy + Into<Atom>>(&mut self, column: &str, values: &Option<Vec<T>>) {
        self.set(column, values.as_ref().map(|values| Datum::set(values.iter().copied())));
    }

    fn set_other(&mut self, key: &str, value: Option<impl Display>) {
        self.set(&format!("other_config:{key}"), value.map(|value| value.to_string()));
    }
}

fn fault<T>(place: &Spanned<T>, message: impl Display) -> Fault {
    Fault { at: place.span().start, message: message.to_string() }
}

/// The text of a value in lower case, if `check` accepts it.
fn checked<T>(
    value: &Option<Spanned<String>>,
    check: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<String>, Fault> {
    let Some(value) = value else { return Ok(None) };
    let text = value.get_ref().to_ascii_lowercase();
    check(&text)
        .map_err(|expected| fault(value, format!("{expected}, found {:?}", value.get_ref())))?;
    Ok(Some(text))
}

pub(super) fn of_file(file: &syntax::File) -> Result<Wanted, Fault> {
    let mut root = Wanted::new(DATABASE, "", 0);
    root.set_other("pmd-cpu-mask", checked(&file.switch.pmd_cpu_mask, value::cpu_mask)?);
    root.set_other("pmd-sleep-max", file.switch.pmd_sleep_max.map(|it| it.0));
    root.set_other("vlan-limit", file.switch.vlan_limit.map(|it| it.0));
    root.set_other("flow-limit", file.switch.flow_limit.map(|it| it.0));
    root.set_other("stats-update-interval", file.switch.stats_update_interval.map(|it| it.0));
    root.set_other("kernel-conntrack-mirror", file.switch.kernel_conntrack_mirror);
    root.set_other("shortcut", file.switch.shortcut);
    root.children =
        file.bridge.iter().map(|(name, it)| bridge(name, it)).collect::<Result<_, _>>()?;
    root.children.extend(targets("Manager", &file.switch.managers)?);
    root.children.extend(file.ssl.as_ref().map(ssl).transpose()?);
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
    let mut row = Wanted::named("Bridge", name)?;
    row.set("fail_mode", bridge.fail_mode);
    row.set("datapath_type", checked(&bridge.datapath_type, check_datapath_type)?);
    row.set_list("protocols", &bridge.protocols);
    row.set_list("flood_vlans", &bridge.flood_vlans);
    row.set_other("datapath-id", bridge.datapath_id.as_ref().map(datapath_id).transpose()?);
    row.set_other("hwaddr", checked(&bridge.hwaddr, value::mac)?);
    row.set_other("mac-aging-time", bridge.mac_aging_time.map(|it| it.0));
    row.set_other("mac-table-size", bridge.mac_table_size.map(|it| it.0));
    row.set_other("forward-bpdu", bridge.forward_bpdu);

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
    row.children.extend(targets("Controller", &bridge.controllers)?);
    Ok(row)
}

fn check_datapath_type(text: &str) -> Result<(), String> {
    let known = matches!(text, "" | "system" | "netdev" | "dummy");
    known.then_some(()).ok_or_else(|| "expected one of system, netdev, dummy".to_owned())
}

fn datapath_id(id: &Spanned<Scalar>) -> Result<String, Fault> {
    let text = match id.get_ref() {
        Scalar::Number(number) => format!("{number:#x}"),
        other => other.to_string(),
    };
    value::datapath_id(&text).map(|id| format!("{id:016x}")).map_err(|why| fault(id, why))
}

fn targets(table: &'static str, targets: &[Name]) -> Result<Vec<Wanted>, Fault> {
    let mut seen = HashSet::new();
    let row = |target: &Name| {
        let name =
            value::parse_controller_target(target.get_ref()).map_err(|why| fault(target, why))?;
        if !seen.insert(name.clone()) {
            return Err(fault(target, format!("this {} is named twice", table.to_lowercase())));
        }
        Ok(Wanted { name, ..Wanted::named(table, target)? })
    };
    targets.iter().map(row).collect()
}

fn ssl(ssl: &syntax::Ssl) -> Result<Wanted, Fault> {
    let mut row = Wanted::new("SSL", "", 0);
    for (column, path) in [
        ("private_key", &ssl.private_key),
        ("certificate", &ssl.certificate),
        ("ca_cert", &ssl.ca_cert),
    ] {
        // The daemon opens these paths, and cannot resolve them relative to this file.
        if !path.get_ref().starts_with('/') || path.get_ref().contains(char::is_control) {
            return Err(fault(path, "expected an absolute path"));
        }
        row.set(column, Some(path.get_ref().as_str()));
    }
    Ok(row)
}

fn port(name: &Name, port: &syntax::Port, is_local: bool) -> Result<Wanted, Fault> {
    let mut row = Wanted::named("Port", name)?;
    row.set("tag", port.tag);
    row.set("vlan_mode", port.vlan_mode);
    row.set("protected", port.protected);
    row.set_list("trunks", &port.trunks);
    row.set_list("cvlans", &port.cvlans);
    row.set_other("priority-tags", port.priority_tags);
    row.set_other("bond-primary", port.bond_primary.as_ref());

    let kind = port.r#type.or(is_local.then_some(InterfaceType::Internal));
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
    Ok(row)
}

fn interface(
    name: &Name,
    kind: Option<InterfaceType>,
    port: &syntax::Port,
) -> Result<Wanted, Fault> {
    let mut row = Wanted::named("Interface", name)?;
    row.set("type", kind);
    row.set("ofport_request", port.ofport.as_ref().map(|it| *it.get_ref()));
    row.set("mtu_request", port.mtu);
    row.set("mac", checked(&port.mac, value::mac)?);

    let (kind, given) = (kind.unwrap_or(InterfaceType::System), port.options());
    let is_tunnel = matches!(kind, InterfaceType::Geneve | InterfaceType::Vxlan);
    let spell = |text: String| if is_tunnel { text.to_ascii_lowercase() } else { text };
    let texts: Vec<_> = given.iter().map(|(&key, value)| (key, spell(value.to_string()))).collect();
    let mut options = Keys::new(texts.iter().map(|(key, text)| (*key, text.as_str())));
    InterfaceKind::parse(kind, &mut options).map_err(|bad| Fault {
        at: given.get(bad.key).map_or(row.at, |value| value.span().start),
        message: bad.fault,
    })?;
    if let Some(key) = options.unread.keys().next() {
        return Err(fault(given[key], format!("{key} does not apply to a port of type {kind}")));
    }
    for (key, text) in texts {
        row.set(&format!("options:{key}"), Some(text));
    }
    Ok(row)
}

fn mirror(
    name: &Name,
    mirror: &syntax::Mirror,
    known_ports: &BTreeSet<&str>,
) -> Result<Wanted, Fault> {
    if mirror.output_port.is_some() == mirror.output_vlan.is_some() {
        return Err(fault(name, "a mirror needs one of output_port and output_vlan"));
    }
    let mut row = Wanted::named("Mirror", name)?;
    row.set("select_all", mirror.select_all);
    row.set("output_vlan", mirror.output_vlan);
    row.set("snaplen", mirror.snaplen);
    row.set_list("select_vlan", &mirror.select_vlan);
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
