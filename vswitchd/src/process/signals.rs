//! Signals. None that a script or a terminal commonly sends may end the daemon with its state unsaved.

use std::io;

use futures_util::future::select_all;
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use tokio::signal::unix;
use tracing::info;

const STOPPING: [Signal; 3] = [SIGTERM, SIGINT, SIGQUIT];
/// Log rotation sends the first three. With the last caught, a file that is too large is an error.
const IGNORED: [Signal; 4] = [SIGHUP, SIGUSR1, SIGUSR2, SIGXFSZ];

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let catch = |signal| Ok((signal, unix::signal((signal as i32).into())?));
        STOPPING.into_iter().chain(IGNORED).map(catch).collect::<io::Result<_>>().map(Self)
    }

    pub async fn until_stop(&mut self) {
        loop {
            let (_, index, _) =
                select_all(self.0.iter_mut().map(|(_, it)| Box::pin(it.recv()))).await;
            match self.0[index].0 {
                signal if STOPPING.contains(&signal) => return,
                // The log itself may be the file.
                SIGXFSZ => {}
                signal => info!("ignoring {signal}"),
            }
        }
    }
}
