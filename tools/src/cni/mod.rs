//! `vswitch-cni`: attaches containers to a bridge, by versions 0.3 to 1.1 of the CNI specification.
//!
//! An attachment is three things: a veth pair, a port, and a lease from the IPAM plugin. The plugin
//! keeps no state of its own. The name of the pair and the port follows from the attachment, so DEL
//! finds both without the container's namespace. The port records whose it is, for GC; it is made
//! before the lease, and DEL removes it after, so GC can finish what either left half done.

mod add;
mod attachment;
mod check;
mod config;
mod error;
mod ipam;
mod namespace;
mod netlink;
mod outcome;
mod remove;
mod request;
mod switch;

use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;

use clap::Parser;
use serde_json::{Map, Value, json};

use self::attachment::{Attachment, variable};
use self::config::{Network, Version};
use self::error::{Code, OrCode, Result};

/// A JSON object.
type Object = Map<String, Value>;

/// The longest input is a GC's, with a hundred bytes for each container.
const MAX_INPUT_LEN: u64 = 4 << 20;

/// A CNI plugin that attaches containers to a bridge of vswitchd
///
/// A container runtime runs it, with CNI_COMMAND in the environment and a network's configuration
/// on standard input.
#[derive(Parser)]
#[command(name = "vswitch-cni", version)]
struct Arguments {}

/// Runs the operation in the process's environment.
pub fn main() -> ExitCode {
    Arguments::parse();
    let mut version = json!(Version::LATEST);
    let (mut reply, status) = match run(&mut version) {
        Ok(None) => return ExitCode::SUCCESS,
        Ok(Some(reply)) => (reply, ExitCode::SUCCESS),
        Err(error) => (json!(error), ExitCode::FAILURE),
    };
    reply["cniVersion"] = version;
    writeln!(io::stdout(), "{reply:#}").map_or(ExitCode::FAILURE, |()| status)
}

/// Sets `version` to the caller's as soon as that is known, since errors carry it too.
fn run(version: &mut Value) -> Result<Option<Value>> {
    let command = variable("CNI_COMMAND")?;
    let input = read_input()?;
    if let Some(given) = input.get("cniVersion").filter(|given| given.is_string()) {
        version.clone_from(given);
    }
    let operation = match command.as_str() {
        "VERSION" => return Ok(Some(json!({"supportedVersions": Version::ALL}))),
        "ADD" => {
            let outcome = add::add(&Network::parse(input)?, &Attachment::from_environment()?)?;
            return Ok(Some(json!(outcome)));
        }
        "DEL" => |network: &Network| remove::delete(network, &Attachment::from_environment()?),
        "CHECK" => |network: &Network| check::check(network, &Attachment::from_environment()?),
        "STATUS" => check::status,
        "GC" => remove::collect_garbage,
        _ => {
            return Err(Code::Environment.because(format!(
                "CNI_COMMAND is {command:?}; expected ADD, DEL, CHECK, VERSION, STATUS or GC"
            )));
        }
    };
    operation(&Network::parse(input)?).map(|()| None)
}

fn read_input() -> Result<Object> {
    let mut bytes = Vec::new();
    if !io::stdin().is_terminal() {
        let read = io::stdin().take(MAX_INPUT_LEN + 1).read_to_end(&mut bytes);
        read.or_code(Code::Io, "cannot read the configuration")?;
    }
    if bytes.len() as u64 > MAX_INPUT_LEN {
        let limit = MAX_INPUT_LEN >> 20;
        return Err(Code::Config.because(format!("the configuration is longer than {limit} MiB")));
    }
    match encoding_rs::UTF_8.decode(&bytes).0.trim_end() {
        // VERSION is often asked without any input.
        "" => Ok(Object::new()),
        text => serde_json::from_str(text).or_code(Code::Decode, "cannot decode the configuration"),
    }
}
