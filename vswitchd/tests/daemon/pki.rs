//! Keys and certificates, made for one test.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::harness::{Daemon, installed};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// A daemon that is `switch` and trusts `ca`. That has also signed `good` and `expired`, while
/// `stranger` is from another authority. `lapsed` is an expired certificate of `ca` itself.
pub fn daemon_with_certificates() -> Option<Daemon> {
    let daemon = installed("openssl").then(Daemon::start)??;
    let openssl = |arguments: String| run_in(daemon.dir(), "openssl", &arguments);
    for ca in ["ca", "other"] {
        openssl(format!(
            "req -x509 {NEW_KEY} -subj /CN={ca} -keyout {ca}-privkey.pem -out {ca}-cert.pem"
        ));
    }
    for (name, ca, days) in
        [("expired", "ca", 0), ("switch", "ca", 1), ("good", "ca", 1), ("stranger", "other", 1)]
    {
        openssl(format!(
            "req {NEW_KEY} -subj /CN={name} -addext basicConstraints=CA:FALSE \
             -keyout {name}-privkey.pem -out request.pem"
        ));
        openssl(format!(
            "x509 -req -in request.pem -copy_extensions copy -days {days} \
             -CA {ca}-cert.pem -CAkey {ca}-privkey.pem -out {name}-cert.pem"
        ));
    }
    openssl("x509 -in ca-cert.pem -signkey ca-privkey.pem -days 0 -out lapsed-cert.pem".to_owned());
    // A certificate for no days is valid through the second in which it was made.
    std::thread::sleep(Duration::from_secs(1));
    daemon.vsctl("set-ssl switch-privkey.pem switch-cert.pem ca-cert.pem");
    Some(daemon)
}

/// The options with which a stock tool is `name`, and trusts `ca`.
pub fn identity(daemon: &Daemon, name: &str) -> String {
    let dir = daemon.dir().display();
    format!("-p {dir}/{name}-privkey.pem -c {dir}/{name}-cert.pem -C {dir}/ca-cert.pem")
}

pub fn run_in(dir: &Path, tool: &str, arguments: &str) {
    let output = Command::new(tool).args(arguments.split(' ')).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{tool} {arguments}: {output:?}");
}
