//! The BPF programs, which `build.rs` compiles from the package's `bpf` folder.

mod disown;
mod express;
mod gate;
mod mapped;
mod redirect;
mod ring_buffer;
mod shortcut;
pub(crate) mod steering;
mod tunnel;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::LazyLock;

use aya::maps::Map;
use aya::programs::{Program, ProgramError};
use aya::{Ebpf, EbpfLoader};
use parking_lot::Mutex;

pub(crate) use self::disown::Disown;
pub(crate) use self::express::Express;
pub(crate) use self::gate::{Gate, Selection};
pub(crate) use self::redirect::Redirect;
pub(crate) use self::shortcut::Shortcut;
pub(crate) use self::tunnel::{Arrival, Arrivals};
use crate::error::os_error;
use crate::handles::Handles;
use crate::sys;

/// Making a loader parses all the kernel's types, which is slow, and our programs need none.
static LOADER: LazyLock<Mutex<EbpfLoader>> = LazyLock::new(|| {
    let mut loader = EbpfLoader::new();
    loader.btf(None);
    Mutex::new(loader)
});

/// Whether this process may load programs, which one in an unprivileged container may not.
pub(crate) fn is_permitted() -> bool {
    static PERMITTED: LazyLock<bool> = LazyLock::new(|| Disown::load(0).is_ok());
    *PERMITTED
}

/// Creates the maps of an object file.
fn load(object: &[u8]) -> io::Result<Ebpf> {
    LOADER.lock().load(object).map_err(os_error)
}

fn program<'a, T>(object: &'a mut Ebpf, name: &str) -> &'a mut T
where
    &'a mut T: TryFrom<&'a mut Program>,
{
    let program = object.program_mut(name).and_then(|program| program.try_into().ok());
    program.expect("the object defines the program")
}

/// That of a program which has been loaded.
fn descriptor<'a>(object: &'a Ebpf, name: &str) -> BorrowedFd<'a> {
    object.program(name).and_then(|program| program.fd().ok()).expect("it is loaded").as_fd()
}

fn map<'a>(object: &'a Ebpf, name: &str) -> BorrowedFd<'a> {
    match object.map(name) {
        Some(Map::Array(map) | Map::PerCpuArray(map) | Map::HashMap(map) | Map::RingBuf(map)) => {
            map.fd().as_fd()
        }
        _ => unreachable!("the object defines the map"),
    }
}

/// A map of `object`, whose programs are not loaded yet. If one is inherited, they will use that.
fn keep_map(object: &Ebpf, name: &str, handles: &Handles) -> io::Result<OwnedFd> {
    let own = map(object, name);
    let kept = handles.take_or_make(name, || own.try_clone_to_owned())?;
    sys::repoint(own, kept.as_fd()).map(|()| kept)
}

/// The verifier's reasons are long, so only the debug log has them.
fn refusal(error: ProgramError) -> io::Error {
    tracing::debug!("{error}");
    os_error(error)
}

fn take_map<T>(object: &mut Ebpf, name: &str) -> io::Result<T>
where
    T: TryFrom<Map, Error = aya::maps::MapError>,
{
    object.take_map(name).expect("the object defines the map").try_into().map_err(os_error)
}
