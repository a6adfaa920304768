//! Where a lane's packets go, and the flows and groups that take them there.
//!
//! A route writes its own number into each packet's Ethernet source, so no stale one can pass for it.

use std::net::Ipv4Addr;

use nix::sys::socket::LinkAddr;

/// A lane is a destination port. This many have routes, and the next is always denied.
pub const LANES: usize = 8;
pub const SERVICE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// Table 1 has the lanes' flows, and table 3 what they learn.
pub const PIPELINE: &str = "priority=2,in_port=1,udp,tp_dst=0/0xfff8,actions=goto_table:1
    priority=1,udp,tp_src=0/0xfff8,actions=ct(nat,table=2)
    table=1,priority=0,actions=output:2
    table=2,ct_state=+trk+est+rpl,actions=output:1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Port {
    pub number: u32,
    pub far_end: LinkAddr,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// The lane has no flow.
    Fallback,
    Direct,
    /// By a select group. From one such route to the next, only the group changes.
    Group,
    /// Each packet opens a connection to a server of the route's own, which answers.
    Nat,
    /// Each packet leaves a flow behind, which soon expires.
    Learning,
}

impl Way {
    pub const ALL: [Self; 6] =
        [Self::Fallback, Self::Direct, Self::Group, Self::Group, Self::Nat, Self::Learning];
}

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub way: Way,
    pub port: Port,
    number: u32,
}

impl Route {
    pub fn new(way: Way, port: Port, number: u32) -> Self {
        Self { way, port, number }
    }

    /// `port` is the one that the [`PIPELINE`] falls back on.
    pub fn fallback(port: Port) -> Self {
        Self::new(Way::Fallback, port, 0)
    }

    pub fn stamp(self) -> [u8; 6] {
        let [a, b, c, d] = self.number.to_be_bytes();
        [2, 0, a, b, c, d]
    }

    /// The destination that packets arrive with.
    pub fn server(self) -> Ipv4Addr {
        if self.way == Way::Nat { Ipv4Addr::from(172 << 24 | self.number) } else { SERVICE }
    }

    /// The changes that lead from `old` to this route, with no third one in between.
    pub fn replacing(self, old: Self, lane: usize) -> String {
        let stamp = self.stamp().map(|byte| format!("{byte:02x}")).join(":");
        let (stamp, output) = (format!("set_field:{stamp}->eth_src"), self.port.number);
        let flow = format!("table=1,priority=1,udp,tp_dst={lane}");
        let group =
            format!("group_id={lane},type=select{}", format!(",bucket={stamp},{output}").repeat(2));
        let actions = match self.way {
            Way::Group if old.way == Way::Group => return format!("modify {group}"),
            Way::Group => return format!("{group}\n{flow},actions=group:{lane}"),
            // This takes the flow with it.
            Way::Fallback if old.way == Way::Group => return format!("delete group_id={lane}"),
            Way::Fallback => return format!("delete_strict {flow}"),
            Way::Direct => String::new(),
            Way::Nat => format!("ct(commit,nat(dst={})),", self.server()),
            Way::Learning => "learn(table=3,idle_timeout=1,eth_type=0x800,ip_src),".to_owned(),
        };
        format!("{flow},actions={stamp},{actions}{output}\ndelete group_id={lane}")
    }
}
