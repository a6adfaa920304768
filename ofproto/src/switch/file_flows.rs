//! Giving a bridge the flows of the daemon's own configuration file.

use std::collections::HashSet;
use std::sync::Arc;

use vswitch_openflow::Version::{V10, V13, V14, V15};
use vswitch_openflow::message::text::Numbered;
use vswitch_openflow::message::{Change, Codec, FlowEncoding, FlowMod, Request, Xid};
use vswitch_openflow::{Error, Names};
use vswitch_pipeline::model::{Bridge, deleted};

use super::{Switch, Target};
use crate::history::Author;
use crate::text::describe::Namer;

impl Switch {
    /// Those of a bridge's ports and tables, or none if there is no such bridge.
    pub fn names(&self, bridge: &str) -> Names {
        let names = self.read(|state| {
            state.named(bridge).map(|it| Namer::new(state, self.now()).names(it).clone())
        });
        names.unwrap_or_default()
    }

    pub fn has_flows(&self, bridge: &str) -> bool {
        let has_any = |it: &Bridge| it.programmed().flows.iter().any(|(_, table)| table.active > 0);
        self.read(|state| state.named(bridge).is_ok_and(has_any))
    }

    /// Makes `flows` all that the bridge has, but for learned ones. A failure changes nothing, and
    /// has the line that caused it.
    pub fn replace_flows(
        &self,
        bridge: &str,
        author: Author,
        flows: &[Numbered<FlowMod>],
    ) -> Result<(), Numbered<Error>> {
        let (codec, mut line) = (codec_for(flows), 0);
        let id = self.read(|state| state.named(bridge).map(|it| it.id)).map_err(|_| deleted());
        let outcome = id.and_then(|id| {
            self.transact(id, Target::Programmed, |transaction| {
                transaction.sign(&Arc::new(author));
                let mut wanted = HashSet::new();
                for flow in flows {
                    line = flow.line;
                    wanted.insert(transaction.ensure_flow(as_received(&codec, &flow.value)?)?);
                    transaction.pause()?;
                }
                transaction.delete_flows_except(&wanted)
            })
        });
        outcome.map_err(|value| Numbered { line, value })
    }
}

/// A line means what it does when a tool sends it, in the oldest version that can say all of them.
fn codec_for(flows: &[Numbered<FlowMod>]) -> Codec {
    let says = |version, flow: &FlowMod| {
        flow.check_version(version).is_ok() && (flow.importance == 0 || version >= V14)
    };
    match [V10, V13, V14].into_iter().find(|&it| flows.iter().all(|flow| says(it, &flow.value))) {
        Some(V10) => {
            Codec { flow_format: FlowEncoding::Nxm, flow_mod_table_id: true, ..Codec::new(V10) }
        }
        later => Codec::new(later.unwrap_or(V15)),
    }
}

fn as_received(codec: &Codec, flow: &FlowMod) -> Result<FlowMod, Error> {
    let mut message = Vec::new();
    flow.check_version(codec.version)?;
    codec.encode_change(Xid::default(), &Change::Flow(flow.clone()), &mut message)?;
    match codec.decode_request(&message)? {
        (_, Request::Change(Change::Flow(flow))) => Ok(flow),
        (_, other) => unreachable!("a flow mod was decoded as {other}"),
    }
}
