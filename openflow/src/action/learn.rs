//! The action that adds flows.

use crate::{Subfield, TableId, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Learn {
    pub table: TableId,
    pub priority: u16,
    pub cookie: u64,
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    /// If either is not zero, the new flow's actions begin with `fin_timeout`.
    pub fin_idle_timeout: u16,
    pub fin_hard_timeout: u16,
    pub send_flow_rem: bool,
    /// Flows with this table and cookie go when the last `learn` that names them does.
    pub delete_learned: bool,
    /// The most flows with this cookie that the table may hold, or 0 for any number.
    pub limit: u32,
    /// One bit, set to whether the flow was learned.
    pub result: Option<Subfield>,
    pub specs: Vec<LearnSpec>,
}

/// One piece of the new flow. Source and target have the same width.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LearnSpec {
    pub source: LearnSource,
    pub target: LearnTarget,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LearnSource {
    /// Bits of the packet that does the learning.
    Field(Subfield),
    Constant(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LearnTarget {
    Match(Subfield),
    Load(Subfield),
    Output,
}

impl LearnSpec {
    pub(super) fn source_field(&self) -> Option<Subfield> {
        match self.source {
            LearnSource::Field(src) => Some(src),
            LearnSource::Constant(_) => None,
        }
    }

    pub(super) fn target_field(&self) -> Option<Subfield> {
        match self.target {
            LearnTarget::Match(dst) | LearnTarget::Load(dst) => Some(dst),
            LearnTarget::Output => None,
        }
    }
}
