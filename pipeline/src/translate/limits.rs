//! The bounds on what one pass may cost.

use vswitch_openflow::{Action, Value};

use super::{Context, Halt, Step, Translator};

/// How deeply groups, clones, patch ports and resubmits to the same or an earlier table may nest.
const MAX_DEPTH: u32 = 64;
/// How deeply anything may nest, which bounds the thread's stack.
const MAX_NESTING: u32 = 1024;
pub(super) const MAX_RESUBMITS: u32 = 4096;
/// How many actions and outputs one pass may take, which bounds its time and its cache entry.
const MAX_STEPS: u32 = 1 << 17;
/// Copying this much of the pipeline's state counts as a step.
const BYTES_PER_STEP: usize = 512;

/// In OVS's words, where it has the same limit.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub name: &'static str,
    pub detail: &'static str,
}

impl Limit {
    const DEPTH: Self =
        Self { name: "Recursion too deep", detail: "over max translation depth 64" };
    const NESTING: Self = Self { name: "Recursion too deep", detail: "over 1024 nested tables" };
    pub(super) const RESUBMITS: Self =
        Self { name: "Too many resubmits", detail: "over 4096 resubmit actions" };
    pub(super) const STACK: Self =
        Self { name: "Stack too deep", detail: "resubmits yielded over 64 kB of stack" };
    const STEPS: Self = Self { name: "Too many actions", detail: "over 131072 actions" };
}

impl<'a> Translator<'a, '_> {
    pub(super) fn step(&mut self) -> Step {
        self.steps += 1;
        if self.steps > MAX_STEPS { Err(Halt::Limit(Limit::STEPS)) } else { Ok(()) }
    }

    /// Copies the stack and the action set, at the cost of steps. The next one fails if that was
    /// too many.
    pub(super) fn copy_state(&mut self) -> (Vec<Value>, Vec<Action>) {
        self.count_work(size_of_val(&*self.stack) + size_of_val(&*self.action_set));
        (self.stack.clone(), self.action_set.clone())
    }

    pub(super) fn count_work(&mut self, bytes: usize) {
        self.steps += (bytes / BYTES_PER_STEP) as u32;
    }

    /// Runs `body` one level down in `context`, which counts as recursion if `deeper`.
    pub(super) fn nested(
        &mut self,
        context: Context<'a>,
        deeper: bool,
        body: impl FnOnce(&mut Self) -> Step,
    ) -> Step {
        if self.at.depth >= MAX_DEPTH {
            return Err(Halt::Limit(Limit::DEPTH));
        }
        if self.at.nesting >= MAX_NESTING {
            return Err(Halt::Limit(Limit::NESTING));
        }
        let (depth, nesting) = (self.at.depth + u32::from(deeper), self.at.nesting + 1);
        let outer = std::mem::replace(&mut self.at, Context { depth, nesting, ..context });
        let result = vswitch_dataplane::descend(|| body(self));
        self.at = outer;
        result
    }
}
