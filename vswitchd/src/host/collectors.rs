//! Sending what the bridges' exporters have for their collectors.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};
use std::{io, thread};

use parking_lot::{Condvar, Mutex};
use vswitch_export::{Exporter, Occasion};
use vswitch_ofproto::Switch;

use crate::threads::STACK_SIZE;

const INTERVAL: Duration = Duration::from_millis(50);
/// A device that is slower than the samples holds the others up no longer than this.
const SEND_TIMEOUT: Duration = Duration::from_millis(20);

pub struct Collectors {
    switch: Arc<Switch>,
    feeds: Mutex<Vec<Feed>>,
    feeds_changed: Condvar,
}

/// An exporter, with a socket for each target that has a route. To a collector, each socket is a session.
struct Feed {
    exporter: Arc<dyn Exporter>,
    sockets: Vec<Option<UdpSocket>>,
    is_retired: bool,
}

impl Collectors {
    /// Starts the thread that sends, which sleeps while no bridge exports.
    pub fn start(switch: Arc<Switch>) -> io::Result<Arc<Self>> {
        let collectors =
            Arc::new(Self { switch, feeds: Mutex::default(), feeds_changed: Condvar::new() });
        let this = Arc::clone(&collectors);
        thread::Builder::new().name("export".into()).stack_size(STACK_SIZE).spawn(move || {
            loop {
                this.feeds_changed.wait_while(&mut this.feeds.lock(), |feeds| feeds.is_empty());
                this.send_due();
                thread::sleep(INTERVAL);
            }
        })?;
        Ok(collectors)
    }

    /// Call after the switch has been configured.
    pub fn follow_switch(&self) {
        let mut new: Vec<_> = self.switch.exporters().into_iter().map(|it| it.exporter).collect();
        let mut feeds = self.feeds.lock();
        for feed in feeds.iter_mut() {
            feed.is_retired = new.extract_if(.., |it| Arc::ptr_eq(it, &feed.exporter)).count() == 0;
        }
        feeds.extend(new.into_iter().map(|exporter| Feed {
            exporter,
            sockets: Vec::new(),
            is_retired: false,
        }));
        self.feeds_changed.notify_one();
    }

    pub fn send_due(&self) {
        let mut feeds = self.feeds.lock();
        if feeds.iter().any(|feed| feed.is_retired) {
            self.switch.dataplane().sync();
        }
        feeds.iter_mut().for_each(|feed| feed.send(&self.switch));
        feeds.retain(|feed| !feed.is_retired);
    }

    /// Reports the flows that have not ended, too. Call once the poll threads have stopped.
    pub fn finish(&self) {
        for feed in self.feeds.lock().drain(..) {
            Feed { is_retired: true, ..feed }.send(&self.switch);
        }
    }
}

impl Feed {
    fn send(&mut self, switch: &Switch) {
        let (targets, counts) = (self.exporter.targets(), self.exporter.counts());
        self.sockets.resize_with(targets.len(), || None);
        for (socket, &target) in self.sockets.iter_mut().zip(targets).filter(|(it, _)| it.is_none())
        {
            *socket = connect(target).ok();
        }
        let source = self.sockets.iter().flatten().find_map(|socket| socket.local_addr().ok());
        let datagrams = self.exporter.take_datagrams(&Occasion {
            now: switch.now(),
            date: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            source: source.map_or(Ipv4Addr::UNSPECIFIED.into(), |source| source.ip()),
            is_last: self.is_retired,
        });
        for socket in &mut self.sockets {
            let mut sent = 0;
            for datagram in &datagrams {
                match socket.as_ref().map(|socket| send(socket, datagram)) {
                    Some(Ok(())) => sent += 1,
                    Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => break,
                    // Its address or its route may have gone.
                    Some(Err(_)) | None => *socket = None,
                }
            }
            counts.datagrams.fetch_add(sent, Relaxed);
            counts.send_failures.fetch_add(datagrams.len() as u64 - sent, Relaxed);
        }
    }
}

fn connect(target: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr =
        if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_write_timeout(Some(SEND_TIMEOUT))?;
    socket.connect(target).map(|()| socket)
}

fn send(socket: &UdpSocket, datagram: &[u8]) -> io::Result<()> {
    // That an earlier datagram found no collector must not cost this one.
    socket.take_error()?;
    socket.send(datagram).map(drop)
}
