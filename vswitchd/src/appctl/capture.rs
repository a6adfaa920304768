//! Sending a capture to its client, as pcapng.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::interface_statistics::{
    InterfaceStatisticsBlock, InterfaceStatisticsOption,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::WriteHalf;
use vswitch_ofproto::Switch;
use vswitch_ofproto::inspect::Capture;
use vswitch_packet::Time;
use vswitch_pipeline::model::Captured;
use vswitch_report::Direction;

use super::reports;

/// How often the buffer is emptied. To be woken instead would cost poll threads a system call.
const INTERVAL: Duration = Duration::from_millis(10);

pub struct Feed {
    capture: Capture,
    /// When the switch's clock started, since 1970.
    origin: Duration,
}

impl Feed {
    pub fn start(switch: &Arc<Switch>, request: &str) -> Result<Self, String> {
        let capture =
            Capture::start(switch, reports::request(request)?).map_err(|it| it.to_string())?;
        let origin = wall_clock().saturating_sub(switch.dataplane().clock.real() - Time(0));
        Ok(Self { capture, origin })
    }

    /// Goes on until the capture ends, or the client says anything or closes its own direction.
    pub async fn send(self, mut stream: UnixStream) -> Result<()> {
        let (mut reader, writer) = stream.split();
        let mut sending = pin!(self.write(writer));
        tokio::select! {
            result = &mut sending => return result,
            _ = reader.read_u8() => self.capture.stop(),
        }
        sending.await
    }

    async fn write(&self, mut writer: WriteHalf<'_>) -> Result<()> {
        let mut file = PcapNgWriter::new(Vec::new())?;
        file.write_pcapng_block(self.interface())?;
        loop {
            let is_orphan = !self.capture.has_port();
            if is_orphan || self.capture.is_complete() {
                self.capture.stop();
            }
            let is_over = !self.capture.is_running();
            for frame in self.capture.take() {
                file.write_pcapng_block(self.packet(&frame))?;
            }
            if is_over {
                file.write_pcapng_block(self.statistics(is_orphan))?;
            }
            writer.write_all(&std::mem::take(file.get_mut())).await?;
            if is_over {
                return Ok(());
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    fn interface(&self) -> InterfaceDescriptionBlock<'_> {
        let request = &self.capture.request;
        let options = vec![
            InterfaceDescriptionOption::IfName(request.port.as_str().into()),
            InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
        ];
        InterfaceDescriptionBlock {
            linktype: DataLink::ETHERNET,
            snaplen: request.snap_len,
            options,
        }
    }

    fn packet<'a>(&self, frame: &'a Captured) -> EnhancedPacketBlock<'a> {
        let direction = EnhancedPacketOption::Flags(match frame.direction {
            Direction::In => 1,
            Direction::Out => 2,
        });
        let lost =
            (frame.lost_before > 0).then_some(EnhancedPacketOption::DropCount(frame.lost_before));
        EnhancedPacketBlock {
            interface_id: 0,
            timestamp: self.origin + (frame.time - Time(0)),
            original_len: frame.len as u32,
            data: (*frame.bytes).into(),
            options: [direction].into_iter().chain(lost).collect(),
        }
    }

    fn statistics(&self, is_orphan: bool) -> InterfaceStatisticsBlock<'_> {
        let mut options = vec![InterfaceStatisticsOption::IsbIfDrop(self.capture.lost())];
        if is_orphan {
            let comment = CommonOption::Comment("the port was removed".into());
            options.push(InterfaceStatisticsOption::Common(comment));
        }
        InterfaceStatisticsBlock { interface_id: 0, timestamp: wall_clock(), options }
    }
}

fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
