use std::fs;

use crate::harness::{Daemon, eventually};

fn bfd_status(daemon: &Daemon, interface: &str, key: &str) -> String {
    daemon.vsctl(&format!("get interface {interface} bfd_status:{key}")).replace('"', "")
}

/// Joins `br0` to a new bridge by the patch ports `near`, which is port 1, and `far`.
fn add_watched_link(daemon: &Daemon) {
    daemon.vsctl(
        "add-br br1 -- set bridge br1 datapath_type=dummy fail_mode=secure \
         -- add-port br0 near -- add-port br1 far \
         -- set interface near type=patch options:peer=far bfd:enable=true ofport_request=1 \
         -- set interface far type=patch options:peer=near bfd:enable=true",
    );
}

#[test]
fn sessions_run_by_the_real_clock() {
    let Some(daemon) = Daemon::start() else { return };
    add_watched_link(&daemon);
    daemon.vsctl("wait-until interface near bfd_status:forwarding=true");
    daemon.vsctl("set interface far bfd:cpath_down=true");
    daemon.vsctl("wait-until interface near bfd_status:forwarding=false bfd_status:state=up");
    let shown = daemon.appctl("bfd/show near");
    assert!(shown.contains("Remote Diagnostic: Concatenated Path Down"), "{shown}");
}

#[test]
fn fast_failover_follows_a_session() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.appctl("time/stop");
    add_watched_link(&daemon);
    daemon.add_dummy("spare", "ofport_request=2");
    daemon.ofctl("-O OpenFlow13 add-group br0 group_id=1,type=ff,bucket=watch_port:1,output:1,bucket=watch_port:2,output:2");
    daemon.ofctl("-O OpenFlow13 add-flow br0 in_port=LOCAL,actions=group:1");
    let expect_after = |millis: u32, state: &str, sent_by_spare: u32| {
        daemon.appctl(&format!("time/warp {millis} 100"));
        assert_eq!(bfd_status(&daemon, "near", "state"), state);
        daemon.appctl("netdev-dummy/receive br0 ffffffffffff02000000000188b5 --len 60");
        let counters = daemon.ofctl("dump-ports br0 2");
        assert!(counters.contains(&format!("tx pkts={sent_by_spare},")), "{counters}");
    };
    expect_after(3000, "up", 0);
    daemon.vsctl("set interface far bfd:enable=false");
    assert_eq!(daemon.vsctl("get interface far bfd_status"), "{}");
    expect_after(1900, "up", 0);
    expect_after(1200, "down", 1);
    assert_eq!(bfd_status(&daemon, "near", "diagnostic"), "Control Detection Time Expired");
    daemon.vsctl("set interface far bfd:enable=true");
    expect_after(3000, "up", 1);
    assert_eq!(bfd_status(&daemon, "near", "flap_count"), "3");
}

/// A switch on a stopped clock, with a session on the dummy interface `wire`.
struct End {
    daemon: Daemon,
    /// How much of its capture has been passed on.
    relayed: usize,
}

impl End {
    const FILE_HEADER_LEN: usize = 24;
    const RECORD_HEADER_LEN: usize = 16;

    fn new(daemon: Daemon) -> Self {
        daemon.appctl("time/stop");
        let capture = daemon.dir().join("wire.pcap");
        daemon.add_dummy("wire", &format!("bfd:enable=true options:tx_pcap={}", capture.display()));
        Self { daemon, relayed: Self::FILE_HEADER_LEN }
    }

    /// Lets half a second pass, and gives `peer` what was sent.
    fn step(&mut self, peer: &Self) {
        self.daemon.appctl("time/warp 500");
        let capture = fs::read(self.daemon.dir().join("wire.pcap")).unwrap();
        let next = |at: usize| {
            let (header, rest) = capture.get(at..)?.split_at_checked(Self::RECORD_HEADER_LEN)?;
            rest.get(..u32::from_ne_bytes(header[8..12].try_into().unwrap()) as usize)
        };
        while let Some(frame) = next(self.relayed) {
            peer.daemon.appctl(&format!("netdev-dummy/receive wire {}", hex::encode(frame)));
            self.relayed += Self::RECORD_HEADER_LEN + frame.len();
        }
    }

    fn shows(&self, text: &str) -> bool {
        self.daemon.appctl("bfd/show wire").contains(text)
    }
}

#[test]
fn a_session_with_stock_ovs_comes_up_and_stays_up() {
    let Some(daemons) = Daemon::start().zip(Daemon::start_stock()) else { return };
    let (mut ours, mut stock) = (End::new(daemons.0), End::new(daemons.1));
    let mut both_forward_after_a_step = || {
        ours.step(&stock);
        stock.step(&ours);
        ours.shows("Forwarding: true") && stock.shows("Forwarding: true")
    };
    eventually(&mut both_forward_after_a_step);
    assert!((0..10).all(|_| both_forward_after_a_step()));
    stock.daemon.appctl("time/warp 4000");
    eventually(|| {
        stock.step(&ours);
        ours.shows("Local Diagnostic: Neighbor Signaled Session Down")
    });
}
