//! Commands for tests, which exist only with `--enable-dummy`.

use std::time::Duration;

use vswitch_dataplane::Dummy;
use vswitch_ofproto::Address;
use vswitch_packet::Pool;

use super::routing::{parse_network, reroute};
use super::{Command, MANY, Reply, command, ok, parse, silence};
use crate::daemon::Daemon;

/// Nothing else is served during a warp.
const MAX_WARP_STEPS: u64 = 100_000;

pub const COMMANDS: &[Command] = &[
    command("netdev-dummy/ip4addr", "netdev ipaddr/mask-prefix-len", 2..=2, |daemon, arguments| {
        add_address(daemon, arguments, true)
    }),
    command("netdev-dummy/ip6addr", "netdev ip6addr/prefix-len", 2..=2, |daemon, arguments| {
        add_address(daemon, arguments, false)
    }),
    command("netdev-dummy/receive", "name packet [--len packet_len]...", 2..=MANY, receive),
    command("netdev-dummy/set-admin-state", "[netdev] up|down", 1..=2, set_admin_state),
    command("time/stop", "", 0..=0, |daemon, _| {
        daemon.switch.dataplane.clock.stop();
        silence()
    }),
    command("time/warp", "[large_msecs] msecs", 1..=2, warp),
];

fn dummy<'a>(daemon: &'a Daemon, name: &str) -> Result<&'a Dummy, String> {
    let device = daemon.devices.get(name).and_then(Result::ok);
    device.and_then(|device| device.dummy()).ok_or_else(|| "no such dummy netdev".to_owned())
}

fn add_address(daemon: &mut Daemon, arguments: &[&str], ipv4: bool) -> Reply {
    dummy(daemon, arguments[0])?;
    let address =
        Address { device: arguments[0].to_owned(), network: parse_network(arguments[1])? };
    if address.network.addr().is_ipv4() != ipv4 {
        return Err(format!("{} is of the other address family", address.network));
    }
    let addresses = &mut daemon.routes.user.addresses;
    addresses.retain(|old| *old != address);
    addresses.push(address);
    reroute(daemon)
}

fn receive(daemon: &mut Daemon, arguments: &[&str]) -> Reply {
    let dummy = dummy(daemon, arguments[0])?;
    for frame in parse_frames(&arguments[1..])? {
        dummy.inject(frame).map_err(|error| error.to_string())?;
        daemon.switch.dataplane.sync();
    }
    silence()
}

/// `--len` pads or cuts the frame before it.
fn parse_frames(mut words: &[&str]) -> Result<Vec<Vec<u8>>, String> {
    let mut frames = Vec::new();
    while let [text, rest @ ..] = words {
        let digits: String = text.split_whitespace().collect();
        let mut frame =
            hex::decode(digits).map_err(|error| format!("expected a frame in hex: {error}"))?;
        let len;
        (len, words) = match rest {
            ["--len", len, rest @ ..] => (parse(len, "length")?, rest),
            _ => (frame.len(), rest),
        };
        if len > Pool::MAX_FRAME {
            return Err(format!("a frame may have at most {} bytes", Pool::MAX_FRAME));
        }
        frame.resize(len, 0);
        frames.push(frame);
    }
    Ok(frames)
}

fn set_admin_state(daemon: &mut Daemon, arguments: &[&str]) -> Reply {
    let (state, named) = arguments.split_last().expect("the table requires an argument");
    let up = match state.to_ascii_lowercase().as_str() {
        "up" => true,
        "down" => false,
        _ => return Err("Invalid Admin State".to_owned()),
    };
    let names = match named {
        [name] => dummy(daemon, name).map(|_| vec![(*name).to_owned()])?,
        _ => {
            let all = daemon.switch.dataplane.ports().into_iter().map(|port| port.name.clone());
            all.filter(|name| dummy(daemon, name).is_ok()).collect()
        }
    };
    daemon.admin_requests.lock().extend(names.into_iter().map(|name| (name, up)));
    daemon.reconcile();
    ok()
}

/// Moves the clock by the first argument, in steps of the last.
fn warp(daemon: &mut Daemon, arguments: &[&str]) -> Reply {
    let millis = |text: &str| text.parse().ok().filter(|&it: &u64| it > 0).ok_or("invalid MSECS");
    let (mut left, step) = (millis(arguments[0])?, millis(arguments[arguments.len() - 1])?);
    if left / step > MAX_WARP_STEPS {
        return Err(format!("a warp may have at most {MAX_WARP_STEPS} steps"));
    }
    // What has been forwarded must be credited to the time at which it was.
    daemon.switch.dataplane.sync();
    while left > 0 {
        let step = step.min(left);
        left -= step;
        daemon.switch.dataplane.clock.warp(Duration::from_millis(step));
        daemon.switch.sweep_connections();
        daemon.keep_time();
    }
    Ok("warped".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_applies_to_the_frame_before_it() {
        let frames = parse_frames(&["01 02", "03", "--len", "3", "0405", "--len", "1"]);
        assert_eq!(frames.unwrap(), [&[1, 2][..], &[3, 0, 0], &[4]]);
        assert!(parse_frames(&["01", "--len"]).is_err());
        assert!(parse_frames(&["01", "--len", "99999999999"]).unwrap_err().contains("at most"));
    }
}
