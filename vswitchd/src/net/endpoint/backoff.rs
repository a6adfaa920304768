//! How long to wait before trying again.

use std::time::Duration;

const FIRST: Duration = Duration::from_secs(1);

pub struct Backoff {
    next: Duration,
}

impl Backoff {
    pub fn new() -> Self {
        Self { next: FIRST }
    }

    /// The pause after an attempt that was connected for `lasted`. A peer that accepts and at once
    /// hangs up earns no fresh start.
    pub fn after(&mut self, lasted: Duration, max: Duration) -> Duration {
        let next = self.next.min(max.max(FIRST));
        let pause = if lasted >= next { FIRST } else { next };
        self.next = pause * 2;
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit_until_a_connection_lasts() {
        let (mut backoff, max) = (Backoff::new(), Duration::from_secs(5));
        let lasted = [0, 0, 0, 0, 4, 5, 0].map(Duration::from_secs);
        assert_eq!(lasted.map(|it| backoff.after(it, max).as_secs()), [1, 2, 4, 5, 5, 1, 2]);
    }
}
