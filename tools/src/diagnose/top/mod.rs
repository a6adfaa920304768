//! `top`.
//!
//! Samples, keys and signals each come from a thread of their own. So the view can be left, and the
//! terminal restored, even while the daemon does not answer.

mod rates;
mod view;

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{iter, thread};

use anyhow::{Context, Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};
use vswitch_config::RunDir;
use vswitch_ovsdb::Client;
use vswitch_report::{Measurement, command};

use self::rates::Rates;
use self::view::View;
use super::{ask, stop_on_request};
use crate::daemon;
use crate::output::print_json;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The time over which rates are measured
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = parse_interval)]
    interval: Duration,
    #[arg(from_global)]
    timeout: Option<u32>,
    #[arg(from_global)]
    pub(super) json: bool,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.1 to 3600")
}

enum Event {
    Measured(Result<Box<Rates>>),
    Terminal(event::Event),
    Stop,
}

pub fn run(options: &Options, rundir: &RunDir, out: &mut impl Write) -> Result<()> {
    ensure!(
        options.json || io::stdout().is_terminal(),
        "top needs a terminal; with --json it prints one measurement"
    );
    let mut measure = rate_sampler(daemon::control(rundir)?, options.interval);
    if options.json {
        return print_json(&measure()?, out);
    }
    let (sender, events) = mpsc::channel();
    stop_on_request(&sender, options.timeout, || Event::Stop)?;
    let keys = sender.clone();
    thread::spawn(move || while sender.send(Event::Measured(measure().map(Box::new))).is_ok() {});

    let mut terminal = ratatui::try_init().context("cannot take over the terminal")?;
    thread::spawn(move || {
        let input = iter::from_fn(|| event::read().ok()).map(Event::Terminal);
        input.chain([Event::Stop]).try_for_each(|event| keys.send(event))
    });
    let result = watch(&mut terminal, &events);
    drop(terminal);
    result.and(ratatui::try_restore().map_err(Into::into))
}

/// Each call of the result waits for `interval`, and gives the rates since the call before.
fn rate_sampler(mut daemon: Client, interval: Duration) -> impl FnMut() -> Result<Rates> {
    let mut latest: Option<Measurement> = None;
    move || {
        let mut sample = || ask(&mut daemon, command::SAMPLE, None).context("lost the switch");
        let earlier = latest.take().map_or_else(&mut sample, Ok)?;
        thread::sleep(interval);
        Ok(Rates::between(&earlier, latest.insert(sample()?)))
    }
}

fn watch(terminal: &mut DefaultTerminal, events: &Receiver<Event>) -> Result<()> {
    let mut view = View::default();
    loop {
        terminal.draw(|frame| view.draw(frame))?;
        match events.recv()? {
            Event::Measured(rates) => view.update(*rates?),
            Event::Terminal(event::Event::Key(key)) => match key.code {
                KeyCode::Char('q' | 'Q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                KeyCode::Char(' ') => view.toggle_pause(),
                KeyCode::Tab => view.focus_next(),
                _ => {}
            },
            Event::Terminal(_) => {}
            Event::Stop => return Ok(()),
        }
    }
}
