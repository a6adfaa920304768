//! What only a device's driver knows: its queues, rings, speed and offloads.
#![expect(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use nix::errno::Errno;

const GET_SETTINGS: u32 = 0x01;
const GET_RINGS: u32 = 0x10;
const GET_STRINGS: u32 = 0x1b;
const GET_FEATURES: u32 = 0x3a;
const SET_FEATURES: u32 = 0x3b;
const GET_CHANNELS: u32 = 0x3c;

/// Room for the structure of any command that has no list.
const FIXED_WORDS: usize = 11;
const FEATURE_NAMES: u32 = 4;
const NAME_WORDS: usize = 8;
/// Four times what Linux has, in blocks of 32.
const FEATURE_BLOCKS: usize = 8;

/// Runs the command that `start` begins with, on a structure of `len` words.
///
/// # Safety
/// The kernel writes the whole of the command's structure, so `len` must be enough for it.
unsafe fn request(device: &str, start: &[u32], len: usize) -> io::Result<Vec<u32>> {
    let mut words = start.to_vec();
    words.resize(len.max(start.len()), 0);
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: words.as_mut_ptr().cast() },
    };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(device.bytes()) {
        *to = from as libc::c_char;
    }
    let socket = UnixDatagram::unbound()?;
    // SAFETY: the name is terminated, and the caller answers for the size of `words`.
    Errno::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request)
    })?;
    Ok(words)
}

fn get(device: &str, command: u32) -> Option<[u32; FIXED_WORDS]> {
    // SAFETY: this module calls it only with commands that have no list.
    unsafe { request(device, &[command], FIXED_WORDS) }.ok()?.try_into().ok()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Queues {
    pub rx: u32,
    pub tx: u32,
}

/// The queues in use. A driver that does not say has one each way.
pub(crate) fn queues(device: &str) -> Queues {
    let [_, _, _, _, _, rx, tx, _, both, ..] = get(device, GET_CHANNELS).unwrap_or_default();
    Queues { rx: (rx + both).max(1), tx: (tx + both).max(1) }
}

/// How many buffers each of a driver's rings holds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rings {
    pub rx: u32,
    pub tx: u32,
}

pub(crate) fn rings(device: &str) -> Option<Rings> {
    let [_, _, _, _, _, rx, _, _, tx, ..] = get(device, GET_RINGS)?;
    Some(Rings { rx, tx })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Speed {
    /// Per second.
    pub megabits: u32,
    pub full_duplex: bool,
}

pub(crate) fn speed(device: &str) -> Option<Speed> {
    let words = get(device, GET_SETTINGS)?;
    let [low_0, low_1, duplex, _] = words[3].to_ne_bytes();
    let [high, _]: [u16; 2] = bytemuck::cast(words[7]);
    let megabits = u32::from(high) << 16 | u32::from(u16::from_ne_bytes([low_0, low_1]));
    (megabits != 0 && megabits != u32::MAX).then_some(Speed { megabits, full_duplex: duplex == 1 })
}

bitflags::bitflags! {
    /// The offloads that a port may turn off. Devices keep these numbers between releases.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Features: u8 {
        const LRO = 1;
        const HARDWARE_GRO = 2;
        const CUSTOMER_TAG_STRIPPING = 4;
        const SERVICE_TAG_STRIPPING = 8;
        const TAG_STRIPPING = 4 | 8;
    }
}

const NAMES: [(Features, &CStr); 4] = [
    (Features::LRO, c"rx-lro"),
    (Features::HARDWARE_GRO, c"rx-gro-hw"),
    (Features::CUSTOMER_TAG_STRIPPING, c"rx-vlan-hw-parse"),
    (Features::SERVICE_TAG_STRIPPING, c"rx-vlan-stag-hw-parse"),
];

/// The block and the bit by which this kernel knows each feature.
fn feature_bits(device: &str) -> io::Result<Vec<(Features, usize, u32)>> {
    let len = 3 + 32 * FEATURE_BLOCKS * NAME_WORDS;
    // SAFETY: there is room for many more names than the kernel has features.
    let words = unsafe { request(device, &[GET_STRINGS, FEATURE_NAMES], len) }?;
    let names = words[3..].chunks(NAME_WORDS).map(bytemuck::cast_slice::<_, u8>);
    let place = |(feature, name): (_, &CStr)| {
        let bit = names.clone().position(|it| it.starts_with(name.to_bytes_with_nul()))?;
        Some((feature, bit / 32, 1 << (bit % 32)))
    };
    Ok(NAMES.into_iter().filter_map(place).collect())
}

/// The features that are on, and how many blocks the kernel has.
fn read_features(device: &str) -> io::Result<(Features, u32)> {
    const ACTIVE: usize = 2;
    let start = [GET_FEATURES, FEATURE_BLOCKS as u32];
    // SAFETY: the kernel fills no more blocks, of four words each, than it is told there are.
    let words = unsafe { request(device, &start, 2 + 4 * FEATURE_BLOCKS) }?;
    let bits = feature_bits(device)?.into_iter();
    let active = bits.filter(|&(_, block, bit)| words[2 + 4 * block + ACTIVE] & bit != 0);
    Ok((active.map(|(feature, ..)| feature).collect(), words[1]))
}

pub(crate) fn active_features(device: &str) -> io::Result<Features> {
    Ok(read_features(device)?.0)
}

/// Turns features `on` and `off`, as far as the driver allows. A NIC may reset its link for it.
pub(crate) fn change_features(device: &str, on: Features, off: Features) -> io::Result<()> {
    let (active, blocks) = read_features(device)?;
    // A driver may have put off an earlier request, so what is to be on is always asked for.
    let changed = on | (off & active);
    if changed.is_empty() {
        return Ok(());
    }
    // Each block has the bits to change, and then their values.
    let mut words = vec![SET_FEATURES, blocks];
    words.resize(2 + 2 * FEATURE_BLOCKS, 0);
    for (feature, block, bit) in feature_bits(device)? {
        words[2 + 2 * block] |= if changed.contains(feature) { bit } else { 0 };
        words[3 + 2 * block] |= if on.contains(feature) { bit } else { 0 };
    }
    // SAFETY: the kernel writes nothing for this command.
    unsafe { request(device, &words, 0) }.map(drop)
}
