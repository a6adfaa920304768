//! The buffers of running captures.
//!
//! The data plane knows nothing of captures. While a port has a tap, translation adds an upcall where
//! a packet enters or leaves by it. So a port without a device can be watched like any other, and
//! with no tap there is nothing for a packet to test. Poll threads never wait for the reader: what
//! does not fit in the tap's buffer is counted as lost.

use parking_lot::Mutex;
use vswitch_packet::Time;
use vswitch_report::{CaptureRequest, Direction};

const BUFFER_SIZE: usize = 8 << 20;

/// One frame, as on a wire.
#[derive(Debug)]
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

pub struct Tap {
    pub request: CaptureRequest,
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
    pub fn new(request: CaptureRequest) -> Self {
        Self { request, buffer: Mutex::default() }
    }

    /// Empties the buffer.
    pub fn take(&self) -> Vec<Captured> {
        let mut buffer = self.buffer.lock();
        buffer.size = 0;
        std::mem::take(&mut buffer.frames)
    }

    /// How many frames have found the buffer full.
    pub fn lost(&self) -> u64 {
        self.buffer.lock().lost
    }

    /// Whether it has had as many frames as were asked for.
    pub fn is_complete(&self) -> bool {
        self.request.count == Some(self.buffer.lock().kept)
    }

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
