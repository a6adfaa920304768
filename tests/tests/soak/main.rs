//! Churn of flows, groups, ports and connections, under traffic whose every packet is checked.
//!
//! Traffic runs in lanes, each with a route that changes all the time. A packet that is sent while
//! a change is under way may take the old route or the new; one that is sent after the switch has
//! acknowledged it must take the new. The daemon's memory and descriptors must stay flat meanwhile.

mod controller;
mod route;
mod traffic;
mod usage;

use std::time::{Duration, Instant};
use std::{env, thread};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use vswitch_tests::{Host, Switch, require};

use crate::controller::Controller;
use crate::route::{LANES, PIPELINE, Port, Route, Way};
use crate::traffic::Traffic;
use crate::usage::Series;

/// Enough to warm up, and then to have two stretches to compare.
const MIN_ROUNDS: u32 = 12;
/// A steady pace keeps the number of things that are waiting to expire steady too.
const ROUND: Duration = Duration::from_millis(500);
const CHANGES_IN_A_ROUND: usize = 8;
const BALLAST_FLOWS: u32 = 100;
/// The most bursts of traffic that accompany one command.
const BURSTS: usize = 4;
const GUEST_NUMBER: u32 = 9;

struct Soak<'a> {
    switch: &'a Switch,
    /// Has the far end of every port.
    lab: &'a Host,
    controller: Controller,
    traffic: Traffic,
    ports: Vec<Port>,
    routes: [Route; LANES],
    changes: u32,
    rng: StdRng,
}

#[test]
fn churn_forwards_every_packet_rightly_and_leaks_nothing() {
    require!();
    let seconds = env::var("VSWITCH_SOAK_SECONDS").map_or(Ok(0), |text| text.parse());
    let duration = Duration::from_secs(seconds.expect("VSWITCH_SOAK_SECONDS is a number"));
    let (switch, lab) = (Switch::start(), Host::new());
    let (mut soak, mut series) = (Soak::new(&switch, &lab), Series::new(switch.daemon().id()));
    let start = Instant::now();
    for round in (0..).take_while(|&round| round < MIN_ROUNDS || start.elapsed() < duration) {
        let began = Instant::now();
        soak.round(round);
        if !duration.is_zero() {
            thread::sleep(ROUND.saturating_sub(began.elapsed()));
        }
        series.sample(soak.traffic.checked, soak.changes);
    }
    series.assert_flat();
}

impl<'a> Soak<'a> {
    fn new(switch: &'a Switch, lab: &'a Host) -> Self {
        switch.add_bridge("br0", "fail_mode=secure");
        let kinds = ["", "type=afxdp", ""].into_iter().zip(1..);
        let mut ports =
            kinds.map(|(kind, number)| plug(switch, lab, &format!("p{number}"), number, kind));
        let source = ports.next().expect("there are three");
        let ports: Vec<_> = ports.collect();
        let mut controller = Controller::connect(switch);
        controller.submit(PIPELINE);
        controller.confirm();
        let (routes, traffic) = ([Route::fallback(ports[0]); LANES], Traffic::new(lab, source));
        let rng = StdRng::seed_from_u64(1);
        Self { switch, lab, controller, traffic, ports, routes, changes: 0, rng }
    }

    /// Ends as it began, but for the routes and for what has yet to expire.
    fn round(&mut self, round: u32) {
        let (switch, lab, name) = (self.switch, self.lab, &format!("guest{round}"));
        let kind = if round.is_multiple_of(2) { "type=afxdp" } else { "" };
        let guest = self.under_traffic(|| {
            add_oddities(switch, round);
            plug(switch, lab, name, GUEST_NUMBER, kind)
        });
        self.ports.push(guest);
        self.change(0, Route::new(Way::Direct, guest, self.changes + 1));
        self.controller.submit(&ballast(round));
        for _ in 0..CHANGES_IN_A_ROUND {
            let lane = self.rng.random_range(0..LANES);
            self.reroute(lane);
        }
        self.ports.pop();
        while let Some(lane) = self.routes.iter().position(|route| route.port == guest) {
            self.reroute(lane);
        }
        self.under_traffic(|| switch.sh(&removal(round, name)));
    }

    fn reroute(&mut self, lane: usize) {
        let port = *self.ports.choose(&mut self.rng).expect("there are ports");
        let route = match *Way::ALL.choose(&mut self.rng).expect("there are ways") {
            Way::Fallback => Route::fallback(self.ports[0]),
            way => Route::new(way, port, self.changes + 1),
        };
        self.change(lane, route);
    }

    fn change(&mut self, lane: usize, route: Route) {
        let old = self.routes;
        (self.routes[lane], self.changes) = (route, self.changes + 1);
        self.controller.submit(&route.replacing(old[lane], lane));
        self.traffic.send(&old, &self.routes);
        self.controller.confirm();
        self.traffic.send(&self.routes, &self.routes);
        self.traffic.collect();
    }

    fn under_traffic<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let worker = scope.spawn(work);
            for _ in (0..BURSTS).take_while(|_| !worker.is_finished()) {
                thread::sleep(ROUND / 20);
                self.traffic.send(&self.routes, &self.routes);
                self.traffic.collect();
            }
            worker.join().expect("the command succeeds")
        })
    }
}

/// Adds a port whose far end is in `lab`.
fn plug(switch: &Switch, lab: &Host, name: &str, number: u32, kind: &str) -> Port {
    switch.connect(name, lab, name, "");
    switch.add_port("br0", name, &format!("ofport_request={number} {kind}"));
    Port { number, far_end: traffic::link_address(lab, name) }
}

/// Adds a port that cannot open, and one of a kind that carries no traffic here.
fn add_oddities(switch: &Switch, round: u32) {
    let kinds = ["internal", "geneve options:remote_ip=192.0.2.2", "patch options:peer=nobody"];
    let kind = kinds[round as usize % kinds.len()];
    switch.sh(&format!(
        "ovs-vsctl add-port br0 absent{round} -- add-port br0 odd{round} \
         -- set Interface odd{round} type={kind} ofport_request=20"
    ));
}

/// Flows and a group that no packet uses, with matches, cookies and numbers that never come again.
fn ballast(round: u32) -> String {
    let group = 1000 + round;
    let flow = |n: u32| {
        let (id, table, timeout) = (round * BALLAST_FLOWS + n, 10 + n % 50, n % 2);
        let action = match n % 3 {
            0 => format!("group:{group}"),
            1 => format!("conjunction({id},1/2)"),
            _ => format!("ct(commit,zone={})", id % 65_536),
        };
        format!(
            "table={table},cookie={id},hard_timeout={timeout},send_flow_rem,ip,reg1={id},\
             reg2=0/{},actions={action}\n",
            round + 1
        )
    };
    let flows: String = (0..BALLAST_FLOWS).map(flow).collect();
    let previous = round.wrapping_sub(1).wrapping_add(1000);
    let earlier = (10..60).map(|table| format!("delete table={table},reg2=0/{round}\n"));
    let earlier: String = earlier.filter(|_| round > 0).collect();
    format!(
        "{earlier}delete group_id={previous}\ngroup_id={group},type=select,bucket=2,bucket=3\n{flows}"
    )
}

/// Removes the round's ports, and asks what an operator or a monitor would.
fn removal(round: u32, name: &str) -> String {
    let mut steps = [
        format!("ovs-vsctl del-port {name} -- del-port absent{round} -- del-port odd{round}"),
        format!("ip link delete {name}"),
    ];
    // The device may go first, as when a container dies.
    steps.rotate_left(round as usize / 2 % 2);
    let query = match round % 200 {
        // The connections in between are left to expire.
        5 => "ovs-appctl dpctl/flush-conntrack",
        other if other % 2 == 0 => "ovs-ofctl dump-flows br0",
        _ => "ovs-appctl dpctl/dump-flows",
    };
    format!("{}; {query} >/dev/null", steps.join("; "))
}
