//! One BFD session in asynchronous mode (RFC 5880).

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vswitch_packet::Time;

use super::control::{
    CONCATENATED_PATH_DOWN, Control, DIAGNOSTICS, EXPIRED, FINAL, NEIGHBOUR_DOWN, NO_DIAGNOSTIC,
    PATH_DOWN, POLL, REVERSE_PATH_DOWN, State,
};
use super::settings::{Details, Spec, Status};
use super::traffic::{SHORTEST_PERIOD, Traffic};

/// A session that is not up sends no faster than this.
const SLOW: Duration = Duration::from_secs(1);
/// For how many of our intervals other traffic may stand in for the peer's packets.
const TRUSTED_INTERVALS: u32 = 100;
/// What a peer that has not spoken is taken to accept (RFC 5880, 6.8.1).
const UNKNOWN_MIN_RX: Duration = Duration::from_micros(1);

/// A take-over carries these fields, so a change to them is one to its protocol.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Session {
    #[serde(skip)]
    pub spec: Spec,
    discriminator: u32,
    state: State,
    diagnostic: u8,
    /// The peer's last packet, until it has been silent for too long.
    remote: Option<Control>,
    heard: Option<Time>,
    sent: Option<Time>,
    /// Our intervals have changed, and the peer has yet to confirm that it knows.
    polling: bool,
    /// Until it has, we send as often and wait as long as any earlier interval asks (RFC 5880, 6.8.3).
    shortest_tx: Duration,
    longest_rx: Duration,
    traffic: Traffic,
    forwards: bool,
    /// What an operator has put in the place of that.
    forced: Option<bool>,
    flaps: u64,
}

impl Session {
    pub fn new(spec: Spec, discriminator: u32) -> Self {
        let (state, heard) = Default::default();
        let (remote, sent) = (None, None);
        Self {
            spec,
            discriminator,
            state,
            diagnostic: NO_DIAGNOSTIC,
            remote,
            heard,
            sent,
            polling: false,
            shortest_tx: spec.min_tx,
            longest_rx: spec.min_rx,
            traffic: Traffic::default(),
            forwards: false,
            forced: None,
            flaps: 0,
        }
    }

    pub fn respecify(&mut self, spec: Spec, now: Time) {
        let old = std::mem::replace(&mut self.spec, spec);
        let receives_otherwise = (spec.min_rx, spec.idle_min_rx) != (old.min_rx, old.idle_min_rx);
        if receives_otherwise {
            self.traffic.start_again();
        }
        if receives_otherwise || spec.min_tx != old.min_tx {
            self.announce_intervals();
        }
        self.sent.take_if(|_| spec.path_down != old.path_down);
        self.judge(now);
    }

    /// Puts an operator's verdict in the place of the session's, or takes it back.
    pub fn force(&mut self, forced: Option<bool>, now: Time) {
        self.forced = forced;
        self.judge(now);
    }

    /// Takes the link's count of all packets that have come in.
    pub fn note_received(&mut self, packets: u64, now: Time) {
        let (before, period) =
            (self.min_rx(), self.spec.idle_min_rx.filter(|_| self.state == State::Up));
        self.traffic.note_count(packets, period, now);
        if self.min_rx() != before {
            self.announce_intervals();
        }
        self.judge(now);
    }

    /// The source port of its packets, which RFC 5881 takes from the dynamic range.
    pub fn source_port(&self) -> u16 {
        0xc000 | self.discriminator as u16
    }

    pub fn is_forwarding(&self) -> bool {
        self.forced.unwrap_or(self.forwards)
    }

    /// Returns a packet to send at once, if the peer asked for one.
    pub fn handle_packet(&mut self, bytes: &[u8], now: Time) -> Option<Vec<u8>> {
        let control =
            Control::parse(bytes).filter(|c| [0, self.discriminator].contains(&c.yours))?;
        (self.remote, self.heard) = (Some(control), Some(now));
        self.traffic.note_control_packet();
        // An answer to a poll that has not been sent yet is one to an earlier poll.
        self.polling &= control.flags & FINAL == 0 || self.sent.is_none();
        if !self.polling {
            (self.shortest_tx, self.longest_rx) = (self.spec.min_tx, self.min_rx());
        }
        match (self.state, control.state) {
            (State::Init | State::Up, State::AdminDown) | (State::Up, State::Down) => {
                self.enter(State::Down, NEIGHBOUR_DOWN);
            }
            (State::Down, State::Down) => self.enter(State::Init, self.diagnostic),
            (State::Down | State::Init, State::Init) | (State::Init, State::Up) => {
                self.enter(State::Up, self.diagnostic);
            }
            _ => {}
        }
        self.judge(now);
        (control.flags & POLL != 0).then(|| self.packet(FINAL))
    }

    /// Returns a packet, if one is due.
    pub fn handle_timeout(&mut self, now: Time) -> Option<Vec<u8>> {
        if self.detection_deadline().is_some_and(|deadline| now >= deadline) {
            self.remote = None;
            if self.state != State::Down {
                self.enter(State::Down, EXPIRED);
            }
            self.judge(now);
        }
        self.transmission_deadline().filter(|&deadline| now >= deadline)?;
        self.sent = Some(now);
        Some(self.packet(if self.polling { POLL } else { 0 }))
    }

    pub fn deadline(&self) -> Option<Time> {
        self.detection_deadline().into_iter().chain(self.transmission_deadline()).min()
    }

    pub fn status(&self) -> Status {
        let name =
            |code: u8| DIAGNOSTICS.get(usize::from(code)).copied().unwrap_or("Invalid Diagnostic");
        let remote =
            self.remote.unwrap_or(Control { min_rx: UNKNOWN_MIN_RX, ..Control::default() });
        Status {
            spec: self.spec,
            forwarding: self.is_forwarding(),
            state: self.state.name(),
            diagnostic: name(self.own_diagnostic()),
            remote_state: remote.state.name(),
            remote_diagnostic: name(remote.diagnostic),
            flap_count: self.flaps,
            details: Details {
                tx_interval: self.min_tx().max(remote.min_rx),
                rx_interval: self.rx_interval(),
                detection: self.detection_deadline(),
                next_tx: self.transmission_deadline(),
                last_tx: self.sent,
                local: self.control(if self.polling { POLL } else { 0 }).end(),
                remote: remote.end(),
            },
        }
    }

    /// Decides whether the link forwards.
    fn judge(&mut self, now: Time) {
        if self.forced.is_some() {
            return;
        }
        let is_within = |time: Option<Time>, span| time.is_some_and(|time| now - time < span);
        let patience = SHORTEST_PERIOD.max(self.rx_interval() * self.spec.multiplier.into());
        let has_traffic = self.spec.trusts_traffic
            && is_within(self.traffic.last_seen, patience)
            && is_within(self.heard, self.spec.min_rx * TRUSTED_INTERVALS);
        let path_is_down = |remote: Control| {
            [PATH_DOWN, CONCATENATED_PATH_DOWN, REVERSE_PATH_DOWN].contains(&remote.diagnostic)
        };
        let forwards =
            (self.state == State::Up || has_traffic) && !self.remote.is_some_and(path_is_down);
        self.flaps += u64::from(std::mem::replace(&mut self.forwards, forwards) != forwards);
    }

    fn announce_intervals(&mut self) {
        (self.sent, self.polling) = (None, self.state == State::Up);
        self.shortest_tx = self.shortest_tx.min(self.spec.min_tx);
        self.longest_rx = self.longest_rx.max(self.min_rx());
    }

    fn min_rx(&self) -> Duration {
        self.spec
            .idle_min_rx
            .filter(|_| self.traffic.is_idle)
            .unwrap_or_default()
            .max(self.spec.min_rx)
    }

    fn rx_interval(&self) -> Duration {
        self.min_rx().max(self.remote.unwrap_or_default().min_tx)
    }

    fn enter(&mut self, state: State, diagnostic: u8) {
        (self.state, self.diagnostic, self.sent) = (state, diagnostic, None);
        self.polling = state == State::Up;
        self.traffic.start_again();
    }

    fn own_diagnostic(&self) -> u8 {
        if self.spec.path_down { CONCATENATED_PATH_DOWN } else { self.diagnostic }
    }

    fn min_tx(&self) -> Duration {
        if self.state == State::Up { self.spec.min_tx } else { self.spec.min_tx.max(SLOW) }
    }

    fn detection_deadline(&self) -> Option<Time> {
        let remote = self.remote?;
        Some(self.heard? + self.longest_rx.max(remote.min_tx) * remote.multiplier.into())
    }

    /// None if the peer wants no packets.
    fn transmission_deadline(&self) -> Option<Time> {
        let wanted = self
            .remote
            .map_or(Some(Duration::ZERO), |r| Some(r.min_rx).filter(|rx| !rx.is_zero()))?;
        // From 75% to 90% of the interval, so that sessions do not fall into step.
        let own = if self.state == State::Up { self.shortest_tx } else { self.min_tx() };
        let jittered = |sent: Time| sent + own.max(wanted) * (75 + sent.0 as u32 % 16) / 100;
        Some(self.sent.map_or(Time(0), jittered))
    }

    fn packet(&self, flags: u8) -> Vec<u8> {
        self.control(flags).emit()
    }

    fn control(&self, flags: u8) -> Control {
        Control {
            diagnostic: self.own_diagnostic(),
            state: self.state,
            flags,
            multiplier: self.spec.multiplier,
            mine: self.discriminator,
            yours: self.remote.map_or(0, |remote| remote.mine),
            min_tx: self.min_tx(),
            min_rx: self.min_rx(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs two sessions for `millis`, over a link that delivers if `connected`.
    fn run(ends: &mut [Session; 2], now: &mut Time, millis: u64, connected: bool) {
        for _ in 0..millis / 10 {
            *now = *now + Duration::from_millis(10);
            for from in 0..2 {
                let packet = ends[from].handle_timeout(*now).filter(|_| connected);
                let answer = packet.and_then(|packet| ends[1 - from].handle_packet(&packet, *now));
                answer.and_then(|answer| ends[from].handle_packet(&answer, *now));
            }
        }
    }

    fn pair() -> [Session; 2] {
        [1, 2].map(|discriminator| Session::new(Spec::default(), discriminator))
    }

    #[test]
    fn a_session_comes_up_notices_silence_and_recovers() {
        let (mut ends, mut now) = (pair(), Time(0));
        run(&mut ends, &mut now, 5000, true);
        assert!(ends.iter().all(|end| end.is_forwarding() && !end.polling));
        run(&mut ends, &mut now, 2000, false);
        assert!(ends[0].is_forwarding(), "three intervals have not passed");
        run(&mut ends, &mut now, 1100, false);
        assert_eq!(ends[0].status().diagnostic, "Control Detection Time Expired");
        run(&mut ends, &mut now, 2000, true);
        assert_eq!((ends[0].status().state, ends[0].status().flap_count), ("up", 3));
    }

    #[test]
    fn no_change_of_an_interval_takes_a_session_down() {
        let millis = Duration::from_millis;
        let spec = |tx, rx| Spec { min_tx: millis(tx), min_rx: millis(rx), ..Spec::default() };
        // In the second case the first poll is lost.
        for (before, after, lost) in
            [(spec(100, 1000), spec(100, 50), 0), (spec(100, 1000), spec(5000, 50), 150)]
        {
            for delay in (0..1000).step_by(100) {
                let mut ends = [Session::new(before, 1), Session::new(spec(50, 100), 2)];
                let mut now = Time(0);
                run(&mut ends, &mut now, 5000 + delay, true);
                ends[0].respecify(after, now);
                run(&mut ends, &mut now, lost, false);
                run(&mut ends, &mut now, 20_000, true);
                assert_eq!(ends.each_ref().map(|end| end.status().flap_count), [1, 1], "{after:?}");
                assert_eq!(ends[0].longest_rx, after.min_rx);
            }
        }
    }

    #[test]
    fn an_idle_link_is_asked_less_often_and_a_busy_one_is_trusted() {
        let (min_rx, idle) = (Duration::from_millis(200), Duration::from_secs(3));
        let spec =
            Spec { min_rx, idle_min_rx: Some(idle), trusts_traffic: true, ..Spec::default() };
        let (mut ends, mut now, mut received) =
            ([Session::new(spec, 1), Session::new(Spec::default(), 2)], Time(0), 0);
        let mut carry = |seconds, packets_a_second, connected| {
            for _ in 0..seconds {
                run(&mut ends, &mut now, 1000, connected);
                received += packets_a_second;
                ends[0].note_received(received, now);
            }
            let status = ends[0].status();
            (status.details.local.min_rx, status.state, status.forwarding)
        };
        assert_eq!(carry(10, 0, true), (idle, "up", true));
        assert_eq!(carry(10, 100, true), (min_rx, "up", true));
        assert_eq!(carry(10, 100, false), (min_rx, "down", true));
        assert_eq!(carry(3, 0, false), (min_rx, "down", false));
        assert_eq!(
            carry(10, 100, false),
            (min_rx, "down", false),
            "the peer has been silent for 100 intervals"
        );
    }

    #[test]
    fn a_peer_whose_path_is_down_is_not_forwarded_to() {
        let (mut ends, mut now) = (pair(), Time(0));
        ends[1].respecify(Spec { path_down: true, ..Spec::default() }, now);
        run(&mut ends, &mut now, 3000, true);
        assert_eq!((ends[0].status().state, ends[0].is_forwarding()), ("up", false));
    }

    #[test]
    fn the_first_packet_is_as_the_standard_has_it_and_a_cut_one_is_ignored() {
        let [mut first, mut second] = pair();
        let packet = first.handle_timeout(Time(0)).unwrap();
        let second_in_micros = [0x00, 0x0f, 0x42, 0x40];
        let words =
            [[0x20, 0x40, 3, 24], [0, 0, 0, 1], [0; 4], second_in_micros, second_in_micros, [0; 4]];
        assert_eq!(packet, words.as_flattened());
        (0..packet.len()).for_each(|len| _ = second.handle_packet(&packet[..len], Time(0)));
        assert_eq!(second.status().state, "down");
    }
}
