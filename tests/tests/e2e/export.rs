//! sFlow, NetFlow and IPFIX, as collectors that others wrote read them.

use vswitch_tests::{Host, Process, Switch, Udp, require, wait_for, wait_until};

use crate::two_pods;

/// Sends datagrams of 142 bytes on the wire from port 4000 to port 5000, none of which is lost.
fn send(from: &Host, to: &Host, target: &str, count: usize) {
    let (sender, receiver) = (Udp::bind(from, 4000), Udp::bind(to, 5000));
    for _ in 0..count / 10 {
        (0..10).for_each(|_| sender.send(&format!("{target}:5000"), &[7; 100]));
        (0..10).for_each(|_| drop(receiver.receive()));
    }
}

fn export(switch: &Switch, table: &str, settings: &str) {
    let column = table.to_lowercase();
    switch.sh(&format!(
        "ovs-vsctl set Bridge br0 {column}=@it -- --id=@it create {table} {settings}"
    ));
}

fn await_listener(host: &Host, port: u16) {
    wait_until("the collector", || host.sh("ss -Hlun").contains(&format!(":{port} ")));
}

/// Prints `fields` of each datagram, or that it is malformed. If killed, it leaves its helper running.
fn dissect(switch: &Switch, port: u16, protocol: &str, fields: &str) -> Process {
    let fields: String = fields.split(' ').map(|field| format!(" -e {field}")).collect();
    let tshark = switch.spawn(&format!(
        "tshark -l -n -i lo -f 'udp port {port}' -d udp.port=={port},{protocol} -T fields -e _ws.malformed{fields}"
    ));
    tshark.await_log("Capture started");
    tshark
}

/// The packets and bytes that `nfdump` finds for `filter`.
fn totals(switch: &Switch, filter: &str) -> [u64; 2] {
    let lines = switch.sh(&format!("nfdump -R flows -q -N -o 'fmt:%pkt %byt' '{filter}'"));
    let numbers: Vec<u64> = lines.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    [0, 1].map(|column| numbers.iter().skip(column).step_by(2).sum())
}

fn collect(switch: &Switch, program: &str, port: u16) -> Process {
    switch.sh("mkdir flows");
    let collector = switch.spawn(&format!("{program} -w flows -b 127.0.0.1 -p {port}"));
    await_listener(switch, port);
    collector
}

/// Stops the collector once it has read all that was sent, which makes it write its file.
fn finish(switch: &Switch, mut collector: Process) {
    wait_until("the collector to read", || switch.sh("ss -Hlun | awk '$2 != 0'").is_empty());
    collector.terminate();
}

#[test]
fn netflow_counts_exactly_through_the_shortcut_and_a_take_over() {
    require!("nfcapd", "nfdump");
    let (mut switch, a, b) = two_pods("");
    let collector = collect(&switch, "nfcapd", 2055);
    a.await_ping("10.0.0.2");
    export(&switch, "NetFlow", r#"targets='"127.0.0.1:2055"'"#);
    send(&a, &b, "10.0.0.2", 3000);
    assert!(switch.carried() > 2000);
    switch.take_over("vswitchd --take-over");
    send(&a, &b, "10.0.0.2", 2000);
    let [input, output] = ["pod-a", "pod-b"].map(|port| switch.interface(port, "ofport"));
    switch.stop();
    finish(&switch, collector);
    let filter = format!(
        "proto udp and src ip 10.0.0.1 and src port 4000 and dst port 5000 and in if {input} and out if {output}"
    );
    assert_eq!(totals(&switch, &filter), [5000, 5000 * 142]);
}

#[test]
fn ipfix_estimates_a_flow_in_the_shortcut() {
    require!("nfcapd", "nfdump");
    let (mut switch, a, b) = two_pods("");
    let collector = collect(&switch, "nfcapd", 4739);
    a.await_ping("fd00::2");
    let settings = "sampling=100 cache_active_timeout=60 cache_max_flows=10 other_config:enable-output-sampling=false";
    export(&switch, "IPFIX", &format!("targets=127.0.0.1 {settings}"));
    send(&a, &b, "[fd00::2]", 30_000);
    assert!(switch.carried() > 25_000);
    let stats = switch.sh("ovs-ofctl dump-ipfix-bridge br0");
    assert!(stats.contains("bridge ipfix: flows="), "{stats}");
    switch.stop();
    finish(&switch, collector);
    let [packets, bytes] = totals(&switch, "src ip fd00::1 and dst ip fd00::2 and dst port 5000");
    assert!((27_000..33_000).contains(&packets), "{packets}");
    assert_eq!(bytes, packets * 148);
}

#[test]
fn the_sample_action_reports_to_its_collector_set_as_ovn_has_it() {
    require!("tshark");
    let (switch, a, _b) = two_pods("");
    let fields = "cflow.od_id cflow.observation_point_id cflow.srcaddr cflow.dstport cflow.packets cflow.if_name";
    let mut tshark = dissect(&switch, 4739, "cflow", fields);
    assert!(
        switch
            .try_sh("ovs-ofctl dump-ipfix-flow br0")
            .unwrap_or_else(|it| it)
            .contains("NXST_NOT_CONFIGURED")
    );
    switch
        .sh("ovs-vsctl -- --id=@br get Bridge br0 -- --id=@ipfix create IPFIX targets=127.0.0.1 \
               -- create Flow_Sample_Collector_Set id=123 bridge=@br ipfix=@ipfix");
    let sample = |set| {
        format!(
            "sample(probability=65535,collector_set_id={set},obs_domain_id=16777218,obs_point_id=99)"
        )
    };
    switch.add_flows("br0", &format!("udp,tp_dst=53,actions={},{}", sample(7), sample(123)));
    a.await_ping("10.0.0.2");
    Udp::bind(&a, 0).send("10.0.0.2:53", b"");
    tshark.await_log("\t16777218\t99\t10.0.0.1\t53\t1\tpod-a");
    assert!(!tshark.log().contains("alformed"), "{}", tshark.log());
    tshark.terminate();
    let stats = switch.sh("ovs-ofctl dump-ipfix-flow br0");
    assert!(
        stats.contains("id 123: flows=1, current flows=0, sampled pkts=1, ipv4 ok=1"),
        "{stats}"
    );
}

#[test]
fn sflow_has_real_headers_and_counters() {
    require!("tshark");
    let (switch, a, b) = two_pods("");
    let fields = "sflow_245.agent sflow.flow_sample.input_interface sflow.flow_sample.output_interface_value \
                  sflow_245.header.frame_length ip.dst sflow_245.ifindex sflow_245.ifinoct";
    let mut tshark =
        dissect(&switch, 6343, "sflow", &fields.split_whitespace().collect::<Vec<_>>().join(" "));
    a.await_ping("10.0.0.2");
    switch.configure("br0", "192.0.2.7/24");
    export(&switch, "sFlow", "targets=127.0.0.1 sampling=1 polling=1 agent=br0");
    let [input, output] = ["pod-a", "pod-b"].map(|port| switch.interface(port, "ifindex"));
    let has = |line: &str, wanted: &[(usize, &str)]| {
        let columns: Vec<_> = line.split('\t').collect();
        wanted.iter().all(|&(at, value)| {
            columns.get(at).is_some_and(|all| all.split(',').any(|it| it == value))
        })
    };
    for wanted in [
        &[(1, "192.0.2.7"), (2, &*input), (3, &output), (4, "146"), (5, "10.0.0.2")][..],
        &[(6, &input)],
    ] {
        wait_until(&format!("{wanted:?}"), || {
            send(&a, &b, "10.0.0.2", 10);
            tshark.log().lines().any(|line| has(line, wanted))
        });
    }
    // tshark does not step over the records that name an OpenFlow port, which OVS sends with its counters too.
    let has_counters = |line: &str| line.split('\t').nth(6).is_none_or(|ports| !ports.is_empty());
    let is_sound = |line: &str| !line.contains("alformed") || has_counters(line);
    assert!(tshark.log().lines().all(is_sound), "{}", tshark.log());
    tshark.terminate();
    assert_eq!(switch.carried(), 0, "a flow that is sampled so often stays with the daemon");
}

#[test]
fn pmacct_adds_up_sflow_and_ipfix_from_the_daemon() {
    require!("sfacctd", "nfacctd");
    for (program, table, port, bytes) in
        [("sfacctd", "sFlow", 6343, 146), ("nfacctd", "IPFIX", 4739, 128)]
    {
        let (switch, a, b) = two_pods("");
        let settings = "plugins: print\naggregate: src_host,dst_port\nprint_refresh_time: 1\nprint_output: csv";
        switch.write(
            "pmacct.conf",
            &format!("{settings}\n{program}_ip: 127.0.0.1\n{program}_port: {port}\n"),
        );
        // It has a process for its plugin, which this ends with it.
        let collector =
            switch.spawn(&format!("unshare --pid --kill-child {program} -f pmacct.conf"));
        await_listener(&switch, port);
        a.await_ping("10.0.0.2");
        export(&switch, table, "targets=127.0.0.1 sampling=1");
        if table == "IPFIX" {
            switch.sh("ovs-vsctl set IPFIX br0 other_config:enable-output-sampling=false");
        }
        send(&a, &b, "10.0.0.2", 100);
        let totals = wait_for("all of the packets", || {
            let log = collector.log();
            let rows =
                log.lines().filter_map(|line| line.strip_prefix("10.0.0.1,5000,")?.split_once(','));
            let add = |sum: [u64; 2], (packets, bytes): (&str, &str)| {
                Some([sum[0] + packets.parse::<u64>().ok()?, sum[1] + bytes.parse::<u64>().ok()?])
            };
            rows.into_iter().try_fold([0; 2], add).filter(|totals| totals[0] >= 100)
        });
        assert_eq!(totals, [100, 100 * bytes], "{program}");
    }
}
