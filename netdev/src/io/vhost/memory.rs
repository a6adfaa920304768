//! A guest's memory, as its front end shares it.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use nix::sys::statfs::{HUGETLBFS_MAGIC, TMPFS_MAGIC, fstatfs};
use vhost::vhost_user::message::VhostUserMemoryRegion;
use vm_memory::{VolatileMemory, VolatileSlice};

use crate::process::ForeignMapping;

/// So that a few guests cannot use up the daemon's addresses.
const MAX_SIZE: u64 = 8 << 40;

pub(super) struct Memory(Vec<Region>);

struct Region {
    /// Where it begins for the guest, whose addresses the descriptors have.
    guest_start: u64,
    /// Where it begins for the front end, whose addresses say where the rings are.
    front_end_start: u64,
    len: u64,
    mapping: ForeignMapping,
}

impl Memory {
    pub fn map(regions: &[VhostUserMemoryRegion], files: Vec<File>) -> io::Result<Self> {
        if regions.iter().fold(0, |sum, region| region.memory_size.saturating_add(sum)) > MAX_SIZE {
            return Err(io::Error::other(format!(
                "a guest may have {} TiB of memory",
                MAX_SIZE >> 40
            )));
        }
        regions.iter().zip(files).map(Region::map).collect::<io::Result<_>>().map(Self)
    }

    /// Whether the front end has taken some of it away.
    #[inline]
    pub fn is_lost(&self) -> bool {
        self.0.iter().any(|region| region.mapping.is_lost())
    }

    /// The `len` bytes at an address of the guest's, or as many as its region has.
    #[inline]
    pub fn of_guest(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        self.0.iter().find_map(|region| region.slice(address.wrapping_sub(region.guest_start), len))
    }

    /// All of the `len` bytes at an address of the front end's.
    #[inline]
    pub fn of_front_end(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let mut slices =
            self.0.iter().filter_map(|it| it.slice(address.wrapping_sub(it.front_end_start), len));
        slices.find(|slice| slice.len() == len)
    }
}

impl Region {
    fn map((region, file): (&VhostUserMemoryRegion, File)) -> io::Result<Self> {
        // A page of any other file might keep a poll thread waiting.
        if ![TMPFS_MAGIC, HUGETLBFS_MAGIC].contains(&fstatfs(&file)?.filesystem_type()) {
            return Err(io::Error::other(
                "the guest's memory must be a memfd, or in tmpfs or hugetlbfs",
            ));
        }
        let (about, offset, len) = (file.metadata()?, region.mmap_offset, region.memory_size);
        if offset.saturating_add(len) > about.len() {
            return Err(io::Error::other("a region of the guest's memory ends beyond its file"));
        }
        // Huge pages can be unmapped only whole.
        let mapping =
            ForeignMapping::new(file, offset, len.next_multiple_of(about.blksize()) as usize)?;
        Ok(Self {
            guest_start: region.guest_phys_addr,
            front_end_start: region.user_addr,
            len,
            mapping,
        })
    }

    #[inline]
    fn slice(&self, offset: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let room = self.len.checked_sub(offset).filter(|&room| room > 0)?;
        self.mapping.bytes().get_slice(offset as usize, len.min(room as usize)).ok()
    }
}
