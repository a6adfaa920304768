//! Tables that are full, or nearly.

use vswitch_config::Config;
use vswitch_dataplane::ThreadConfig;
use vswitch_report::Severity::{Error, Warning};
use vswitch_report::{Finding, Overview, Severity, Usage};

const NEARLY_FULL_PERCENT: u64 = 90;

pub fn findings(overview: &Overview, config: &Config) -> Vec<Finding> {
    let mut all = Vec::new();
    // A table that makes room by itself is never an error.
    let mut weigh =
        |subject: &str, what: &str, Usage { count, limit }, if_full: Severity, remedy: &str| {
            if limit > 0 && count * 100 >= limit * NEARLY_FULL_PERCENT {
                let severity = if count >= limit { if_full } else { Warning };
                let problem = format!("it has {count} {what}, and room for {limit}");
                all.push(Finding::new(severity, subject, problem, remedy));
            }
        };
    let remedy = "Find the source with `vswitchctl dump-conntrack`, or raise the limit: ovs-appctl dpctl/ct-set";
    weigh("conntrack", "connections", overview.connections, Error, &format!("{remedy}-maxconns"));
    for &(zone, usage) in &overview.zones {
        weigh(
            &format!("conntrack zone {zone}"),
            "connections",
            usage,
            Error,
            &format!("{remedy}-limits"),
        );
    }
    for bridge in &overview.bridges {
        let (name, subject) = (&bridge.name, &format!("bridge {}", bridge.name));
        let raise =
            |key| format!("Raise the limit: vswitchctl set bridge {name} other_config:{key}=N");
        weigh(subject, "learned addresses", bridge.addresses, Warning, &raise("mac-table-size"));
        weigh(
            subject,
            "multicast groups",
            bridge.multicast_groups,
            Warning,
            &raise("mcast-snooping-table-size"),
        );
        for own in &bridge.tables {
            let usage = Usage { count: own.flows, limit: own.limit.unwrap_or(0) };
            let remedy = "Delete flows, or raise flow_limit in the table's Flow_Table row.";
            weigh(&format!("{subject}, table {}", own.table), "flows", usage, Error, remedy);
        }
    }
    let count = overview.threads.iter().map(|thread| thread.cache_entries).max().unwrap_or(0);
    let limit = config.flow_limit.unwrap_or(ThreadConfig::default().flow_limit) as u64;
    let remedy = "Raise the limit: vswitchctl set Open_vSwitch . other_config:flow-limit=N";
    weigh("megaflow cache", "entries", Usage { count, limit }, Warning, remedy);
    if let Some(shortcut) = overview.shortcut {
        let remedy = "Further flows take the slower way through the daemon. See `vswitchctl top` for their source.";
        weigh("shortcut", "flows", shortcut.flows, Warning, remedy);
    }
    all
}
