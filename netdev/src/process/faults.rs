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
static EARLIER_ACTIONS: OnceLock<nix::Result<Vec<(Signal, SigAction)>>> = OnceLock::new();
static BUS_ERROR_REMEDY: OnceLock<fn(usize) -> bool> = OnceLock::new();

/// Has a `!` written to `file` when a fatal signal comes. Call it once.
pub fn mark_faults_in(file: File) -> io::Result<()> {
    FILE.store(file.into_raw_fd(), Ordering::SeqCst);
    install()
}

/// Lets the process go on after a bus error if `remedy` returns true for its address. That may call
/// only what a signal handler may.
pub(super) fn mend_bus_errors(remedy: fn(usize) -> bool) -> io::Result<()> {
    BUS_ERROR_REMEDY.get_or_init(|| remedy);
    install()
}

fn install() -> io::Result<()> {
    let action =
        SigAction::new(SigHandler::SigAction(handle), SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: the handler calls only what a signal handler may.
    let install = |signal| unsafe { sigaction(signal, &action) }.map(|earlier| (signal, earlier));
    let installed = EARLIER_ACTIONS.get_or_init(|| FAULTS.into_iter().map(install).collect());
    installed.as_ref().map(drop).map_err(|&errno| errno.into())
}

extern "C" fn handle(number: c_int, info: *mut siginfo_t, _: *mut c_void) {
    let mut earlier = EARLIER_ACTIONS.get().into_iter().flatten().flatten();
    let earlier = earlier.find(|(signal, _)| *signal as c_int == number);
    // SAFETY: the kernel reads one byte of a constant, and gives a valid `info`, which has an address if
    // an instruction has faulted. An action that this process had before is as sound as it was then.
    unsafe {
        let has_faulted = (*info).si_code > 0;
        let is_mended = |remedy: &fn(usize) -> bool| remedy((*info).si_addr() as usize);
        if number == libc::SIGBUS && has_faulted && BUS_ERROR_REMEDY.get().is_some_and(is_mended) {
            return;
        }
        libc::write(FILE.load(Ordering::SeqCst), c"!".as_ptr().cast(), 1);
        libc::signal(number, libc::SIG_DFL);
        match (earlier, Signal::try_from(number)) {
            // The instruction faults again, and the standard library can report a stack overflow.
            (Some((signal, action)), _) if has_faulted => _ = sigaction(*signal, action),
            (_, signal) => _ = signal.and_then(raise),
        }
    }
}
