//! Where a controller is, in OVS's notation.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

const OPENFLOW_PORT: u16 = 6653;

#[derive(Debug, PartialEq)]
pub enum Target {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
    ListenTcp(SocketAddr),
    ListenUnix(PathBuf),
}

impl Target {
    /// Relative paths start at `rundir`.
    pub fn parse(target: &str, rundir: &Path) -> Result<Self, String> {
        let target = vswitch_config::parse_controller_target(target)?;
        match target.split_once(':').unwrap_or_default() {
            ("tcp", address) => parse_remote(address),
            ("ptcp", address) => parse_local(address),
            ("unix" | "punix", "") => Err("expected the path of a socket".to_owned()),
            ("unix", path) => Ok(Self::Unix(rundir.join(path))),
            ("punix", path) => Ok(Self::ListenUnix(rundir.join(path))),
            _ => Err("TLS is not supported; use tcp: or ptcp:".to_owned()),
        }
    }
}

/// `HOST[:PORT]`, with an IPv6 address in brackets.
fn parse_remote(address: &str) -> Result<Target, String> {
    let with_port = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
    let (host, port) = with_port.unwrap_or((address, ""));
    if host.is_empty() || host.contains(':') && !host.starts_with('[') {
        return Err("expected tcp:HOST[:PORT], with an IPv6 address in brackets".to_owned());
    }
    Ok(Target::Tcp { host: unbracketed(host).to_owned(), port: parse_port(port)? })
}

/// `[PORT][:ADDRESS]`.
fn parse_local(address: &str) -> Result<Target, String> {
    let (port, host) = address.split_once(':').unwrap_or((address, ""));
    let ip: IpAddr = match unbracketed(host) {
        "" => Ipv4Addr::UNSPECIFIED.into(),
        host => host.parse().map_err(|_| format!("{host:?} is not an IP address"))?,
    };
    Ok(Target::ListenTcp((ip, parse_port(port)?).into()))
}

fn unbracketed(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

fn parse_port(port: &str) -> Result<u16, String> {
    match port {
        "" => Ok(OPENFLOW_PORT),
        _ => port.parse().map_err(|_| format!("{port:?} is not a TCP port")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(target: &str) -> Result<Target, String> {
        Target::parse(target, Path::new("/run/switch"))
    }

    #[test]
    fn targets_have_defaults() {
        let tcp = |host: &str, port| Target::Tcp { host: host.to_owned(), port };
        let listen = |address: &str| Target::ListenTcp(address.parse().unwrap());
        for (text, target) in [
            ("tcp:192.0.2.1", tcp("192.0.2.1", 6653)),
            ("TCP:controller.example:6633", tcp("controller.example", 6633)),
            ("tcp:[2001:db8::1]", tcp("2001:db8::1", 6653)),
            ("tcp:[2001:db8::1]:1", tcp("2001:db8::1", 1)),
            ("ptcp:", listen("0.0.0.0:6653")),
            ("ptcp:0:127.0.0.1", listen("127.0.0.1:0")),
            ("ptcp::[::1]", listen("[::1]:6653")),
            ("unix:a.sock", Target::Unix("/run/switch/a.sock".into())),
            ("punix:/b.sock", Target::ListenUnix("/b.sock".into())),
        ] {
            assert_eq!(parse(text), Ok(target), "{text}");
        }
    }

    #[test]
    fn bad_targets_say_why() {
        for (text, cause) in [
            ("tcp:", "expected tcp:HOST"),
            ("tcp:2001:db8::1", "in brackets"),
            ("tcp:192.0.2.1:65536", "not a TCP port"),
            ("ptcp:1:here", "not an IP address"),
            ("punix:", "path of a socket"),
            ("ssl:192.0.2.1", "TLS is not supported"),
            ("192.0.2.1", "expected a target"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
