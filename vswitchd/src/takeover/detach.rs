//! Taking over in the background, for a service manager that waits for its reload command to end.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, ExitCode, Stdio};

const FLAG: &str = "--detach";

/// Runs this program again without the flag, and returns once that has taken over or failed.
pub fn detach() -> io::Result<ExitCode> {
    let arguments = std::env::args_os().skip(1).filter(|it| it != FLAG);
    let mut command = Command::new(std::env::current_exe()?);
    let mut successor =
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut line = String::new();
    BufReader::new(successor.stdout.take().expect("it is piped")).read_line(&mut line)?;
    if line.is_empty() {
        return successor.wait().map(|_| ExitCode::FAILURE);
    }
    io::stdout().write_all(line.as_bytes()).map(|()| ExitCode::SUCCESS)
}

/// The only line that the daemon writes to its standard output.
pub fn announce() {
    let _ = writeln!(io::stdout(), "vswitchd {} has taken over", std::process::id());
}
