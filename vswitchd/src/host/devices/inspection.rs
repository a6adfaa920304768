//! Looking at open devices for what no event reports.

use std::sync::Arc;

use tokio::task::JoinSet;
use tracing::debug;
use vswitch_dataplane::DropReason;
use vswitch_netdev::Ports;
use vswitch_netdev::host::Snapshot;

use super::device::Device;

/// Runs one inspection at a time.
#[derive(Default)]
pub(super) struct Inspector(JoinSet<()>);

impl Inspector {
    pub fn start<'a>(
        &mut self,
        ports: &Ports,
        devices: impl Iterator<Item = &'a Device>,
        host: &Snapshot,
    ) {
        self.0.try_join_next();
        if !self.0.is_empty() {
            return;
        }
        let wanted = |device: &Device| {
            let attachment = device.attachment().filter(|it| it.wants_inspection())?;
            Some((attachment.clone(), Arc::clone(&device.port)))
        };
        let devices: Vec<_> = devices.filter_map(wanted).collect();
        let (ports, links) = (ports.clone(), Arc::clone(&host.links));
        // A failure means that a device is changing, and the next inspection tries again.
        self.0.spawn_local(async move {
            if let Err(error) = ports.mend_isolation(links).await {
                debug!("{error}");
            }
            for (attachment, port) in devices {
                match attachment.inspect().await {
                    Ok(lost) => port.drops.add(DropReason::RxDriver, lost),
                    Err(error) => debug!("cannot inspect {:?}: {error}", port.name),
                }
            }
        });
    }

    pub async fn finish(&mut self) {
        self.0.join_next().await;
    }
}
