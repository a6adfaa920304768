//! The queues of a port.

use std::time::Duration;

use super::header::Kind;
use super::wire::PutMessage;
use crate::wire::{BufMut, Put};
use crate::{OfPort, Version};

const UNKNOWN: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue {
    pub port: OfPort,
    pub id: u32,
    pub usage: Option<QueueUsage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueUsage {
    pub bytes: u64,
    pub packets: u64,
    pub errors: u64,
    pub duration: Duration,
}

impl Queue {
    /// In the form that a request of this kind asks for. As in OVS, no form has properties.
    pub(super) fn encode(&self, kind: Kind, version: Version, out: &mut Vec<u8>) {
        match (kind, version) {
            (Kind::QueueConfig, Version::V10 | Version::V11) => {
                out.put_sized(4, |out| out.put_u64(u64::from(self.id) << 32))
            }
            (Kind::QueueConfig, _) => self.put_description([self.id, self.port.0], out),
            (Kind::QueueDescs, _) => self.put_description([self.port.0, self.id], out),
            (_, Version::V10) => {
                out.put_port(self.port, version);
                out.put_zeros(2);
                self.put_counters(out);
            }
            (_, Version::V11 | Version::V12) => {
                out.put_port(self.port, version);
                self.put_counters(out);
            }
            (_, Version::V13) => self.put_statistics(out),
            _ => out.put_sized(0, |out| {
                out.put_zeros(8);
                self.put_statistics(out);
            }),
        }
    }

    fn put_description(&self, numbers: [u32; 2], out: &mut Vec<u8>) {
        out.put_sized(8, |out| {
            numbers.into_iter().for_each(|number| out.put_u32(number));
            out.put_zeros(8);
        });
    }

    fn put_statistics(&self, out: &mut Vec<u8>) {
        out.put_u32(self.port.0);
        self.put_counters(out);
        match self.usage {
            Some(usage) => out.put_duration(usage.duration),
            None => out.put_u64(UNKNOWN),
        }
    }

    fn put_counters(&self, out: &mut Vec<u8>) {
        out.put_u32(self.id);
        let counts = self.usage.map_or([UNKNOWN; 3], |it| [it.bytes, it.packets, it.errors]);
        counts.into_iter().for_each(|count| out.put_u64(count));
    }
}
