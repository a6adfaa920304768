//! The lines that `vswitchctl show` adds to the database's own.

use std::net::SocketAddr;

use vswitch_config::{Bridge, Discipline, Limit, Port};
use vswitch_ofproto::Switch;
use vswitch_protocols::{bond, spanning_tree};
use vswitch_report::Remark;

use super::link_protocols::columns::stp_id;
use super::{Reconciler, Wanted};

pub(super) fn warnings(wanted: &Wanted) -> Vec<Remark> {
    let refused = wanted.refused.iter().map(|(bridge, why)| ("Bridge", &*bridge.name, &**why));
    let bridges = wanted.config.bridges.iter();
    let mistyped =
        bridges.filter_map(|it| Some(("Bridge", &*it.name, &**wanted.mistyped.get(&it.uuid)?)));
    let all = wanted.config.warnings().chain(refused).chain(mistyped);
    all.map(|(table, name, text)| Remark::new(table, name, Remark::WARNING, text.to_owned()))
        .collect()
}

impl Reconciler {
    pub fn remarks(&self) -> Vec<Remark> {
        let (links, mut all) = (self.switch.link_protocol_status(), Vec::new());
        for bridge in &self.wanted.config.bridges {
            let tree = bridge.spanning_tree.map(|it| it.name()).zip(links.trees.get(&bridge.name));
            let mut of_bridge =
                |topic, text| all.push(Remark::new("Bridge", &bridge.name, topic, text));
            tree.into_iter().for_each(|(protocol, tree)| of_bridge(protocol, describe_tree(tree)));
            describe_snooping(&self.switch, bridge)
                .into_iter()
                .for_each(|it| of_bridge("mcast_snooping", it));
            describe_export(bridge).for_each(|(topic, text)| of_bridge(topic, text));

            for port in &bridge.ports {
                let part = tree.and_then(|(protocol, tree)| {
                    let only = port.interfaces.first()?;
                    let (role, state) =
                        tree.words_for(tree.ports.iter().find(|it| it.spec.link == only.name)?);
                    Some((protocol, format!("{role}, {state}").to_lowercase()))
                });
                let bond = links.bonds.get(&port.name).map(|it| ("bond", describe_bond(port, it)));
                let lines =
                    part.into_iter().chain(bond).chain(describe_qos(port).map(|it| ("qos", it)));
                all.extend(lines.map(|(topic, text)| Remark::new("Port", &port.name, topic, text)));
                for interface in &port.interfaces {
                    let limits =
                        [(interface.policing.bits, "bit"), (interface.policing.packets, "packet")];
                    let rates = limits
                        .into_iter()
                        .filter_map(|(limit, unit)| Some(rate(limit?.per_second, unit)));
                    all.extend(rates.map(|text| {
                        Remark::new("Interface", &interface.name, "ingress_policing", text)
                    }));
                }
            }
        }
        all.extend(self.warnings.lock().iter().cloned());
        all
    }
}

fn describe_tree(tree: &spanning_tree::Status) -> String {
    let (root, cost) = (stp_id(tree.root.root), tree.root.cost);
    match tree.root_port() {
        Some(port) => format!("the root is {root}, by {} at cost {cost}", port.spec.link),
        None => format!("this bridge is the root, {root}"),
    }
}

fn describe_snooping(switch: &Switch, bridge: &Bridge) -> Option<String> {
    let listeners = switch.multicast_listeners(&bridge.name).ok()??;
    let routers = listeners.iter().filter(|(it, _)| it.audience.1.is_none()).count();
    Some(format!("{} memberships, {routers} router ports", listeners.len() - routers))
}

fn describe_export(bridge: &Bridge) -> impl Iterator<Item = (&'static str, String)> {
    let to = |what: String, targets: &[SocketAddr]| {
        format!(
            "{what} to [{}]",
            Vec::from_iter(targets.iter().map(ToString::to_string)).join(", ")
        )
    };
    let export = &bridge.export;
    let sflow = export
        .sflow
        .iter()
        .map(move |it| ("sflow", to(format!("1 in {}", it.sampling), &it.targets)));
    let ipfix = export
        .ipfix
        .iter()
        .map(move |it| ("ipfix", to(format!("1 in {}", it.sampling), &it.targets)));
    let netflow =
        export.netflow.iter().map(move |it| ("netflow", to("every flow".into(), &it.targets)));
    let sets = export.collector_sets.iter();
    let sets = sets.map(move |(id, it)| ("ipfix", to(format!("collector set {id}"), &it.targets)));
    sflow.chain(netflow).chain(ipfix).chain(sets)
}

fn describe_bond(port: &Port, bond: &bond::Status) -> String {
    let enabled = bond.members.iter().filter(|member| member.is_enabled).count();
    let (mode, lacp, members) = (port.bond.mode, bond.lacp_state(), port.interfaces.len());
    format!("{mode}, LACP {lacp}, {enabled} of {members} members enabled")
}

fn describe_qos(port: &Port) -> Option<String> {
    let qos = port.qos.as_ref()?;
    match qos.discipline {
        Discipline::Untouched => None,
        Discipline::Htb { max_rate } => {
            let limit = max_rate.map_or("the link's speed".to_owned(), |it| rate(it, "bit"));
            Some(format!("linux-htb at {limit}, {} queues", qos.queues.len()))
        }
        Discipline::Policer(Limit { per_second, .. }) => {
            Some(format!("egress-policer at {}", rate(per_second * 8, "bit")))
        }
    }
}

fn rate(per_second: u64, unit: &str) -> String {
    let mut scales = [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter();
    let (scale, prefix) = scales.find(|it| per_second as f64 >= it.0).unwrap_or((1.0, ""));
    format!("{} {prefix}{unit}/s", per_second as f64 / scale)
}
