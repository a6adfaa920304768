//! `vswitchd --metrics`.

use std::io::{Read, Write};
use std::net::TcpStream;

use vswitch_tests::{TIMEOUT, documented, require};

use super::*;

const ADDRESS: &str = "127.0.0.1:9310";

fn start() -> Switch {
    dummies(&format!("--metrics {ADDRESS}"), "udp,tp_src=1 actions=ct(commit,zone=3),p2")
}

fn send(switch: &Switch, request: &str) -> TcpStream {
    let mut stream = switch.enter(|| TcpStream::connect(ADDRESS)).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

/// All that comes before the switch closes the connection.
fn answer(mut stream: TcpStream) -> String {
    let mut text = String::new();
    if let Err(error) = stream.read_to_string(&mut text) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    text
}

fn scrape(switch: &Switch) -> String {
    let response = answer(send(switch, "GET /metrics HTTP/1.1\r\nHost: switch\r\n\r\n"));
    let (head, page) = response.split_once("\r\n\r\n").unwrap();
    assert_has(head, &["200 OK", "text/plain; version=0.0.4"]);
    page.to_owned()
}

#[test]
fn promtool_accepts_a_page_that_counts_every_packet() {
    require!("promtool");
    let switch = start();
    switch.sh(r#"ovs-appctl dpctl/ct-set-limits zone=3,limit=10
                 name=$(printf 'a"b\\c\n}')
                 ovs-vsctl add-port br0 "$name" -- set Interface "$name" type=dummy"#);
    assert!(!scrape(&switch).contains("dropped"));
    receive(&switch, "p1", [1, 1, 2]);
    let page = scrape(&switch);
    switch.write("page", &page);
    switch.sh("promtool check metrics < page");
    for line in [
        r#"vswitch_port_receive_packets_total{bridge="br0",port="p1"} 3"#,
        r#"vswitch_port_transmit_bytes_total{bridge="br0",port="p2"} 120"#,
        r#"vswitch_port_up{bridge="br0",port="a\"b\\c\n}"} 1"#,
        r#"vswitch_table_misses_total{bridge="br0",table="0"} 1"#,
        r#"vswitch_dropped_packets_total{port="p1",reason="table_miss"} 1"#,
        r#"vswitch_thread_packets_total{thread="0"} 3"#,
        r#"vswitch_zone_connections_limit{zone="3"} 10"#,
        "vswitch_connections 1",
    ] {
        assert_has(&page, &[&format!("\n{line}\n")]);
    }
}

#[test]
fn promtool_accepts_the_manuals_configuration_and_alerts() {
    require!("promtool");
    let host = Host::new();
    host.write("prometheus.yml", &documented("docs/reference/metrics.md", "scrape_configs"));
    host.write("alerts.yml", &documented("docs/reference/metrics.md", "alert:"));
    host.sh("promtool check config prometheus.yml; promtool check rules alerts.yml");
}

#[test]
fn slow_and_wrong_clients_are_sent_away() {
    require!();
    let switch = start();
    let stalled: Vec<_> = (0..20).map(|_| send(&switch, "GET /metrics HTTP/1.1\r\nHo")).collect();
    assert_has(&scrape(&switch), &["vswitch_build_info"]);
    for (request, status) in [
        ("GET / HTTP/1.1\r\n\r\n".to_owned(), " 404 "),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n".to_owned(), " 405 "),
        ("\0\0\0\r\n\r\n".to_owned(), " 400 "),
        (format!("GET /metrics HTTP/1.1\r\nCookie: {}", "x".repeat(9000)), " 431 "),
    ] {
        assert_has(&answer(send(&switch, &request)), &[status]);
    }
    stalled.into_iter().for_each(|stream| assert!(!answer(stream).contains("vswitch")));
}

#[test]
fn nothing_listens_unless_asked_and_a_taken_address_is_an_error() {
    require!();
    assert_eq!(Switch::start().sh("ss -Hltn"), "");
    let second = format!("mkdir other; vswitchd --rundir other --metrics {ADDRESS}");
    let error = start().try_sh(&second).unwrap_err();
    assert_has(&error, &["cannot serve metrics at 127.0.0.1:9310", "in use"]);
}
