//! Choices that hash fields during translation: `multipath`, `bundle` and `selection_method=hash`.

use vswitch_dataplane::{DropReason, mix};
use vswitch_openflow::action::{
    Bundle, BundleAlgorithm, HashFields, Multipath, MultipathAlgorithm,
};
use vswitch_openflow::{Field, OfPort, Prerequisite, Value};
use vswitch_packet::{Bits, key};

use super::{Step, Translator};

/// Weighted rendezvous hashing: the candidate with the highest score wins, so taking one away
/// moves only what it had.
pub(super) fn score(hash: u64, candidate: u32, weight: u16) -> u64 {
    let uniform = ((mix(hash, candidate.into()) >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    // Positive floats are ordered as their bits are.
    (f64::from(weight) / -uniform.ln()).to_bits()
}

impl Translator<'_, '_> {
    pub(super) fn multipath(&mut self, multipath: &Multipath) {
        let hash = self.hash_fields(multipath.fields, multipath.basis);
        let links = u64::from(multipath.max_link) + 1;
        let link = match multipath.algorithm {
            MultipathAlgorithm::ModuloN => hash % links,
            MultipathAlgorithm::HashThreshold => ((hash >> 32) * links) >> 32,
            MultipathAlgorithm::Hrw if links <= 64 => {
                (0..links).max_by_key(|&link| score(hash, link as u32, 1)).unwrap_or(0)
            }
            MultipathAlgorithm::Hrw | MultipathAlgorithm::IterHash => {
                // At least half of the draws hit, so the first few decide.
                let range = match u64::from(multipath.arg) {
                    range if (links..=2 * links).contains(&range) => range,
                    _ => links.next_power_of_two(),
                };
                (0..64)
                    .map(|round| mix(hash, round) % range)
                    .find(|&link| link < links)
                    .unwrap_or(0)
            }
        };
        self.write_subfield(multipath.dst, &Value::from_u128(link.into(), 2));
    }

    pub(super) fn bundle(&mut self, bundle: &Bundle) -> Step {
        let hash = match bundle.algorithm {
            BundleAlgorithm::ActiveBackup => None,
            BundleAlgorithm::Hrw => Some(self.hash_fields(bundle.fields, bundle.basis)),
        };
        let mut live = bundle.members.iter().copied().filter(|&port| self.is_port_live(port));
        let chosen = match hash {
            None => live.next(),
            Some(hash) => live.max_by_key(|port| score(hash, port.0, 1)),
        };
        match (bundle.dst, chosen) {
            (None, None) => self.drop_because(DropReason::NoLiveBucket),
            (None, Some(port)) => self.output(port),
            (Some(dst), _) => {
                let number = chosen.unwrap_or(OfPort::ANY).to_u16();
                self.write_subfield(dst, &Value::from_u128(number.into(), 2));
                Ok(())
            }
        }
    }

    pub(super) fn hash_chosen_fields(&mut self, basis: u64, fields: &[(Field, u128)]) -> u64 {
        fields.iter().fold(basis, |hash, &(field, mask)| match field.bits() {
            Some(bits) if self.holds(field.prerequisite()) => {
                mix(hash, self.flow.read_masked(bits, mask))
            }
            _ => hash,
        })
    }

    fn hash_fields(&mut self, fields: HashFields, basis: u16) -> u64 {
        use HashFields::*;
        use Prerequisite::{Ipv4, Ipv6, Sctp, Tcp, Udp};
        const VLAN: [Bits; 1] = [key::VLAN_TCI.slice(0, 12)];
        let addresses = match (self.holds(Ipv4), self.holds(Ipv6)) {
            (true, _) => Some([key::IPV4_SRC, key::IPV4_DST]),
            (_, true) => Some([key::IPV6_SRC, key::IPV6_DST]),
            _ => None,
        };
        // Each group of fields is hashed in no particular order, so that both directions agree.
        let mut groups: Vec<&[Bits]> = match (fields, &addresses) {
            (EthSrc, _) => vec![&[key::ETH_SRC]],
            (_, None) => vec![],
            (NwSrc, Some(both)) => vec![&both[..1]],
            (NwDst, Some(both)) => vec![&both[1..]],
            (SymmetricL3, Some(both)) => vec![both],
            (SymmetricL4 | SymmetricL3L4 | SymmetricL3L4Udp, Some(both)) => {
                vec![both, &[key::IP_PROTO]]
            }
        };
        if fields == SymmetricL4 {
            groups.extend([&[key::ETH_SRC, key::ETH_DST][..], &VLAN]);
        }
        let transports: &[Prerequisite] = match fields {
            SymmetricL4 | SymmetricL3L4 => &[Tcp, Sctp],
            SymmetricL3L4Udp => &[Tcp, Sctp, Udp],
            _ => &[],
        };
        if transports.iter().any(|&t| self.holds(t)) && self.flow.read(key::IP_FRAG) == 0 {
            groups.push(&[key::TP_SRC, key::TP_DST]);
        }
        groups.into_iter().fold(basis.into(), |hash, group| {
            group.iter().map(|&bits| mix(hash, self.flow.read(bits))).fold(0, u64::wrapping_add)
        })
    }
}
