//! Whole Ethernet frames, sent and seen on a device.

use std::io::Read;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::ifaddrs::getifaddrs;
use nix::libc::ETH_P_ALL;
use nix::sys::socket::bind;
use socket2::{Domain, Protocol, Socket, Type};

use crate::{Host, TIMEOUT};

/// Sees every frame on a device, in both directions. The kernel removes an outer VLAN tag first.
pub struct RawSocket(Socket);

impl RawSocket {
    pub fn open(host: &Host, device: &str) -> Self {
        host.enter(|| {
            let address = getifaddrs()
                .expect("the host has interfaces")
                .filter(|interface| interface.interface_name == device)
                .find_map(|interface| interface.address?.as_link_addr().copied())
                .expect("the device exists");
            let every_protocol = Protocol::from(i32::from((ETH_P_ALL as u16).to_be()));
            let socket = Socket::new(Domain::PACKET, Type::RAW, Some(every_protocol));
            let socket = socket.expect("root may open a raw socket");
            bind(socket.as_raw_fd(), &address).expect("the device exists");
            socket.set_read_timeout(Some(TIMEOUT)).expect("a valid timeout");
            Self(socket)
        })
    }

    #[track_caller]
    pub fn send(&self, frame: &[u8]) {
        self.0.send(frame).expect("the frame can be sent");
    }

    /// The next frame that starts with `prefix`, unless none has come for `timeout`.
    pub fn receive_within(&self, timeout: Duration, prefix: &[u8]) -> Option<Vec<u8>> {
        self.0.set_read_timeout(Some(timeout)).expect("a valid timeout");
        let mut frame = vec![0; 1 << 16];
        loop {
            let len = (&self.0).read(&mut frame).ok()?;
            if frame[..len].starts_with(prefix) {
                return Some(frame[..len].to_vec());
            }
        }
    }

    /// The next frame that contains `text`, from there to its end. Other frames are passed over.
    #[track_caller]
    pub fn receive_from(&self, text: &str) -> String {
        let mut frame = vec![0; 1 << 16];
        loop {
            let len = (&self.0).read(&mut frame).expect("the frame arrives");
            let frame = String::from_utf8_lossy(&frame[..len]);
            if let Some(start) = frame.find(text) {
                return frame[start..].trim_end_matches('\0').to_owned();
            }
        }
    }
}
