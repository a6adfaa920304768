//! The data plane's ports, and the devices behind them.
//!
//! Opening or closing a device can take a long time, so [`Devices::converge`] only compares what is
//! wanted with what there is and starts jobs for the difference. A device has one job at a time,
//! and is compared again when that ends. The jobs of one comparison end together, so the ports of
//! one transaction join their bridge together, and no later transaction waits for them.

mod cable;
mod device;
mod express;
mod inspection;
mod job;
mod pcap;

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

pub use device::{DEFAULT_MTU, Device};
use futures_util::{StreamExt, stream};
use inspection::Inspector;
pub use job::{Backend, Settings, WantedDevice};
use job::{Fault, Job, Means, OpenBackend, Outcome};
use tokio::task::JoinSet;
use tracing::{debug, warn};
use vswitch_dataplane::shortcut::Model;
use vswitch_dataplane::{Dataplane, DummyShortcut, Port};
use vswitch_netdev::host::{Address, Link, Snapshot};
use vswitch_netdev::{Held, Inheritance, Ports};
use vswitch_ovsdb::Uuid;

/// Jobs mostly wait for the kernel, so many can overlap.
const CONCURRENT_JOBS: usize = 64;
const MODEL_SLOTS: usize = 4096;

pub struct Devices {
    dataplane: Arc<Dataplane>,
    means: Means,
    has_shortcut: bool,
    inspector: Inspector,
    slots: BTreeMap<String, Slot>,
    /// The devices that have a job, or have just had one.
    unsettled: BTreeMap<String, PendingDevice>,
    batches: JoinSet<Vec<Outcome>>,
    /// What earlier runs left on the host, and this one has neither taken over nor released.
    inherited: Vec<String>,
    /// Ports that are closed, but that the switch may still name.
    retired: Vec<Arc<Port>>,
}

struct PendingDevice {
    /// The last configuration that did not wait for this device.
    since_cfg: i64,
    busy: bool,
}

struct Slot {
    row: Uuid,
    backend: Backend,
    /// `None` while misconfigured, and until the first attempt ends. It stays as it was while the
    /// device is reopened.
    state: Option<Result<Device, Fault>>,
    /// The link as the host's snapshot last had it. A snapshot lags behind our own changes, so
    /// only a difference from this is news.
    observed: Option<Link>,
    must_open: bool,
    /// Whether it was opened, or is being opened, with another setting of the shortcut.
    is_outdated: bool,
    admin_request: Option<bool>,
}

impl Devices {
    /// With `models_shortcut`, ports in memory use a model of the shortcut, and no others use it.
    pub async fn new(
        dataplane: Arc<Dataplane>,
        rundir: &Path,
        models_shortcut: bool,
        inheritance: Option<Inheritance>,
    ) -> anyhow::Result<Self> {
        let ports = Ports::new(rundir);
        let inherits_shortcut = inheritance.as_ref().is_some_and(|it| it.shortcut.is_some());
        ports.succeed(inheritance);
        let inherited = ports.unreleased().await.unwrap_or_else(|error| {
            warn!("cannot find the devices of earlier runs: {error}");
            Vec::new()
        });
        let model = models_shortcut.then(|| Model::new(MODEL_SLOTS, Arc::clone(&dataplane.clock)));
        dataplane.set_shortcut(model.as_ref().map(|Model(table)| Arc::clone(table)));
        let model = model.map(DummyShortcut::new);
        let means = Means {
            ports,
            model,
            rundir: rundir.into(),
            socket_folder: rundir.into(),
            guests_changed: Arc::default(),
        };
        let (has_shortcut, inspector, slots, unsettled, batches, retired) = Default::default();
        let mut devices = Self {
            dataplane,
            means,
            has_shortcut,
            inspector,
            slots,
            unsettled,
            batches,
            inherited,
            retired,
        };
        devices.set_shortcut(inherits_shortcut);
        if let Some(why) = devices.means.ports.shortcut_failure().filter(|_| inherits_shortcut) {
            anyhow::bail!("cannot go on with the shortcut: {why}");
        }
        Ok(devices)
    }

    pub fn ports(&self) -> &Ports {
        &self.means.ports
    }

    /// Those of each open device of the host's.
    pub fn handles(&self) -> impl Iterator<Item = (&String, &Held)> {
        self.slots
            .iter()
            .filter_map(|(name, slot)| Some((name, &slot.device()?.attachment()?.handles)))
    }

    /// Has the next comparison reopen every port that this changes anything for.
    pub fn set_shortcut(&mut self, is_wanted: bool) {
        if self.means.model.is_some() || self.has_shortcut == is_wanted {
            return;
        }
        self.has_shortcut = is_wanted;
        self.dataplane.set_shortcut(self.means.ports.set_shortcut(is_wanted));
        let is_affected = |slot: &&mut Slot| slot.backend.may_use_shortcut();
        self.slots.values_mut().filter(is_affected).for_each(|slot| slot.is_outdated = true);
    }

    /// For the `dpdkvhostuser` ports that open from now on.
    pub fn set_socket_folder(&mut self, subfolder: &Path) {
        self.means.socket_folder = self.means.rundir.join(subfolder);
    }

    pub fn has_shortcut(&self) -> bool {
        self.has_shortcut
    }

    /// Leaves alone what earlier runs left. An empty database is more likely the wrong one than a
    /// wish to delete everything.
    pub fn keep_inherited(&mut self) {
        let names = std::mem::take(&mut self.inherited);
        if !names.is_empty() {
            warn!("keeping an earlier run's {names:?}, since the database was empty; check --db");
        }
    }

    /// The device or why it cannot be opened; `None` while that is not known.
    pub fn get(&self, name: &str) -> Option<Result<&Device, &str>> {
        let state = self.slots.get(name)?.state.as_ref()?;
        Some(state.as_ref().map_err(|fault| fault.message.as_str()))
    }

    /// An address of the host's on a device that the host is cut off from.
    pub fn stranded_address(&self, name: &str, host: &Snapshot) -> Option<Address> {
        let device = self.slots.get(name).filter(|slot| slot.backend.is_foreign())?.device()?;
        let is_link_local = |ip| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        let is_stranded = |it: &&Address| it.link == device.link.index && !is_link_local(it.ip);
        host.addresses.iter().find(is_stranded).copied()
    }

    pub fn is_settled(&self, name: &str) -> bool {
        !self.unsettled.contains_key(name)
    }

    /// The newest configuration that no job is holding up, if any is.
    pub fn settled_cfg(&self) -> Option<i64> {
        self.unsettled.values().map(|it| it.since_cfg).min()
    }

    /// Takes effect at the next comparison. Returns whether there is such a device.
    pub fn set_admin_state(&mut self, name: &str, up: bool) -> bool {
        self.slots.get_mut(name).map(|slot| slot.admin_request = Some(up)).is_some()
    }

    /// Has the next comparison try again where that may help. Returns whether it may anywhere.
    pub fn retry_failed(&mut self) -> bool {
        let may_recover = |slot: &&mut Slot| matches!(&slot.state, Some(Err(it)) if it.transient);
        self.slots.values_mut().filter(may_recover).map(|slot| slot.must_open = true).count() > 0
    }

    /// Starts a look for what no event reports. Returns whether a device is known to need reopening,
    /// which the next comparison sees to.
    pub fn inspect(&mut self, host: &Snapshot) -> bool {
        let devices = || self.slots.values().filter_map(Slot::device);
        self.inspector.start(&self.means.ports, devices(), host);
        devices().any(|device| device.needs_reopen(&device.link))
    }

    /// Forwards what is waiting on the cables of dummies. Returns whether there was any.
    pub fn drain_cables(&self) -> bool {
        let frames: usize =
            self.slots.values().filter_map(Slot::device).map(Device::drain_cable).sum();
        (0..frames).for_each(|_| self.dataplane.sync());
        frames > 0
    }

    pub fn follow(&mut self, host: &Snapshot) {
        self.slots.iter_mut().for_each(|(name, slot)| slot.follow(name, host));
    }

    /// Starts the jobs that lead to `wanted`. `last_cfg` is the configuration before it.
    ///
    /// The `misconfigured` are closed but not released, so that a typo neither deletes an internal
    /// interface nor opens the host to a pod.
    pub fn converge(
        &mut self,
        wanted: &BTreeMap<String, WantedDevice>,
        misconfigured: &HashSet<&str>,
        host: &Snapshot,
        last_cfg: i64,
    ) {
        let mut jobs = self.release_inherited(wanted, misconfigured);
        let is_free = |name: &String| !self.unsettled.get(name).is_some_and(|it| it.busy);
        let unwanted = |name: &String| is_free(name) && !wanted.contains_key(name);
        let deleted = |name: &String, _: &mut _| unwanted(name) && !misconfigured.contains(&**name);
        for (name, slot) in self.slots.extract_if(.., deleted) {
            let job = slot.closing(&name, &self.dataplane);
            self.retired.extend(slot.device().map(|device| Arc::clone(&device.port)));
            jobs.push(Job { release: slot.host_name(&name), ..job });
        }
        for (name, slot) in self.slots.iter_mut().filter(|(name, _)| unwanted(name)) {
            if let Some(device) = slot.device() {
                self.retired.push(Arc::clone(&device.port));
                jobs.push(slot.closing(name, &self.dataplane));
            }
            (slot.state, slot.must_open) = (None, true);
        }
        // A new row must not be told how an attempt for the old one went.
        for (name, want) in wanted {
            let slot = self.slots.get_mut(name).filter(|slot| slot.row != want.row);
            slot.into_iter().for_each(|slot| drop(slot.state.take_if(|state| state.is_err())));
        }
        let releasing = jobs.iter().map(|job| job.name.clone()).collect::<Vec<_>>();
        for (name, want) in wanted.iter().filter(|(it, _)| is_free(it) && !releasing.contains(it)) {
            let slot = self.slots.entry(name.clone()).or_insert_with(|| Slot::new(want));
            jobs.extend(slot.next_job(name, want, host, &self.dataplane));
        }

        for job in &jobs {
            let fresh = PendingDevice { since_cfg: last_cfg, busy: true };
            self.unsettled.entry(job.name.clone()).or_insert(fresh).busy = true;
        }
        self.unsettled.retain(|_, it| it.busy);
        let is_open = |(name, _): &(&String, _)| !self.unsettled.contains_key(*name);
        for device in self.slots.iter().filter(is_open).filter_map(|(_, slot)| slot.device()) {
            self.dataplane.set_exit(&device.port, device.exit());
        }
        self.start(jobs);
    }

    /// Frees the numbers of closed ports. Call once the switch no longer names them.
    pub fn free_retired(&mut self) {
        self.retired.drain(..).for_each(|port| drop(self.dataplane.remove_port(&port)));
    }

    /// Waits until some jobs have ended or a guest has changed, after which devices must be compared again.
    pub async fn progress(&mut self) {
        tokio::select! {
            Some(outcomes) = self.batches.join_next() => {
                self.record_outcomes(outcomes.expect("jobs do not panic"));
            }
            () = self.means.guests_changed.notified() => {}
        }
    }

    /// With `release`, the host gets its devices back and loses the internal ones.
    pub async fn close_all(mut self, release: bool) {
        self.inspector.finish().await;
        while !self.batches.is_empty() {
            self.progress().await;
        }
        let close = |(name, slot): (&String, &Slot)| Job {
            release: slot.host_name(name).filter(|_| release),
            ..slot.closing(name, &self.dataplane)
        };
        let inherited = self.inherited.drain(..).filter(|_| release).map(Job::releasing);
        let jobs = self.slots.iter().map(close).chain(inherited).collect();
        self.start(jobs);
        self.batches.join_all().await;
        let ports = &self.means.ports;
        if let Err(error) =
            if release { ports.remove_relay().await } else { ports.remove_unused_relay().await }
        {
            debug!("cannot remove the shortcut's device: {error}");
        }
    }

    fn release_inherited(
        &mut self,
        wanted: &BTreeMap<String, WantedDevice>,
        misconfigured: &HashSet<&str>,
    ) -> Vec<Job> {
        self.inherited.retain(|name| !wanted.get(name).is_some_and(|it| it.backend.marks_host()));
        let deleted = |name: &mut String| !misconfigured.contains(name.as_str());
        self.inherited.extract_if(.., deleted).map(Job::releasing).collect()
    }

    fn start(&mut self, jobs: Vec<Job>) {
        if !jobs.is_empty() {
            let means = self.means.clone();
            let running = stream::iter(jobs).map(move |job| job.run(means.clone()));
            self.batches.spawn_local(running.buffered(CONCURRENT_JOBS).collect());
        }
    }

    fn record_outcomes(&mut self, outcomes: Vec<Outcome>) {
        for Outcome { name, adjusted, shaped, opened } in outcomes {
            self.unsettled.entry(name.clone()).and_modify(|it| it.busy = false);
            let Some(slot) = self.slots.get_mut(&name) else { continue };
            if let (Some((done, faults)), Some(Ok(device))) = (adjusted, &mut slot.state) {
                device.set_link(done.applied_to(&device.link));
                device.faults = faults;
            }
            if let (Some(outcome), Some(Ok(device))) = (shaped, &mut slot.state) {
                device.shaping_fault = outcome.err();
            }
            let Some(opened) = opened else { continue };
            let old = slot.state.take().and_then(Result::ok);
            let port = old.as_ref().map(|old| Arc::clone(&old.port));
            slot.state = Some(match opened {
                Ok((io, backend)) => {
                    let port = port.unwrap_or_else(|| self.dataplane.add_port(&name));
                    let old_index = old.as_ref().map(|old| old.link.index);
                    let device = Device::new(port, backend, io.rx.len(), old);
                    // News that came meanwhile counts only if it was of this very link.
                    slot.must_open &= old_index == Some(device.link.index);
                    self.dataplane.open_port(&device.port, io);
                    debug!("opened {name:?}: {}", device.method());
                    Ok(device)
                }
                Err(fault) => {
                    self.retired.extend(port);
                    Err(fault)
                }
            });
        }
    }
}

impl Slot {
    fn new(want: &WantedDevice) -> Self {
        let backend = want.backend.clone();
        Self {
            row: want.row,
            backend,
            state: None,
            observed: None,
            must_open: true,
            is_outdated: false,
            admin_request: None,
        }
    }

    fn device(&self) -> Option<&Device> {
        self.state.as_ref()?.as_ref().ok()
    }

    /// The name by which to release the device. A foreign one may have been renamed.
    fn host_name(&self, name: &str) -> Option<String> {
        let foreign = self.device().filter(|_| self.backend.is_foreign());
        let name = foreign.map_or(name, |device| &device.link.name);
        self.backend.marks_host().then(|| name.to_owned())
    }

    fn follow(&mut self, name: &str, host: &Snapshot) {
        match &mut self.state {
            Some(Ok(device @ Device { backend: OpenBackend::Host(_), .. })) => {
                let index = device.link.index;
                let link = host.links.get(&index);
                if link == self.observed.as_ref().filter(|old| old.index == index) {
                    return;
                }
                self.observed = link.cloned();
                match link {
                    Some(link) => device.set_link(link.clone()),
                    None => self.must_open = true,
                }
            }
            Some(Err(_)) if self.backend.is_foreign() => {
                let link = host.link_named(name);
                self.must_open |= link.is_some() && link != self.observed.as_ref();
                self.observed = link.cloned();
            }
            _ => {}
        }
    }

    fn next_job(
        &mut self,
        name: &str,
        want: &WantedDevice,
        host: &Snapshot,
        dataplane: &Dataplane,
    ) -> Option<Job> {
        if std::mem::replace(&mut self.row, want.row) != want.row && self.device().is_none() {
            self.must_open = true;
        }
        let retyped = self.backend != want.backend;
        let mut must_open =
            std::mem::take(&mut self.must_open) | std::mem::take(&mut self.is_outdated) | retyped;
        let (mut adjust, mut shape) = (None, None);
        if let (false, Some(Ok(device))) = (must_open, &mut self.state) {
            device.place(&want.placement, dataplane);
            device.follow_guest(dataplane);
            let change =
                device.request(Settings { up: self.admin_request.take(), ..want.settings });
            // An XDP program can forbid a larger MTU, so the port closes before that is set.
            must_open = device.needs_reopen(&change.unwrap_or_default().applied_to(&device.link));
            adjust = change.map(|change| (device.link.index, change));
            shape = device
                .request_shaping(want.shaping.as_ref())
                .then(|| (device.link.index, want.shaping.clone()));
        }
        if !must_open {
            let has_work = adjust.is_some() || shape.is_some();
            return has_work.then(|| Job {
                name: name.to_owned(),
                adjust,
                shape,
                ..Job::default()
            });
        }
        let stays_foreign = self.backend.is_foreign() && want.backend.is_foreign();
        let release = self.host_name(name).filter(|_| retyped && !stays_foreign);
        self.backend = want.backend.clone();
        self.observed = host.link_named(name).cloned();
        Some(Job { release, adjust, open: Some(want.clone()), ..self.closing(name, dataplane) })
    }

    fn closing(&self, name: &str, dataplane: &Dataplane) -> Job {
        let close = self.device().map(|device| dataplane.close_port(&device.port));
        Job { name: name.to_owned(), close, ..Job::default() }
    }
}
