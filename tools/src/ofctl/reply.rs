//! Joining the parts of a multipart reply.

use vswitch_openflow::message::{FlowStats, Group, Reply};

pub fn flows_in(parts: Vec<Reply>) -> Vec<FlowStats<'static>> {
    let flows = |part| if let Reply::Flows(flows) = part { flows } else { Vec::new() };
    parts.into_iter().flat_map(flows).collect()
}

/// The groups of a reply, with those that were too large for one message made whole.
pub fn groups_in(parts: Vec<Reply>) -> Vec<Group> {
    let groups = |part| if let Reply::Groups(groups) = part { groups } else { Vec::new() };
    let mut groups: Vec<_> = parts.into_iter().flat_map(groups).collect();
    groups.dedup_by(|rest, group| {
        let same = rest.id == group.id;
        if same {
            group.buckets.append(&mut rest.buckets);
        }
        same
    });
    groups
}
