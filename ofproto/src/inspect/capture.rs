//! Copying a port's frames for someone who watches.
//!
//! The data plane knows nothing of this. While a port has a tap, translation adds an upcall where
//! a packet enters or leaves by it. So a port without a device can be watched like any other, and
//! with no tap there is nothing for a packet to test. Poll threads never wait for the reader: what
//! does not fit in the tap's buffer is counted as lost.

use std::sync::Arc;

use parking_lot::Mutex;
use vswitch_packet::Time;
use vswitch_report::{CaptureRequest, Direction};

use crate::Switch;
use crate::state::Part;

const MAX_CAPTURES: usize = 16;
const BUFFER_SIZE: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CaptureError {
    #[error("there is no open port named {0:?}; a bond is captured by the names of its members")]
    NoSuchPort(String),
    #[error("{MAX_CAPTURES} captures are running already, which is the limit")]
    TooMany,
}

/// One frame, as on a wire.
#[derive(Debug)]
#[non_exhaustive]
pub struct Captured {
    /// By the clock's real time.
    pub time: Time,
    pub direction: Direction,
    /// Its length, of which `bytes` may be less.
    pub len: usize,
    pub bytes: Box<[u8]>,
    /// How many frames were lost since the one before it.
    pub lost_before: u64,
}

pub(crate) struct Tap {
    request: CaptureRequest,
    buffer: Mutex<Buffer>,
}

#[derive(Default)]
struct Buffer {
    frames: Vec<Captured>,
    size: usize,
    kept: u64,
    lost: u64,
    lost_in_a_row: u64,
}

impl Tap {
    pub fn wants(&self, port: &str, direction: Direction) -> bool {
        self.request.port == port && self.request.direction.is_none_or(|only| only == direction)
    }

    pub fn record(&self, frame: &[u8], direction: Direction, time: Time) {
        let bytes = &frame[..frame.len().min(self.request.snap_len as usize)];
        let size = size_of::<Captured>() + bytes.len();
        let buffer = &mut *self.buffer.lock();
        if self.request.count == Some(buffer.kept) {
            return;
        }
        if buffer.size + size > BUFFER_SIZE {
            buffer.lost += 1;
            buffer.lost_in_a_row += 1;
            return;
        }
        buffer.size += size;
        buffer.kept += 1;
        let (len, lost_before) = (frame.len(), std::mem::take(&mut buffer.lost_in_a_row));
        buffer.frames.push(Captured { time, direction, len, bytes: bytes.into(), lost_before });
    }
}

/// A running capture. Dropping it stops it.
pub struct Capture {
    switch: Arc<Switch>,
    tap: Arc<Tap>,
}

impl Switch {
    /// The capture has every frame that is received from now on.
    pub fn capture(self: &Arc<Self>, request: CaptureRequest) -> Result<Capture, CaptureError> {
        let mut state = self.state.write();
        if state.interface_named(&request.port).is_none() {
            return Err(CaptureError::NoSuchPort(request.port));
        }
        if state.watch.taps.len() >= MAX_CAPTURES {
            return Err(CaptureError::TooMany);
        }
        let tap = Arc::new(Tap { request, buffer: Mutex::default() });
        state.watch.taps.push(Arc::clone(&tap));
        self.changed([Part::Topology]);
        Ok(Capture { switch: Arc::clone(self), tap })
    }
}

impl Capture {
    pub fn request(&self) -> &CaptureRequest {
        &self.tap.request
    }

    /// Empties the buffer.
    pub fn take(&self) -> Vec<Captured> {
        let mut buffer = self.tap.buffer.lock();
        buffer.size = 0;
        std::mem::take(&mut buffer.frames)
    }

    /// How many frames have found the buffer full.
    pub fn lost(&self) -> u64 {
        self.tap.buffer.lock().lost
    }

    /// Whether it has had as many frames as were asked for.
    pub fn is_complete(&self) -> bool {
        self.tap.request.count == Some(self.tap.buffer.lock().kept)
    }

    pub fn has_port(&self) -> bool {
        self.switch.state.read().interface_named(&self.tap.request.port).is_some()
    }

    pub fn is_running(&self) -> bool {
        self.switch.state.read().watch.taps.iter().any(|tap| Arc::ptr_eq(tap, &self.tap))
    }

    /// Records no more. What is in the buffer can still be taken.
    pub fn stop(&self) {
        let taps = &mut self.switch.state.write().watch.taps;
        if let Some(index) = taps.iter().position(|tap| Arc::ptr_eq(tap, &self.tap)) {
            taps.remove(index);
            self.switch.changed([Part::Topology]);
        }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.stop();
    }
}
