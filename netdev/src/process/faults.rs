//! Leaving word that the process has died of a fault of its own, rather than been killed.
#![expect(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};

use libc::{c_int, c_void, siginfo_t};
use nix::sys::signal::Signal::{self, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, raise, sigaction};

const FAULTS: [Signal; 5] = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV];

static FILE: AtomicI32 = AtomicI32::new(-1);
static EARLIER_ACTIONS: OnceLock<Vec<(Signal, SigAction)>> = OnceLock::new();

/// Has a `!` written to `file` when a fatal signal comes. Call it once.
pub fn mark_faults_in(file: File) -> io::Result<()> {
    FILE.store(file.into_raw_fd(), Ordering::SeqCst);
    let flags = SaFlags::SA_ONSTACK | SaFlags::SA_RESETHAND;
    let action = SigAction::new(SigHandler::SigAction(mark), flags, SigSet::empty());
    // SAFETY: the handler calls only what a signal handler may.
    let install = |signal| unsafe { sigaction(signal, &action) }.map(|earlier| (signal, earlier));
    let _ = EARLIER_ACTIONS.set(FAULTS.into_iter().map(install).collect::<Result<_, _>>()?);
    Ok(())
}

extern "C" fn mark(number: c_int, info: *mut siginfo_t, _: *mut c_void) {
    let mut earlier = EARLIER_ACTIONS.get().into_iter().flatten();
    let earlier = earlier.find(|(signal, _)| *signal as c_int == number);
    // SAFETY: the kernel reads one byte of a constant, and gives a valid `info`. An action that this
    // process had before is as sound as it was then.
    unsafe {
        libc::write(FILE.load(Ordering::SeqCst), c"!".as_ptr().cast(), 1);
        match (earlier, Signal::try_from(number)) {
            // The instruction faults again, and the standard library can report a stack overflow.
            (Some((signal, action)), _) if (*info).si_code > 0 => _ = sigaction(*signal, action),
            (_, signal) => _ = signal.and_then(raise),
        }
    }
}
