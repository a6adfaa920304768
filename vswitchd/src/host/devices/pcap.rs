//! The file of a dummy interface's capture: classic pcap, in the host's byte order.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use nix::fcntl::OFlag;
use pcap_file::Endianness;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use vswitch_packet::Pool;

const FILE_HEADER: usize = 24;

pub struct Pcap(File);

impl Pcap {
    /// Creates the file, or continues it.
    pub fn open(path: &Path) -> io::Result<Self> {
        // Opening a FIFO would otherwise wait for a reader.
        let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let mut file =
            File::options().create(true).append(true).custom_flags(flags.bits()).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        if metadata.len() == 0 {
            file.write_all(&in_memory()?.into_inner())?;
        }
        Ok(Self(file))
    }

    /// Appends the record in one write, so that a reader never sees a part of it.
    pub fn write(&mut self, frame: &[u8]) -> io::Result<()> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let packet = PcapPacket::new(time, frame.len() as u32, frame).map_err(io::Error::other)?;
        let mut writer = in_memory()?;
        writer.write_packet(&packet).map_err(io::Error::other)?;
        self.0.write_all(&writer.into_inner()[FILE_HEADER..])
    }
}

fn in_memory() -> io::Result<PcapWriter<Vec<u8>>> {
    let (snaplen, endianness) = (Pool::MAX_FRAME as u32, Endianness::native());
    let header = PcapHeader { snaplen, endianness, ..PcapHeader::default() };
    PcapWriter::with_header(Vec::new(), header).map_err(io::Error::other)
}
