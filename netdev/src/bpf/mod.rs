//! The BPF programs, which `build.rs` compiles from the package's `bpf` folder.

mod disown;
mod redirect;
pub(crate) mod steering;

use std::io;
use std::sync::LazyLock;

use aya::maps::Map;
use aya::programs::{Program, ProgramError};
use aya::{Ebpf, EbpfLoader};
use parking_lot::Mutex;

pub(crate) use self::disown::Disown;
pub(crate) use self::redirect::Redirect;
use crate::error::os_error;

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
