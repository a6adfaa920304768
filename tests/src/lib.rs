//! A harness for tests that run the real programs, and move real traffic, in private namespaces.
//!
//! A [`Host`] is a network and a mount namespace that only a descriptor of this process holds, and
//! every [`Process`] dies with the thread that started it. So nothing runs on after a test, however
//! that ends, and any number of tests can run at once.
//!
//! The machine may be very busy. Nothing here sleeps for a fixed time or asserts a speed: a test
//! waits for what must happen, with [`wait_until`]. To show that something does *not* happen, it
//! waits for the drop to be counted, or sends a second packet that must be the first to arrive.
//!
//! ```no_run
//! use vswitch_tests::{Switch, assert_connected, require};
//!
//! require!();
//! let switch = Switch::start();
//! switch.add_bridge("br0", "");
//! let a = switch.add_pod("br0", "pod-a", "type=afxdp", "10.0.0.1/24");
//! let b = switch.add_pod("br0", "pod-b", "type=afxdp", "10.0.0.2/24");
//! assert_connected(&a, &b, "10.0.0.2");
//! ```

mod docs;
pub mod firewall;
mod host;
mod namespaces;
mod process;
mod programs;
mod raw;
mod switch;
mod tcp;
mod udp;
mod wait;

use std::hash::{DefaultHasher, Hasher};
use std::net::SocketAddr;

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

pub use crate::docs::documented;
pub use crate::host::Host;
pub use crate::process::Process;
pub use crate::programs::{can_run, kernel_is_at_least, workspace};
pub use crate::raw::RawSocket;
pub use crate::switch::Switch;
pub use crate::tcp::{Connection, TcpServer, assert_refused};
pub use crate::udp::{Udp, assert_udp};
pub use crate::wait::{TIMEOUT, wait_for, wait_until};

/// Shows that ping, UDP and TCP pass intact both ways, in frames up to the client's MTU.
#[track_caller]
pub fn assert_connected(client: &Host, server: &Host, address: &str) {
    let target = SocketAddr::new(address.parse().expect("an IP address"), 8080);
    client.await_ping(address);
    assert_udp(client, server, target);
    let _server = TcpServer::start(server, target.port());
    Connection::open(client, &target.to_string()).echo(2 << 20);
    assert_eq!([client.checksum_errors(), server.checksum_errors()], [0, 0], "checksum errors");
}

/// Bytes in which any loss, repetition or reordering changes the [`digest`].
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

/// How many rounds a test of crashes or take-overs has. `scripts/crash` asks for more than `usual`.
pub fn rounds(usual: usize) -> usize {
    std::env::var("CRASH_ROUNDS").map_or(usual, |it| it.parse().expect("a number of rounds"))
}
