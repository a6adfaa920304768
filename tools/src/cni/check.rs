//! CHECK and STATUS.

use super::attachment::Attachment;
use super::config::{Network, Version};
use super::error::{Code, OrCode, Result};
use super::ipam::Ipam;
use super::namespace::Namespace;
use super::outcome::Outcome;
use super::switch::Switch;

/// Compares an attachment with the result of its ADD.
pub fn check(network: &Network, attachment: &Attachment) -> Result<()> {
    network.require(Version::V0_4, "CHECK")?;
    let settings = network.settings()?;
    let expected = settings.previous.as_ref();
    let expected = expected.ok_or_else(|| Code::Config.because("CHECK needs a \"prevResult\""))?;
    check_container(&Namespace::from_environment()?, &attachment.interface, expected)?;
    let port = attachment.port_name(&network.name);
    let checked = Switch::connect(network)?.check_port(&port, &settings);
    checked.map_err(|error| error.with_code(Code::Changed))?;
    Ipam::find(network)?.map_or(Ok(()), |ipam| ipam.check())
}

/// Whether an ADD could succeed.
pub fn status(network: &Network) -> Result<()> {
    network.require(Version::V1_1, "STATUS")?;
    let settings = network.settings()?;
    let switch = Switch::connect(network).map_err(|error| error.with_code(Code::Outage))?;
    let ipam = switch.bridge(&settings.bridge).and_then(|_| Ipam::find(network));
    let ipam = ipam.map_err(|error| error.with_code(Code::Unavailable))?;
    ipam.map_or(Ok(()), |ipam| ipam.forward_if_known("STATUS"))
}

fn check_container(container: &Namespace, name: &str, expected: &Outcome) -> Result<()> {
    let changed = |what: String| Err(Code::Changed.because(format!("the container's {what}")));
    let mut interfaces = expected.interfaces.iter().enumerate();
    let Some((position, interface)) =
        interfaces.find(|(_, it)| it.name == name && !it.sandbox.is_empty())
    else {
        return Err(Code::Config.because(format!("prevResult has no interface {name}")));
    };
    let netlink = &container.netlink;
    let link = netlink.link(name).or_code(Code::Changed, format!("the container has no {name}"))?;
    if !link.carrier {
        return changed(format!("{name} is down"));
    }
    if let Some(mac) =
        interface.mac.as_ref().filter(|it| !it.eq_ignore_ascii_case(&link.mac_text()))
    {
        return changed(format!("{name} has the Ethernet address {}, not {mac}", link.mac_text()));
    }
    if let Some(mtu) = interface.mtu.filter(|&mtu| mtu != link.mtu) {
        return changed(format!("{name} has an MTU of {}, not {mtu}", link.mtu));
    }

    let addresses = netlink.addresses(link.index).or_code(Code::Kernel, "cannot list addresses")?;
    let mut ours = expected.ips.iter().filter(|ip| ip.interface == Some(position));
    if let Some(lost) = ours.find(|ip| !addresses.contains(&ip.address)) {
        return changed(format!("{name} has lost the address {}", lost.address));
    }
    // A later plugin may have given a route another table or next hop.
    let destinations = netlink.destinations().or_code(Code::Kernel, "cannot list routes")?;
    match expected.routes.iter().find(|route| !destinations.contains(&route.dst.trunc())) {
        Some(lost) => changed(format!("route to {} is gone", lost.dst)),
        None => Ok(()),
    }
}
