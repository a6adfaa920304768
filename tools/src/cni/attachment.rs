//! Which interface of which container an operation is about.

use std::env;
use std::hash::Hasher;

use fnv::FnvHasher;
use serde::Deserialize;

use super::error::{Code, Result};

const MAX_INTERFACE_NAME_LEN: usize = 15;

#[derive(Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Attachment {
    #[serde(rename = "containerID")]
    pub container: String,
    #[serde(rename = "ifname")]
    pub interface: String,
}

impl Attachment {
    pub fn from_environment() -> Result<Self> {
        let (container, interface) = (variable("CNI_CONTAINERID")?, variable("CNI_IFNAME")?);
        if !is_identifier(&container) {
            let message = format!("CNI_CONTAINERID is {container:?}; {IDENTIFIER_RULE}");
            return Err(Code::Environment.because(message));
        }
        if !is_interface_name(&interface) {
            return Err(Code::Environment.because(format!(
                "CNI_IFNAME is {interface:?}; an interface's name has at most \
                 {MAX_INTERFACE_NAME_LEN} bytes, and no space, '/', ':' or '%'"
            )));
        }
        Ok(Self { container, interface })
    }

    /// The name of the port, and of the pair's end on the host: 44 bits of an FNV-1a hash. It must
    /// never change, or a new release could not delete what an old one added.
    pub fn port_name(&self, network: &str) -> String {
        let identity = [network, &self.container, &self.interface].join("/");
        // Not `Hash::hash`, which would add a terminator to the text.
        let mut hasher = FnvHasher::default();
        hasher.write(identity.as_bytes());
        let hash = hasher.finish();
        format!("veth{:011x}", (hash ^ hash >> 44) & ((1 << 44) - 1))
    }
}

/// An environment variable that the operation needs.
pub fn variable(name: &str) -> Result<String> {
    let value = env::var(name).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| Code::Environment.because(format!("{name} is not set")))
}

pub const IDENTIFIER_RULE: &str =
    "expected a letter or digit, followed by letters, digits, '_', '.' or '-'";

/// Whether `text` may name a network or a container. IPAM plugins make paths of both.
pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.-".contains(letter))
}

/// The kernel would replace `%d` with a number of its choice.
fn is_interface_name(text: &str) -> bool {
    text.len() <= MAX_INTERFACE_NAME_LEN
        && !matches!(text, "." | "..")
        && !text.contains(|letter: char| letter.is_whitespace() || "/:%".contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ports_name_is_the_same_in_every_release() {
        let attachment = Attachment { container: "web".into(), interface: "eth0".into() };
        assert_eq!(attachment.port_name("pods"), "veth9c9a58d3de0");
    }
}
