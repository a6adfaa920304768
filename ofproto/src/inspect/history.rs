//! `vswitchctl history`: the kept changes, in words.

use std::collections::HashMap;

use vswitch_openflow::message::RemovalReason;
use vswitch_openflow::{Names, Version, action};
use vswitch_report::history::{Change, History};

use crate::Switch;
use crate::history::{Entry, Object};
use crate::text::describe::Today;

/// The changes after the one numbered `seen`. Ports and tables go by the names that they have now.
pub fn history(switch: &Switch, seen: u64) -> History {
    let (entries, forgotten) = switch.history.after(seen);
    let mut names = HashMap::new();
    for bridge in entries.iter().map(|entry| &entry.bridge) {
        names.entry(bridge).or_insert_with(|| switch.names(bridge.as_deref().unwrap_or_default()));
    }
    let today = Today::new(switch.now());
    let changes = entries.iter().map(|entry| change(entry, &names[&entry.bridge], today));
    History { changes: changes.collect(), forgotten }
}

fn change(entry: &Entry, names: &Names, today: Today) -> Change {
    let Entry { number, time, author, bridge, verb, object, .. } = entry;
    let (what, note) = match object {
        Object::Flow { rule, old_actions, reason } => {
            let was = |old| format!("was actions={}", action::display(old, names));
            let note = old_actions.as_deref().map(was).or(reason.and_then(cause).map(Into::into));
            (rule.to_flow_mod().display(names).to_string(), note)
        }
        Object::Group(entry) => (entry.group.display(names, Version::V15).to_string(), None),
        Object::Meter(meter) => (meter.to_string(), None),
        Object::Text(_, text) => (text.clone(), None),
    };
    Change {
        number: *number,
        origin: today.origin(*time, &author.0),
        subject: object.subject(),
        bridge: bridge.as_deref().map(str::to_owned),
        verb: *verb,
        what,
        note,
    }
}

fn cause(reason: RemovalReason) -> Option<&'static str> {
    match reason {
        RemovalReason::Delete => None,
        RemovalReason::IdleTimeout => Some("idle timeout"),
        RemovalReason::HardTimeout => Some("hard timeout"),
        RemovalReason::GroupDelete => Some("with its group"),
        RemovalReason::MeterDelete => Some("with its meter"),
        RemovalReason::Eviction => Some("evicted from a full table"),
    }
}
