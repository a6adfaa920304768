//! Finishing a change that would leave the host cut off if it stopped halfway.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::flag;

/// From now on no signal but SIGKILL ends the process. The result is set by one that asks it to
/// stop, but not by the loss of its terminal, which the change itself may cause.
pub fn outlast_signals() -> io::Result<Arc<AtomicBool>> {
    let is_interrupted = Arc::default();
    flag::register(SIGHUP, Arc::default())?;
    for signal in [SIGINT, SIGQUIT, SIGTERM] {
        flag::register(signal, Arc::clone(&is_interrupted))?;
    }
    Ok(is_interrupted)
}
