//! What would not carry over.

use anyhow::Result;
use vswitch_config::{Config, InterfaceKind};

use super::inventory::{Inventory, ofport};
use super::service::Service;
use super::trial;
use crate::ofctl::Pipeline;

/// What would leave a bridge without some of its flows, or the host without a switch.
pub fn forbidding(inventory: &Inventory, to: Service) -> Result<Vec<String>> {
    if !to.is_installed() {
        return Ok(vec![format!("systemd has no {}.service; install the package", to.unit())]);
    }
    let mut all = inventory.unreadable.clone();
    if Config::read(&inventory.db).flow_restore_wait {
        all.push("flow-restore-wait is set, so the flows may be only half loaded".to_owned());
    }
    if to == Service::Vswitch {
        all.extend(trial::refusals(&inventory.pipelines)?);
    }
    Ok(all)
}

pub fn losses(inventory: &Inventory, to: Service) -> Vec<String> {
    let (config, mut all) = (Config::read(&inventory.db), inventory.addressing.losses.clone());
    all.extend(
        lost_interfaces(inventory, to)
            .into_iter()
            .map(|(name, why)| format!("interface {name}: {why}")),
    );
    if to == Service::Vswitch {
        let ignored = config.warnings().map(|(table, name, text)| match name {
            "" => text.to_owned(),
            _ => format!("{} {name}: {text}", table.to_lowercase()),
        });
        all.extend(ignored);
    }
    all
}

/// Those that work now and would not open, each with the reason.
pub fn lost_interfaces(inventory: &Inventory, to: Service) -> Vec<(String, String)> {
    let config = Config::read(&inventory.db);
    let interfaces =
        config.bridges.into_iter().flat_map(|it| it.ports).flat_map(|it| it.interfaces);
    let working =
        interfaces.filter(|it| inventory.db.row("Interface", it.uuid).and_then(ofport).is_some());
    let lost = working.filter_map(|it| match (it.kind, to) {
        (Err(why), Service::Vswitch) => Some((it.name, why)),
        (
            Ok(
                InterfaceKind::Afxdp
                | InterfaceKind::VhostServer
                | InterfaceKind::VhostClient { .. },
            ),
            Service::Ovs,
        ) => Some((
            it.name,
            "Open vSwitch has this type only in a special build, on a netdev bridge".to_owned(),
        )),
        _ => None,
    });
    lost.collect()
}

pub fn notes(inventory: &Inventory, to: Service) -> Vec<String> {
    let Inventory { addressing, db, pipelines, .. } = inventory;
    let notes = [
        (
            true,
            "Nothing is forwarded for a few seconds. Tracked connections, learned addresses and counters start afresh.",
        ),
        (
            addressing.has_lease(),
            "An address is leased. Restart its DHCP client afterwards, since the device is a new one.",
        ),
        (
            !addressing.addresses.is_empty() && addressing.witnesses().is_empty(),
            "No gateway or neighbour is known behind an internal port, so a loss of the network would go unnoticed. Ping one first.",
        ),
        (
            db.find("Bridge", "name", "br-int").is_some(),
            "Restart the agent that fills br-int afterwards. What it changes during the move is overwritten.",
        ),
        (
            !pipelines.iter().all(Pipeline::tells_meters),
            "A bridge's protocols are all older than OpenFlow 1.3, so any meters that it has cannot be read.",
        ),
        (
            to == Service::Ovs,
            "The flows have not been tried on Open vSwitch. If it refuses one, the host stays with vswitch.",
        ),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}
