//! The BPF programs that multiply frames and count them. They go when the process does.

use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, DevMap};
use aya::programs::tc::TcAttachOptions;
use aya::programs::{LinkOrder, Program, SchedClassifier, TcAttachType, Xdp, XdpMode};
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};
use clap::ValueEnum;
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, unshare};
use socket2::Socket;

use crate::frame::Station;
use crate::netns;

/// What a [`Multiplier`] varies from one frame to the next.
#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    /// Established connections, like the load's
    Ordinary,
    /// UDP, each frame with other ports
    Headers,
    /// Each frame opens another TCP connection
    Syns,
    /// Each frame starts a datagram that never ends
    Fragments,
    /// Each frame has another source address
    Macs,
}

fn program<'a>(object: &'a mut Ebpf, name: &str) -> &'a mut Program {
    object.program_mut(name).expect("the object has the program")
}

/// The object's variables, which are all counters.
fn counters<const N: usize>(object: &Ebpf) -> Result<[u64; N]> {
    let variables = object.map(".bss").expect("the object has counters");
    Ok(Array::<_, [u64; N]>::try_from(variables)?.get(&0, 0)?)
}

pub struct Sink(Ebpf);

#[derive(Clone, Copy)]
pub struct Arrivals {
    pub right: u64,
    /// With other addresses, or a bad checksum.
    pub wrong: u64,
}

impl Sink {
    /// Counts what a device of the current namespace receives from `source` for `station`.
    pub fn attach(
        device: &str,
        source: Ipv4Addr,
        station: Station,
        port: Option<u16>,
    ) -> Result<Self> {
        let mut object = EbpfLoader::new()
            .override_global("destination_mac", &station.mac.0, true)
            .override_global("destination_port", &port.unwrap_or(0), true)
            .override_global("ips", &[source.octets(), station.ip.octets()], true)
            .load(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/sink.o")))?;
        let count: &mut SchedClassifier = program(&mut object, "count").try_into()?;
        count.load()?;
        let first = TcAttachOptions::TcxOrder(LinkOrder::first());
        count
            .attach_with_options(device, TcAttachType::Ingress, first)
            .context("cannot attach the counting program, which needs Linux 6.6")?;
        Ok(Self(object))
    }

    pub fn arrivals(&self) -> Result<Arrivals> {
        counters(&self.0).map(|[right, wrong]| Arrivals { right, wrong })
    }
}

/// A system call for each frame would be slower than the switch. So frames go into a veth pair,
/// where XDP broadcasts each to a list that names the real device many times.
pub struct Multiplier {
    object: Ebpf,
    input: Socket,
}

impl Multiplier {
    /// Sends on a device of the current namespace. The thread moves on to a new namespace, which
    /// holds the pair, so that nothing is left behind.
    pub fn attach(device: &str, connections: u32, flood: Kind) -> Result<Self> {
        let mut object = EbpfLoader::new()
            .override_global("connections", &connections, true)
            .override_global("flood", &(flood as u32), true)
            .load(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/multiply.o")))?;
        let vary: &mut Xdp = program(&mut object, "vary").try_into()?;
        vary.load()?;
        let (vary, index) = (vary.fd()?.try_clone()?, if_nametoindex(device)?);
        let mut exits = DevMap::try_from(object.map_mut("exits").expect("the object has the map"))?;
        for exit in 0..exits.len() {
            exits.set(exit, index, Some(&vary), 0)?;
        }

        unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
        // The MTU is too small for IPv6. A single frame of its own, sent from another processor,
        // would move the copying there for as long as the load lasts.
        ip("link add name input up mtu 1000 type veth peer name output mtu 1000")?;
        ip("link set dev output up")?;
        let copy: &mut Xdp = program(&mut object, "copy").try_into()?;
        copy.load()?;
        copy.attach("output", XdpMode::Driver)?;
        Ok(Self { object, input: netns::open("input")? })
    }

    pub fn send(&self, frame: &[u8]) {
        // A frame that is refused only lowers the offered rate, which is measured further on.
        let _ = self.input.send(frame);
    }

    /// The frames that each one sent becomes.
    pub fn copies(&self) -> Result<u64> {
        let exits = self.object.map("exits").expect("the object has the map");
        Ok(DevMap::try_from(exits)?.len().into())
    }

    pub fn offered(&self) -> Result<u64> {
        counters(&self.object).map(|[offered]| offered)
    }
}

fn ip(arguments: &str) -> Result<()> {
    let status = Command::new("ip").args(arguments.split(' ')).status().context("cannot run ip")?;
    ensure!(status.success(), "`ip {arguments}` failed");
    Ok(())
}
