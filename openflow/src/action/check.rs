//! Whether actions suit their flow's match.
//!
//! The check follows the list, keeping what is known of the packet up to date as tags and labels
//! come and go.

use vswitch_packet::key::{self, CtState};

use super::{Action, Ct, Spelling, ct, structure, walk};
use crate::{Field, Match, Prerequisite, Result, TableId, Version, error::ensure};

/// The first version that can say all of `actions`.
pub fn least_version(actions: &[Action]) -> Version {
    walk(actions).map(Action::least_version).max().unwrap_or(Version::V10)
}

impl Action {
    pub(super) fn least_version(&self) -> Version {
        match self {
            Self::Meter(_) | Self::PushPbb | Self::PopPbb | Self::Encap(_) | Self::Decap(_) => {
                Version::V13
            }
            Self::SetField(set) if !set.field.is_writable() => Version::V12,
            Self::PushVlan(_) | Self::CopyTtlIn | Self::CopyTtlOut => Version::V11,
            Self::ClearActions | Self::WriteActions(_) => Version::V11,
            _ => Version::V10,
        }
    }
}

/// Checks decoded or parsed actions against the match of a flow in `table`, which is
/// [`TableId::ALL`] if unknown. Also fills in the `field` and `tagged` members that later
/// versions need to encode OpenFlow 1.0's actions.
pub fn check(
    actions: &mut [Action],
    pattern: &Match,
    table: TableId,
    version: Version,
) -> Result<()> {
    structure::check_flow(actions, version)?;
    Checker { known: pattern.clone(), table, lenient: version == Version::V10 }.list(actions)
}

#[derive(Clone)]
struct Checker {
    known: Match,
    table: TableId,
    /// OpenFlow 1.0 lets an action meet a packet that lacks its header, and do nothing.
    lenient: bool,
}

impl Checker {
    fn list(mut self, actions: &mut [Action]) -> Result<()> {
        for action in actions {
            self.check(action)?;
            self.annotate(action);
            self.follow(action);
            match action {
                Action::Clone(inner) => self.clone().list(inner)?,
                Action::Ct(ct) => self.clone().list(&mut ct.actions)?,
                // What the packet will be when its action set runs is not known.
                Action::WriteActions(set) => Self { lenient: true, ..self.clone() }.list(set)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn check(&self, action: &Action) -> Result<()> {
        let require = |needs| require(&self.known, needs, action);
        let expect = |needs| if self.lenient { Ok(()) } else { require(needs) };
        match action {
            Action::SetField(set) if set.spelling == Spelling::Dedicated => {
                return expect(set.field.prerequisite());
            }
            Action::SetField(set) if set.field == Field::VlanVid => require(Prerequisite::Vlan)?,
            Action::ModVlanVid { push: false, .. } | Action::ModVlanPcp { push: false, .. } => {
                expect(Prerequisite::Vlan)?;
            }
            Action::PopVlan | Action::StripVlan => expect(Prerequisite::Vlan)?,
            Action::PushVlan(_) => {
                let room = self.known.get(key::INNER_VLAN_TCI).0 == 0;
                ensure!(room, OFPBAC_BAD_TAG, "a packet can have at most two VLAN tags");
            }
            Action::ModTpSrc { .. } | Action::ModTpDst { .. } if self.ports().is_none() => {
                expect(Prerequisite::Tcp)?;
            }
            Action::PopMpls(_) | Action::DecMplsTtl => expect(Prerequisite::Mpls)?,
            Action::CopyTtlIn | Action::CopyTtlOut => expect(Prerequisite::Mpls)?,
            Action::PopPbb => expect(Prerequisite::Pbb)?,
            Action::DecTtl(_) => expect(Prerequisite::Ip)?,
            Action::FinTimeout { .. } => expect(Prerequisite::Tcp)?,
            Action::Resubmit { ct: true, .. } => require(Prerequisite::Connection)?,
            Action::Ct(ct) => self.check_ct(ct, action)?,
            Action::Nat(nat) => require(nat.prerequisite())?,
            Action::Learn(learn) => {
                learn.check_targets(|learned, needs| self::require(learned, needs, action))?;
            }
            &Action::GotoTable(next) => {
                let forward = self.table == TableId::ALL || next > self.table;
                ensure!(
                    forward,
                    OFPBIC_BAD_TABLE_ID,
                    "table {} is not after {}",
                    next.0,
                    self.table.0
                );
            }
            _ => {}
        }
        let mut named = action.sources().into_iter().chain(action.destination());
        named.try_for_each(|bits| require(bits.field.prerequisite()))
    }

    fn check_ct(&self, ct: &Ct, action: &Action) -> Result<()> {
        let state = CtState::from_bits_retain(self.known.get(key::CT_STATE).0 as u8);
        let hopeless = ct.commit && state.contains(CtState::INVALID);
        ensure!(!hopeless, OFPBAC_MATCH_INCONSISTENT, "an invalid connection cannot be committed");
        let needs = match ct.alg {
            ct::FTP => Prerequisite::Tcp,
            ct::TFTP => Prerequisite::Udp,
            _ => Prerequisite::Ip,
        };
        require(&self.known, needs, action)
    }

    /// The fields of the source and destination ports, if the transport is known.
    fn ports(&self) -> Option<(Field, Field)> {
        use Field::*;
        let transports = [(TcpSrc, TcpDst), (UdpSrc, UdpDst), (SctpSrc, SctpDst)];
        transports.into_iter().find(|(src, _)| self.known.implies(src.prerequisite()))
    }

    fn annotate(&self, action: &mut Action) {
        match action {
            Action::ModTpSrc { field, .. } => *field = self.ports().map(|ports| ports.0),
            Action::ModTpDst { field, .. } => *field = self.ports().map(|ports| ports.1),
            Action::ModVlanVid { tagged, .. } | Action::ModVlanPcp { tagged, .. } => {
                *tagged = self.known.implies(Prerequisite::Vlan);
            }
            _ => {}
        }
    }

    fn follow(&mut self, action: &Action) {
        let present = u128::from(key::VLAN_PRESENT);
        let [outer, inner] =
            [key::VLAN_TCI, key::INNER_VLAN_TCI].map(|tag| self.known.get(tag).0 & present);
        let (outer, inner) = match action {
            Action::ModVlanVid { .. } | Action::ModVlanPcp { .. } => (present, inner),
            Action::PushVlan(_) => (present, outer),
            Action::PopVlan | Action::StripVlan => (inner, 0),
            Action::SetField(set)
                if set.field == Field::VlanTci && set.mask.to_u128() & present != 0 =>
            {
                (set.value.to_u128(), inner)
            }
            Action::SetField(set) if set.field == Field::IpProto => {
                return self.known.set(key::IP_PROTO, set.value.to_u128(), u128::MAX);
            }
            Action::SetField(set) if set.field == Field::EthType => {
                return self.retype(set.value.to_u128() as u16);
            }
            &Action::PushMpls(kind) | &Action::PopMpls(kind) => return self.retype(kind),
            Action::Encap(kind) | Action::Decap(kind) => {
                return kind.eth_type().into_iter().for_each(|kind| self.retype(kind));
            }
            Action::PushPbb | Action::PopPbb => {
                self.retype(if *action == Action::PushPbb { key::eth_type::PBB } else { 0 });
                (0, 0)
            }
            _ => return,
        };
        self.known.set(key::VLAN_TCI, outer, present);
        self.known.set(key::INNER_VLAN_TCI, inner, present);
    }

    fn retype(&mut self, eth_type: u16) {
        self.known.set(key::IP_PROTO, 0, 0);
        self.known.set(key::ETH_TYPE, eth_type.into(), u128::MAX);
    }
}

fn require(known: &Match, needs: Prerequisite, action: &Action) -> Result<()> {
    ensure!(
        known.implies(needs),
        OFPBAC_MATCH_INCONSISTENT,
        "`{}` needs a match on {}",
        action.quoted(),
        needs.advice()
    );
    Ok(())
}
