//! The watcher, and the calls that change a link.

use std::net::IpAddr;

use tokio::time::timeout;
use vswitch_netdev::host::{
    self, Address, Change, LinkKind, Neighbour, Route, Snapshot, Speed, Watcher,
};
use vswitch_packet::Mac;

use crate::sandbox::{Pod, sandbox, sh};
use crate::wiring::DEADLINE;

const MAC: Mac = Mac([2, 0, 0, 0, 0, 7]);

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// Collects changes until the snapshot satisfies `done`.
pub async fn until(watcher: &mut Watcher, done: impl Fn(&Snapshot) -> bool) -> Vec<Change> {
    let mut changes = Vec::new();
    while !done(watcher.snapshot()) {
        let Ok(change) = timeout(DEADLINE, watcher.change()).await else {
            panic!("stuck at {:#?}", watcher.snapshot());
        };
        changes.push(change.unwrap());
    }
    changes
}

#[test]
fn the_first_snapshot_has_everything() {
    sandbox(async || {
        let _pod = Pod::with("p0", "mtu 1400");
        sh(&format!(
            "echo 0 > /proc/sys/net/ipv6/conf/p0/disable_ipv6
             ip addr add 10.0.0.1/24 dev p0; ip addr add fd00::1/64 dev p0 nodad
             ip route add default via 10.0.0.9 src 10.0.0.1 metric 30
             ip route add 10.7.0.0/16 nexthop via 10.0.0.7 nexthop via 10.0.0.8
             ip route add 10.8.0.0/16 via 10.0.0.9 table 1000
             ip route add fd01::/32 via fd00::9 metric 5
             ip neigh add 10.0.0.9 dev p0 lladdr {MAC}"
        ));
        let watcher = Watcher::start().await.unwrap();
        let host = watcher.snapshot();
        let p0 = host.link_named("p0").unwrap();
        assert_eq!((p0.kind, p0.mtu, p0.up, p0.carrier), (LinkKind::Veth, 1400, true, true));
        assert_eq!(p0.speed, Some(Speed { megabits: 10_000, full_duplex: true }));
        assert_eq!(host.link_named("lo").unwrap().kind, LinkKind::NotEthernet);

        let link = p0.index;
        for (text, prefix_len) in [("10.0.0.1", 24), ("fd00::1", 64)] {
            assert!(host.addresses.contains(&Address { link, ip: ip(text), prefix_len }));
        }
        for (prefix, prefix_len, gateway, source, metric) in [
            ("0.0.0.0", 0, Some("10.0.0.9"), Some("10.0.0.1"), 30),
            ("10.0.0.0", 24, None, Some("10.0.0.1"), 0),
            ("10.7.0.0", 16, Some("10.0.0.7"), None, 0),
            ("fd01::", 32, Some("fd00::9"), None, 5),
        ] {
            let (prefix, gateway, source) = (ip(prefix), gateway.map(ip), source.map(ip));
            let route = Route { prefix, prefix_len, gateway, link, source, metric };
            assert!(host.routes.contains(&route), "{route:?} in {:#?}", host.routes);
        }
        assert_eq!(host.routes.iter().filter(|route| route.prefix.is_ipv4()).count(), 3);
        assert_eq!(*host.neighbours, [Neighbour { link, ip: ip("10.0.0.9"), mac: MAC }]);
    });
}

#[test]
fn changes_follow_a_link_through_its_life() {
    sandbox(async || {
        let watcher = &mut Watcher::start().await.unwrap();
        let pod = Pod::new("p0");
        until(watcher, |host| host.link_named("p0").is_some_and(|link| link.carrier)).await;
        let index = watcher.snapshot().link_named("p0").unwrap().index;

        host::set_mtu(index, 9000).await.unwrap();
        host::set_mac(index, MAC).await.unwrap();
        until(watcher, |host| (host.links[&index].mtu, host.links[&index].mac) == (9000, MAC))
            .await;

        pod.sh("ip link set eth0 down");
        let changes = until(watcher, |host| !host.links[&index].carrier).await;
        assert!(changes.contains(&Change::Topology));

        sh("ip addr add 10.0.0.1/24 dev p0");
        // The route can show first, if it is read for the sake of the link's change.
        until(watcher, |host| host.routes.len() == 1 && host.addresses.len() == 1).await;
        sh(&format!("ip neigh add 10.0.0.9 dev p0 lladdr {MAC}"));
        let changes = until(watcher, |host| host.neighbours.len() == 1).await;
        assert_eq!(changes, [Change::Neighbours]);

        // The kernel does not announce that this removes the route.
        host::set_up(index, false).await.unwrap();
        until(watcher, |host| host.routes.is_empty() && !host.links[&index].up).await;

        sh("ip link del p0");
        let changes = until(watcher, |host| host.link_named("p0").is_none()).await;
        assert!(changes.contains(&Change::Topology));
    });
}

#[test]
fn nothing_is_missed_in_an_overrun() {
    sandbox(async || {
        let _pod = Pod::new("p0");
        let watcher = &mut Watcher::start().await.unwrap();
        // The runtime stands still meanwhile, so the last notifications find the socket full.
        sh("{ seq -f 'route add 10.1.0.0/16 dev p0 metric %g' 5000
              echo link add late type bridge; } | ip -batch -");
        until(watcher, |host| host.routes.len() == 5000 && host.link_named("late").is_some()).await;
    });
}
