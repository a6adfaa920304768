//! Recording one pass of translation as the steps of a trace.

use vswitch_openflow::Action;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::translate::{Note, Scene};
use vswitch_report::trace::{Event, Step};
use vswitch_tables::pattern::Flow;

use crate::text::describe::{Namer, changes, table};

/// How deep each level of nesting is shown.
#[derive(Default)]
pub(super) struct Depths(Vec<usize>);

impl Depths {
    pub fn of(&mut self, nesting: u32, note: &Note) -> usize {
        let (depths, nesting) = (&mut self.0, nesting as usize);
        let outer = depths.get(..nesting).unwrap_or(depths).last().copied().unwrap_or(0);
        match note {
            Note::Bridge => *depths = vec![0; nesting + 1],
            Note::Lookup(.., is_last) => {
                depths.resize(nesting, outer);
                // A jump that ends its list goes on at the same depth, as a pipeline reads.
                depths.push(if *is_last || nesting == 0 { outer } else { outer + 1 });
            }
            Note::Fragment(_) => depths.resize(nesting + 1, outer),
            Note::Action(_) => depths.resize(nesting + 1, outer + 1),
            Note::Done | Note::Diverted(_) | Note::Remark(_) | Note::Tunnel(_) | Note::End => {}
        }
        depths.get(nesting).copied().unwrap_or(outer)
    }
}

#[derive(Default)]
pub(super) struct StepRecorder {
    pub steps: Vec<Step>,
    /// The step of each `ct` action, in order.
    pub ct_steps: Vec<usize>,
    /// The name of each tunnel port that hands the packet to the host, in order.
    pub tunnels: Vec<String>,
    depths: Depths,
    bridge: Option<BridgeId>,
    /// The flow before the latest step, if that is an action that only changes fields.
    before: Option<Flow>,
}

impl StepRecorder {
    /// For a pass that follows one in `bridge`, which need not be named again.
    pub fn after(bridge: Option<BridgeId>) -> Self {
        Self { bridge, ..Self::default() }
    }

    pub fn bridge(&self) -> Option<BridgeId> {
        self.bridge
    }

    pub fn record(&mut self, scene: Scene, note: Note, namer: &mut Namer) {
        let Scene { bridge, flow, nesting } = scene;
        let before = self.before.take();
        // A bridge that is entered by a patch port is shown within the flow that led there.
        if matches!(note, Note::Bridge) && nesting > 0 {
            return;
        }
        let depth = self.depths.of(nesting, &note);
        let event = match note {
            Note::Lookup(id, rule, _) => {
                let flow = rule.map(|rule| namer.flow(bridge, rule));
                Event::Lookup { table: table(bridge, id), flow }
            }
            Note::Action(action) => {
                let action = action.display(namer.names(bridge)).to_string();
                Event::Action { action, changes: Vec::new(), connection: None }
            }
            Note::Remark(text) => Event::Remark { text: text.to_string() },
            Note::Diverted(protocol) => Event::Remark { text: format!("taken by {protocol}") },
            Note::Tunnel(interface) => return self.tunnels.push(interface.spec.name.clone()),
            Note::Done => {
                if let Some((before, step)) = before.zip(self.steps.last_mut())
                    && let Event::Action { changes: recorded, .. } = &mut step.event
                {
                    *recorded = changes(&before, flow, &bridge.tables.flows.tlv);
                }
                return;
            }
            Note::Bridge | Note::Fragment(_) | Note::End => return,
        };
        if self.bridge.replace(bridge.id) != Some(bridge.id) {
            self.steps
                .push(Step { depth, event: Event::Bridge { name: bridge.spec.name.clone() } });
        }
        match note {
            Note::Action(Action::Ct(_)) => self.ct_steps.push(self.steps.len()),
            Note::Action(_) => self.before = Some(*flow),
            _ => {}
        }
        self.steps.push(Step { depth, event });
    }
}
