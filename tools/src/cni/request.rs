//! What the runtime asks for one container. The conventions of CNI give it three ways to do so.

use std::env;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde_json::Value;
use vswitch_packet::Mac;

use super::config::Network;
use super::error::{Code, OrCode, Result};
use super::outcome::Outcome;

/// The keys of `runtimeConfig` that we act on, and those that are left to the IPAM plugin.
const CAPABILITIES: [&str; 2] = ["mac", "ips"];
const IPAM_CAPABILITIES: [&str; 1] = ["ipRanges"];
/// The standard plugins that act on other keys.
const CHAINED: [(&str, &str); 2] = [("bandwidth", "bandwidth"), ("portMappings", "portmap")];

pub struct Request {
    pub mac: Option<Mac>,
    /// Each with its prefix length, if that was given.
    ips: Vec<(IpAddr, Option<IpNet>)>,
}

impl Request {
    pub fn read(network: &Network) -> Result<Self> {
        check_capabilities(network)?;
        let arguments = Arguments::from_environment()?;
        let mac = match configured::<String>(network, "mac")? {
            Some(text) => Some(parse_mac(&text, Code::Config)?),
            None => arguments.get("MAC").map(|it| parse_mac(it, Code::Environment)).transpose()?,
        };
        let ips: Result<_> = match configured::<Vec<String>>(network, "ips")? {
            Some(texts) => texts.iter().map(|text| parse_ip(text, Code::Config)).collect(),
            None => {
                let texts = arguments.get("IP").into_iter().flat_map(|list| list.split(','));
                texts.map(|text| parse_ip(text, Code::Environment)).collect()
            }
        };
        Ok(Self { mac, ips: ips? })
    }

    /// For a network with no IPAM plugin.
    pub fn as_lease(&self) -> Result<Outcome> {
        let mut lease = Outcome::default();
        for &(ip, address) in &self.ips {
            let message =
                || format!("{ip} needs a prefix length, since the network has no \"ipam\"");
            lease.ips.push(address.ok_or_else(|| Code::Config.because(message()))?.into());
        }
        Ok(lease)
    }

    pub fn check_lease(&self, lease: &Outcome) -> Result<()> {
        let is_leased = |ip: IpAddr| lease.ips.iter().any(|own| own.address.addr() == ip);
        match self.ips.iter().find(|&&(ip, _)| !is_leased(ip)) {
            Some((ip, _)) => {
                Err(Code::Ipam.because(format!("the IPAM plugin did not give the address {ip}")))
            }
            None => Ok(()),
        }
    }
}

/// A runtime passes only what our entry's `capabilities` claim, so any other key is a mistake there.
fn check_capabilities(network: &Network) -> Result<()> {
    let given = network.whole.get("runtimeConfig").and_then(Value::as_object);
    let mut keys = given.into_iter().flatten().map(|(key, _)| key.as_str());
    let is_for_ipam = |key| network.ipam.is_some() && IPAM_CAPABILITIES.contains(&key);
    let Some(key) = keys.find(|&key| !CAPABILITIES.contains(&key) && !is_for_ipam(key)) else {
        return Ok(());
    };
    let remedy = match CHAINED.iter().find(|&&(own, _)| own == key) {
        Some((_, plugin)) => format!("give it to the {plugin} plugin, after this one"),
        None => "remove it from this plugin's \"capabilities\"".into(),
    };
    Err(Code::UnsupportedField
        .because(format!("runtimeConfig has {key:?}, which is not supported; {remedy}")))
}

/// `runtimeConfig` comes before `args`, and both before `CNI_ARGS`.
fn configured<T: DeserializeOwned>(network: &Network, key: &str) -> Result<Option<T>> {
    let args = network.whole.get("args").map(|args| &args["cni"]);
    let places = [("runtimeConfig", network.whole.get("runtimeConfig")), ("args.cni", args)];
    let mut given = places.into_iter().filter_map(|(name, place)| Some((name, place?.get(key)?)));
    let first = given.find(|(_, value)| !value.is_null() && *value != "");
    first
        .map(|(name, it)| T::deserialize(it).or_code(Code::Config, format!("{name}.{key}")))
        .transpose()
}

/// The pairs of `CNI_ARGS`.
struct Arguments(Vec<(String, String)>);

impl Arguments {
    /// Keys that we do not know may be meant for the IPAM plugin, or for another of the chain.
    fn from_environment() -> Result<Self> {
        let text = env::var("CNI_ARGS").unwrap_or_default();
        let pair = |item: &str| {
            let message = || format!("CNI_ARGS has {item:?}; expected KEY=VALUE");
            let (key, value) =
                item.split_once('=').ok_or_else(|| Code::Environment.because(message()))?;
            Ok((key.to_owned(), value.to_owned()))
        };
        text.split(';').filter(|item| !item.is_empty()).map(pair).collect::<Result<_>>().map(Self)
    }

    fn get(&self, key: &str) -> Option<&str> {
        let found = self.0.iter().rfind(|(own, _)| own == key);
        found.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    }
}

fn parse_mac(text: &str, code: Code) -> Result<Mac> {
    let mac = text.replace('-', ":").parse::<Mac>().ok();
    mac.filter(|mac| !mac.is_multicast() && *mac != Mac::default()).ok_or_else(|| {
        code.because(format!("the requested MAC is {text:?}; expected a unicast Ethernet address"))
    })
}

fn parse_ip(text: &str, code: Code) -> Result<(IpAddr, Option<IpNet>)> {
    let address = text.trim().parse::<IpNet>().ok();
    let ip = address.map_or_else(|| text.trim().parse(), |it| Ok(it.addr()));
    Ok((ip.or_code(code, format!("the requested IP is {text:?}"))?, address))
}
