//! Delegation to the IPAM plugin.
//!
//! Many IPAM plugins know only version 1.0, whose results are valid in 1.1. Such a plugin is given
//! the configuration as 1.0, and is not sent the operations that it does not have.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, thread};

use serde_json::{Value, json};

use super::attachment::{Attachment, variable};
use super::config::{Network, Version};
use super::error::{Code, OrCode, Result};
use super::outcome::Outcome;

pub struct Ipam {
    program: PathBuf,
    version: Version,
    input: Value,
}

impl Ipam {
    /// Finds the network's IPAM plugin, if it has one, and agrees on a version with it.
    pub fn find(network: &Network) -> Result<Option<Self>> {
        let Some(name) = &network.ipam else { return Ok(None) };
        let path = variable("CNI_PATH")?;
        let mut candidates = env::split_paths(&path).map(|folder| folder.join(name));
        let program = candidates.find(|it| it.is_absolute() && it.is_file()).ok_or_else(|| {
            Code::Config.because(format!("the IPAM plugin {name} is not in CNI_PATH ({path})"))
        })?;
        let mut ipam = Self { program, version: network.version, input: json!(network.whole) };
        if ipam.version > Version::V1_0 && !ipam.supports(ipam.version)? {
            ipam.version = Version::V1_0;
            ipam.input["cniVersion"] = json!(ipam.version);
            if let Some(version) = ipam.input.pointer_mut("/prevResult/cniVersion") {
                *version = json!(ipam.version);
            }
        }
        Ok(Some(ipam))
    }

    pub fn lease(&self) -> Result<Outcome> {
        let lease: Outcome = self.decode(&self.run("ADD", &[])?)?;
        if lease.ips.is_empty() {
            return Err(Code::Ipam.because(format!("{} gave no address", self.program.display())));
        }
        Ok(lease)
    }

    pub fn release(&self, attachment: &Attachment) -> Result<()> {
        let Attachment { container, interface } = attachment;
        self.run("DEL", &[("CNI_CONTAINERID", container), ("CNI_IFNAME", interface)]).map(drop)
    }

    pub fn check(&self) -> Result<()> {
        self.run("CHECK", &[]).map(drop)
    }

    /// Passes on STATUS or GC.
    pub fn forward_if_known(&self, command: &str) -> Result<()> {
        if self.version < Version::V1_1 { Ok(()) } else { self.run(command, &[]).map(drop) }
    }

    fn supports(&self, version: Version) -> Result<bool> {
        let answer: Value = self.decode(&self.run("VERSION", &[])?)?;
        Ok(answer["supportedVersions"].as_array().is_some_and(|all| all.contains(&json!(version))))
    }

    fn decode<T: serde::de::DeserializeOwned>(&self, answer: &[u8]) -> Result<T> {
        let context = format!("cannot decode the answer of {}", self.program.display());
        serde_json::from_slice(answer).or_code(Code::Decode, context)
    }

    /// The plugin inherits our environment and standard error.
    fn run(&self, command: &str, variables: &[(&str, &str)]) -> Result<Vec<u8>> {
        let program = self.program.display();
        let mut child = Command::new(&self.program)
            .env("CNI_COMMAND", command)
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .or_code(Code::Ipam, format!("cannot run {program}"))?;
        let mut stdin = child.stdin.take().expect("the input is piped");
        let output = thread::scope(|scope| {
            // A plugin that has no use for its input may leave without reading it.
            scope.spawn(move || stdin.write_all(self.input.to_string().as_bytes()));
            child.wait_with_output()
        });
        let output = output.or_code(Code::Io, format!("cannot read the answer of {program}"))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let unexplained = || format!("{program} failed in {command} with {}", output.status);
        Err(self.decode(&output.stdout).unwrap_or_else(|_| Code::Ipam.because(unexplained())))
    }
}
