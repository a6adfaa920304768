//! Offers a switch small packets between two network namespaces, and counts those that arrive.

mod end;
mod flood;
mod frame;
mod netns;
mod opening;
mod programs;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use vswitch_packet::Mac;

use crate::end::{End, establish};
use crate::flood::Flood;
use crate::frame::Station;
use crate::programs::{Kind, Multiplier, Sink};

const MAX_SECONDS: f64 = 60.0;
/// Load that is not measured, while caches fill.
const WARM_UP: Duration = Duration::from_millis(200);

/// Opens UDP connections through a switch, loads them one way with 64-byte frames from one core,
/// and prints the offered and delivered rates as JSON. A frame counts as delivered only if it has
/// the right addresses and checksums. The sender's interface must be a veth whose other end has
/// an XDP program or `ethtool -K DEVICE gro on`. It needs Linux 6.6.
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
    /// Meanwhile send as many frames of this kind between two other namespaces
    #[arg(long, conflicts_with = "open", requires_all = ["flooder_netns", "flooded_netns"])]
    flood: Option<Kind>,
    /// Where the flood comes from, by an interface named as the sender's is
    #[arg(long, requires = "flood")]
    flooder_netns: Option<PathBuf>,
    /// Where it goes, to an interface named as the receiver's is
    #[arg(long, requires = "flood")]
    flooded_netns: Option<PathBuf>,
}

impl Options {
    fn prepare_flood(&self) -> Result<Option<Flood>> {
        let (Some(kind), Some(from), Some(to)) =
            (self.flood, &self.flooder_netns, &self.flooded_netns)
        else {
            return Ok(None);
        };
        let ends = [(&**from, &*self.sender_interface), (&**to, &*self.receiver_interface)];
        Flood::prepare(kind, ends, self.connections).map(Some)
    }
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!(seconds > 0.0 && seconds <= MAX_SECONDS, "must be above 0, and at most {MAX_SECONDS}");
    Ok(Duration::from_secs_f64(seconds))
}

/// Sends for `time`, and returns the rates: offered, delivered right and wrong, and the flood's.
fn load(
    multiplier: &Multiplier,
    frame: &[u8],
    sink: &Sink,
    flood: Option<&Flood>,
    time: Duration,
) -> Result<[u64; 4]> {
    let read = || -> Result<_> {
        let arrivals = sink.arrivals()?;
        Ok([
            multiplier.offered()?,
            arrivals.right,
            arrivals.wrong,
            flood.map_or(Ok(0), Flood::offered)?,
        ])
    };
    let (start, before) = (Instant::now(), read()?);
    while start.elapsed() < time {
        multiplier.send(frame);
        flood.into_iter().for_each(Flood::send);
    }
    let (after, seconds) = (read()?, start.elapsed().as_secs_f64());
    Ok([0, 1, 2, 3].map(|counter| ((after[counter] - before[counter]) as f64 / seconds) as u64))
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

    let flood = options.prepare_flood()?;
    let receiver = End::open(
        &options.receiver_netns,
        &options.receiver_interface,
        server,
        routed(client),
        port,
    )?;
    let sender =
        End::open(&options.sender_netns, &options.sender_interface, client, service, None)?;
    let multiplier =
        Multiplier::attach(&options.sender_interface, options.connections, Kind::Ordinary)?;
    let frame = match options.tcp_port {
        Some(port) => frame::build_syn(client, service, port),
        None => frame::build(client, service, frame::ports(0)),
    };
    if options.open {
        println!("{}", opening::measure(&multiplier, &frame, &receiver.sink, options.connections)?);
        return Ok(());
    }

    establish(&sender, &receiver, options.connections)?;
    let load_for = |time| load(&multiplier, &frame, &receiver.sink, flood.as_ref(), time);
    let [offered, ..] = load_for(WARM_UP)?;
    ensure!(
        offered > 0,
        "{} takes no XDP frames; at its other end, run `ethtool -K DEVICE gro on`",
        options.sender_interface
    );
    let [offered, delivered, wrong, flooded] = load_for(options.seconds)?;
    let mut report = serde_json::json!({
        "connections": options.connections,
        "seconds": options.seconds.as_secs_f64(),
        "offered_pps": offered,
        "delivered_pps": delivered,
        "wrong_pps": wrong,
    });
    if flood.is_some() {
        report["flood_pps"] = flooded.into();
    }
    println!("{report}");
    Ok(())
}
