//! Values that the database holds as text. Each error says what was expected.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Component, Path, PathBuf};

/// An Ethernet address.
pub type Mac = [u8; 6];

/// A bridge's name becomes part of its socket's path.
pub fn check_bridge_name(name: &str) -> Result<(), String> {
    if name.is_empty() || name.contains(['/', '\\']) {
        return Err(format!("{name:?} cannot name a bridge: it is empty or contains a slash"));
    }
    Ok(())
}

/// Checks a controller's or manager's method, and returns the target with that in lower case.
pub fn parse_controller_target(target: &str) -> Result<String, String> {
    let (method, address) = target.split_once(':').unwrap_or_default();
    match method.to_ascii_lowercase().as_str() {
        method @ ("tcp" | "ptcp" | "unix" | "punix" | "ssl" | "pssl") => {
            Ok(format!("{method}:{address}"))
        }
        _ => Err(format!(
            "expected a target such as tcp:192.0.2.1:6653 or ptcp:6653, found {target:?}"
        )),
    }
}

/// The most connections of a zone, or with `default=L` of every zone that has no limit of its own.
pub fn parse_zone_limit(text: &str) -> Result<(Option<u16>, u32), String> {
    let mut pairs: Vec<_> = text.split(',').map(|pair| pair.trim().split_once('=')).collect();
    pairs.sort();
    let limit = |text| number(text, 0, u32::MAX);
    match pairs[..] {
        [Some(("default", most))] => Ok((None, limit(most)?)),
        [Some(("limit", most)), Some(("zone", zone))] => {
            Ok((Some(number(zone, 0, u16::MAX)?), limit(most)?))
        }
        _ => Err("expected default=L or zone=N,limit=L".to_owned()),
    }
}

pub(crate) fn zone_limits(text: &str) -> Result<BTreeMap<Option<u16>, u32>, String> {
    text.to_ascii_lowercase().split_whitespace().map(parse_zone_limit).collect()
}

pub(crate) fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| "expected true or false".to_owned())
}

fn strip_hex_prefix(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

/// A decimal or `0x` number within `min..=max`.
pub(crate) fn number<T>(text: &str, min: T, max: T) -> Result<T, String>
where
    T: TryFrom<u64> + PartialOrd + Display,
{
    let parsed =
        strip_hex_prefix(text).map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
    let number = parsed.ok().and_then(|number| T::try_from(number).ok());
    number
        .filter(|it| min <= *it && *it <= max)
        .ok_or_else(|| format!("expected a number from {min} to {max}"))
}

pub(crate) fn any_mac(text: &str) -> Result<Mac, String> {
    let octets: Option<Vec<_>> =
        text.split(':').map(|it| u8::from_str_radix(it, 16).ok()).collect();
    let mac = octets.and_then(|octets| Mac::try_from(octets).ok());
    mac.ok_or_else(|| "expected an Ethernet address, such as 02:00:00:00:00:01".to_owned())
}

/// The address of an interface: unicast, and not zero.
pub(crate) fn mac(text: &str) -> Result<Mac, String> {
    any_mac(text)
        .ok()
        .filter(|mac| mac[0] & 1 == 0 && *mac != [0; 6])
        .ok_or_else(|| "expected a unicast Ethernet address, such as 02:00:00:00:00:01".to_owned())
}

/// What a link protocol calls a switch by. No frame is addressed to it.
pub(crate) fn system_id(text: &str) -> Result<Mac, String> {
    let mac = any_mac(text)?;
    (mac != [0; 6]).then_some(mac).ok_or_else(|| "expected an address that is not zero".to_owned())
}

pub(crate) fn datapath_id(text: &str) -> Result<u64, String> {
    let digits = strip_hex_prefix(text).or((text.len() == 16).then_some(text));
    let id = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    id.filter(|&id| id != 0)
        .ok_or_else(|| "expected 16 hex digits, or 0x and up to 16, not all zero".to_owned())
}

/// The CPUs whose bits are set in a hexadecimal mask of any length, in order.
pub(crate) fn cpu_mask(text: &str) -> Result<Vec<usize>, String> {
    let digits = strip_hex_prefix(text).unwrap_or(text).chars().rev().map(|c| c.to_digit(16));
    let digits: Vec<_> = digits.collect::<Option<_>>().ok_or("expected a hexadecimal mask")?;
    Ok((0..digits.len() * 4).filter(|cpu| digits[cpu / 4] >> (cpu % 4) & 1 == 1).collect())
}

/// A folder within another.
pub(crate) fn subfolder(text: &str) -> Result<PathBuf, String> {
    let path = Path::new(text.trim_start_matches('/'));
    let leads_out = path.components().any(|part| part == Component::ParentDir);
    (!leads_out).then(|| path.into()).ok_or_else(|| "expected a path without \"..\"".into())
}

/// An address with a port, which may be left out if there is a `default_port`.
pub(crate) fn collector(text: &str, default_port: Option<u16>) -> Result<SocketAddr, String> {
    let with_default =
        || Some(SocketAddr::new(text.trim_matches(['[', ']']).parse().ok()?, default_port?));
    let address = text.parse().ok().or_else(with_default).filter(|it| it.port() != 0);
    address.ok_or_else(|| "expected an IP address and a port, such as 192.0.2.1:4739".to_owned())
}
