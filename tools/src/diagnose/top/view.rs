//! Drawing rates in a terminal of any size.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Row, Table};

use super::rates::{Port, Rates, Thread};
use crate::output::plain;

const GAP: u16 = 2;
/// The widest that a column of names may be, unless it is the last.
const MAX_NAME_WIDTH: usize = 24;
const PANELS: [fn(&Rates) -> Panel; 4] = [threads, ports, drops, flows];
/// The headings of the columns that hold words, and so are aligned to the left.
const TEXT_COLUMNS: [&str; 8] =
    ["THREAD", "PORT", "LINK", "BRIDGE", "DROPS AT", "REASON", "TABLE", "FLOW"];

#[derive(Default)]
pub struct View {
    rates: Option<Rates>,
    paused: bool,
    /// The panel that has the whole screen.
    focus: Option<usize>,
}

/// A table whose most important columns and rows come first.
struct Panel {
    headings: &'static [&'static str],
    /// Each with whether it shows trouble.
    rows: Vec<(Vec<String>, bool)>,
}

impl View {
    pub fn update(&mut self, rates: Rates) {
        if !self.paused {
            self.rates = Some(rates);
        }
    }

    pub fn toggle_pause(&mut self) {
        self.paused ^= true;
    }

    pub fn focus_next(&mut self) {
        self.focus = Some(self.focus.map_or(0, |index| index + 1)).filter(|&it| it < PANELS.len());
    }

    pub fn draw(&self, frame: &mut Frame) {
        let lines = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
        let [top, body, bottom] = Layout::vertical(lines).areas(frame.area());
        let pause = if self.paused { "resume (paused)" } else { "pause" };
        frame.render_widget(format!("q quit  tab zoom  space {pause}").dim(), bottom);
        let Some(rates) = &self.rates else { return frame.render_widget("Measuring...", top) };
        frame.render_widget(summary(rates, top.width.into()).bold(), top);

        let shown = self.focus.map_or(0..PANELS.len(), |index| index..index + 1);
        let mut panels: Vec<_> = PANELS[shown].iter().map(|make| make(rates)).collect();
        panels.retain(|panel| self.focus.is_some() || !panel.rows.is_empty());
        // A heading alone tells nothing. The summary stands in for the threads, so they go first.
        let fitting = usize::from(body.height / 2).max(1);
        if panels.len() > fitting {
            panels.remove(0);
            panels.truncate(fitting);
        }
        let wanted: Vec<_> = panels.iter().map(|panel| 1 + panel.rows.len()).collect();
        let is_roomy = usize::from(body.height) >= 4 * panels.len();
        let margin = u16::from(is_roomy);
        let room = usize::from(body.height - margin * panels.len() as u16);
        let mut y = body.y;
        for (panel, height) in panels.iter().zip(share(room, &wanted)) {
            panel.draw(frame, Rect { y: y + margin, height, ..body });
            y += margin + height;
        }
    }
}

/// Gives each panel a line in turn, so that a long panel cannot push out a short one.
fn share(room: usize, wanted: &[usize]) -> Vec<u16> {
    let mut heights = vec![0; wanted.len()];
    let turns = (0..room).flat_map(|line| (0..wanted.len()).filter(move |&it| line < wanted[it]));
    turns.take(room).for_each(|panel| heights[panel] += 1);
    heights
}

impl Panel {
    fn draw(&self, frame: &mut Frame, area: Rect) {
        let line = |(text, heading): (&str, &&str)| match TEXT_COLUMNS.contains(heading) {
            true => Line::from(text.to_owned()),
            false => Line::from(text.to_owned()).right_aligned(),
        };
        let room = usize::from(area.height).saturating_sub(1);
        let hidden =
            if self.rows.len() > room && room > 1 { self.rows.len() - room + 1 } else { 0 };
        let rows = &self.rows[..room.min(self.rows.len() - hidden)];
        let widths = self.widths(rows, area.width);
        let header = Row::new(self.headings.iter().copied().zip(self.headings).map(line));
        let rows = rows.iter().map(|(cells, trouble)| {
            let style = if *trouble { Style::new().red() } else { Style::new() };
            Row::new(cells.iter().map(String::as_str).zip(self.headings).map(line)).style(style)
        });
        let table = Table::new(rows, widths).header(header.reversed()).column_spacing(GAP);
        frame.render_widget(table, area);
        if hidden > 0 {
            let last = Rect { y: area.bottom() - 1, height: 1, ..area };
            frame.render_widget(format!("and {hidden} more").dim(), last);
        }
    }

    /// A column that does not fit is left out, with those behind it. Only words are cut short.
    fn widths(&self, rows: &[(Vec<String>, bool)], mut room: u16) -> Vec<u16> {
        let fit = |(column, heading): (usize, &&str)| {
            let cells = rows.iter().map(|(cells, _)| Line::from(&*cells[column]).width());
            let widest = cells.max().unwrap_or(0);
            let width = match (TEXT_COLUMNS.contains(heading), column + 1 == self.headings.len()) {
                (true, true) => room.into(),
                (true, false) => widest.min(MAX_NAME_WIDTH).min(room.into()),
                // Wide enough for any rate, so that columns do not jump.
                (false, _) => widest.max("999.9k".len()),
            };
            let width = u16::try_from(width.max(heading.len())).ok().filter(|&it| it <= room)?;
            room = room.saturating_sub(width + GAP);
            Some(width)
        };
        self.headings.iter().enumerate().map_while(fit).collect()
    }
}

/// As many of the figures as fit in `width`.
fn summary(rates: &Rates, width: usize) -> String {
    let total = |of: fn(&Thread) -> f64| rates.threads.iter().map(of).sum::<f64>();
    let (count, limit) = (rates.connections.count as f64, rates.connections.limit as f64);
    let hits =
        hit_rate(total(|it| it.cache_hits_per_second), total(|it| it.cache_misses_per_second));
    let polled = total(|it| it.packets_per_second);
    let carried = rates.shortcut.map(|it| it.rate.packets_per_second);
    let mut parts = vec![
        format!("packets {}/s", scaled(polled + carried.unwrap_or(0.0))),
        format!("drops {}/s", scaled(rates.drops.iter().map(|it| it.packets_per_second).sum())),
        format!("connections {} of {}", scaled(count), scaled(limit)),
        format!("cache hits {hits}"),
    ];
    if let Some(carried) = carried {
        parts.insert(2, format!("shortcut {}", hit_rate(carried, polled)));
    }
    while parts.join("   ").len() > width && parts.pop().is_some() {}
    parts.join("   ")
}

fn threads(rates: &Rates) -> Panel {
    let rows = rates.threads.iter().enumerate().map(|(index, thread)| {
        let cells = vec![
            thread.cpu.map_or(index.to_string(), |cpu| format!("{index} on CPU {cpu}")),
            format!("{:.0}%", 100.0 * thread.busy),
            scaled(thread.packets_per_second),
            hit_rate(thread.cache_hits_per_second, thread.cache_misses_per_second),
            scaled(thread.cache_misses_per_second),
            scaled(thread.cache_entries as f64),
            scaled(thread.cache_masks as f64),
            thread.queues.to_string(),
        ];
        (cells, thread.busy >= 0.9)
    });
    let headings = &["THREAD", "BUSY", "PKT/S", "HITS", "MISS/S", "ENTRIES", "MASKS", "QUEUES"];
    Panel { headings, rows: rows.collect() }
}

fn ports(rates: &Rates) -> Panel {
    let load = |port: &Port| port.received.packets_per_second + port.sent.packets_per_second;
    let mut ports: Vec<_> = rates.ports.iter().collect();
    ports.sort_by(|a, b| load(b).total_cmp(&load(a)));
    let rows = ports.into_iter().map(|Port { bridge, name, up, received, sent }| {
        let packets = [received, sent].map(|way| scaled(way.packets_per_second));
        let bits = [received, sent].map(|way| scaled(way.bits_per_second));
        let state = [if *up { "up" } else { "down" }.into(), plain(bridge)];
        ([&[plain(name)][..], &packets, &bits, &state].concat(), false)
    });
    let headings = &["PORT", "RX PKT/S", "TX PKT/S", "RX BIT/S", "TX BIT/S", "LINK", "BRIDGE"];
    Panel { headings, rows: rows.collect() }
}

fn drops(rates: &Rates) -> Panel {
    let mut drops: Vec<_> = rates.drops.iter().collect();
    drops.sort_by(|a, b| {
        b.packets_per_second.total_cmp(&a.packets_per_second).then(b.total.cmp(&a.total))
    });
    let rows = drops.into_iter().map(|it| {
        let rate = it.packets_per_second;
        (
            vec![plain(&it.port), plain(&it.reason), scaled(rate), scaled(it.total as f64)],
            rate > 0.0,
        )
    });
    Panel { headings: &["DROPS AT", "REASON", "PKT/S", "TOTAL"], rows: rows.collect() }
}

fn flows(rates: &Rates) -> Panel {
    let rows = rates.flows.iter().map(|busy| {
        let cells = vec![
            scaled(busy.rate.packets_per_second),
            scaled(busy.rate.bits_per_second),
            plain(&busy.place.bridge),
            busy.place.table.iter().map(plain).collect(),
            busy.place.flow.iter().map(plain).collect(),
        ];
        (cells, false)
    });
    Panel { headings: &["PKT/S", "BIT/S", "BRIDGE", "TABLE", "FLOW"], rows: rows.collect() }
}

fn hit_rate(hits: f64, misses: f64) -> String {
    match hits + misses {
        0.0 => "-".into(),
        // Rounded down, so that 100% means no miss.
        passes => format!("{:.1}%", (1000.0 * hits / passes).floor() / 10.0),
    }
}

/// With a decimal prefix, in at most six characters.
fn scaled(value: f64) -> String {
    let prefixes = [(1e12, 'T'), (1e9, 'G'), (1e6, 'M'), (1e3, 'k')];
    match prefixes.into_iter().find(|&(unit, _)| value.round() >= 0.99995 * unit) {
        Some((unit, prefix)) => format!("{:.1}{prefix}", value / unit),
        None => (value.round() as u64).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::super::rates::Rate;
    use super::*;

    fn screen(view: &View, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| view.draw(frame)).unwrap();
        terminal.backend().to_string()
    }

    fn view(names: impl Iterator<Item = String>) -> View {
        let port = |(index, name)| {
            let received = Rate { packets_per_second: 1e3 * index as f64, bits_per_second: 123e6 };
            Port { name, received, ..Port::default() }
        };
        let (threads, ports) = (vec![Thread::default()], names.enumerate().map(port).collect());
        View { rates: Some(Rates { threads, ports, ..Rates::default() }), ..View::default() }
    }

    #[test]
    fn any_size_is_drawn_and_no_figure_is_cut() {
        let view = view((0..50).map(|index| format!("port-{index}")));
        for (width, height) in (1..70).flat_map(|width| [0, 1, 3, 5, 9, 24].map(|it| (width, it))) {
            let screen = screen(&view, width, height);
            assert_eq!(screen.matches("123").count(), screen.matches("123.0M").count(), "{screen}");
        }
        assert!(screen(&view, 20, 4).contains("port-49"));
        let screen = screen(&view, 80, 12);
        assert!(screen.contains("THREAD") && screen.contains("and 46 more"), "{screen}");
        assert!(screen.contains("port-49") && !screen.contains("port-45"), "{screen}");
    }

    #[test]
    fn names_cannot_drive_the_terminal() {
        let screen = screen(&view(["\x1b[2J\n\u{9b}".to_owned()].into_iter()), 80, 24);
        assert!(screen.contains(r"\u{1b}[2J\n\u{9b}"), "{screen}");
    }

    #[test]
    fn figures_move_to_the_next_prefix_as_they_round() {
        let shown = [-0.0, 999.4, 999.6, 999_940.0, 999_960.0, 25e9].map(scaled);
        assert_eq!(shown, ["0", "999", "1.0k", "999.9k", "1.0M", "25.0G"]);
    }
}
