use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match vswitchd::run_with(vswitchd::CommandLine::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("vswitchd: {error:#}");
            ExitCode::FAILURE
        }
    }
}
