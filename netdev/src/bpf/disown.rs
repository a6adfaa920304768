//! The tc program that keeps the host's stack from the frames that an ifb device has shaped.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{Array, MapData};
use aya::programs::{ProgramFd, SchedClassifier};

use crate::error::os_error;

pub(crate) struct Disown(ProgramFd);

impl Disown {
    /// A program for the frames that came in by the device with index `port`.
    pub(crate) fn load(port: u32) -> io::Result<Self> {
        let object = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/disown.o"));
        let mut object = super::load(object)?;
        let mut ports: Array<MapData, u32> = super::take_map(&mut object, "ports")?;
        ports.set(0, port, 0).map_err(os_error)?;
        let program: &mut SchedClassifier = super::program(&mut object, "vswitch_disown");
        program.load().map_err(super::refusal)?;
        Ok(Self(program.fd().map_err(os_error)?.try_clone()?))
    }
}

impl AsFd for Disown {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
