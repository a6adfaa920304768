//! The addresses, routes and neighbours that tunnels use: the host's, and an operator's.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use ipnet::IpNet;
use vswitch_netdev::host::{Change, Snapshot, Watcher};
use vswitch_ofproto::Switch;
use vswitch_pipeline::model::{Address, Route, Routing, RoutingTable};

/// Follows the host, and keeps the switch's routes and neighbours in step with it.
pub struct HostNetwork {
    switch: Arc<Switch>,
    watcher: Watcher,
    /// Given through appctl.
    user: Routing,
    /// The user's, and then the host's.
    all: RoutingTable,
}

impl HostNetwork {
    pub async fn watch(switch: Arc<Switch>) -> Result<Self> {
        let watcher = Watcher::start().await.context("cannot read the host's network devices")?;
        let mut host =
            Self { switch, watcher, user: Routing::default(), all: RoutingTable::default() };
        host.publish_routes();
        Ok(host)
    }

    pub fn snapshot(&self) -> &Snapshot {
        self.watcher.snapshot()
    }

    /// Waits for the host to change. Nothing is lost if the wait is cancelled.
    pub async fn change(&mut self) -> Result<Change> {
        let change = self.watcher.change().await.context("the kernel closed the netlink socket")?;
        if change == Change::Topology {
            self.publish_routes();
        }
        Ok(change)
    }

    pub fn routes(&self) -> &RoutingTable {
        &self.all
    }

    pub fn user_routing(&self) -> &Routing {
        &self.user
    }

    pub fn edit_user_routing(&mut self, edit: impl FnOnce(&mut Routing)) {
        edit(&mut self.user);
        self.publish_routes();
    }

    /// Call when the host's neighbours or the switch's ports have changed.
    pub fn copy_neighbours(&self) {
        let host = self.snapshot();
        for neighbour in host.neighbours.iter() {
            if let Some(link) = host.links.get(&neighbour.link) {
                self.switch.set_neighbour(&link.name, neighbour.ip, neighbour.mac);
            }
        }
    }

    fn publish_routes(&mut self) {
        let mut all = self.user.clone();
        add_host(&mut all, self.snapshot());
        self.all = RoutingTable::new(all);
        self.switch.set_routing(&self.all);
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
