//! Commands about bonds.

use std::collections::BTreeMap;

use vswitch_config::{self as config, BondMode};
use vswitch_openflow::OfPort;
use vswitch_packet::{Mac, Time};
use vswitch_pipeline::model::{Balance, Port};
use vswitch_pipeline::{self as pipeline, BridgeId, InterfaceSpec};
use vswitch_protocols::{Command as Order, Protocol, bond};

use super::{Command, Context, Followup, Reply, command, parse, say};

pub const COMMANDS: &[Command] = &[
    command("bond/disable-member", "port member", 2..=2, |it, names| enable(it, names, false)),
    command("bond/enable-member", "port member", 2..=2, |it, names| enable(it, names, true)),
    command("bond/hash", "mac [vlan] [basis]", 1..=3, hash),
    command("bond/list", "", 0..=0, list),
    command("bond/migrate", "port hash member", 3..=3, migrate),
    command("bond/set-active-member", "port member", 2..=2, set_active),
    command("bond/show", "[port]", 0..=1, show),
    // OVS still has these older names.
    command("bond/disable-slave", "port member", 2..=2, |it, names| enable(it, names, false)),
    command("bond/enable-slave", "port member", 2..=2, |it, names| enable(it, names, true)),
    command("bond/set-active-slave", "port member", 2..=2, set_active),
];

/// A bond that has at least one member running.
struct Bond {
    settings: config::Bond,
    bridge: BridgeId,
    port: Port,
    status: bond::Status,
}

fn bonds(context: &Context) -> BTreeMap<String, Bond> {
    let ports = context.reconciler.wanted().config.bridges.iter().flat_map(|bridge| &bridge.ports);
    let mut statuses = context.switch.link_protocol_status().bonds;
    let bond = |config: &config::Port| {
        let status = statuses.remove(&config.name)?;
        let (bridge, port) = context.switch.port_with(&status.members.first()?.link)?;
        Some((config.name.clone(), Bond { settings: config.bond.clone(), bridge, port, status }))
    };
    ports.filter(|port| port.interfaces.len() > 1).filter_map(bond).collect()
}

fn bond(context: &Context, name: &str) -> Result<Bond, String> {
    bonds(context).remove(name).ok_or_else(|| "no such bond".to_owned())
}

impl Bond {
    fn members(&self) -> impl Iterator<Item = (&InterfaceSpec, &bond::MemberStatus)> {
        self.port.spec.interfaces.iter().filter_map(|it| Some((it, self.status.member(&it.name)?)))
    }

    /// Its number, if it is enabled.
    fn member(&self, name: &str) -> Result<Option<OfPort>, String> {
        let (spec, status) = self.members().find(|it| it.0.name == name).ok_or("no such member")?;
        Ok(status.is_enabled.then_some(spec.number))
    }

    fn edit(&self, context: &mut Context, edit: impl FnOnce(&mut Port)) {
        context.switch.edit_bond((self.bridge, self.port.id()), edit);
        context.followup = Some(Followup::Reconcile);
    }

    /// The buckets, while it is in a mode that uses them.
    fn balance(&self) -> Option<&Balance> {
        self.port.balance.as_ref().filter(|_| self.port.mode != pipeline::BondMode::ActiveBackup)
    }

    /// Scripts look for OVS's lines, so those about its ways of balancing are there too.
    fn describe(&self, out: &mut String, now: Time) {
        let Self { settings, port, status, .. } = self;
        let splits_connections = port.mode == pipeline::BondMode::BalanceTcp;
        let (recirculates, id) = if splits_connections { ("yes", 0) } else { ("no", -1) };
        say!(out, "---- {} ----\nbond_mode: {}", port.spec.name.escape_debug(), settings.mode);
        say!(out, "bond may use recirculation: {recirculates}, Recirc-ID : {id}");
        say!(out, "bond-hash-basis: {}", settings.hash_basis);
        say!(out, "lb_output action: disabled, bond-id: -1");
        if settings.mode == BondMode::BalanceSlb {
            say!(out, "all members active: {}", settings.all_members_active);
        }
        say!(out, "updelay: {} ms", settings.up_delay.as_millis());
        say!(out, "downdelay: {} ms", settings.down_delay.as_millis());
        let rebalancing = self.balance().zip(settings.rebalance_interval);
        if let Some((balance, interval)) = rebalancing {
            say!(
                out,
                "next rebalance: {} ms",
                (balance.next_rebalance(interval) - now).as_millis()
            );
        }
        say!(out, "lacp_status: {}", status.lacp_state());
        say!(out, "lacp_fallback_ab: {}", settings.lacp.is_some_and(|lacp| lacp.falls_back));
        let primary = settings.primary.as_deref();
        let absence = primary.and_then(|it| self.member(it).err()).map(|why| format!(" ({why})"));
        let primary = primary.unwrap_or("<none>").escape_debug();
        say!(out, "active-backup primary: {primary}{}", absence.unwrap_or_default());
        let active =
            self.members().find(|(spec, it)| port.active == Some(spec.number) && it.is_enabled);
        let (mac, name) = active.map_or((Mac::default(), "none"), |(it, _)| (it.mac, &it.name));
        say!(out, "active member mac: {mac}({})\n", name.escape_debug());

        for (spec, member) in self.members() {
            let (state, delay) =
                if member.is_enabled { ("enabled", "down") } else { ("disabled", "up") };
            say!(out, "member {}: {state}", spec.name.escape_debug());
            if active.is_some_and(|(active, _)| active.number == spec.number) {
                say!(out, "  active member");
            }
            if let Some(end) = member.changes_at {
                say!(out, "  {delay}delay expires in {} ms", (end - now).as_millis());
            }
            say!(out, "  may_enable: {}", member.may_enable);
            let buckets =
                rebalancing.into_iter().flat_map(|(it, _)| it.members().iter().zip(it.loads()));
            for (bucket, (&owner, bytes)) in buckets.enumerate() {
                if owner == spec.number && bytes >= 1024 {
                    say!(out, "  hash {bucket}: {} kB load", bytes / 1024);
                }
            }
            say!(out, "");
        }
    }
}

fn list(context: &mut Context, _: &[&str]) -> Reply {
    let mut out = "bond\ttype\trecircID\tmembers\n".to_owned();
    for (name, bond) in bonds(context) {
        let members: Vec<_> =
            bond.members().map(|it| it.0.name.escape_debug().to_string()).collect();
        say!(out, "{}\t{}\t0\t{}", name.escape_debug(), bond.settings.mode, members.join(", "));
    }
    Ok(out)
}

fn show(context: &mut Context, arguments: &[&str]) -> Reply {
    context.switch.dataplane().sync();
    let shown = match arguments {
        [name] => vec![bond(context, name)?],
        _ => bonds(context).into_values().collect(),
    };
    let mut out = String::new();
    shown.iter().for_each(|bond| bond.describe(&mut out, context.switch.now()));
    Ok(out)
}

fn migrate(context: &mut Context, arguments: &[&str]) -> Reply {
    let bond = bond(context, arguments[0])?;
    if bond.settings.mode != BondMode::BalanceSlb {
        return Err("not an SLB bond".to_owned());
    }
    let of_station = |mac| Balance::bucket_of(mac, 0, bond.settings.hash_basis);
    let bucket = arguments[1].parse().or_else(|_| arguments[1].parse().map(of_station));
    let bucket = bucket.map_err(|_| "bad hash")?;
    let member = bond.member(arguments[2])?.ok_or("cannot migrate to disabled member")?;
    bond.edit(context, |port| port.assign([(bucket, member)]));
    Ok("migrated".to_owned())
}

fn set_active(context: &mut Context, arguments: &[&str]) -> Reply {
    let bond = bond(context, arguments[0])?;
    let member = bond.member(arguments[1])?.ok_or("cannot make disabled member active")?;
    if bond.port.active == Some(member) {
        return Ok("no change".to_owned());
    }
    if let Some(primary) = &bond.port.spec.bond.primary
        && bond.member(primary).is_ok_and(|enabled| enabled.is_some())
    {
        return Err(format!("the primary member {primary:?} is active whenever it is enabled"));
    }
    bond.edit(context, |port| port.active = Some(member));
    Ok("done".to_owned())
}

fn enable(context: &mut Context, arguments: &[&str], is_enabled: bool) -> Reply {
    bond(context, arguments[0])?.member(arguments[1])?;
    let order = Order::SetEnabled(arguments[1], is_enabled);
    context.switch.command_link_protocol(Protocol::Bond, arguments[0], order);
    context.followup = Some(Followup::Reconcile);
    Ok(if is_enabled { "enabled" } else { "disabled" }.to_owned())
}

fn hash(_: &mut Context, arguments: &[&str]) -> Reply {
    let vlan = arguments.get(1).map_or(Ok(0), |text| parse(text, "vlan"))?;
    let basis = arguments.get(2).map_or(Ok(0), |text| parse(text, "basis"))?;
    Ok(Balance::bucket_of(parse(arguments[0], "mac")?, vlan, basis).to_string())
}
