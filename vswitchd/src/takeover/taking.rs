//! The successor's side of a take-over.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::{Signal, raise};
use tracing::{info, warn};
use vswitch_config::RunDir;
use vswitch_conntrack::ConnectionReplica;
use vswitch_dataplane::shortcut::Loan;
use vswitch_netdev::Inheritance;
use vswitch_netdev::process::receive_descriptors;
use vswitch_ofproto::Switch;
use vswitch_ofproto::saved::{Replica, SavedState};

use super::protocol::{Changes, Channel, Go, Hello, Holder, Offer, Paused, Request, socket_path};
use crate::host::routes::HostNetwork;
use crate::net::succession;
use crate::reconcile::Reconciler;
use crate::restart::{self, ConnectionKeeper, Earlier};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_MESSAGE_LEN: usize = u32::MAX as usize;
/// The running daemon is paused once a round of changes is as quick as this, or after so many.
const QUICK_ROUND: Duration = Duration::from_millis(1);
const MAX_ROUNDS: usize = 16;

/// Where a test has the successor die: just after each of these.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Step {
    Offer,
    Devices,
    Copy,
    Changes,
    Hold,
    Pause,
    Seek,
}

/// What the daemon must be made with.
pub struct Bequest {
    pub database_lock: File,
    pub devices: Inheritance,
}

pub struct Taker {
    channel: Channel,
    predecessor: u32,
    fault: Option<Step>,
    ports: Vec<String>,
    loan: Option<Loan>,
    /// Its sockets for `ovs-appctl`, on which clients may be waiting.
    pub control_sockets: Vec<PathBuf>,
    bridges: Replica,
    connections: ConnectionReplica,
    has_gone_ahead: bool,
}

impl Taker {
    pub fn connect(dir: &RunDir, fault: Option<Step>) -> Result<(Self, Bequest)> {
        let path = socket_path(dir);
        let absent = || format!("no daemon that can be taken over listens on {}", path.display());
        let channel = Channel(UnixStream::connect(&path).with_context(absent)?);
        channel.trusted_peer().context("cannot trust the running daemon")?;
        channel.set_timeout(TIMEOUT)?;
        channel.send(&Hello::own()?).context("cannot greet the running daemon")?;
        let offer: Result<Offer, String> =
            channel.receive(MAX_MESSAGE_LEN).context("the running daemon")?;
        let Offer { descriptors, loan, pid } =
            offer.map_err(|it| anyhow!("the running daemon refuses: {it}"))?;
        let received = receive_descriptors(&channel.0, descriptors.len())?;

        let (mut lock, mut listeners, mut shortcut) = (None, Vec::new(), Vec::new());
        let mut devices = Inheritance::default();
        for ((holder, name), descriptor) in descriptors.into_iter().zip(received) {
            match holder {
                Holder::Database => lock = Some(File::from(descriptor)),
                Holder::Listeners => listeners.push((name, descriptor)),
                Holder::Shortcut => shortcut.push((name, descriptor)),
                Holder::Port(port) => {
                    devices.ports.entry(port).or_default().push((name, descriptor))
                }
            }
        }
        let loan = loan.filter(|_| !shortcut.is_empty());
        devices.shortcut = loan.clone().map(|loan| (shortcut, loan));
        let names = listeners.iter().map(|(name, _)| name);
        let control_sockets = names.filter(|it| it.ends_with(".ctl")).map(PathBuf::from).collect();
        succession::inherit(listeners);
        let (ports, (bridges, connections)) =
            (devices.ports.keys().cloned().collect(), Default::default());
        let taker = Self {
            channel,
            predecessor: pid,
            fault,
            ports,
            loan,
            control_sockets,
            bridges,
            connections,
            has_gone_ahead: false,
        };
        taker.pass(Step::Offer);
        Ok((taker, Bequest { database_lock: lock.context("it has given no database")?, devices }))
    }

    /// Returns once this process forwards. After a failure the other one does, as before.
    pub async fn take_over(
        &mut self,
        switch: &Arc<Switch>,
        dir: &RunDir,
        reconciler: &mut Reconciler,
        host: &mut HostNetwork,
    ) -> Result<ConnectionKeeper> {
        reconciler.open_devices(host).await;
        for name in &self.ports {
            if let Err(why) = reconciler.devices().get(name).unwrap_or(Err("the database lacks it"))
            {
                bail!("cannot open {name:?}: {why}");
            }
        }
        self.pass(Step::Devices);
        self.copy(switch, reconciler, host)?;
        self.pass(Step::Copy);
        self.follow(switch, Request::Changes)?;
        let mut keeper = ConnectionKeeper::new(Arc::clone(switch), dir);
        self.pass(Step::Changes);
        for _ in 0..MAX_ROUNDS {
            let start = Instant::now();
            self.follow(switch, Request::Changes)?;
            if start.elapsed() < QUICK_ROUND {
                break;
            }
        }
        self.follow(switch, Request::Hold)?;
        self.pass(Step::Hold);

        self.follow(switch, Request::Pause)?;
        self.pass(Step::Pause);
        let Paused { since, positions } = self.receive()?;
        switch.dataplane().seek(&positions).context("cannot go on in the rings of")?;
        self.pass(Step::Seek);
        self.channel.send(&Request::Go).context("the running daemon")?;
        let Go = self.receive()?;
        self.has_gone_ahead = true;
        keeper.publish();
        reconciler.start_forwarding().await;
        let (pause, predecessor) = (since.elapsed().unwrap_or_default(), self.predecessor);
        info!(
            "took over from process {predecessor}, with a pause of {:.2} ms",
            pause.as_secs_f64() * 1e3
        );
        Ok(keeper)
    }

    /// Takes the counters, and the rest of the shortcut's table.
    pub fn finish(&mut self, switch: &Switch) {
        let replica = std::mem::take(&mut self.bridges);
        let credited = self.receive_copy().and_then(|bytes| Ok(replica.credit(switch, &bytes)?));
        credited.unwrap_or_else(|error| warn!("counters start from zero: {error:#}"));
        let table = switch.dataplane().shortcut();
        table
            .zip(self.loan.as_ref())
            .into_iter()
            .for_each(|(table, loan)| table.take_the_rest(loan));
    }

    fn copy(
        &mut self,
        switch: &Switch,
        reconciler: &mut Reconciler,
        host: &mut HostNetwork,
    ) -> Result<()> {
        self.channel.send(&Request::Copy).context("the running daemon")?;
        let SavedState { surroundings, date, clock, bridges, links, .. } =
            SavedState::decode_journal(&self.receive_copy()?).context("cannot read the state")?;
        restart::set_clock(switch.dataplane(), clock + date.elapsed().unwrap_or_default());
        let failures = restart::restore(
            Earlier { surroundings, bridges, links },
            switch,
            reconciler,
            host,
            |it| self.bridges.add(switch, it),
        );
        failures.into_iter().try_for_each(|(name, why)| bail!("cannot copy bridge {name:?}: {why}"))
    }

    fn follow(&mut self, switch: &Switch, request: Request) -> Result<()> {
        self.channel.send(&request).context("the running daemon")?;
        let (Changes { sections, connections, links }, conntrack) =
            (self.receive()?, &switch.dataplane().conntrack);
        let settings = self.bridges.apply(switch, &sections).context("cannot follow a change")?;
        self.connections.apply(conntrack, &connections, switch.now())?;
        if request == Request::Pause {
            self.connections.finish(conntrack, settings);
        }
        // Until the pause, a session that is changing may be caught between two of its settings.
        match switch.restore_link_protocols(links).first().filter(|_| request == Request::Pause) {
            Some(owner) => bail!("cannot go on with the link protocol of {owner:?}"),
            None => Ok(()),
        }
    }

    fn receive_copy(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            let piece: Vec<u8> = self.receive()?;
            if piece.is_empty() {
                return Ok(bytes);
            }
            bytes.extend(piece);
        }
    }

    fn receive<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        self.channel.receive(MAX_MESSAGE_LEN).context("the running daemon")
    }

    fn pass(&self, step: Step) {
        if self.fault == Some(step) {
            let _ = raise(Signal::SIGKILL);
        }
    }
}

/// The connection itself closes only late in an exit, and the other process may be paused.
impl Drop for Taker {
    fn drop(&mut self) {
        if !self.has_gone_ahead {
            let _ = self.channel.send(&Request::GiveUp);
        }
    }
}
