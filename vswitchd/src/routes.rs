//! The addresses, routes and neighbours that tunnels use: the host's, and an operator's.

use std::net::IpAddr;

use ipnet::IpNet;
use vswitch_netdev::host::Snapshot;
use vswitch_ofproto::{Address, Route, Routing};

use crate::daemon::Daemon;

#[derive(Default)]
pub struct Routes {
    /// Given through appctl.
    pub user: Routing,
    /// The user's, and then the host's.
    pub all: Routing,
}

impl Daemon {
    /// Call when the host's or the user's routing has changed.
    pub fn follow_routes(&mut self) {
        let mut all = self.routes.user.clone();
        add_host(&mut all, self.host.snapshot());
        self.switch.set_routing(all.clone());
        self.routes.all = all;
    }

    pub fn copy_neighbours(&self) {
        let host = self.host.snapshot();
        for neighbour in host.neighbours.iter() {
            if let Some(link) = host.links.get(&neighbour.link) {
                self.switch.set_neighbour(&link.name, neighbour.ip, neighbour.mac);
            }
        }
    }
}

fn add_host(routing: &mut Routing, host: &Snapshot) {
    let place = |link: u32, ip: IpAddr, prefix_len: u8| {
        Some((host.links.get(&link)?.name.clone(), IpNet::new(ip, prefix_len).ok()?))
    };
    routing.addresses.extend(host.addresses.iter().filter_map(|it| {
        let (device, network) = place(it.link, it.ip, it.prefix_len)?;
        Some(Address { device, network })
    }));
    routing.routes.extend(host.routes.iter().filter_map(|it| {
        let (device, destination) = place(it.link, it.prefix, it.prefix_len)?;
        Some(Route {
            destination,
            device,
            gateway: it.gateway,
            source: it.source,
            metric: it.metric,
        })
    }));
}
