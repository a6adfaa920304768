use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match vswitchd::run(vswitchd::Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("vswitchd: {error:#}");
            ExitCode::FAILURE
        }
    }
}
