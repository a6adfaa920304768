//! Measures the engine alone: frames are copied in from memory, and counted on the way out.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use clap::Parser;
use vswitch_dataplane::{CacheStats, ThreadConfig};
use vswitch_rig::{Replay, Rig};

/// Frames between two looks at the clock.
const STRIDE: usize = 4096;

/// Loads a pipeline, passes each frame once, and then replays the forward ones for a while. Prints
/// the cost of a packet as JSON, with the first frame that came out, for the caller to check.
#[derive(Parser)]
struct Options {
    /// Flows that name ports by number, from 1 to 64
    #[arg(long)]
    flows: PathBuf,
    #[arg(long)]
    groups: Option<PathBuf>,
    /// Pcap files that are passed once before measuring, such as a handshake's
    #[arg(long, value_name = "PORT:PCAP")]
    prime: Vec<String>,
    /// Pcap files that are replayed, each by a thread of its own
    #[arg(long, value_name = "PORT:PCAP", required = true)]
    replay: Vec<String>,
    /// 0 turns the cache off
    #[arg(long, default_value_t = ThreadConfig::default().flow_limit)]
    flow_limit: usize,
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
}

type Traffic = (u32, Vec<Vec<u8>>);

const PORTS: u32 = 64;

fn read_traffic(argument: &String) -> Result<Traffic> {
    let (port, path) = argument.split_once(':').context("traffic is given as PORT:PCAP")?;
    let port = port.parse().ok().filter(|port| (1..=PORTS).contains(port));
    let file = std::fs::read(path).with_context(|| path.to_owned())?;
    let (mut records, mut frames) = (file.get(24..).unwrap_or_default(), Vec::new());
    while let Some((&[.., a, b, c, d, _, _, _, _], rest)) = records.split_first_chunk::<16>() {
        let frame = rest.split_at_checked(u32::from_ne_bytes([a, b, c, d]) as usize);
        let (frame, rest) = frame.with_context(|| format!("{path}: a frame is cut short"))?;
        frames.push(frame.to_vec());
        records = rest;
    }
    ensure!(!frames.is_empty(), "{path} has no frames");
    Ok((port.with_context(|| format!("{argument}: ports go from 1 to {PORTS}"))?, frames))
}

fn load(path: &Path, apply: impl FnOnce(&str) -> Result<(), String>) -> Result<()> {
    let text = std::fs::read_to_string(path).map_err(Error::from);
    text.and_then(|text| apply(&text).map_err(Error::msg))
        .with_context(|| path.display().to_string())
}

/// Returns the packets received, the time that took, and the cache's counters.
fn replay(
    rig: &Rig,
    (port, frames): &Traffic,
    flow_limit: usize,
    duration: Duration,
) -> (usize, Duration, CacheStats) {
    let (mut engine, mut source) = (rig.engine(flow_limit), Replay::new(frames));
    let (start, mut packets) = (Instant::now(), 0);
    while start.elapsed() < duration {
        rig.replay(&mut engine, *port, &mut source, STRIDE);
        packets += STRIDE;
    }
    (packets, start.elapsed(), engine.cache_stats())
}

fn main() -> Result<()> {
    let options = Options::parse();
    let duration = Duration::try_from_secs_f64(options.seconds.min(60.0))?;
    let rig = Rig::new(PORTS);
    options.groups.iter().try_for_each(|path| load(path, |text| rig.groups(text)))?;
    load(&options.flows, |text| rig.flows(text))?;

    let mut engine = rig.engine(options.flow_limit);
    for traffic in options.prime.iter().map(read_traffic) {
        traffic.map(|(port, frames)| rig.receive(&mut engine, port, &frames))?;
    }
    let streams = options.replay.iter().map(read_traffic).collect::<Result<Vec<_>>>()?;
    let (port, frames) = &streams[0];
    let first = rig.capture.during(|| rig.receive(&mut engine, *port, &frames[..1]));

    let sent = || (1..=PORTS).map(|port| rig.port(port).sent.get().packets).sum::<u64>();
    let sent_before = sent();
    let runs: Vec<_> = std::thread::scope(|scope| {
        let (rig, limit) = (&rig, options.flow_limit);
        let start = |stream| scope.spawn(move || replay(rig, stream, limit, duration));
        let threads: Vec<_> = streams.iter().map(start).collect();
        threads.into_iter().map(|thread| thread.join().expect("replaying does not panic")).collect()
    });
    let packets: f64 = runs.iter().map(|run| run.0 as f64).sum();
    let rate: f64 =
        runs.iter().map(|(packets, time, _)| *packets as f64 / time.as_secs_f64()).sum();
    let passes: u64 = runs.iter().map(|(.., cache)| cache.hits + cache.misses).sum();
    let report = serde_json::json!({
        "ns_per_packet": 1e9 / rate,
        "passes_per_packet": passes as f64 / packets,
        "delivered_share": (sent() - sent_before) as f64 / packets,
        "connections": rig.switch.dataplane().conntrack.len(rig.switch.dataplane().clock.now()),
        "first_out": first.first().map(|(port, frame)| serde_json::json!({ "port": port, "frame": hex::encode(frame) })),
    });
    println!("{report}");
    Ok(())
}
