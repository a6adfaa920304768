//! Measures how fast a switch admits new connections.
//!
//! Under overload most frames are lost, and the ports would run out within milliseconds. So only as
//! many are sent ahead as keep the switch busy, and each frame that arrives is a new connection.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::programs::{Multiplier, Sink};

/// Frames on their way: several batches, and fewer than any switch's ring holds.
const IN_FLIGHT: u64 = 512;
const TIMEOUT: Duration = Duration::from_secs(5);

/// Sends until `goal` frames have been offered. Returns the time spent waiting for the switch.
fn offer(multiplier: &Multiplier, frame: &[u8], sink: &Sink, goal: u64) -> Result<Duration> {
    let (mut waited, start) = (Duration::ZERO, Instant::now());
    loop {
        let offered = multiplier.offered()?;
        ensure!(offered > 0 || start.elapsed() < TIMEOUT, "the sender takes no XDP frames");
        if offered >= goal {
            return Ok(waited);
        }
        let pause = Instant::now();
        while sink.arrivals()?.right + IN_FLIGHT < offered {
            if pause.elapsed() > TIMEOUT {
                let (right, wrong) = sink.arrivals().map(|it| (it.right, it.wrong))?;
                bail!("of {offered} frames, {right} arrived right and {wrong} wrong");
            }
        }
        waited += pause.elapsed();
        multiplier.send(frame);
    }
}

/// The first tenth of the connections fill the switch's caches, and are not timed.
pub fn measure(
    multiplier: &Multiplier,
    frame: &[u8],
    sink: &Sink,
    connections: u32,
) -> Result<Value> {
    let (connections, least) = (u64::from(connections), 10 * IN_FLIGHT);
    ensure!(connections >= least, "--open needs at least {least} connections");
    offer(multiplier, frame, sink, connections / 10)?;
    let (start, before) = (Instant::now(), sink.arrivals()?);
    let waited = offer(multiplier, frame, sink, connections - multiplier.copies()?)?;
    let (after, time) = (sink.arrivals()?, start.elapsed());
    let rate = |frames: u64| (frames as f64 / time.as_secs_f64()).ceil();
    Ok(json!({
        "connections": multiplier.offered()?,
        "delivered_pps": rate(after.right - before.right),
        "wrong_pps": rate(after.wrong - before.wrong),
        "waiting_share": waited.div_duration_f64(time),
    }))
}
