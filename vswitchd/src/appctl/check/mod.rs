//! `vswitchctl check`: what is wrong with this host, and what to do about it.

mod limits;
mod mtu;
mod ports;

use vswitch_config::{ControllerType, DATABASE, FailMode};
use vswitch_ofproto::inspect;
use vswitch_ovsdb::{Database, Row};
use vswitch_report::Severity::{Error, Note, Warning};
use vswitch_report::{Finding, Remark};

use super::Context;

pub fn findings(context: &Context) -> Vec<Finding> {
    let config = &context.reconciler.wanted().config;
    let mut all = limits::findings(&inspect::overview(context.switch), config);
    all.extend(context.reconciler.remarks().into_iter().filter(Remark::is_warning).map(ignored));
    all.extend(of_daemon(context));
    all.extend(context.reconciler.file_flows.refused().iter().map(|it| {
        let (subject, problem) = (
            format!("bridge {}", it.flows.bridge),
            format!("it lacks the flows of --config: {}", it.cause),
        );
        let remedy =
            "Add what the flow needs, or correct the file. Then run: systemctl reload vswitch";
        Finding::new(if it.has_others { Warning } else { Error }, subject, problem, remedy)
    }));
    let server = context.database.read();
    let db = server.database();
    all.extend(ports::findings(db));
    all.extend(mtu::findings(config, db, context.host));
    all.extend(config.bridges.iter().flat_map(|bridge| of_controllers(bridge, db)));
    all.extend(db.rows("Manager").filter_map(of_manager));
    all.sort();
    all.dedup();
    all
}

fn ignored(Remark { table, name, text, .. }: Remark) -> Finding {
    let subject = match table.as_str() {
        DATABASE => "switch".to_owned(),
        _ => format!("{} {name}", table.to_lowercase()),
    };
    Finding::new(
        Warning,
        subject,
        text,
        "The setting has no effect. Correct its spelling, or take it away with `vswitchctl remove` or `clear`.",
    )
}

fn of_daemon(context: &Context) -> impl Iterator<Item = Finding> {
    let checks = [
        (
            context.reconciler.wanted().config.flow_restore_wait,
            Error,
            "flow-restore-wait is set, so new flows are not in effect and no controller is called",
            "Once the flows are loaded: vswitchctl remove Open_vSwitch . other_config flow-restore-wait",
        ),
        (
            context.switch.journal_use().is_none(),
            Warning,
            "there is no journal, so a crash would lose the flows",
            "Make room in the run directory. The log has the cause.",
        ),
        (
            context.reconciler.conntrack_sync().has_failed(),
            Note,
            "the kernel's connection table cannot be used, so `conntrack -D` does not reach the switch",
            "Load the module nf_conntrack_netlink and reload the switch. The log has the cause.",
        ),
    ];
    let failed = checks.into_iter().filter(|check| check.0);
    failed.map(|(_, severity, problem, remedy)| Finding::new(severity, "switch", problem, remedy))
}

fn is_connected(row: &Row) -> bool {
    row.get("is_connected").as_bool() == Some(true)
}

/// `None` while all is well. One that listens needs no peer.
fn connection_fault(row: &Row) -> Option<&str> {
    let (listens, error) =
        (row.get("target").as_str()?.starts_with('p'), row.get("status").get("last_error"));
    error.or((!listens).then_some("no answer yet")).filter(|_| !is_connected(row))
}

fn of_controllers(bridge: &vswitch_config::Bridge, db: &Database) -> Vec<Finding> {
    let rows =
        bridge.controllers.iter().filter_map(|it| Some((it, db.row("Controller", it.uuid)?)));
    let is_alone =
        !rows.clone().any(|(it, row)| it.kind == ControllerType::Primary && is_connected(row));
    let finding = |(controller, row): (&vswitch_config::Controller, _)| {
        let mut problem =
            format!("controller {} is down ({})", controller.target, connection_fault(row)?);
        let is_needed = is_alone && controller.kind == ControllerType::Primary;
        if is_needed {
            problem += match bridge.fail_mode {
                FailMode::Secure => ", so the bridge goes on with the flows that it has",
                FailMode::Standalone => ", so the bridge falls back to being a learning switch",
            };
        }
        let remedy =
            "Start the controller, or correct its target with `vswitchctl set-controller`.";
        let (severity, subject) =
            (if is_needed { Error } else { Warning }, format!("bridge {}", bridge.name));
        Some(Finding::new(severity, subject, problem, remedy))
    };
    rows.filter_map(finding).collect()
}

fn of_manager(row: &Row) -> Option<Finding> {
    let (subject, fault) =
        (format!("manager {}", row.get("target").as_str()?), connection_fault(row)?);
    let remedy = "Start the manager, or correct its target with `vswitchctl set-manager`.";
    Some(Finding::new(Warning, subject, format!("it is down ({fault})"), remedy))
}
