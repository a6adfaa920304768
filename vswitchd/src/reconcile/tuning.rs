//! The keys of the root row's `other_config` that tune the daemon rather than describe the switch.

use std::time::Duration;

use vswitch_dataplane::ThreadConfig;
use vswitch_ovsdb::Database;

/// As in OVS, this is also the least.
const STATISTICS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Tuning {
    pub flow_limit: usize,
    pub statistics_interval: Duration,
}

impl Tuning {
    /// Takes the keys that it can use out of `unsupported`, the root row's reports.
    pub fn read(db: &Database, unsupported: &mut Vec<String>) -> Self {
        let mut number = |key: &str| {
            let text = vswitch_config::root(db)?.get("other_config").get(key)?;
            let setting = format!("other_config:{key}");
            unsupported.retain(|report| !report.starts_with(&format!("{setting} ")));
            let invalid = |_| unsupported.push(format!("{setting}={text:?} is not a number"));
            text.parse::<u32>().map_err(invalid).ok()
        };
        let flow_limit = number("flow-limit").map(|limit| limit as usize);
        let millis = number("stats-update-interval").unwrap_or_default();
        Self {
            flow_limit: flow_limit.unwrap_or(ThreadConfig::default().flow_limit),
            statistics_interval: Duration::from_millis(millis.into()).max(STATISTICS_INTERVAL),
        }
    }
}
