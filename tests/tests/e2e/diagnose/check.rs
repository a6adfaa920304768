//! `vswitchctl check`.

use vswitch_tests::{require, wait_for, wait_until};

use super::*;

/// The exit status, and the findings that are more than notes.
fn check(switch: &Switch, flags: &str) -> (String, Vec<String>) {
    let status =
        switch.sh(&format!("vswitchctl check --json {flags} >findings && echo 0 || echo $?"));
    let findings: Vec<Value> = serde_json::from_str(&switch.sh("cat findings")).unwrap();
    let line = |it: &Value| {
        ["severity", "subject", "problem", "remedy"].map(|key| it[key].as_str().unwrap()).join(": ")
    };
    (status, findings.iter().filter(|it| it["severity"] != "note").map(line).collect())
}

#[test]
fn each_fault_is_found_with_its_remedy_until_it_is_mended() {
    require!();
    let mut switch = Switch::start();
    switch.add_bridge("br0", "fail_mode=secure");
    let _pod = switch.add_pod("br0", "pod", "", "10.0.0.1/24");
    let _peer = switch.pod("uplink", "", "192.0.2.2/24");
    switch.configure("uplink", "192.0.2.1/24");
    let await_health = |switch: &Switch| {
        wait_until("health", || check(switch, "--fail-on warning") == ("0".into(), vec![]))
    };
    for (fault, finding, remedy) in [
        ("add-port br0 absent", "error: interface absent: could not open", "del-port absent"),
        (
            "set interface pod cfm_mpid=1",
            "warning: interface pod: cfm_mpid is not supported",
            "clear interface pod cfm_mpid",
        ),
        (
            "set-controller br0 tcp:127.0.0.1:1",
            "error: bridge br0: controller tcp:127.0.0.1:1 is down (Connection refused",
            "del-controller br0",
        ),
        (
            "add-port br0 tun0 type=vxlan options:remote_ip=192.0.2.2",
            "warning: interface tun0: it leaves by uplink, whose MTU of 1500 has room for 1450 bytes, but pod has an MTU of 1500",
            "set interface pod mtu_request=1450",
        ),
        (
            "set bridge br0 flow_tables:0=@t -- --id=@t create flow_table flow_limit=1; vswitchctl add-flow br0 actions=drop",
            "error: bridge br0, table 0: it has 1 flows, and room for 1",
            "clear bridge br0 flow_tables",
        ),
        (
            "set open . other_config:flow-restore-wait=true",
            "error: switch: flow-restore-wait is set",
            "clear open . other_config",
        ),
    ] {
        await_health(&switch);
        switch.sh(&format!("vswitchctl {fault}"));
        let (status, findings) = wait_for(finding, || {
            Some(check(&switch, "")).filter(|(_, all)| all.iter().any(|it| it.starts_with(finding)))
        });
        assert_eq!(
            (&*status, findings.len()),
            (if finding.starts_with("error") { "1" } else { "0" }, 1),
            "{findings:?}"
        );
        assert_eq!(check(&switch, "--fail-on warning").0, "1");
        switch.sh(&format!("vswitchctl {remedy}"));
    }
    await_health(&switch);

    switch.sh("vswitchctl set interface pod cfm_mpid=1 -- add-port br0 zzz");
    let text = switch.sh("vswitchctl check || true");
    assert!(
        text.starts_with("error: interface zzz")
            && text.contains("vswitchctl del-port zzz\nwarning: "),
        "{text}"
    );
    switch.kill();
    let (status, findings) = check(&switch, "");
    assert!(status == "1" && findings[0].starts_with("error: vswitchd: the switch is not running"));
}

#[test]
fn a_host_without_bpf_and_a_slow_port_are_warnings() {
    require!();
    let switch = Switch::run(Host::new(), "setpriv --bounding-set=-bpf,-sys_admin vswitchd");
    switch.add_bridge("br0", "");
    let _pod = switch.add_pod("br0", "pod", "", "10.0.0.1/24");
    let (status, findings) = check(&switch, "");
    assert_eq!(status, "0");
    assert_has(
        &findings.join("\n"),
        &["the kernel cannot forward its flows", "warning: interface pod: "],
    );
}
