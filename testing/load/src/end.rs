//! The two ends of a stream, and opening connections between them.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use socket2::Socket;

use crate::frame::{self, Station};
use crate::netns;
use crate::programs::Sink;

/// Connections that are opened at once: few enough for any switch's rings.
const WINDOW: usize = 128;
const WINDOW_PATIENCE: Duration = Duration::from_millis(500);
const WINDOW_ATTEMPTS: usize = 4;

/// The sender or the receiver.
pub struct End {
    own: Station,
    /// The other end, as this one addresses it.
    far: Station,
    socket: Socket,
    pub sink: Sink,
}

impl End {
    /// Leaves the thread in `namespace`.
    pub fn open(
        namespace: &Path,
        interface: &str,
        own: Station,
        far: Station,
        port: Option<u16>,
    ) -> Result<Self> {
        netns::enter(namespace)?;
        let socket = netns::open(interface)?;
        Ok(Self { own, far, socket, sink: Sink::attach(interface, far.ip, own, port)? })
    }

    /// Sends a frame for each pair of ports, until `other` has received as many.
    fn deliver(&self, ports: &[[u16; 2]], other: &Self) -> Result<()> {
        for _ in 0..WINDOW_ATTEMPTS {
            let (goal, start) = (other.sink.arrivals()?.right + ports.len() as u64, Instant::now());
            for &ports in ports {
                self.socket.send(&frame::build(self.own, self.far, ports))?;
            }
            while start.elapsed() < WINDOW_PATIENCE {
                if other.sink.arrivals()?.right >= goal {
                    return Ok(());
                }
                thread::sleep(Duration::from_micros(50));
            }
        }
        let arrivals = other.sink.arrivals()?;
        bail!(
            "cannot open the connections: of the frames from {} to {}, {} arrived right and {} \
             with wrong addresses or checksums",
            self.own.ip,
            self.far.ip,
            arrivals.right,
            arrivals.wrong
        )
    }
}

/// Passes a request and a reply on every connection, so that a firewall sees them established.
pub fn establish(sender: &End, receiver: &End, connections: u32) -> Result<()> {
    for first in (0..connections).step_by(WINDOW) {
        let mut ports: Vec<_> = (first..connections).take(WINDOW).map(frame::ports).collect();
        sender.deliver(&ports, receiver)?;
        ports.iter_mut().for_each(|ports| ports.reverse());
        receiver.deliver(&ports, sender)?;
    }
    Ok(())
}
