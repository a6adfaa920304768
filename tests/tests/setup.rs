//! `scripts/setup` leaves no new service enabled. A script stands in for `apt-get`, on a host whose
//! `/etc`, `/usr` and `/var` are its own.

use vswitch_tests::{Host, require, workspace};

/// What packages do to add their services.
const HELPERS: &str = r#"
init_script() {
    printf '### BEGIN INIT INFO\n# Default-Start: %s\n### END INIT INFO\n' "$2" >/etc/init.d/$1
    chmod +x /etc/init.d/$1
}
enabled_script() {
    init_script $1 '2 3 4 5'
    update-rc.d $1 defaults
}
enabled_unit() {
    printf '[Install]\nWantedBy=%s.target\n' $2 >/lib/systemd/system/$1
    mkdir -p /etc/systemd/system/$2.target.wants
    ln -s /lib/systemd/system/$1 /etc/systemd/system/$2.target.wants
}"#;

/// Runs `scripts/setup` with a package that installs itself with `script`. Returns the outcome, and
/// the services named `demo-*` that are then enabled, of which `demo-old` was there before.
fn set_up(script: &str) -> (Result<String, String>, String) {
    let host = Host::new();
    host.make_private("/etc /usr /var");
    host.write("apt-get", &format!("#!/bin/sh -e\n[ $1 = install ] || exit 0{HELPERS}\n{script}"));
    host.sh(&format!("{HELPERS}\nenabled_script demo-old; chmod +x apt-get"));
    let outcome =
        host.try_sh(&format!("PATH=$PWD:$PATH '{}/scripts/setup' demo", workspace().display()));
    let enabled = host
        .sh("find /etc/rc?.d /etc/systemd/system -name 'S??demo-*' -o -name 'demo-*' |
         sed 's/.*demo-/demo-/' | sort -u");
    (outcome, enabled)
}

#[test]
fn every_kind_of_new_service_is_disabled() {
    require!("cargo", "dpkg-query", "systemctl", "update-rc.d");
    let (outcome, enabled) = set_up(
        "init_script demo-as-iperf3 '2 3 4 5'
         init_script demo-no-levels ''
         ln -s ../init.d/demo-no-levels /etc/rc2.d/S01demo-no-levels
         enabled_unit demo-no-levels.service multi-user
         enabled_script demo-script
         enabled_unit demo-unit.service multi-user
         enabled_unit demo-unit.socket sockets
         enabled_unit demo-unit.timer timers",
    );
    outcome.unwrap();
    assert_eq!(enabled, "demo-old");
}

#[test]
fn a_service_that_cannot_be_disabled_is_reported_and_the_rest_are_disabled() {
    require!("cargo", "dpkg-query", "systemctl", "update-rc.d");
    let (outcome, enabled) = set_up(
        "ln -s ../init.d/demo-missing /etc/rc2.d/S01demo-missing
         enabled_script demo-script
         enabled_unit demo-unit.service multi-user",
    );
    let complaint = outcome.unwrap_err();
    assert!(complaint.ends_with("will start at boot:\ndemo-missing 2"), "{complaint}");
    assert_eq!(enabled, "demo-missing\ndemo-old");
}

#[test]
fn a_failed_installation_leaves_no_new_service_enabled() {
    require!("cargo", "dpkg-query", "systemctl", "update-rc.d");
    let (outcome, enabled) = set_up("enabled_script demo-script; exit 100");
    outcome.unwrap_err();
    assert_eq!(enabled, "demo-old");
}
