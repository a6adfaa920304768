//! `check`.

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use vswitch_config::RunDir;
use vswitch_ovsdb::ClientError;
use vswitch_report::{Finding, Severity, command};

use super::ask;
use crate::output::{ACCENT, BAD, FAINT, GOOD, paint, plain, print_json};
use crate::{apply, daemon};

/// A probe must get an answer, also of a switch that hangs.
const DEFAULT_TIMEOUT: u32 = 10;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The least finding that makes the exit status 1
    #[arg(long, value_name = "SEVERITY", default_value = "error", ignore_case = true)]
    #[arg(value_parser = ["error", "warning"])]
    fail_on: String,
    #[arg(from_global)]
    json: bool,
    #[arg(from_global)]
    timeout: Option<u32>,
}

pub fn run(options: &Options, rundir: &RunDir, out: &mut impl Write) -> Result<ExitCode> {
    let mut findings = fetch(options, rundir).unwrap_or_else(|error| {
        let remedy = "See `systemctl status vswitch` and `journalctl -u vswitch`.";
        vec![Finding::new(Severity::Error, "vswitchd", format!("{error:#}"), remedy)]
    });
    findings.extend(apply::finding(rundir));
    findings.sort();
    let is_strict = options.fail_on.eq_ignore_ascii_case("warning");
    let worst_allowed = if is_strict { Severity::Note } else { Severity::Warning };
    let is_well = findings.iter().all(|finding| finding.severity >= worst_allowed);
    let printed = if options.json { print_json(&findings, out) } else { print(&findings, out) };
    // A reader that has gone must not turn a failure into a success.
    if is_well { printed.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::FAILURE) }
}

fn fetch(options: &Options, rundir: &RunDir) -> Result<Vec<Finding>> {
    let mut daemon = daemon::control(rundir)?;
    let seconds = Some(options.timeout.unwrap_or(DEFAULT_TIMEOUT)).filter(|&it| it > 0);
    daemon.set_deadline(seconds.map(|it| Instant::now() + Duration::from_secs(it.into())));
    ask(&mut daemon, command::CHECK, None).or_else(|error| match error.downcast_ref() {
        Some(ClientError::Refused(_)) => {
            let problem = "the running switch is Open vSwitch, or an older vswitch";
            let remedy = "See `vswitchctl migrate --dry-run`, or run `systemctl reload vswitch`.";
            Ok(vec![Finding::new(Severity::Error, "vswitchd", problem, remedy)])
        }
        _ => Err(error),
    })
}

fn print(findings: &[Finding], out: &mut impl Write) -> Result<()> {
    if findings.is_empty() {
        writeln!(out, "{}", paint(GOOD, "No problems found."))?;
    }
    for Finding { severity, subject, problem, remedy } in findings {
        let label = match severity {
            Severity::Error => paint(BAD, "error"),
            Severity::Warning => paint(ACCENT, "warning"),
            Severity::Note => paint(FAINT, "note"),
        };
        writeln!(out, "{label}: {}: {}\n  {}", plain(subject), plain(problem), plain(remedy))?;
    }
    Ok(())
}
