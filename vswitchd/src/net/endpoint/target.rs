//! Where a controller or manager is, in OVS's notation.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq)]
pub enum Target {
    Connect { transport: Transport, host: String, port: u16 },
    Listen { transport: Transport, address: SocketAddr },
    Unix(PathBuf),
    ListenUnix(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Tcp,
    Tls,
}

impl Target {
    /// Relative paths start at `rundir`.
    pub fn parse(target: &str, default_port: u16, rundir: &Path) -> Result<Self, String> {
        let target = vswitch_config::parse_controller_target(target)?;
        match target.split_once(':').unwrap_or_default() {
            ("tcp", address) => parse_remote(Transport::Tcp, address, default_port),
            ("ssl", address) => parse_remote(Transport::Tls, address, default_port),
            ("ptcp", address) => parse_local(Transport::Tcp, address, default_port),
            ("pssl", address) => parse_local(Transport::Tls, address, default_port),
            (_, "") => Err("expected the path of a socket".to_owned()),
            ("unix", path) => Ok(Self::Unix(rundir.join(path))),
            (_, path) => Ok(Self::ListenUnix(rundir.join(path))),
        }
    }

    /// Refuses a Unix socket outside `rundir`. Whoever can add a controller could otherwise have the
    /// daemon make a file anywhere, or speak to any local service.
    pub fn confine(self, rundir: &Path) -> Result<Self, String> {
        let (Self::Unix(path) | Self::ListenUnix(path)) = &self else { return Ok(self) };
        // Folders may be made later, but only ones that lead further down.
        let folders = path.ancestors().take_while(|it| it.file_name().is_some());
        let folder = folders.filter_map(Path::parent).find_map(|it| it.canonicalize().ok());
        let is_inside =
            folder.zip(rundir.canonicalize().ok()).is_some_and(|(it, dir)| it.starts_with(dir));
        match is_inside {
            true => Ok(self),
            false => Err(format!("a controller's socket must be in the run directory, {rundir:?}")),
        }
    }
}

/// `HOST[:PORT]`, with an IPv6 address in brackets.
fn parse_remote(transport: Transport, address: &str, default_port: u16) -> Result<Target, String> {
    let with_port = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
    let (host, port) = with_port.unwrap_or((address, ""));
    if host.is_empty() || host.contains(':') && !host.starts_with('[') {
        return Err("expected HOST[:PORT], with an IPv6 address in brackets".to_owned());
    }
    let host = unbracketed(host).to_owned();
    Ok(Target::Connect { transport, host, port: parse_port(port, default_port)? })
}

/// `[PORT][:ADDRESS]`.
fn parse_local(transport: Transport, address: &str, default_port: u16) -> Result<Target, String> {
    let (port, host) = address.split_once(':').unwrap_or((address, ""));
    let ip: IpAddr = match unbracketed(host) {
        "" => Ipv4Addr::UNSPECIFIED.into(),
        host => host.parse().map_err(|_| format!("{host:?} is not an IP address"))?,
    };
    Ok(Target::Listen { transport, address: (ip, parse_port(port, default_port)?).into() })
}

fn unbracketed(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

fn parse_port(port: &str, default: u16) -> Result<u16, String> {
    match port {
        "" => Ok(default),
        _ => port.parse().map_err(|_| format!("{port:?} is not a TCP port")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(target: &str) -> Result<Target, String> {
        Target::parse(target, 6653, Path::new("/run/switch"))
    }

    #[test]
    fn targets_have_defaults() {
        let connect = |transport, host: &str, port| Target::Connect {
            transport,
            host: host.to_owned(),
            port,
        };
        let tcp = |host, port| connect(Transport::Tcp, host, port);
        let listen_by = |transport, address: &str| Target::Listen {
            transport,
            address: address.parse().unwrap(),
        };
        let listen = |address| listen_by(Transport::Tcp, address);
        for (text, target) in [
            ("tcp:192.0.2.1", tcp("192.0.2.1", 6653)),
            ("TCP:controller.example:6633", tcp("controller.example", 6633)),
            ("tcp:[2001:db8::1]", tcp("2001:db8::1", 6653)),
            ("tcp:[2001:db8::1]:1", tcp("2001:db8::1", 1)),
            ("ptcp:", listen("0.0.0.0:6653")),
            ("ptcp:0:127.0.0.1", listen("127.0.0.1:0")),
            ("ptcp::[::1]", listen("[::1]:6653")),
            ("ssl:192.0.2.1", connect(Transport::Tls, "192.0.2.1", 6653)),
            ("pssl:1:[::1]", listen_by(Transport::Tls, "[::1]:1")),
            ("unix:a.sock", Target::Unix("/run/switch/a.sock".into())),
            ("punix:/b.sock", Target::ListenUnix("/b.sock".into())),
        ] {
            assert_eq!(parse(text), Ok(target), "{text}");
        }
    }

    #[test]
    fn bad_targets_say_why() {
        for (text, cause) in [
            ("tcp:", "expected HOST"),
            ("tcp:2001:db8::1", "in brackets"),
            ("tcp:192.0.2.1:65536", "not a TCP port"),
            ("ptcp:1:here", "not an IP address"),
            ("punix:", "path of a socket"),
            ("192.0.2.1", "expected a target"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
