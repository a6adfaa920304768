use std::fs;
use std::io::Read;

use crate::harness::{Daemon, Process, dial, eventually, installed};
use crate::pki::{daemon_with_certificates, identity, run_in};

const REFUSALS: [(&str, &str); 2] = [
    ("stranger", "whose certificate is not signed by the CA in ca_cert"),
    ("expired", "whose certificate has expired"),
];

/// Has `br0` listen, and returns the port.
fn listen(daemon: &Daemon) -> String {
    daemon.vsctl("set-controller br0 pssl:0:127.0.0.1");
    daemon.status("controller", "bound_port")
}

fn admits(daemon: &Daemon, port: &str, name: &str) -> bool {
    let arguments = format!("{} dump-flows ssl:127.0.0.1:{port}", identity(daemon, name));
    daemon.run("ovs-ofctl", &arguments).stdout.ends_with(b"actions=NORMAL\n")
}

/// Starts a stock controller that is `name`, and has `br0` dial it.
fn dial_controller(daemon: &Daemon, name: &str) -> Process {
    let log = daemon.dir().join("controller.log");
    let arguments = format!("{} pssl:0:127.0.0.1", identity(daemon, name));
    let controller = Process::spawn(&mut daemon.tool("ovs-testcontroller", &arguments), &log);
    let port = || {
        let log = fs::read_to_string(&log).unwrap();
        Some(log.split_once("listening on port ")?.1.split_once('\n')?.0.to_owned())
    };
    eventually(|| port().is_some());
    daemon.vsctl(&format!("set-controller br0 ssl:127.0.0.1:{}", port().unwrap()));
    controller
}

fn daemon_and_stock_controller() -> Option<Daemon> {
    installed("ovs-testcontroller").then(daemon_with_certificates)?
}

#[test]
fn certificates_from_ovs_pki_work_in_both_directions() {
    let tools = installed("ovs-pki") && installed("ovs-testcontroller");
    let Some(daemon) = tools.then(Daemon::start).flatten() else { return };
    let dir = daemon.dir().display();
    for command in ["init", "req+sign switch switch", "req+sign good controller"] {
        run_in(daemon.dir(), "ovs-pki", &format!("--dir={dir}/pki --log={dir}/pki.log {command}"));
    }
    fs::copy(format!("{dir}/pki/switchca/cacert.pem"), format!("{dir}/ca-cert.pem")).unwrap();
    daemon.vsctl(&format!(
        "set-ssl {dir}/switch-privkey.pem {dir}/switch-cert.pem {dir}/pki/controllerca/cacert.pem"
    ));
    let port = listen(&daemon);
    assert!(admits(&daemon, &port, "good"));
    assert!(!admits(&daemon, &port, "switch"));
    let _controller = dial_controller(&daemon, "good");
    daemon.vsctl("wait-until controller br0 is_connected=true");
}

#[test]
fn a_listener_admits_only_valid_certificates() {
    let Some(daemon) = daemon_with_certificates() else { return };
    let port = listen(&daemon);
    for (name, cause) in REFUSALS {
        assert!(!admits(&daemon, &port, name));
        daemon.await_error("controller", cause);
    }
    daemon.run("openssl", &format!("s_client -connect 127.0.0.1:{port}"));
    daemon.await_error("controller", "whose certificate is missing");
    assert!(!daemon.run("ovs-ofctl", &format!("show tcp:127.0.0.1:{port}")).status.success());
    assert!(admits(&daemon, &port, "good"));
}

#[test]
fn requests_and_replies_may_be_longer_than_any_buffer() {
    const FLOWS: usize = 5000;
    let Some(daemon) = daemon_with_certificates() else { return };
    let (target, options) =
        (format!("ssl:127.0.0.1:{}", listen(&daemon)), identity(&daemon, "good"));
    let file = daemon.dir().join("flows");
    let flows = (0..FLOWS).map(|number| format!("reg0={number},actions=drop\n"));
    fs::write(&file, flows.collect::<String>()).unwrap();
    daemon.ofctl(&format!("{options} --bundle add-flows {target} {}", file.display()));
    let dump = daemon.ofctl(&format!("{options} dump-flows {target}"));
    assert_eq!(dump.matches("actions=drop").count(), FLOWS);
}

#[test]
fn only_a_controller_with_a_valid_certificate_is_obeyed() {
    let Some(daemon) = daemon_and_stock_controller() else { return };
    for (name, cause) in REFUSALS {
        let _controller = dial_controller(&daemon, name);
        daemon.await_error("controller", cause);
        assert!(!daemon.log().contains(": connected"));
    }
    let _controller = dial_controller(&daemon, "good");
    eventually(|| daemon.ofctl("dump-flows br0").contains("actions=CONTROLLER"));
}

#[test]
fn our_own_certificate_is_renewed_by_replacing_its_files() {
    let Some(daemon) = daemon_and_stock_controller() else { return };
    let adopt = |name: &str| {
        for part in ["privkey", "cert"] {
            let pem = fs::read_to_string(daemon.dir().join(format!("{name}-{part}.pem"))).unwrap();
            let from_an_editor = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
            fs::write(daemon.dir().join(format!("switch-{part}.pem")), from_an_editor).unwrap();
        }
    };
    let port = listen(&daemon);
    adopt("expired");
    assert!(!admits(&daemon, &port, "good"));
    let _controller = dial_controller(&daemon, "good");
    daemon.await_error("controller", "the peer refused our certificate (CertificateExpired)");
    adopt("good");
    daemon.vsctl("wait-until controller br0 is_connected=true");
}

#[test]
fn files_that_cannot_be_used_are_named() {
    let Some(daemon) = daemon_with_certificates() else { return };
    daemon.vsctl("del-ssl -- set-controller br0 pssl:0:127.0.0.1");
    daemon.await_error("controller", "TLS has no key");
    for (files, cause) in [
        ("absent.pem good-cert.pem ca-cert.pem", "No such file"),
        ("good-cert.pem good-cert.pem ca-cert.pem", "expected an unencrypted key"),
        ("good-privkey.pem switch-cert.pem ca-cert.pem", "does not work with private_key"),
        ("good-privkey.pem good-cert.pem good-privkey.pem", "expected a certificate"),
        ("good-privkey.pem good-cert.pem lapsed-cert.pem", "has expired or is not valid yet"),
        ("good-privkey.pem good-cert.pem .", "expected a regular file"),
    ] {
        daemon.vsctl(&format!("set-ssl {files}"));
        daemon.await_error("controller", cause);
    }
    daemon.vsctl("-- --bootstrap set-ssl good-privkey.pem good-cert.pem none");
    assert!(daemon.log().contains("bootstrap_ca_cert is not supported"));
    assert!(daemon.log().contains("peers are always verified"));
}

#[test]
fn a_silent_client_is_dropped_and_delays_no_other() {
    let Some(daemon) = daemon_with_certificates() else { return };
    let port = listen(&daemon);
    let mut silent = dial(&port);
    assert!(admits(&daemon, &port, "good"));
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    daemon.await_error("controller", "the TLS handshake timed out");
}
