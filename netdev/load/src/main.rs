//! Offers a switch small packets between two network namespaces, and counts those that arrive.

mod frame;
mod netns;
mod opening;
mod programs;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::{Parser, value_parser};
use socket2::Socket;
use vswitch_packet::Mac;

use crate::frame::Station;
use crate::programs::{Multiplier, Sink};

const MAX_SECONDS: f64 = 60.0;
/// Load that is not measured, while caches fill.
const WARM_UP: Duration = Duration::from_millis(200);
/// Connections that are opened at once: few enough for any switch's rings.
const WINDOW: usize = 128;
const WINDOW_PATIENCE: Duration = Duration::from_millis(500);
const WINDOW_ATTEMPTS: usize = 4;

/// Opens UDP connections through a switch, loads them one way with 64-byte frames from one core,
/// and prints the offered and delivered rates as JSON. A frame counts as delivered only if it has
/// the right addresses and checksums. The sender's interface must be a veth whose other end has
/// an XDP program or `ethtool -K DEVICE gro on`.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// A name from `ip netns`, or the path of a namespace
    #[arg(long)]
    sender_netns: PathBuf,
    #[arg(long)]
    sender_interface: String,
    #[arg(long)]
    sender_mac: Mac,
    #[arg(long)]
    sender_ip: Ipv4Addr,
    /// A name from `ip netns`, or the path of a namespace
    #[arg(long)]
    receiver_netns: PathBuf,
    #[arg(long)]
    receiver_interface: String,
    #[arg(long)]
    receiver_mac: Mac,
    #[arg(long)]
    receiver_ip: Ipv4Addr,
    /// Where both ends send their frames, if the switch routes between them
    #[arg(long)]
    gateway_mac: Option<Mac>,
    /// The address to send to, if the switch translates it to the receiver's
    #[arg(long)]
    virtual_ip: Option<Ipv4Addr>,
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000_000))]
    connections: u32,
    /// How long to measure, at most 60
    #[arg(long, default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// Instead, send only each connection's first frame, and measure how fast those arrive
    #[arg(long, conflicts_with = "seconds")]
    open: bool,
    /// Open TCP connections to this port, not UDP ones
    #[arg(long, requires = "open")]
    tcp_port: Option<u16>,
    /// The port that the switch translates that one to
    #[arg(long, requires = "tcp_port")]
    receiver_port: Option<u16>,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!(seconds > 0.0 && seconds <= MAX_SECONDS, "must be above 0, and at most {MAX_SECONDS}");
    Ok(Duration::from_secs_f64(seconds))
}

/// The sender or the receiver.
struct End {
    own: Station,
    /// The other end, as this one addresses it.
    far: Station,
    socket: Socket,
    sink: Sink,
}

impl End {
    /// Leaves the thread in `namespace`.
    fn open(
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
fn establish(sender: &End, receiver: &End, connections: u32) -> Result<()> {
    for first in (0..connections).step_by(WINDOW) {
        let mut ports: Vec<_> = (first..connections).take(WINDOW).map(frame::ports).collect();
        sender.deliver(&ports, receiver)?;
        ports.iter_mut().for_each(|ports| ports.reverse());
        receiver.deliver(&ports, sender)?;
    }
    Ok(())
}

/// Sends for `time`, and returns the rates: offered, delivered right, and delivered wrong.
fn load(multiplier: &Multiplier, frame: &[u8], sink: &Sink, time: Duration) -> Result<[u64; 3]> {
    let read = || -> Result<_> {
        let arrivals = sink.arrivals()?;
        Ok([multiplier.offered()?, arrivals.right, arrivals.wrong])
    };
    let (start, before) = (Instant::now(), read()?);
    while start.elapsed() < time {
        multiplier.send(frame);
    }
    let (after, seconds) = (read()?, start.elapsed().as_secs_f64());
    Ok([0, 1, 2].map(|counter| ((after[counter] - before[counter]) as f64 / seconds) as u64))
}

fn main() -> Result<()> {
    let options = Options::parse();
    let client = Station { mac: options.sender_mac, ip: options.sender_ip };
    let server = Station { mac: options.receiver_mac, ip: options.receiver_ip };
    let routed = |to: Station| Station { mac: options.gateway_mac.unwrap_or(to.mac), ..to };
    let service = routed(Station { ip: options.virtual_ip.unwrap_or(server.ip), ..server });

    let port = options.receiver_port.or(options.tcp_port);
    ensure!(
        port.is_none() || options.connections <= frame::SOURCE_PORTS,
        "there are source ports for only {} TCP connections",
        frame::SOURCE_PORTS
    );

    let receiver = End::open(
        &options.receiver_netns,
        &options.receiver_interface,
        server,
        routed(client),
        port,
    )?;
    let sender =
        End::open(&options.sender_netns, &options.sender_interface, client, service, None)?;
    let multiplier = Multiplier::attach(&options.sender_interface, options.connections)?;
    let frame = match options.tcp_port {
        Some(port) => frame::build_syn(client, service, port),
        None => frame::build(client, service, frame::ports(0)),
    };
    if options.open {
        println!("{}", opening::measure(&multiplier, &frame, &receiver.sink, options.connections)?);
        return Ok(());
    }

    establish(&sender, &receiver, options.connections)?;
    let [offered, ..] = load(&multiplier, &frame, &receiver.sink, WARM_UP)?;
    ensure!(
        offered > 0,
        "{} takes no XDP frames; at its other end, run `ethtool -K DEVICE gro on`",
        options.sender_interface
    );
    let [offered, delivered, wrong] = load(&multiplier, &frame, &receiver.sink, options.seconds)?;
    let report = serde_json::json!({
        "connections": options.connections,
        "seconds": options.seconds.as_secs_f64(),
        "offered_pps": offered,
        "delivered_pps": delivered,
        "wrong_pps": wrong,
    });
    println!("{report}");
    Ok(())
}
