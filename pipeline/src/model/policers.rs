//! The token buckets of an interface.

use std::sync::Arc;

use vswitch_dataplane::Meter;
use vswitch_packet::Time;

use crate::{PolicerSpec, QosSpec};

#[derive(Clone, Debug, Default)]
pub struct Policers {
    pub input: Vec<Arc<Meter>>,
    pub output: Vec<Arc<Meter>>,
}

impl Policers {
    pub(super) fn new(spec: &QosSpec, now: Time) -> Self {
        let policer = |it: &PolicerSpec| Arc::new(Meter::new(0, it.unit, [it.band], now));
        let all = |specs: &[PolicerSpec]| specs.iter().map(policer).collect();
        Self { input: all(&spec.input_limits), output: all(&spec.output_limits) }
    }
}
