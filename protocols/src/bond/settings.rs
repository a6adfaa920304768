//! What an operator sets of a bond's members, and reads back.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vswitch_packet::{Mac, Time};

use super::pdu::End;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spec {
    /// How long a link must stay up, or down, before its member follows.
    pub up_delay: Duration,
    pub down_delay: Duration,
    pub lacp: Option<LacpSpec>,
    pub members: Vec<MemberSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LacpSpec {
    /// Whether it speaks to a partner that has not spoken.
    pub is_active: bool,
    /// Whether it asks for a frame every second, rather than every thirty.
    pub is_fast: bool,
    /// Whether the members are used while no partner speaks LACP.
    pub falls_back: bool,
    pub system: Mac,
    pub system_priority: u16,
    pub key: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberSpec {
    pub link: String,
    pub has_carrier: bool,
    /// Its number and priority in LACP.
    pub port: u16,
    pub priority: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub lacp: Option<LacpSpec>,
    /// Whether LACP has chosen members to aggregate.
    pub is_negotiated: bool,
    pub members: Vec<MemberStatus>,
}

impl Status {
    pub fn member(&self, link: &str) -> Option<&MemberStatus> {
        self.members.iter().find(|member| member.link == link)
    }

    /// In OVS's words.
    pub fn lacp_state(&self) -> &'static str {
        match self.lacp {
            None => "off",
            Some(_) if self.is_negotiated => "negotiated",
            Some(_) => "configured",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    pub link: String,
    /// Whether it has a carrier and, with LACP, a partner that is ready.
    pub may_enable: bool,
    pub is_enabled: bool,
    /// When the delay ends, after which it is enabled or disabled.
    pub changes_at: Option<Time>,
    pub lacp: Option<LacpStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LacpStatus {
    pub freshness: Freshness,
    /// Whether it is one of the members that are aggregated.
    pub is_attached: bool,
    pub actor: End,
    pub partner: End,
    pub counters: LacpCounters,
}

/// How recently a member has heard its partner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Freshness {
    Current,
    /// It has missed three frames, and asks for more.
    Expired,
    /// It takes the link to have no partner.
    #[default]
    Defaulted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LacpCounters {
    pub sent: u64,
    pub received: u64,
    pub bad: u64,
    pub markers: u64,
    pub expiries: u64,
    pub defaults: u64,
    pub carrier_changes: u64,
}
