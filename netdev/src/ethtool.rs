//! What only a device's driver knows: its queues, speed and offloads.
#![expect(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use nix::errno::Errno;

use crate::host::Speed;

const GET_SETTINGS: u32 = 0x01;
const GET_FLAGS: u32 = 0x25;
const SET_FLAGS: u32 = 0x26;
const GET_CHANNELS: u32 = 0x3c;

const FLAG_STRIP_VLAN: u32 = 1 << 8;

/// Room for the structure of any command above, whose first word is the command.
type Words = [u32; 11];

fn request(device: &str, command: u32, argument: u32) -> io::Result<Words> {
    let mut words = Words::default();
    words[..2].copy_from_slice(&[command, argument]);
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: words.as_mut_ptr().cast() },
    };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(device.bytes()) {
        *to = from as libc::c_char;
    }
    let socket = UnixDatagram::unbound()?;
    // SAFETY: the name is terminated, and `words` is as large as the command's structure.
    Errno::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request)
    })?;
    Ok(words)
}

#[derive(Clone, Copy)]
pub(crate) struct Queues {
    pub rx: u32,
    pub tx: u32,
}

/// The queues in use. A driver that does not say has one each way.
pub(crate) fn queues(device: &str) -> Queues {
    let [_, _, _, _, _, rx, tx, _, both, ..] = request(device, GET_CHANNELS, 0).unwrap_or_default();
    Queues { rx: (rx + both).max(1), tx: (tx + both).max(1) }
}

pub(crate) fn speed(device: &str) -> Option<Speed> {
    let words = request(device, GET_SETTINGS, 0).ok()?;
    let [low_0, low_1, duplex, _] = words[3].to_ne_bytes();
    let [high, _]: [u16; 2] = bytemuck::cast(words[7]);
    let megabits = u32::from(high) << 16 | u32::from(u16::from_ne_bytes([low_0, low_1]));
    (megabits != 0 && megabits != u32::MAX).then_some(Speed { megabits, full_duplex: duplex == 1 })
}

/// Has the device leave VLAN tags in received frames, since XDP cannot see a stripped one.
pub(crate) fn keep_vlan_tags(device: &str) -> io::Result<()> {
    let [_, flags, ..] = request(device, GET_FLAGS, 0)?;
    if flags & FLAG_STRIP_VLAN != 0 {
        request(device, SET_FLAGS, flags & !FLAG_STRIP_VLAN)?;
    }
    Ok(())
}
