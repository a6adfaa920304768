//! The host's addresses and routes, which decide how a tunnel reaches its peer.

use std::net::IpAddr;
use std::ops::Deref;

use ipnet::IpNet;
use prefix_trie::joint::JointPrefixMap;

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

/// A [`Routing`] that is ready for lookups.
#[derive(Clone, Debug, Default)]
pub struct RoutingTable {
    routing: Routing,
    /// The index of each prefix's route with the lowest metric; of equals, the first.
    best: JointPrefixMap<IpNet, usize>,
}

impl RoutingTable {
    pub fn new(routing: Routing) -> Self {
        let mut best = JointPrefixMap::new();
        for (index, route) in routing.routes.iter().enumerate() {
            let rival = best.get(&route.destination).map(|&rival: &usize| &routing.routes[rival]);
            if rival.is_none_or(|rival| route.metric < rival.metric) {
                best.insert(route.destination, index);
            }
        }
        Self { routing, best }
    }

    pub fn route(&self, to: IpAddr) -> Option<&Route> {
        self.best.get_lpm(&to.into()).map(|(_, &index)| &self.routing.routes[index])
    }
}

impl Deref for RoutingTable {
    type Target = Routing;

    fn deref(&self) -> &Routing {
        &self.routing
    }
}

impl Routing {
    /// The route's own source, else an address of its device, by preference near `next_hop`.
    pub fn source(&self, route: &Route, next_hop: IpAddr) -> Option<IpAddr> {
        let usable =
            self.on(&route.device).filter(|net| net.addr().is_ipv4() == next_hop.is_ipv4());
        let is_link_local =
            |net: &IpNet| matches!(net, IpNet::V6(net) if net.addr().is_unicast_link_local());
        let best = usable.min_by_key(|net| (is_link_local(net), !net.contains(&next_hop)));
        route.source.or(best.map(|net| net.addr()))
    }

    pub fn on(&self, device: &str) -> impl Iterator<Item = IpNet> {
        self.addresses.iter().filter(move |own| own.device == device).map(|own| own.network)
    }

    pub fn is_local(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.network.addr() == address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_wins_then_the_lowest_metric_then_the_first() {
        let route = |(destination, device, metric): (&str, &str, u32)| Route {
            destination: destination.parse().unwrap(),
            device: device.into(),
            gateway: None,
            source: None,
            metric,
        };
        let routes = [
            ("0.0.0.0/0", "default", 0),
            ("10.0.0.0/8", "costly", 9),
            ("10.0.0.0/8", "cheap", 5),
            ("10.0.0.0/8", "later", 5),
            ("10.1.0.0/16", "near", 100),
        ];
        let table =
            RoutingTable::new(Routing { routes: routes.map(route).into(), addresses: vec![] });
        let device = |to: &str| table.route(to.parse().unwrap()).map(|it| it.device.as_str());
        let found = ["10.1.2.3", "10.2.0.1", "192.0.2.1", "fd00::1"].map(device);
        assert_eq!(found, [Some("near"), Some("cheap"), Some("default"), None]);
    }
}
