//! DEL and GC.

use std::collections::HashSet;

use super::attachment::Attachment;
use super::config::{Network, Version, required};
use super::error::{Code, OrCode, Result, all};
use super::ipam::Ipam;
use super::netlink::Netlink;
use super::switch::Switch;

/// With the switch stopped, this frees the pair and the lease, and asks for another try.
pub fn delete(network: &Network, attachment: &Attachment) -> Result<()> {
    let port = attachment.port_name(&network.name);
    release_and_delete_pair(&port, || {
        if let Some(ipam) = Ipam::find(network)? {
            ipam.release(attachment)?;
        }
        Switch::connect(network)?.delete_port(&port)
    })
}

/// Deletes the network's attachments that the runtime does not list.
pub fn collect_garbage(network: &Network) -> Result<()> {
    network.require(Version::V1_1, "GC")?;
    // A runtime with no containers may send null. No list at all must not delete everything.
    let valid: Option<HashSet<Attachment>> = required(&network.whole, "cni.dev/valid-attachments")?;
    let valid = valid.unwrap_or_default();
    let ours = Switch::connect(network).and_then(|switch| {
        let attachments = switch.attachments(network);
        all(attachments.iter().filter(|it| !valid.contains(it)).map(|it| delete(network, it)))
    });
    let delegated =
        Ipam::find(network).and_then(|ipam| ipam.map_or(Ok(()), |it| it.forward_if_known("GC")));
    all([ours, delegated])
}

/// Deletes the pair after `release` has freed the rest, whether or not that succeeds.
///
/// The pair is down meanwhile, so the container uses neither an address that is no longer its own
/// nor a device that the switch no longer guards. If it went first, the switch would warn of a port
/// without a device.
pub fn release_and_delete_pair(port: &str, release: impl FnOnce() -> Result<()>) -> Result<()> {
    let context = format!("cannot delete {port}");
    let host = Netlink::open().or_code(Code::Kernel, &context)?;
    host.set_down(port).or_code(Code::Kernel, &context)?;
    all([release(), host.delete_link(port).or_code(Code::Kernel, &context)])
}
