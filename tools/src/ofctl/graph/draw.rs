//! A graph in DOT and in Mermaid. What has carried no packet is grey.

use std::io::{self, Write};

use super::{Edge, Graph, Jump, Load, Node, Place};

const BUSY_LINE: &str = "#1f5fa8";
const BUSY_FILL: &str = "#dcebfa";
const IDLE_LINE: &str = "#a0a0a0";
const IDLE_FILL: &str = "#f4f4f4";
/// The width of the busiest edge, against 1 for an idle one.
const MAX_WIDTH: f64 = 6.0;

pub(super) fn dot(graph: &Graph, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "digraph pipeline {{")?;
    writeln!(out, r#"  node [fontname="sans-serif", fontsize=11, style="filled,rounded"];"#)?;
    writeln!(out, r#"  edge [fontname="sans-serif", fontsize=9];"#)?;
    for node @ Node { id, load, .. } in &graph.nodes {
        let label = label(node).map(|line| escape_dot(&line)).join("\\n");
        let shape = if matches!(id, Place::Table(_)) { "box" } else { "ellipse" };
        let (line, fill) = colours(load);
        writeln!(
            out,
            r#"  {id} [label="{label}", shape={shape}, color="{line}", fillcolor="{fill}"];"#
        )?;
    }
    for (edge @ Edge { from, to, by, load }, width) in with_widths(graph) {
        let (label, colour) = (caption(edge), colours(load).0);
        let style = if *by == Jump::Ct { "dashed" } else { "solid" };
        // A heavy edge is drawn short and straight.
        let weight = (width * width).round();
        write!(out, r#"  {from} -> {to} [label=" {label}", style={style}, penwidth={width:.1}, "#)?;
        writeln!(out, r#"weight={weight}, color="{colour}", fontcolor="{colour}"];"#)?;
    }
    writeln!(out, "}}")
}

pub(super) fn mermaid(graph: &Graph, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "flowchart TD")?;
    for node @ Node { id, load, .. } in &graph.nodes {
        let label = label(node).map(|line| escape_mermaid(&line)).join("<br>");
        match id {
            Place::Table(_) => writeln!(out, r#"  {id}["{label}"]"#)?,
            Place::Group(_) => writeln!(out, r#"  {id}(["{label}"])"#)?,
        }
        let (line, fill) = colours(load);
        writeln!(out, "  style {id} stroke:{line},fill:{fill},color:black")?;
    }
    for (index, (edge @ Edge { from, to, by, load }, width)) in with_widths(graph).enumerate() {
        let arrow = if *by == Jump::Ct { "-.->" } else { "-->" };
        writeln!(out, r#"  {from} {arrow}|"{}"| {to}"#, caption(edge))?;
        writeln!(out, "  linkStyle {index} stroke:{},stroke-width:{width:.1}px", colours(load).0)?;
    }
    Ok(())
}

/// Graphviz reads escapes and HTML entities in a label.
fn escape_dot(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
}

/// Mermaid reads HTML, Markdown and more in a label, so all doubtful characters go by number.
fn escape_mermaid(text: &str) -> String {
    let escape = |letter: char| match letter.is_alphanumeric() || " ,.".contains(letter) {
        true => letter.to_string(),
        false => format!("#{};", u32::from(letter)),
    };
    text.chars().map(escape).collect()
}

fn label(Node { id, name, load }: &Node) -> [String; 2] {
    let (title, entry) = match id {
        Place::Table(table) => (format!("table {}", table.0), "flow"),
        Place::Group(group) => (format!("group {}", group.0), "bucket"),
    };
    let title = name.iter().fold(title, |title, name| format!("{title}, {name}"));
    [title, format!("{}, {}", count(load.entries as u64, entry), count(load.packets, "packet"))]
}

fn caption(Edge { by, load, .. }: &Edge) -> String {
    match load.packets {
        0 => by.name().to_owned(),
        packets => format!("{}, {}", by.name(), count(packets, "pkt")),
    }
}

/// Those of the outline and of the inside.
fn colours(load: &Load) -> (&'static str, &'static str) {
    if load.packets > 0 { (BUSY_LINE, BUSY_FILL) } else { (IDLE_LINE, IDLE_FILL) }
}

/// Widths go by the square root of the traffic, so that a lesser path still shows.
fn with_widths(graph: &Graph) -> impl Iterator<Item = (&Edge, f64)> {
    let most = graph.edges.iter().map(|edge| edge.load.packets).fold(1, u64::max) as f64;
    let width = move |packets: u64| 1.0 + (MAX_WIDTH - 1.0) * (packets as f64 / most).sqrt();
    graph.edges.iter().map(move |edge| (edge, width(edge.load.packets)))
}

fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", short(number), if number == 1 { "" } else { "s" })
}

fn short(number: u64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match units.into_iter().find(|&(unit, _)| number as f64 >= 10.0 * unit) {
        Some((unit, prefix)) => format!("{:.0}{prefix}", number as f64 / unit),
        None => number.to_string(),
    }
}
