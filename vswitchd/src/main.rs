use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    vswitchd::run(vswitchd::Options::parse())
}
