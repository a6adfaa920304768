//! The running daemon's side of a take-over. Its control thread does nothing else meanwhile.

use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use tracing::{info, warn};
use vswitch_conntrack::ConnectionFeed;
use vswitch_dataplane::shortcut::Loan;
use vswitch_netdev::process::send_descriptors;
use vswitch_ofproto::{Feed, Switch};

use super::protocol::{Changes, Channel, Go, Hello, Holder, Offer, Paused, Request};
use crate::host::devices::Devices;
use crate::net::succession;
use crate::process::service_manager::notify;

const HELLO_TIMEOUT: Duration = Duration::from_secs(2);
/// For each slow step of the successor's, which takes longer the more it has been given.
const STEP_TIMEOUT: Duration = Duration::from_secs(20);
const TIMEOUT_PER_DESCRIPTOR: Duration = Duration::from_millis(50);
const TIMEOUT_PER_KIB: Duration = Duration::from_millis(2);
/// While nothing is forwarded.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(2);
const FRAGMENT_TRIES: usize = 10;
const FRAGMENT_WAIT: Duration = Duration::from_millis(2);
const MAX_REQUEST_LEN: usize = 1024;

pub struct Giver<'a> {
    pub switch: &'a Switch,
    pub devices: &'a Devices,
    /// The lock of the database, which must not change meanwhile.
    pub database_lock: RawFd,
}

/// Tells a successor why it cannot take over.
pub fn refuse(stream: UnixStream, reason: &str) {
    warn!("refusing a take-over: {reason}");
    let channel = Channel(stream);
    let _ = channel.set_timeout(HELLO_TIMEOUT);
    let _ = channel.receive::<Hello>(MAX_REQUEST_LEN);
    let _ = channel.send(&Err::<Offer, _>(reason));
}

impl Giver<'_> {
    /// Once the successor forwards, calls `depart`, which must end the process and drop nothing. If this
    /// returns, the switch is as it was.
    pub fn hand_over(&self, stream: UnixStream, depart: &dyn Fn()) {
        let (channel, table) = (Channel(stream), self.switch.dataplane().shortcut());
        let loan = table.as_ref().map(|table| table.lend());
        if let Err(error) = self.converse(&channel, loan.clone(), depart) {
            self.switch.dataplane().set_paused(false);
            self.switch.hold_link_protocols(false);
            table.zip(loan).into_iter().for_each(|(table, loan)| table.take_back(loan));
            warn!("going on, since the process that was to take over has failed: {error:#}");
        }
    }

    fn converse(&self, channel: &Channel, loan: Option<Loan>, depart: &dyn Fn()) -> Result<()> {
        let (successor, mut timeout) = (channel.trusted_peer()?, self.greet(channel, loan)?);
        info!("process {successor} is preparing to take over");
        let expect = |wanted: &[Request], timeout| {
            channel.set_timeout(timeout)?;
            let request = channel.receive(MAX_REQUEST_LEN)?;
            ensure!(wanted.contains(&request), "it has given up, and its own log says why");
            Ok(request)
        };

        expect(&[Request::Copy], timeout)?;
        let (switch, dataplane) = (self.switch, self.switch.dataplane());
        let mut feed = switch.feed();
        timeout += TIMEOUT_PER_KIB * (send_copy(channel, &mut feed)? >> 10) as u32;
        let connections = ConnectionFeed::new(&dataplane.conntrack);
        let changes = |feed: &mut Feed| Changes {
            sections: feed.take(),
            connections: connections.take(switch.now()),
            links: switch.save_link_protocols(|_| true),
        };
        while expect(&[Request::Changes, Request::Hold], timeout)? == Request::Changes {
            channel.send(&changes(&mut feed))?;
        }
        feed.hold_acknowledgements();
        channel.send(&changes(&mut feed))?;

        expect(&[Request::Pause], STEP_TIMEOUT)?;
        channel.set_timeout(PAUSE_TIMEOUT)?;
        let since = self.pause();
        switch.hold_link_protocols(true);
        channel.send(&changes(&mut feed))?;
        channel.send(&Paused { since, positions: dataplane.positions() })?;
        expect(&[Request::Go], PAUSE_TIMEOUT)?;
        channel.send(&Go)?;

        // This ends the flows in the shortcut, and counts their last packets.
        dataplane.stop_threads();
        notify(&format!("MAINPID={successor}"));
        let _ = channel.set_timeout(timeout);
        if let Err(error) = send_copy(channel, &mut feed) {
            warn!("cannot give process {successor} the counters: {error:#}");
        }
        info!("exiting, since process {successor} has taken over");
        depart();
        Ok(())
    }

    /// Fragments are not handed over, so this looks for a moment between datagrams. Returns that.
    fn pause(&self) -> SystemTime {
        let (dataplane, mut tries) = (self.switch.dataplane(), 0);
        loop {
            let since = SystemTime::now();
            dataplane.set_paused(true);
            tries += 1;
            if !dataplane.conntrack.holds_fragments() || tries == FRAGMENT_TRIES {
                return since;
            }
            dataplane.set_paused(false);
            thread::sleep(FRAGMENT_WAIT);
        }
    }

    /// Returns how long the successor may take to open what it has been given.
    fn greet(&self, channel: &Channel, loan: Option<Loan>) -> Result<Duration> {
        channel.set_timeout(HELLO_TIMEOUT)?;
        let (theirs, own): (Hello, _) = (channel.receive(MAX_REQUEST_LEN)?, Hello::own()?);
        if theirs != own {
            let reason = match theirs.versions == own.versions {
                true => "the two run in different network namespaces",
                false => "the two releases differ too much; restart instead",
            };
            channel.send(&Err::<Offer, _>(reason))?;
            bail!(reason);
        }
        channel.set_timeout(STEP_TIMEOUT)?;
        succession::with_offered(|listeners| {
            let groups = [
                (Holder::Database, vec![("lock".to_owned(), self.database_lock)]),
                (Holder::Listeners, listeners.clone()),
                (Holder::Shortcut, self.devices.ports().held_of_shortcut().unwrap_or_default()),
            ];
            let ports =
                self.devices.handles().map(|(name, it)| (Holder::Port(name.clone()), it.clone()));
            let (descriptors, numbers): (_, Vec<_>) = (groups.into_iter().chain(ports))
                .flat_map(|(holder, held)| {
                    held.into_iter().map(move |(name, fd)| ((holder.clone(), name), fd))
                })
                .unzip();
            channel.send(&Ok::<_, &str>(Offer { pid: std::process::id(), descriptors, loan }))?;
            send_descriptors(&channel.0, &numbers)?;
            Ok(STEP_TIMEOUT + TIMEOUT_PER_DESCRIPTOR * numbers.len() as u32)
        })
    }
}

/// Returns its length.
fn send_copy(channel: &Channel, feed: &mut Feed) -> Result<usize> {
    let mut len = 0;
    let mut send = |piece: &[u8]| {
        len += piece.len();
        channel.send(&piece)
    };
    feed.copy(&mut send)?;
    send(&feed.take()).and_then(|()| send(&[])).map(|()| len)
}
