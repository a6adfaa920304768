//! Commands for tests, which exist only with `--enable-dummy`.

use std::time::Duration;

use vswitch_dataplane::Dummy;
use vswitch_ofproto::inspect::frame_of_flow;
use vswitch_packet::Pool;
use vswitch_pipeline::model::Address;

use super::routing::parse_network;
use super::{Command, Context, Followup, MANY, Reply, command, parse, reconcile, silence};

/// The control thread does nothing else during a warp.
const MAX_WARP_STEPS: u64 = 100_000;

pub const COMMANDS: &[Command] = &[
    command(
        "netdev-dummy/ip4addr",
        "netdev ipaddr/mask-prefix-len",
        2..=2,
        |context, arguments| add_address(context, arguments, true),
    ),
    command("netdev-dummy/ip6addr", "netdev ip6addr/prefix-len", 2..=2, |context, arguments| {
        add_address(context, arguments, false)
    }),
    command("netdev-dummy/receive", "name packet|flow [--len packet_len]...", 2..=MANY, receive),
    command("netdev-dummy/set-admin-state", "[netdev] up|down", 1..=2, set_admin_state),
    command("time/stop", "", 0..=0, |context, _| {
        context.switch.dataplane().clock.stop();
        silence()
    }),
    command("time/warp", "[large_msecs] msecs", 1..=2, warp),
];

fn dummy<'a>(context: &'a Context, name: &str) -> Result<&'a Dummy, String> {
    let device = context.reconciler.devices().get(name).and_then(Result::ok);
    device.and_then(|device| device.dummy()).ok_or_else(|| "no such dummy netdev".to_owned())
}

fn add_address(context: &mut Context, arguments: &[&str], ipv4: bool) -> Reply {
    dummy(context, arguments[0])?;
    let address =
        Address { device: arguments[0].to_owned(), network: parse_network(arguments[1])? };
    if address.network.addr().is_ipv4() != ipv4 {
        return Err(format!("{} is of the other address family", address.network));
    }
    context.host.edit_user_routing(|routing| {
        routing.addresses.retain(|old| *old != address);
        routing.addresses.push(address);
    });
    reconcile(context)
}

fn receive(context: &mut Context, arguments: &[&str]) -> Reply {
    let dummy = dummy(context, arguments[0])?;
    for frame in parse_frames(&arguments[1..])? {
        dummy.inject(frame).map_err(|error| error.to_string())?;
        context.switch.dataplane().sync();
        context.switch.finish_learning();
    }
    silence()
}

/// Each is in hex, or a flow. `--len` pads or cuts the frame before it.
fn parse_frames(mut words: &[&str]) -> Result<Vec<Vec<u8>>, String> {
    let mut frames = Vec::new();
    while let [text, rest @ ..] = words {
        let len: Option<u16>;
        (len, words) = match rest {
            ["--len", len, rest @ ..] => {
                (Some(parse(len, "length, which is at most 65535:")?), rest)
            }
            _ => (None, rest),
        };
        let mut frame = match hex::decode(String::from_iter(text.split_whitespace())) {
            Ok(frame) => frame,
            Err(_) => frame_of_flow(text, len).map_err(|error| {
                format!(
                    "expected a frame in hex, or a flow: column {}: {}",
                    error.offset + 1,
                    error.message
                )
            })?,
        };
        frame.resize(len.map_or(frame.len(), usize::from), 0);
        if frame.len() > Pool::MAX_FRAME {
            return Err(format!("a frame may have at most {} bytes", Pool::MAX_FRAME));
        }
        frames.push(frame);
    }
    Ok(frames)
}

fn set_admin_state(context: &mut Context, arguments: &[&str]) -> Reply {
    let (state, named) = arguments.split_last().expect("the table requires an argument");
    let up = match state.to_ascii_lowercase().as_str() {
        "up" => true,
        "down" => false,
        _ => return Err("Invalid Admin State".to_owned()),
    };
    let names = match named {
        [name] => dummy(context, name).map(|_| vec![(*name).to_owned()])?,
        _ => {
            let all = context.switch.dataplane().ports().into_iter().map(|port| port.name.clone());
            all.filter(|name| dummy(context, name).is_ok()).collect()
        }
    };
    names.into_iter().for_each(|name| context.reconciler.request_admin_state(name, up));
    reconcile(context)
}

/// Moves the clock by the first argument, in steps of the last.
fn warp(context: &mut Context, arguments: &[&str]) -> Reply {
    let millis = |text: &str| text.parse().ok().filter(|&it: &u64| it > 0).ok_or("invalid MSECS");
    let (total, step) = (millis(arguments[0])?, millis(arguments[arguments.len() - 1])?);
    if total / step > MAX_WARP_STEPS {
        return Err(format!("a warp may have at most {MAX_WARP_STEPS} steps"));
    }
    let [total, step] = [total, step].map(Duration::from_millis);
    context.followup = Some(Followup::Warp { total, step });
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
