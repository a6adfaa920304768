//! Exports, and previews of what a file would change.

use vswitch_ovsdb::Datum;

use crate::Host;

/// Every key, as an export spells and orders it.
const EVERYTHING: &str = include_str!("everything.toml");

#[test]
fn an_export_has_every_key_of_the_file() {
    assert_eq!(Host::new(EVERYTHING).export(), EVERYTHING);
    assert_eq!(Host::new("").export(), "[switch]\n");
}

#[test]
fn other_spellings_of_a_value_are_no_change() {
    let mut host = Host::new("[bridge.br0]");
    host.add_port("br0", "tun");
    host.set("Interface", "tun", "type", "vxlan");
    let options = [("remote_ip", "2001:DB8::1"), ("key", "0x10"), ("csum", "True")];
    host.set("Interface", "tun", "options", Datum::map(options));
    host.set("Bridge", "br0", "other_config", Datum::map([("datapath-id", "0xAB")]));
    assert_eq!(
        host.export(),
        "[bridge.br0]\ndatapath_id = \"00000000000000ab\"\n\n[bridge.br0.port.tun]\n\
         type = \"vxlan\"\nremote_ip = \"2001:db8::1\"\nkey = 16\ncsum = true\n"
    );
}

#[test]
fn what_a_file_cannot_say_is_left_out_and_named() {
    let mut host = Host::new("[bridge.br0]");
    for port in ["a", "b", "stt", "x\n[bridge.evil]\u{9b}"] {
        host.add_port("br0", port);
    }
    host.set("Interface", "a", "ofport_request", 7);
    host.set("Interface", "b", "ofport_request", 7);
    host.set("Interface", "b", "bfd", Datum::map([("enable", "true")]));
    host.set("Interface", "stt", "type", "stt");
    host.set("Bridge", "br0", "other_config", Datum::map([("hwaddr", "none")]));
    host.set("Bridge", "br0", "fail_mode", "secure");
    let export = host.export();
    let (comments, tables) = export.split_once("\n\n").unwrap();
    assert_eq!(
        tables,
        "[bridge.br0]\nfail_mode = \"secure\"\n\n[bridge.br0.port.a]\nofport = 7\n\n[bridge.br0.port.b]\n"
    );
    let subjects: Vec<_> = comments.lines().map(|line| line.split(": ").next().unwrap()).collect();
    let expected = [
        "hwaddr in [bridge.br0]",
        "ofport in [bridge.br0.port.b]",
        "bfd:enable in [bridge.br0.port.b]",
        "[bridge.br0.port.stt]",
        r#"[bridge.br0.port."x\n[bridge.evil]\u009b"]"#,
    ];
    assert_eq!(subjects, expected.map(|subject| format!("# left out {subject}")));
}

#[test]
fn a_preview_shows_what_comes_goes_and_changes() {
    let old = "[bridge.old.port.p]\ntag = 1\nmtu = 1400\n[bridge.br0.port.q]\ntag = 2\nofport = 1";
    let new = "[bridge.new.port.p]\ntag = 1\n[bridge.br0.port.q]\ntag = 3\nofport = 1";
    let mut host = Host::new(old);
    host.add_port("br0", "theirs");
    assert_eq!(host.preview(old), "");
    assert_eq!(
        host.preview(new),
        " [bridge.br0.port.q]\n-tag = 2\n+tag = 3\n+[bridge.new]\n+[bridge.new.port.p]\n+tag = 1\n\
         -[bridge.old]\n-[bridge.old.port.p]\n-mtu = 1400\n-tag = 1\n"
    );
}

#[test]
fn a_preview_of_everything_has_every_line() {
    let sorted = |text: &str, sign| {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.ends_with("[switch]"));
        let mut lines: Vec<_> = lines.map(|line| format!("{sign}{line}")).collect();
        lines.sort();
        lines
    };
    assert_eq!(sorted(&Host::new("").preview(EVERYTHING), ""), sorted(EVERYTHING, "+"));
    assert_eq!(sorted(&Host::new(EVERYTHING).preview(""), ""), sorted(EVERYTHING, "-"));
}
