//! The limit on open files.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// What ports leave free, so that an operator can still connect and the state can be saved.
const RESERVE: u64 = 64;

pub fn raise_limit() -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)
}

/// Fails if only the reserve is left. The kernel gives out the lowest free number.
pub fn check_reserve() -> Result<(), String> {
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).map_err(|error| error.to_string())?;
    let lowest = File::open("/").map_or(limit, |file| file.as_raw_fd() as u64);
    match lowest + RESERVE.min(limit / 4) < limit {
        true => Ok(()),
        false => Err(format!("too many open files; raise the daemon's limit of {limit}")),
    }
}
