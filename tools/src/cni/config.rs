//! A network's configuration, as the runtime passes it.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vswitch_config::RunDir;

use super::Object;
use super::attachment::{IDENTIFIER_RULE, is_identifier};
use super::error::{Code, OrCode, Result};
use super::outcome::Outcome;

const OUR_KEYS: [&str; 7] = ["bridge", "vlan", "mtu", "macPrefix", "rundir", "ipam", "dns"];

/// These, and those that start with `cni.dev/`, are addressed to the runtime or come from it.
const RUNTIME_KEYS: [&str; 11] = [
    "args",
    "capabilities",
    "cniVersion",
    "cniVersions",
    "disableCheck",
    "disableGC",
    "loadOnlyInlinedPlugins",
    "name",
    "prevResult",
    "runtimeConfig",
    "type",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Version {
    #[serde(rename = "0.3.0")]
    V0_3_0,
    #[serde(rename = "0.3.1")]
    V0_3_1,
    /// Adds CHECK.
    #[serde(rename = "0.4.0")]
    V0_4,
    /// A result's addresses no longer state their family.
    #[serde(rename = "1.0.0")]
    V1_0,
    /// Adds STATUS and GC.
    #[serde(rename = "1.1.0")]
    V1_1,
}

impl Version {
    pub const ALL: [Self; 5] = [Self::V0_3_0, Self::V0_3_1, Self::V0_4, Self::V1_0, Self::V1_1];
    pub const LATEST: Self = Self::V1_1;
}

/// What every operation needs. The [`Settings`] are read apart, so that a mistake in them does not
/// fail the DEL that follows a failed ADD.
pub struct Network {
    pub version: Version,
    pub name: String,
    pub rundir: RunDir,
    /// The file name of the IPAM plugin.
    pub ipam: Option<String>,
    pub whole: Object,
}

/// How containers are attached.
pub struct Settings {
    pub bridge: String,
    pub vlan: Option<u32>,
    pub mtu: Option<u32>,
    pub mac_prefix: Option<[u8; 2]>,
    pub dns: Option<Object>,
    pub previous: Option<Outcome>,
}

impl Network {
    pub fn parse(whole: Object) -> Result<Self> {
        let version: Value = required(&whole, "cniVersion")?;
        let version = Version::deserialize(&version).map_err(|_| {
            Code::Version.because(format!(
                "cniVersion is {version}; expected one of {}",
                json!(Version::ALL)
            ))
        })?;
        let name: String = required(&whole, "name")?;
        if !is_identifier(&name) {
            return Err(Code::Config.because(format!("name is {name:?}; {IDENTIFIER_RULE}")));
        }
        let rundir = RunDir::resolve(optional(&whole, "rundir")?);
        Ok(Self { version, name, rundir, ipam: ipam_type(&whole)?, whole })
    }

    /// Refuses an operation that the configuration's version does not have.
    pub fn require(&self, since: Version, command: &str) -> Result<()> {
        if self.version < since {
            return Err(
                Code::Version.because(format!("{command} needs cniVersion {}", json!(since)))
            );
        }
        Ok(())
    }

    pub fn settings(&self) -> Result<Settings> {
        let whole = &self.whole;
        if let Some((key, value)) = whole.iter().find(|(key, value)| !is_understood(key, value)) {
            let known = OUR_KEYS.join(", ");
            let message = format!("{key:?}: {value} is not supported; the settings are {known}");
            return Err(Code::UnsupportedField.because(message));
        }
        Ok(Settings {
            bridge: required(whole, "bridge")?,
            vlan: number(whole, "vlan", 1..=4094)?,
            mtu: number(whole, "mtu", 68..=65535)?,
            mac_prefix: optional(whole, "macPrefix")?.map(parse_mac_prefix).transpose()?,
            dns: optional(whole, "dns")?.filter(|dns: &Object| !dns.is_empty()),
            previous: optional(whole, "prevResult")?,
        })
    }
}

fn is_understood(key: &str, value: &Value) -> bool {
    OUR_KEYS.contains(&key)
        || RUNTIME_KEYS.contains(&key)
        || key.starts_with("cni.dev/")
        || (key == "ipMasq" && value == false)
}

fn ipam_type(whole: &Object) -> Result<Option<String>> {
    let Some(ipam) = optional(whole, "ipam")?.filter(|ipam: &Object| !ipam.is_empty()) else {
        return Ok(None);
    };
    match ipam.get("type").and_then(Value::as_str) {
        Some(name) if is_identifier(name) => Ok(Some(name.to_owned())),
        _ => Err(Code::Config.because("ipam.type must be a plugin's name, such as host-local")),
    }
}

fn parse_mac_prefix(text: String) -> Result<[u8; 2]> {
    let prefix: Option<[u8; 2]> =
        hex::decode(text.replacen(':', "", 1)).ok().and_then(|bytes| bytes.try_into().ok());
    prefix.filter(|[first, _]| first & 1 == 0).ok_or_else(|| {
        Code::Config.because(format!(
            "macPrefix is {text:?}; expected the first two bytes of a unicast address, such as 0a:58"
        ))
    })
}

/// As for other plugins, 0 stands for no value.
fn number(whole: &Object, key: &str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
    match optional(whole, key)?.filter(|&number| number != 0) {
        Some(number) if !range.contains(&number) => {
            let (least, most) = range.into_inner();
            Err(Code::Config.because(format!("{key} is {number}; expected {least} to {most}")))
        }
        number => Ok(number),
    }
}

fn optional<T: DeserializeOwned>(whole: &Object, key: &str) -> Result<Option<T>> {
    Option::deserialize(whole.get(key).unwrap_or(&Value::Null)).or_code(Code::Config, key)
}

pub fn required<T: DeserializeOwned>(whole: &Object, key: &str) -> Result<T> {
    let missing = || Code::Config.because(format!("the configuration has no {key:?}"));
    T::deserialize(whole.get(key).ok_or_else(missing)?).or_code(Code::Config, key)
}
