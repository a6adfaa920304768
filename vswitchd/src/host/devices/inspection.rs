//! Looking at open devices for what no event reports.

use std::sync::Arc;

use tokio::task::JoinSet;
use tracing::debug;
use vswitch_netdev::Ports;
use vswitch_netdev::host::Snapshot;

use super::device::Device;
use super::express::ExpressPlaces;

/// Runs one inspection at a time.
#[derive(Default)]
pub(super) struct Inspector {
    running: JoinSet<()>,
    express: ExpressPlaces,
}

impl Inspector {
    pub fn start<'a>(
        &mut self,
        ports: &Ports,
        devices: impl Iterator<Item = &'a Device>,
        host: &Snapshot,
    ) {
        self.running.try_join_next();
        if !self.running.is_empty() {
            return;
        }
        let devices = Vec::from_iter(devices);
        let change = self.express.review(&devices);
        let wanted = |device: &Device| {
            let has_sent = device.port.take_shortcut_output();
            let attachment = device.attachment().filter(|it| it.wants_inspection() || has_sent)?;
            Some((attachment.clone(), Arc::clone(&device.port)))
        };
        let devices: Vec<_> = devices.into_iter().filter_map(wanted).collect();
        let (ports, links) = (ports.clone(), Arc::clone(&host.links));
        // A failure means that a device is changing, and the next inspection tries again.
        self.running.spawn_local(async move {
            if let Err(error) = ports.mend_isolation(links).await {
                debug!("{error}");
            }
            if let Some(change) = change {
                change.make().await;
            }
            for (attachment, port) in devices {
                if let Err(error) = attachment.inspect(&port.drops).await {
                    debug!("cannot inspect {:?}: {error}", port.name);
                }
            }
        });
    }

    pub async fn finish(&mut self) {
        self.running.join_next().await;
    }
}
