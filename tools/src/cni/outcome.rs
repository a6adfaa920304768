//! What the specification calls a result: ours, the IPAM plugin's, or the previous plugin's.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Object;

/// Each `rest` holds the keys that only pass through.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Outcome {
    pub interfaces: Vec<Interface>,
    pub ips: Vec<Ip>,
    pub routes: Vec<Route>,
    pub dns: Object,
    #[serde(flatten)]
    rest: Object,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Interface {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    /// The namespace, unless it is the host's.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sandbox: String,
    #[serde(flatten)]
    pub rest: Object,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Ip {
    pub address: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<IpAddr>,
    /// An index into `interfaces`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<usize>,
    #[serde(flatten)]
    rest: Object,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Route {
    pub dst: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gw: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advmss: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<u8>,
    #[serde(flatten)]
    rest: Object,
}

impl From<IpNet> for Ip {
    fn from(address: IpNet) -> Self {
        Self { address, gateway: None, interface: None, rest: Object::new() }
    }
}

impl Outcome {
    /// A route's own next hop, else the gateway of the first address of its family that has one.
    pub fn next_hop(&self, route: &Route) -> Option<IpAddr> {
        let is_direct = route.scope.is_some_and(|scope| scope != 0);
        let mut gateways = self.ips.iter().filter_map(|ip| ip.gateway);
        let fits = |gateway: &IpAddr| !is_direct && gateway.is_ipv4() == route.dst.addr().is_ipv4();
        route.gw.or_else(|| gateways.find(fits))
    }

    /// Gives each address the `version` that a result has before 1.0.0.
    pub fn state_families(&mut self) {
        for ip in &mut self.ips {
            ip.rest.insert(
                "version".into(),
                if ip.address.addr().is_ipv4() { "4" } else { "6" }.into(),
            );
        }
    }

    /// Adds a veth pair, with what was leased for the container's end.
    pub fn extend(&mut self, host: Interface, container: Interface, lease: Self) {
        self.interfaces.extend([host, container]);
        let interface = Some(self.interfaces.len() - 1);
        self.ips.extend(lease.ips.into_iter().map(|ip| Ip { interface, ..ip }));
        self.routes.extend(lease.routes);
        if !lease.dns.is_empty() {
            self.dns = lease.dns;
        }
    }
}
