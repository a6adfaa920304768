//! How long a connection may be silent in each of its states, which a zone can set for itself.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// Ticks have room to add this much, which is ten months.
const MAX_SECONDS: u64 = 26_000_000;

macro_rules! timeouts {
    ($($variant:ident $name:literal $seconds:expr,)+) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Timeout {
            $($variant,)+
        }

        /// Each with its name in a policy, and with Linux's seconds.
        const DEFAULTS: &[(&str, u32)] = &[$(($name, $seconds),)+];
    };
}

timeouts! {
    SynSent "tcp_syn_sent" 120,
    SynReceived "tcp_syn_recv" 60,
    Established "tcp_established" 5 * 24 * 3600,
    FinWait "tcp_fin_wait" 120,
    CloseWait "tcp_close_wait" 60,
    LastAck "tcp_last_ack" 30,
    TimeWait "tcp_time_wait" 120,
    Close "tcp_close" 10,
    Unacknowledged "tcp_unack" 300,
    Udp "udp_first" 30,
    UdpStream "udp_multiple" 120,
    Icmp "icmp_first" 30,
}

/// A zone's own seconds, where 0 leaves the default.
#[derive(Default)]
pub(crate) struct Policy([AtomicU32; DEFAULTS.len()]);

impl Policy {
    pub fn set(&self, timeout_of: impl Fn(&str) -> Option<Duration>) {
        for (own, (name, _)) in self.0.iter().zip(DEFAULTS) {
            own.store(
                timeout_of(name).map_or(0, |it| it.as_secs().min(MAX_SECONDS) as u32),
                Relaxed,
            );
        }
    }
}

/// Those of one zone.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts<'a>(pub Option<&'a Policy>);

impl Timeouts<'_> {
    #[inline(always)]
    pub fn seconds(self, timeout: Timeout) -> u32 {
        match self.0.map_or(0, |policy| policy.0[timeout as usize].load(Relaxed)) {
            0 => DEFAULTS[timeout as usize].1,
            own => own,
        }
    }
}
