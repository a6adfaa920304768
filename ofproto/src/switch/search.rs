//! Reading many rules, while changes go on.

use std::sync::Arc;

use vswitch_openflow::Error;
use vswitch_openflow::message::FlowFilter;
use vswitch_pipeline::BridgeId;
use vswitch_tables::rule::Rule;

use super::{Switch, Target};

impl Switch {
    /// The rules that `filter` selects at one moment, in the order of a dump.
    pub(crate) fn select(
        &self,
        bridge: BridgeId,
        target: Target,
        filter: &FlowFilter,
    ) -> Result<Vec<Arc<Rule>>, Error> {
        loop {
            let (id, mut search) = self.read(|state| {
                let (tables, mut filter) = (target.find(state, bridge)?, filter.clone());
                tables.flows.tlv.fit(&mut filter.matches)?;
                Ok::<_, Error>((tables.id, tables.flows.search(filter, tables.version)?))
            })?;
            let mut step = || {
                self.read(|state| {
                    Target::Tables(id).find(state, bridge).map(|it| search.step(&it.flows))
                })
            };
            // If other tables take the place of these, it starts again.
            if std::iter::repeat_with(&mut step).find(|more| *more != Ok(true)) == Some(Ok(false)) {
                return Ok(search.finish());
            }
        }
    }
}
