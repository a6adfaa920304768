//! The flows of `--config`. A port, a group or a meter that they need may come later.

use tracing::{error, info};
use vswitch_config::BridgeFlows;
use vswitch_ofproto::Switch;
use vswitch_ofproto::history::Author;

/// Those that the switch has refused.
#[derive(Default)]
pub struct FileFlows(Vec<Refused>);

pub struct Refused {
    pub flows: BridgeFlows,
    pub cause: String,
    /// Whether the bridge goes on with flows from before, which are not replaced behind its back later.
    pub has_others: bool,
}

impl FileFlows {
    pub fn load(&mut self, flows: &BridgeFlows, switch: &Switch) {
        if let Err(cause) = load(flows, switch) {
            error!("cannot load the flows of {:?}: {cause}", flows.bridge);
            let has_others = switch.has_flows(&flows.bridge);
            self.0.push(Refused { flows: flows.clone(), cause, has_others });
        }
    }

    /// Gives up on a bridge that somebody else has given flows.
    pub fn retry(&mut self, switch: &Switch) {
        self.0.retain_mut(|Refused { flows, cause, has_others }| {
            if *has_others || switch.has_flows(&flows.bridge) {
                return *has_others;
            }
            let outcome =
                load(flows, switch).map(|()| info!("loaded the flows of {:?}", flows.bridge));
            outcome.map_err(|why| *cause = why).is_err()
        });
    }

    pub fn refused(&self) -> &[Refused] {
        &self.0
    }
}

fn load(own: &BridgeFlows, switch: &Switch) -> Result<(), String> {
    let flows = own.parse(&switch.names(&own.bridge)).map_err(|error| error.to_string())?;
    let path = own.path.display();
    let replaced =
        switch.replace_flows(&own.bridge, Author(format!("vswitchd --config {path}")), &flows);
    replaced.map_err(|error| format!("{path}:{}: {}", error.line, error.value))
}
