//! Runs each `.scenario` file as a test. `tests/scenarios/README.md` describes the format.

mod capture;
mod checks;
mod diff;
mod files;
mod frame;
mod normalise;
mod parse;
mod replay;
mod session;

use std::process::ExitCode;
use std::{env, thread};

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};
use vswitch_tests::{can_run, workspace};

use crate::session::Subject;

fn main() -> Result<ExitCode> {
    let arguments = Arguments::from_args();
    let root = env::var_os("VSWITCH_SCENARIOS").unwrap_or_else(|| "tests/scenarios".into());
    let is_on = |name| env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0");
    let records = is_on("VSWITCH_RECORD");
    let subject = if records || is_on("VSWITCH_STOCK") { Subject::Stock } else { Subject::Ours };

    let mut trials = Vec::new();
    for (name, path) in files::find(&workspace().join(root))? {
        if let Subject::Ours = subject {
            let (name, path) = (format!("shortcut::{name}"), path.clone());
            let compare = move || replay::compare(&path, Subject::Modelled);
            trials.push(trial(name, Some(Subject::Modelled), compare));
        }
        trials.push(trial(name, Some(subject), move || {
            if records { replay::record(&path) } else { replay::compare(&path, subject) }
        }));
    }
    for (name, subject, check) in checks::ALL {
        trials.push(trial(format!("runner::{name}"), subject, check));
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

/// A test, which is skipped as by `require!` if it needs a switch that cannot run here.
fn trial(
    name: String,
    needs: Option<Subject>,
    test: impl FnOnce() -> Result<()> + Send + 'static,
) -> Trial {
    // A skip or a panic is reported under the name of its thread.
    let thread = thread::Builder::new().name(name.clone());
    let run = move || if needs.is_none_or(|it| can_run(it.tools())) { test() } else { Ok(()) };
    Trial::test(name, move || {
        let outcome = thread.spawn(run)?.join().map_err(|_| "panicked, as shown above")?;
        outcome.map_err(|error| format!("{error:#}").into())
    })
}
