//! Real DNS traffic through a Service, in which the agent takes a hand.

use vswitch_tests::{Udp, require, wait_until};

use crate::mock::cluster::{Cluster, Dns, service_group};

#[test]
fn a_paused_dns_reply_is_held_until_it_is_resumed() {
    require!();
    let mut cluster = Cluster::start();
    let dns = Dns::bind(&cluster);
    let of = &mut cluster.node.of;
    of.commit_flows(
        "table=3,ct_state=+rpl+trk,udp,tp_src=53 \
         actions=meter:256,controller(id=AGENT,reason=no_match,userdata=02,pause),goto_table:4",
    );
    let bystander = Udp::bind(&cluster.servers[0], 0);
    let client = format!("10.10.0.2:{}", dns.client.local_addr().unwrap().port());
    // The second reply finds the pause in the cache.
    for _ in 0..2 {
        dns.query();
        let paused = of.packet_in();
        assert_eq!(paused.userdata(), [2]);
        assert!(paused.packet().ends_with(b"answer"));

        bystander.send(&client, b"overtaking");
        assert_eq!(dns.receive().0, "overtaking");
        of.send(&paused.resume());
        dns.assert_answered();
    }
}

#[test]
fn a_udp_client_moves_when_its_entry_is_deleted_from_the_kernels_conntrack() {
    require!("conntrack");
    let mut cluster = Cluster::start();
    let dns = Dns::bind(&cluster);
    let node = &mut cluster.node;
    assert_eq!(dns.resolve(), 0);
    for (old, address, new) in [(0, "10.10.0.3", 1), (1, "10.10.0.4", 0)] {
        node.of.commit_with_groups(&format!("modify {}", service_group(new)), "");
        assert_eq!(dns.resolve(), old, "the connection keeps its endpoint");

        let delete = format!(
            "conntrack -D -p udp --zone 65520 --orig-dst 10.96.0.10 --orig-port-dst 53 \
             --reply-src {address}"
        );
        // It fails if it finds nothing.
        wait_until("the kernel to have the entry", || node.switch.try_sh(&delete).is_ok());
        let is_tracked = || node.switch.sh("ovs-appctl dpctl/dump-conntrack").contains(address);
        wait_until("the switch to follow the kernel", || !is_tracked());
        assert_eq!(dns.resolve(), new);
    }
}
