//! What one front end has asked for, and the rings that follow from it.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use vhost::VhostUserMemoryRegionBase;
use vhost::vhost_user::message::*;
use vhost::vhost_user::{Error, GpuBackend, Result, VhostUserBackendReqHandlerMut};

use super::features::Features;
use super::memory::Memory;
use super::queues::{Queues, SharedRing};
use super::ring::{Placement, Ring};

/// Each has a ring to the guest and then one from it.
const MAX_PAIRS: usize = 64;
const MAX_RING_SIZE: u32 = 1 << 15;

#[derive(Default)]
pub(super) struct Session {
    features: Features,
    memory: Option<Arc<Memory>>,
    rings: Vec<RingSettings>,
}

#[derive(Default)]
struct RingSettings {
    size: u16,
    placement: Option<Placement>,
    /// The guest signals it when it has offered buffers. A ring without one is stopped.
    kick: Option<Arc<File>>,
    call: Option<Arc<File>>,
    is_enabled: Option<bool>,
    /// Where it stood when it last ran.
    position: u16,
    running: SharedRing,
}

impl Session {
    /// Starts and stops the rings as they are now set.
    pub fn update_rings(&mut self) -> Result<()> {
        let is_enabled_at_first = !self.features.contains(Features::PROTOCOL_FEATURES);
        for (index, ring) in self.rings.iter_mut().enumerate() {
            let mut running = ring.running.lock();
            ring.position = running.take().map_or(ring.position, |it| it.position());
            if let (Some(memory), Some(placement), Some(_)) =
                (&self.memory, ring.placement, &ring.kick)
                && ring.is_enabled.unwrap_or(is_enabled_at_first)
            {
                let (memory, call) = (Arc::clone(memory), ring.call.clone());
                let started = Ring::start(memory, placement, ring.size, call, self.features);
                let misplaced = || refusal(format!("ring {index} is not in the guest's memory"));
                *running = Some(started.ok_or_else(misplaced)?);
            }
        }
        Ok(())
    }

    pub fn queues(&self) -> Queues {
        let mut queues = Queues { features: self.features, ..Queues::default() };
        for (index, ring) in self.rings.iter().enumerate() {
            match ring.kick.clone().filter(|_| ring.running.lock().is_some()) {
                Some(_) if index % 2 == 0 => queues.to_guest.push(ring.running.clone()),
                Some(kick) => queues.from_guest.push((ring.running.clone(), kick)),
                None => {}
            }
        }
        queues
    }

    fn ring(&mut self, index: impl Into<u32>) -> Result<&mut RingSettings> {
        let index = index.into() as usize;
        if index >= 2 * MAX_PAIRS {
            return Err(refusal(format!("a port has at most {MAX_PAIRS} pairs of queues")));
        }
        self.rings.resize_with(self.rings.len().max(index + 1), RingSettings::default);
        Ok(&mut self.rings[index])
    }

    fn stop_rings(&mut self) {
        self.rings.drain(..).for_each(|ring| *ring.running.lock() = None);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop_rings();
    }
}

fn refusal(cause: impl Into<String>) -> Error {
    Error::ReqHandlerError(io::Error::other(cause.into()))
}

/// A poll thread could wait for ever on any other kind of file.
fn event_counter(file: File) -> Result<Arc<File>> {
    let kind = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
    if kind.map_err(Error::ReqHandlerError)?.as_os_str() != "anon_inode:[eventfd]" {
        return Err(refusal("a ring's signal is no eventfd"));
    }
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(|it| refusal(it.desc()))?;
    Ok(Arc::new(file))
}

/// Requests for features that we do not offer.
macro_rules! unsupported {
    ($($name:ident($($argument:ty),*) -> $reply:ty;)+) => {$(
        fn $name(&mut self, $(_: $argument),*) -> Result<$reply> {
            Err(refusal(concat!(stringify!($name), " is not supported")))
        }
    )+};
}

impl VhostUserBackendReqHandlerMut for Session {
    fn set_owner(&mut self) -> Result<()> {
        Ok(())
    }

    fn reset_owner(&mut self) -> Result<()> {
        self.stop_rings();
        Ok(())
    }

    fn get_features(&mut self) -> Result<u64> {
        Ok(Features::all().bits())
    }

    /// Bits that we did not offer are the front end's own business, such as its control queue.
    fn set_features(&mut self, features: u64) -> Result<()> {
        self.features = Features::from_bits_truncate(features);
        Ok(())
    }

    fn get_protocol_features(&mut self) -> Result<VhostUserProtocolFeatures> {
        Ok(VhostUserProtocolFeatures::MQ)
    }

    fn set_protocol_features(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn get_queue_num(&mut self) -> Result<u64> {
        Ok(MAX_PAIRS as u64)
    }

    fn set_mem_table(
        &mut self,
        regions: &[VhostUserMemoryRegion],
        files: Vec<File>,
        _: Option<bool>,
    ) -> Result<Option<Vec<VhostUserMemoryRegionBase>>> {
        self.memory = Some(Arc::new(Memory::map(regions, files).map_err(Error::ReqHandlerError)?));
        Ok(None)
    }

    fn set_vring_num(&mut self, index: u32, size: u32) -> Result<()> {
        if !size.is_power_of_two() || size > MAX_RING_SIZE {
            return Err(refusal(format!("ring {index} has the size {size}")));
        }
        self.ring(index).map(|ring| ring.size = size as u16)
    }

    fn set_vring_addr(
        &mut self,
        index: u32,
        _: VhostUserVringAddrFlags,
        descriptors: u64,
        used: u64,
        available: u64,
        _: u64,
    ) -> Result<()> {
        self.ring(index)
            .map(|ring| ring.placement = Some(Placement { descriptors, available, used }))
    }

    /// A ring starts from the index in its memory, which is right even after a crash.
    fn set_vring_base(&mut self, index: u32, position: u32) -> Result<()> {
        self.ring(index).map(|ring| ring.position = position as u16)
    }

    /// The guest may use the ring's memory for something else as soon as this is answered.
    fn get_vring_base(&mut self, index: u32) -> Result<VhostUserVringState> {
        let ring = self.ring(index)?;
        (ring.kick, ring.placement) = (None, None);
        ring.position = ring.running.lock().take().map_or(ring.position, |it| it.position());
        Ok(VhostUserVringState::new(index, ring.position.into()))
    }

    fn set_vring_kick(&mut self, index: u8, file: Option<File>) -> Result<()> {
        let kick = event_counter(file.ok_or_else(|| refusal("a ring needs a signal to start"))?)?;
        self.ring(index).map(|ring| ring.kick = Some(kick))
    }

    fn set_vring_call(&mut self, index: u8, file: Option<File>) -> Result<()> {
        let call = file.map(event_counter).transpose()?;
        self.ring(index).map(|ring| ring.call = call)
    }

    fn set_vring_err(&mut self, _: u8, _: Option<File>) -> Result<()> {
        Ok(())
    }

    fn set_vring_enable(&mut self, index: u32, is_enabled: bool) -> Result<()> {
        self.ring(index).map(|ring| ring.is_enabled = Some(is_enabled))
    }

    unsupported! {
        reset_device() -> ();
        get_config(u32, u32, VhostUserConfigFlags) -> Vec<u8>;
        set_config(u32, &[u8], VhostUserConfigFlags) -> ();
        set_gpu_socket(GpuBackend) -> ();
        get_shared_object(VhostUserSharedMsg) -> File;
        get_inflight_fd(&VhostUserInflight) -> (VhostUserInflight, File);
        set_inflight_fd(&VhostUserInflight, File) -> ();
        get_max_mem_slots() -> u64;
        add_mem_region(&VhostUserSingleMemoryRegion, File, Option<bool>) -> Option<VhostUserMemoryRegionBase>;
        remove_mem_region(&VhostUserSingleMemoryRegion) -> ();
        set_device_state_fd(VhostTransferStateDirection, VhostTransferStatePhase, File) -> Option<File>;
        check_device_state() -> ();
        get_shmem_config() -> VhostUserShMemConfig;
        set_log_base(&VhostUserLog, File) -> ();
    }
}
