//! From the database's settings to those of a bridge's exporters.

use std::net::IpAddr;

use vswitch_config::{Bridge, Ipfix, Netflow, Sflow};
use vswitch_export::{Spec, ipfix, netflow, sflow};
use vswitch_netdev::host::Snapshot;

/// `place` is that of the bridge among all, in order of name.
pub(super) fn spec(bridge: &Bridge, place: usize, host: &Snapshot) -> Spec {
    let export = &bridge.export;
    Spec {
        sflow: export.sflow.as_ref().filter(|it| it.sampling > 0).map(|it| sflow(it, place, host)),
        netflow: export.netflow.as_ref().map(|it| netflow(it, place)),
        ipfix: export.ipfix.as_ref().filter(|it| !it.targets.is_empty()).map(ipfix),
        collector_sets: export.collector_sets.iter().map(|(&id, it)| (id, ipfix(it))).collect(),
    }
}

fn sflow(settings: &Sflow, place: usize, host: &Snapshot) -> sflow::Spec {
    sflow::Spec {
        targets: settings.targets.clone(),
        sampling: settings.sampling,
        polling: settings.polling,
        header_len: settings.header.into(),
        agent: settings
            .agent
            .as_ref()
            .and_then(|it| it.parse().ok().or_else(|| address_of(it, host))),
        sub_agent: place as u16,
    }
}

/// One of IPv4, if the device has any.
fn address_of(device: &str, host: &Snapshot) -> Option<IpAddr> {
    let index = host.link_named(device)?.index;
    host.addresses.iter().filter(|it| it.link == index).map(|it| it.ip).min_by_key(IpAddr::is_ipv6)
}

fn netflow(settings: &Netflow, place: usize) -> netflow::Spec {
    netflow::Spec {
        targets: settings.targets.clone(),
        engine_type: settings.engine_type.unwrap_or(place as u8),
        engine_id: settings.engine_id.unwrap_or(place as u8),
        adds_id_to_interface: settings.add_id_to_interface,
        active_timeout: settings.active_timeout,
    }
}

fn ipfix(settings: &Ipfix) -> ipfix::Spec {
    ipfix::Spec {
        targets: settings.targets.clone(),
        sampling: settings.sampling,
        domain: settings.obs_domain_id,
        point: settings.obs_point_id,
        samples_input: settings.samples_input,
        samples_output: settings.samples_output,
        describes_tunnels: settings.samples_tunnels,
        active_timeout: settings.cache_active_timeout,
        max_flows: settings.cache_max_flows as usize,
        virtual_id: settings.virtual_obs_id.clone(),
    }
}
