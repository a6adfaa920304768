//! ADD.

use std::fs;
use std::io::ErrorKind;
use std::net::IpAddr;

use super::attachment::Attachment;
use super::config::{Network, Settings, Version};
use super::error::{Code, OrCode, Result, all};
use super::ipam::Ipam;
use super::namespace::Namespace;
use super::netlink::{Link, Netlink};
use super::outcome::{Interface, Outcome};
use super::remove;
use super::request::Request;
use super::switch::Switch;

pub fn add(network: &Network, attachment: &Attachment) -> Result<Outcome> {
    let mut settings = network.settings()?;
    let previous = settings.previous.take().unwrap_or_default();
    let addition = Addition {
        network,
        attachment,
        settings,
        request: Request::read(network)?,
        port: attachment.port_name(&network.name),
        container: Namespace::from_environment()?,
        host: Netlink::open().or_code(Code::Kernel, "cannot open netlink")?,
        ipam: Ipam::find(network)?,
    };
    let mut switch = Switch::connect(network)?;
    switch.bridge(&addition.settings.bridge)?;

    // Only once the pair is made is it certain that no live attachment has this port and lease.
    addition.make_pair()?;
    addition.complete(&mut switch, previous).map_err(|error| match addition.undo() {
        Ok(()) => error,
        Err(later) => error.followed_by(later),
    })
}

struct Addition<'a> {
    network: &'a Network,
    attachment: &'a Attachment,
    settings: Settings,
    request: Request,
    port: String,
    container: Namespace,
    host: Netlink,
    ipam: Option<Ipam>,
}

impl Addition<'_> {
    fn make_pair(&self) -> Result<()> {
        let (port, name) = (&self.port, &self.attachment.interface);
        if self.container.netlink.link(name).is_ok() {
            let message = format!("the container already has the interface in CNI_IFNAME ({name})");
            return Err(Code::Environment.because(message));
        }
        match self.host.add_veth(port, name, &self.container.file, self.settings.mtu) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(Code::Environment
                .because(format!(
                    "this CNI_CONTAINERID and CNI_IFNAME are already attached, through {port}"
                ))),
            made => made.or_code(Code::Kernel, "cannot create a veth pair"),
        }
    }

    /// The container's end comes up only once the switch has cut the pair off from the host's
    /// stack, and before the lease, which may come by DHCP.
    fn complete(&self, switch: &mut Switch, mut outcome: Outcome) -> Result<Outcome> {
        let (port, name) = (&self.port, &self.attachment.interface);
        // Else the host would talk to the container, past the switch. Some kernels have no IPv6.
        let _ = fs::write(format!("/proc/sys/net/ipv6/conf/{port}/disable_ipv6"), "1");
        self.host.set_up(port).or_code(Code::Kernel, format!("cannot set {port} up"))?;
        // A port outlives its pair if the container goes without a DEL.
        switch.delete_port(port)?;
        switch.add_port(self.network, &self.settings, self.attachment)?;
        self.container
            .netlink
            .set_up(name)
            .or_code(Code::Kernel, format!("cannot set {name} up"))?;

        // A DHCP server must see the Ethernet address that the container will keep.
        self.request.mac.map(|mac| self.set_mac(mac.0.into())).transpose()?;
        let mut lease = self.lease()?;
        self.configure(&lease)?;
        if let Some(dns) = &self.settings.dns {
            lease.dns.clone_from(dns);
        }
        let inside = self.describe(&self.container.netlink, name)?;
        let inside = Interface { sandbox: self.container.path.clone(), ..inside };
        outcome.extend(self.describe(&self.host, port)?, inside, lease);
        if self.network.version < Version::V1_0 {
            outcome.state_families();
        }
        Ok(outcome)
    }

    /// The IPAM plugin has the runtime's request too, but need not understand it.
    fn lease(&self) -> Result<Outcome> {
        let Some(ipam) = &self.ipam else { return self.request.as_lease() };
        let lease = ipam.lease()?;
        self.request.check_lease(&lease).map(|()| lease)
    }

    fn set_mac(&self, mac: Vec<u8>) -> Result<()> {
        let name = &self.attachment.interface;
        let context = format!("cannot set the Ethernet address of {name}");
        self.container.netlink.set_mac(name, mac).or_code(Code::Kernel, context)
    }

    /// Unlike DEL, this goes on past an IPAM plugin that fails, as it may just have done in ADD.
    fn undo(&self) -> Result<()> {
        remove::release_and_delete_pair(&self.port, || {
            all([
                self.ipam.as_ref().map_or(Ok(()), |ipam| ipam.release(self.attachment)),
                Switch::connect(self.network).and_then(|mut switch| switch.delete_port(&self.port)),
            ])
        })
    }

    fn configure(&self, lease: &Outcome) -> Result<()> {
        let (netlink, name) = (&self.container.netlink, &self.attachment.interface);
        let Link { index, mac, .. } = find(netlink, name)?;
        for address in lease.ips.iter().map(|ip| ip.address) {
            if address.addr().is_ipv4() {
                self.container.set(&format!("ipv4/conf/{name}/arp_notify"), "1")?;
            } else {
                self.container.set(&format!("ipv6/conf/{name}/disable_ipv6"), "0")?;
                self.container.set(&format!("ipv6/conf/{name}/ndisc_notify"), "1")?;
            }
            let context = format!("cannot give {name} the address {address}");
            netlink.add_address(index, address).or_code(Code::Kernel, context)?;
        }
        // Even if the Ethernet address stays, this makes the kernel announce the others, and so
        // corrects the neighbours who remember their last holder.
        let derived = self.settings.mac_prefix.filter(|_| self.request.mac.is_none());
        let derived = derived.zip(lease.ips.first());
        self.set_mac(derived.map_or(mac, |(prefix, ip)| derive_mac(prefix, ip.address.addr())))?;

        lease.routes.iter().try_for_each(|route| {
            let mut route = route.clone();
            route.gw = lease.next_hop(&route);
            let is_near = |hop| lease.ips.iter().any(|ip| ip.address.contains(&hop));
            let context = format!("cannot add the route to {}", route.dst);
            netlink
                .add_route(index, &route, !route.gw.is_none_or(is_near))
                .or_code(Code::Kernel, context)
        })
    }

    fn describe(&self, netlink: &Netlink, name: &str) -> Result<Interface> {
        let link = find(netlink, name)?;
        Ok(Interface {
            name: name.to_owned(),
            mac: Some(link.mac_text()),
            mtu: (self.network.version >= Version::V1_1).then_some(link.mtu),
            ..Interface::default()
        })
    }
}

fn find(netlink: &Netlink, name: &str) -> Result<Link> {
    netlink.link(name).or_code(Code::Kernel, format!("cannot look {name} up"))
}

/// The prefix, and the last four bytes of the address.
fn derive_mac(prefix: [u8; 2], address: IpAddr) -> Vec<u8> {
    let tail = match address {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => address.to_bits() as u32,
    };
    [&prefix[..], &tail.to_be_bytes()].concat()
}
