//! What makes a list well formed, whatever flow it is for. Both decoding and parsing check this.

use vswitch_packet::key::eth_type::{MPLS, MPLS_MULTICAST, QINQ, VLAN};

use super::{Action, Spelling, output};
use crate::{Field, MeterId, Names, OfPort, Result, TableId, Version, error::ensure};

const MAX_CLAUSES: u8 = 64;
const ETHERNET_HEADER: u32 = 14;

/// The instructions, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Meter,
    Apply,
    Clear,
    Write,
    Metadata,
    Goto,
}

impl Action {
    pub(super) fn stage(&self, version: Version) -> Stage {
        match self {
            Self::Meter(_) if version < Version::V15 => Stage::Meter,
            Self::ClearActions => Stage::Clear,
            Self::WriteActions(_) => Stage::Write,
            Self::WriteMetadata { .. } => Stage::Metadata,
            Self::GotoTable(_) => Stage::Goto,
            _ => Stage::Apply,
        }
    }

    /// The start of the action's text, for an error.
    pub(super) fn quoted(&self) -> String {
        self.display(&Names::default()).to_string().chars().take(80).collect()
    }

    /// Checks the action's own arguments, and that it may hold the actions that it does.
    pub(super) fn validate(&self) -> Result<()> {
        if let Some(dst) = self.destination() {
            let is_set = matches!(self, Self::SetField(set) if set.spelling == Spelling::SetField && set.mask.is_ones());
            let may_write = if is_set { dst.field.is_settable() } else { dst.field.is_writable() };
            ensure!(may_write, OFPBAC_BAD_SET_ARGUMENT, "{} is read-only", dst.field);
        }
        self.validate_arguments()?;
        self.nested().iter().try_for_each(|inner| self.check_nested(inner))
    }

    fn validate_arguments(&self) -> Result<()> {
        let require = |holds, what: &str| {
            ensure!(holds, OFPBAC_BAD_ARGUMENT, "`{}` needs {what}", self.quoted());
            Ok(())
        };
        match *self {
            Self::Output { port, .. } => output::check_port(port),
            Self::OutputField { src, .. } => require(src.len <= 64, "at most 64 bits"),
            Self::OutputTruncated { port, max_len } => {
                output::check_single_port(port)?;
                require(max_len >= ETHERNET_HEADER, "a max_len of at least 14")
            }
            Self::Enqueue { port, .. } => output::check_single_port(port),
            Self::Sample(sample) => require(sample.probability > 0, "a probability above 0"),
            Self::SetField(ref set) => set.validate(),
            Self::Move { src, dst, .. } => require(src.len == dst.len, "two sides of one width"),
            Self::ModVlanVid { vid, .. } => require(vid <= 0xfff, "an id of at most 4095"),
            Self::ModVlanPcp { pcp, .. } => require(pcp <= 7, "a priority of at most 7"),
            Self::PushVlan(kind) => require([VLAN, QINQ].contains(&kind), "0x8100 or 0x88a8"),
            Self::PushMpls(kind) => {
                require([MPLS, MPLS_MULTICAST].contains(&kind), "0x8847 or 0x8848")
            }
            Self::Resubmit { port, table: None, ct: true } if port == OfPort::IN_PORT => {
                require(false, "a port or a table")
            }
            Self::Conjunction { clause, clauses, .. } => {
                let valid = (2..=MAX_CLAUSES).contains(&clauses) && clause < clauses;
                ensure!(valid, NXBAC_BAD_CONJUNCTION, "a conjunction is one of 2 to 64 clauses");
                Ok(())
            }
            Self::DeleteField(field) => require(field.is_option(), "a tun_metadata field"),
            Self::CheckPktLarger { dst, .. } => require(dst.len == 1, "a destination of one bit"),
            Self::Ct(ref ct) => ct.validate(),
            Self::Nat(ref nat) => nat.validate(),
            Self::Learn(ref learn) => learn.validate(),
            Self::Multipath(multipath) => multipath.validate(),
            Self::Bundle(ref bundle) => bundle.validate(),
            Self::Meter(meter) => {
                let valid = (MeterId(1)..=MeterId::MAX).contains(&meter);
                ensure!(valid, OFPMMFC_INVALID_METER, "{} is not a meter's number", meter.0);
                Ok(())
            }
            Self::GotoTable(table) => {
                ensure!(table != TableId::ALL, OFPBIC_BAD_TABLE_ID, "255 is not a table");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Checks that `inner` may lie directly within this action.
    fn check_nested(&self, inner: &Self) -> Result<()> {
        let name = || inner.quoted();
        if matches!(self, Self::Ct(_)) {
            let kind = matches!(inner, Self::Nat(_) | Self::SetField(_) | Self::Move { .. });
            ensure!(kind, OFPBAC_BAD_ARGUMENT, "`{}` cannot be inside ct", name());
            let field = inner.is_only_for_ct();
            ensure!(field, OFPBAC_BAD_SET_ARGUMENT, "ct can write only ct_mark and ct_label");
            return Ok(());
        }
        ensure!(!matches!(inner, Self::Meter(_)), OFPBAC_BAD_ARGUMENT, "a meter cannot be nested");
        let fits = !matches!(self, Self::WriteActions(_)) || inner.fits_action_set();
        ensure!(fits, OFPBAC_BAD_TYPE, "`{}` cannot be in the action set", name());
        check_list(std::slice::from_ref(inner))
    }

    fn is_only_for_ct(&self) -> bool {
        let field = self.destination().map(|dst| dst.field);
        matches!(self, Self::Nat(_)) || matches!(field, Some(Field::CtMark | Field::CtLabel))
    }

    fn fits_action_set(&self) -> bool {
        use Action::*;
        matches!(self, SetField(_) | Move { .. } | ModTpSrc { .. } | ModTpDst { .. } | SetQueue(_))
            || matches!(
                self,
                ModVlanVid { .. } | ModVlanPcp { .. } | PushVlan(_) | PopVlan | StripVlan
            )
            || matches!(self, PushMpls(_) | PopMpls(_) | DecTtl(_) | DecMplsTtl)
            || matches!(self, CopyTtlIn | CopyTtlOut | PushPbb | PopPbb | Encap(_) | Decap(_))
            || matches!(self, Output { .. } | Group(_) | Resubmit { .. } | Ct(_) | CtClear)
    }
}

/// Checks that the list suits a bucket or a packet-out: it has no instruction or conjunction.
pub fn check_list(actions: &[Action]) -> Result<()> {
    actions.iter().try_for_each(|action| {
        let clause = matches!(action, Action::Conjunction { .. });
        ensure!(!clause, NXBAC_BAD_CONJUNCTION, "a conjunction must be a flow's own action");
        refuse_instruction(action)?;
        refuse_outside_ct(action)
    })
}

/// Checks the outermost list of a flow.
pub(super) fn check_flow(actions: &[Action], version: Version) -> Result<()> {
    (0..actions.len()).try_for_each(|at| check_next(&actions[..at], &actions[at], version))
}

/// Checks that `action` may follow `before`, which has passed this check, in a flow's list.
pub(super) fn check_next(before: &[Action], action: &Action, version: Version) -> Result<()> {
    refuse_outside_ct(action)?;
    let is_note = |action: &Action| matches!(action, Action::Note(_));
    let is_clause = |action: &Action| matches!(action, Action::Conjunction { .. });
    let mixed = !is_note(action)
        && before
            .iter()
            .rfind(|last| !is_note(last))
            .is_some_and(|last| is_clause(last) != is_clause(action));
    ensure!(!mixed, NXBAC_BAD_CONJUNCTION, "a conjunction can stand only beside others, and notes");
    let Some(last) = before.last() else { return Ok(()) };
    let (previous, stage) = (last.stage(version), action.stage(version));
    ensure!(
        previous < stage || (previous, stage) == (Stage::Apply, Stage::Apply),
        OFPBAC_UNSUPPORTED_ORDER,
        "`{}` cannot follow `{}`: the order is meter, actions, clear_actions, write_actions, \
         write_metadata, goto_table",
        action.quoted(),
        last.quoted()
    );
    Ok(())
}

pub(super) fn refuse_instruction(action: &Action) -> Result<()> {
    let plain = action.stage(Version::V15) == Stage::Apply;
    ensure!(plain, OFPBIC_UNSUP_INST, "the instruction `{}` cannot be here", action.quoted());
    Ok(())
}

fn refuse_outside_ct(action: &Action) -> Result<()> {
    let free = !action.is_only_for_ct();
    ensure!(free, OFPBAC_BAD_SET_ARGUMENT, "`{}` must be inside ct", action.quoted());
    Ok(())
}
