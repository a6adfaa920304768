//! `capture`.
//!
//! The daemon makes the pcapng. To stop, we close our direction of the socket and copy on until the
//! daemon has written its last block, so the file is whole and says how much was lost.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::{ValueEnum, ValueHint, value_parser};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pcap_file::pcapng::blocks::interface_statistics::InterfaceStatisticsOption as Statistic;
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::pcapng::{Block, PcapNgReader};
use serde::Deserialize;
use vswitch_config::RunDir;
use vswitch_ovsdb::jsonrpc::Message;
use vswitch_report::{CaptureRequest, Direction, command};

use super::stop_on_request;
use crate::daemon;
use crate::output::{plain, print_diagnostic};

/// As in tcpdump: more than any frame has.
const WHOLE_FRAME: u32 = 262_144;
/// How long the last frames may take to be written, once we have been asked to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A port of any type, or a member of a bond
    port: String,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    write: Option<PathBuf>,
    /// Stop after this many frames
    #[arg(short, long, value_name = "FRAMES", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Keep only the start of each frame; 0 keeps all of it
    #[arg(short, long, value_name = "BYTES", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u32).range(..=i64::from(WHOLE_FRAME)))]
    snaplen: u32,
    /// Only the frames that the switch receives, or only those that it sends
    #[arg(short = 'Q', long, ignore_case = true)]
    direction: Option<DirectionOption>,
    #[arg(from_global)]
    timeout: Option<u32>,
    #[arg(from_global)]
    json: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum DirectionOption {
    In,
    Out,
}

pub fn run(options: Options, rundir: &RunDir, out: &mut impl Write) -> Result<()> {
    let Options { port, write, count, snaplen, direction, timeout, json } = options;
    ensure!(!json, "capture writes pcapng, not JSON; `tshark -r - -T json` converts it");
    let path = write.filter(|path| path.as_os_str() != "-");
    ensure!(
        path.is_some() || !io::stdout().is_terminal(),
        "pcapng is not for a terminal; name a file with -w, or add `| tcpdump -nr -`"
    );
    let direction = direction.map(|option| match option {
        DirectionOption::In => Direction::In,
        DirectionOption::Out => Direction::Out,
    });
    let snap_len = if snaplen == 0 { WHOLE_FRAME } else { snaplen };
    let request = CaptureRequest { port, direction, count, snap_len };

    let socket = daemon::control_socket(rundir)?;
    let stream = UnixStream::connect(&socket).map_err(|it| daemon::unreachable(&socket, it))?;
    stop_on_request(&drain_on_stop(stream.try_clone()?), timeout, || ())?;
    let feed = start(stream.try_clone()?, &request)?;
    // Only now, so that a wrong port does not cost the user an earlier capture.
    let mut file = path.as_deref().map(create).transpose()?;
    print_diagnostic(&format!("capturing on {}", plain(&request.port)));
    let Some((file, path)) = file.as_mut().zip(path) else {
        stop_when_output_closes(stream);
        return copy(feed, out);
    };
    copy(feed, file).with_context(|| format!("{} is incomplete", path.display()))
}

/// Only its owner may read a new file, since traffic holds secrets.
fn create(path: &Path) -> Result<File> {
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot write to {}", path.display()))
}

fn start(mut stream: UnixStream, request: &CaptureRequest) -> Result<impl Read + use<>> {
    #[derive(Deserialize)]
    struct Reply {
        error: Option<String>,
    }
    let (method, params) = (command::CAPTURE.into(), vec![serde_json::to_string(request)?.into()]);
    let mut bytes = Vec::new();
    Message::Request { id: 0.into(), method, params }.encode(&mut bytes);
    stream.write_all(&bytes).context("the switch closed the connection")?;
    // The parser reads no further than the reply, behind which the pcapng begins.
    let mut feed = BufReader::new(stream);
    let reply = Reply::deserialize(&mut serde_json::Deserializer::from_reader(&mut feed));
    match reply.context("the switch did not answer")?.error {
        Some(error) => bail!("{}", error.trim_end()),
        None => Ok(feed),
    }
}

/// The first message asks the daemon to finish. A second, or a long wait, ends the process.
fn drain_on_stop(stream: UnixStream) -> Sender<()> {
    let (stop, requests) = mpsc::channel();
    thread::spawn(move || {
        if requests.recv().is_ok() {
            let _ = stream.shutdown(Shutdown::Write);
            let _ = requests.recv_timeout(DRAIN_TIMEOUT);
            print_diagnostic("stopped before the last frames were written");
            process::exit(1);
        }
    });
    stop
}

/// On a quiet port, no write would ever tell us that the reader has gone.
fn stop_when_output_closes(stream: UnixStream) {
    thread::spawn(move || {
        let stdout = io::stdout();
        let closed = &mut [PollFd::new(stdout.as_fd(), PollFlags::empty())];
        while poll(closed, PollTimeout::NONE) == Err(Errno::EINTR) {}
        stream.shutdown(Shutdown::Write)
    });
}

fn copy(feed: impl Read, out: &mut impl Write) -> Result<()> {
    let mut failure = None;
    let summary = summarise(Tee { feed, out, failure: &mut failure });
    match (failure, summary) {
        (Some(error), _) => return Err(error.into()),
        (None, Some(summary)) => print_diagnostic(&summary),
        (None, None) => bail!("the switch stopped during the capture"),
    }
    Ok(())
}

/// Reads up to the statistics that end a capture.
fn summarise(feed: impl Read) -> Option<String> {
    let (mut reader, mut frames) = (PcapNgReader::new(feed).ok()?, 0u64);
    loop {
        match reader.next_block()?.ok()?.0 {
            Block::EnhancedPacket(_) => frames += 1,
            Block::InterfaceStatistics(statistics) => {
                let remarks = statistics.options.iter().map(|statistic| match statistic {
                    Statistic::IsbIfDrop(lost) => format!(", {lost} lost"),
                    Statistic::Common(CommonOption::Comment(why)) => format!("; {why}"),
                    _ => String::new(),
                });
                return Some(format!("{frames} captured{}", remarks.collect::<String>()));
            }
            _ => {}
        }
    }
}

/// Passes on at once whatever is read through it.
struct Tee<'a, R, W> {
    feed: R,
    out: &'a mut W,
    /// Why it could not, after which the feed seems to end.
    failure: &'a mut Option<io::Error>,
}

impl<R: Read, W: Write> Read for Tee<'_, R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.feed.read(buffer)?;
        *self.failure = self.out.write_all(&buffer[..len]).and_then(|()| self.out.flush()).err();
        Ok(if self.failure.is_some() { 0 } else { len })
    }
}
