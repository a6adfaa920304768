//! Tells one switch's traces on the host from another's.

use std::hash::Hasher;
use std::path::Path;

use fnv::FnvHasher;

use crate::host::Link;

/// A hash of the switch's run directory. It is FNV-1a, and must not change between releases.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner(u64);

impl Owner {
    pub(crate) fn of(rundir: &Path) -> Self {
        let parts = rundir.iter().map(|part| part.to_string_lossy());
        parts.fold(Self(FnvHasher::default().finish()), |owner, part| Self(owner.digest(&part)))
    }

    pub(crate) fn digest(self, text: &str) -> u64 {
        let mut hasher = FnvHasher::with_key(self.0);
        hasher.write(text.as_bytes());
        // The final bytes carry the last letters into the high bits.
        hasher.write(&[0; 4]);
        hasher.finish()
    }

    /// The number that the switch's tc filters and nftables chains carry.
    pub(crate) fn class(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The name of a device that the switch makes for `port`. It proves whose the device is, from
    /// the moment that it exists.
    pub(crate) fn device_name(self, prefix: &str, port: &str) -> String {
        format!("{prefix}{:012x}", self.digest(port) >> 16)
    }

    /// The port for which the switch has made `link`, which has the port's name as its alias.
    pub(crate) fn port_of<'a>(self, prefix: &str, link: &'a Link) -> Option<&'a str> {
        link.alias.as_deref().filter(|port| self.device_name(prefix, port) == link.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_release_knows_what_an_old_one_left() {
        let owner = Owner::of(Path::new("/run/openvswitch"));
        assert_eq!(owner.device_name("vsw", "br0"), "vsw3a23ed4f7a24");
        assert_eq!(owner.class(), 0x81ab_0d62);
    }
}
