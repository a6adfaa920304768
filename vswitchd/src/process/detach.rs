//! Running in the background, for a script or a service manager that waits for its command to end.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, ExitCode, Stdio};

/// Runs this program again, and returns once that forwards or has failed.
pub fn detach() -> io::Result<ExitCode> {
    let arguments = std::env::args_os()
        .skip(1)
        .map(|it| if it == "--detach" { "--announce".into() } else { it });
    let mut command = Command::new(std::env::current_exe()?);
    let mut daemon = command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut line = String::new();
    BufReader::new(daemon.stdout.take().expect("it is piped")).read_line(&mut line)?;
    if line.is_empty() {
        return daemon.wait().map(|_| ExitCode::FAILURE);
    }
    io::stdout().write_all(line.as_bytes()).map(|()| ExitCode::SUCCESS)
}

/// The only line that the daemon writes to its standard output.
pub fn announce(has_taken_over: bool) {
    let news = if has_taken_over { "has taken over" } else { "has started" };
    let _ = writeln!(io::stdout(), "vswitchd {} {news}", std::process::id());
}
