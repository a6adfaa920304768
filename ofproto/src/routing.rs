//! The host's addresses and routes, which decide how a tunnel reaches its peer.

use std::cmp::Reverse;
use std::net::IpAddr;

use ipnet::IpNet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routing {
    pub addresses: Vec<Address>,
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub device: String,
    pub network: IpNet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub destination: IpNet,
    pub device: String,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub metric: u32,
}

impl Routing {
    pub fn route(&self, to: IpAddr) -> Option<&Route> {
        let candidates = self.routes.iter().filter(|route| route.destination.contains(&to));
        candidates.min_by_key(|route| (Reverse(route.destination.prefix_len()), route.metric))
    }

    /// The route's own source, else an address of its device, by preference near `next_hop`.
    pub fn source(&self, route: &Route, next_hop: IpAddr) -> Option<IpAddr> {
        let usable =
            self.on(&route.device).filter(|net| net.addr().is_ipv4() == next_hop.is_ipv4());
        let is_link_local =
            |net: &IpNet| matches!(net, IpNet::V6(net) if net.addr().is_unicast_link_local());
        let best = usable.min_by_key(|net| (is_link_local(net), !net.contains(&next_hop)));
        route.source.or(best.map(|net| net.addr()))
    }

    pub(crate) fn on(&self, device: &str) -> impl Iterator<Item = IpNet> {
        self.addresses.iter().filter(move |own| own.device == device).map(|own| own.network)
    }

    pub(crate) fn is_local(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.network.addr() == address)
    }
}
