use std::process::{self, ExitCode};

use clap::Parser;

fn main() -> ExitCode {
    // A switch that has lost a task or a thread must not go on looking healthy.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));

    match vswitchd::run_with(vswitchd::CommandLine::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("vswitchd: {error:#}");
            ExitCode::FAILURE
        }
    }
}
