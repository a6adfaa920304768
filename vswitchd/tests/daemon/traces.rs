use crate::harness::Daemon;

const UDP: &str = "eth(src=02:00:00:00:00:01,dst=02:00:00:00:00:02),eth_type(0x0800),\
                   ipv4(src=10.0.0.1,dst=10.0.0.2,proto=17,ttl=64),udp(src=1,dst=2)";

fn with_ports() -> Option<Daemon> {
    let daemon = Daemon::start()?;
    daemon.add_dummy("p1", "ofport_request=1");
    daemon.add_dummy("p2", "ofport_request=2");
    Some(daemon)
}

fn actions(daemon: &Daemon, arguments: &str) -> String {
    let trace = daemon.appctl(&format!("ofproto/trace --names {arguments}"));
    trace.lines().last().unwrap().trim_start_matches("Datapath actions: ").to_owned()
}

#[test]
fn only_a_trace_with_a_packet_teaches_the_bridge() {
    let Some(daemon) = with_ports() else { return };
    daemon.ofctl("add-flow br0 actions=normal");
    let learned = || daemon.appctl("fdb/show br0").contains("02:00:00:00:00:01");
    assert_eq!(actions(&daemon, "br0 in_port=1"), "br0,p2");
    actions(&daemon, "br0 in_port=1,dl_src=02:00:00:00:00:01");
    assert!(!learned());
    actions(&daemon, "br0 in_port=1,dl_src=02:00:00:00:00:01 --generate");
    assert!(learned());
    assert!(daemon.ofctl("dump-ports br0 2").contains("tx pkts=0,"));
    assert!(daemon.ofctl("dump-flows br0").contains("n_packets=0,"));
}

#[test]
fn a_line_of_the_cache_can_be_traced() {
    let Some(daemon) = with_ports() else { return };
    daemon.ofctl("add-flow br0 udp,tp_dst=2,actions=mod_nw_dst:10.0.0.9,output:2");
    daemon.appctl(&format!("netdev-dummy/receive p1 {UDP}"));
    for options in ["", "--names", "-m"] {
        let line = daemon.appctl(&format!("dpctl/dump-flows {options}"));
        let traced =
            daemon.tool("ovs-appctl", "ofproto/trace --names").arg(&line).output().unwrap();
        let traced = String::from_utf8(traced.stdout).unwrap();
        assert!(
            traced.ends_with("Datapath actions: set(ipv4(dst=10.0.0.9)),p2\n"),
            "{line}\n{traced}"
        );
    }
    assert_eq!(daemon.appctl("dpctl/dump-flows filter=arp"), "");
    daemon.appctl("dpctl/del-flows");
    assert_eq!(daemon.appctl("dpctl/dump-flows"), "");
}

#[test]
fn a_patch_port_adds_no_actions() {
    let Some(daemon) = with_ports() else { return };
    daemon.vsctl(
        "add-br br1 -- set bridge br1 datapath_type=dummy -- add-port br0 near -- add-port br1 far \
         -- set interface near type=patch options:peer=far ofport_request=3 \
         -- set interface far type=patch options:peer=near",
    );
    daemon.ofctl("add-flow br0 actions=output:3");
    assert_eq!(actions(&daemon, "br0 in_port=1"), "br1");
}

#[test]
fn the_vlan_limit_hides_what_is_behind_a_second_tag() {
    let Some(daemon) = with_ports() else { return };
    daemon.ofctl("add-flow br0 dl_type=0x8100,actions=output:2");
    daemon.ofctl("add-flow br0 arp,actions=local");
    let flow = "in_port(p1),eth_type(0x8100),vlan(vid=1),encap(eth_type(0x8100),vlan(vid=2),encap(eth_type(0x0806)))";
    assert_eq!(actions(&daemon, flow), "p2");
    daemon.vsctl("set open . other_config:vlan-limit=2");
    assert_eq!(actions(&daemon, flow), "br0");
}

#[test]
fn a_payload_can_be_given() {
    let Some(daemon) = with_ports() else { return };
    daemon.ofctl("add-flow br0 actions=check_pkt_larger(100)->reg0[0],resubmit(,1)");
    daemon.ofctl("add-flow br0 table=1,reg0=1,actions=output:2");
    assert_eq!(actions(&daemon, "--l7 cafe br0 udp,in_port=1"), "drop");
    assert_eq!(actions(&daemon, "--l7-len 59 br0 udp,in_port=1"), "p2");
}

#[test]
fn a_loop_and_bad_arguments_are_named() {
    let Some(daemon) = with_ports() else { return };
    daemon.ofctl("add-flow br0 actions=resubmit(,0)");
    assert_eq!(
        actions(&daemon, "br0 in_port=1"),
        "Translation failed (Recursion too deep), packet is dropped."
    );
    for (arguments, cause) in [
        ("nonesuch in_port(p1)", "no bridge named"),
        ("in_port(nonesuch)", "must name a port"),
        ("in_port(p1),ipv4(scr=10.0.0.1)", "column 18"),
        ("--l7-len 65000 br0 udp", "at most 64000"),
    ] {
        let error = daemon.run("ovs-appctl", &format!("ofproto/trace {arguments}")).stderr;
        let error = String::from_utf8(error).unwrap();
        assert!(error.contains(cause), "{arguments}: {error}");
    }
}

#[test]
fn a_frame_that_a_link_protocol_takes_is_not_shown_as_forwarded() {
    let Some(daemon) = with_ports() else { return };
    daemon.ofctl("add-flow br0 actions=output:2");
    daemon.vsctl("set interface p1 bfd:enable=true");
    assert_eq!(actions(&daemon, "br0 in_port=1,udp,udp_dst=3785"), "p2");
    assert_eq!(actions(&daemon, "br0 in_port=1,udp,udp_dst=3784"), "  - Consists of BFD packets.");
    daemon.vsctl("set interface p1 bfd:bfd_src_ip=10.0.0.1");
    let to =
        |address| actions(&daemon, &format!("br0 in_port=1,udp,udp_dst=3784,nw_dst={address}"));
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(to), ["  - Consists of BFD packets.", "p2"]);
}
