//! Refusing actions that this bridge could not carry out.

use std::sync::Arc;

use vswitch_openflow::{Action, Error, ErrorCode, action};
use vswitch_pipeline::translate::helper;
use vswitch_tables::groups::Groups;
use vswitch_tables::meters::Meters;
use vswitch_tables::tlv::TlvTable;

use super::Transaction;

impl Transaction<'_> {
    /// Checks the actions of a flow or a packet-out against the bridge as it will be, and
    /// cuts their constants for tunnel options to size.
    pub fn check_actions(&self, actions: &mut Arc<[Action]>) -> Result<(), Error> {
        self.read(|_, tables| check_actions(actions, &self.groups, &self.meters, &tables.flows.tlv))
    }
}

pub(super) fn check_actions(
    actions: &mut Arc<[Action]>,
    groups: &Groups,
    meters: &Meters,
    tlv: &TlvTable,
) -> Result<(), Error> {
    // The meter of a `controller` action need not exist: it then limits nothing.
    action::walk(actions).try_for_each(|action| match *action {
        Action::Group(id) if !groups.contains_key(&id) => {
            Err(ErrorCode::OFPBAC_BAD_OUT_GROUP.because(format!("there is no group {}", id.0)))
        }
        Action::Meter(id) if !meters.contains_key(&id) => {
            Err(ErrorCode::OFPMMFC_INVALID_METER.because(format!("there is no meter {}", id.0)))
        }
        _ => Ok(()),
    })?;
    supported(actions, tlv)
}

/// The part of the check that holds for a bucket, which may name a group that is yet to be added.
pub(super) fn supported(actions: &mut Arc<[Action]>, tlv: &TlvTable) -> Result<(), Error> {
    implemented(actions)?;
    tlv.fit_actions(actions)
}

pub(super) fn implemented(actions: &[Action]) -> Result<(), Error> {
    action::walk(actions).try_for_each(|action| match action {
        Action::Ct(ct) if ct.alg != 0 && helper(ct.alg).is_none() => {
            Err(ErrorCode::NXBAC_CT_DATAPATH_SUPPORT.because("alg is either ftp or tftp"))
        }
        _ => Ok(()),
    })
}
