//! The lines of `show`, `dump-ports-desc` and `dump-ports`.

use std::fmt::{self, Display};

use bitflags::Flags;

use super::seconds;
use crate::message::{
    EthernetErrors, Features, FragmentHandling, Link, PortDesc, PortStats, SwitchConfig, Traffic,
};
use crate::text::Names;

const LINK_MODES: [&str; 16] = [
    "10MB-HD",
    "10MB-FD",
    "100MB-HD",
    "100MB-FD",
    "1GB-HD",
    "1GB-FD",
    "10GB-FD",
    "40GB-FD",
    "100GB-FD",
    "1TB-FD",
    "OTHER",
    "COPPER",
    "FIBER",
    "AUTO_NEG",
    "AUTO_PAUSE",
    "AUTO_PAUSE_ASYM",
];

/// OpenFlow 1.0's actions by number, in the order in which OVS lists them.
const ACTIONS: [(u32, &str); 12] = [
    (0, "output"),
    (11, "enqueue"),
    (1, "set_vlan_vid"),
    (2, "set_vlan_pcp"),
    (3, "strip_vlan"),
    (4, "mod_dl_src"),
    (5, "mod_dl_dst"),
    (6, "mod_nw_src"),
    (7, "mod_nw_dst"),
    (8, "mod_nw_tos"),
    (9, "mod_tp_src"),
    (10, "mod_tp_dst"),
];

/// The names of the flags that are set, or `0`.
fn flag_names(flags: &impl Flags) -> String {
    let names: Vec<_> = flags.iter_names().map(|(name, _)| name).collect();
    if names.is_empty() { "0".into() } else { names.join(" ") }
}

fn bit_names(bits: u32, names: impl IntoIterator<Item = (u32, &'static str)>) -> String {
    let set = names.into_iter().filter(|(bit, _)| bits >> bit & 1 != 0);
    set.map(|(_, name)| name).collect::<Vec<_>>().join(" ")
}

/// Whole lines, without the ports.
impl Display for Features {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "dpid:{:016x}", self.datapath_id)?;
        writeln!(out, "n_tables:{}, n_buffers:{}", self.tables, self.buffers)?;
        writeln!(out, "capabilities: {}", flag_names(&self.capabilities))?;
        if self.actions != 0 {
            writeln!(out, "actions: {}", bit_names(self.actions, ACTIONS))?;
        }
        Ok(())
    }
}

impl FragmentHandling {
    /// What follows `frags=`.
    pub fn name(self) -> &'static str {
        ["normal", "drop", "reassemble", "nx-match"][self as usize]
    }
}

impl Display for SwitchConfig {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "frags={}", self.fragments.name())?;
        if self.invalid_ttl_to_controller == Some(true) {
            out.write_str(" invalid_ttl_to_controller")?;
        }
        write!(out, " miss_send_len={}", self.miss_send_len)
    }
}

/// Whole lines. The name ends at its first character that is not printable ASCII.
impl Display for PortDesc {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.split(|letter| !(' '..='~').contains(&letter)).next().unwrap_or("");
        writeln!(out, " {}({name}): addr:{}", Names::default().show_port(self.port), self.mac)?;
        writeln!(out, "     config:     {}", flag_names(&self.config))?;
        writeln!(out, "     state:      {}", flag_names(&self.state))?;
        let Link { current, advertised, supported, peer, current_kbps, max_kbps } = self.link;
        let labels = ["current:", "advertised:", "supported:", "peer:"];
        for (label, modes) in labels.into_iter().zip([current, advertised, supported, peer]) {
            if !modes.is_empty() {
                writeln!(out, "     {label:12}{}", bit_names(modes.bits(), (0..).zip(LINK_MODES)))?;
            }
        }
        writeln!(out, "     speed: {} Mbps now, {} Mbps max", current_kbps / 1000, max_kbps / 1000)
    }
}

fn counter(count: Option<u64>) -> String {
    count.map_or("?".into(), |count| count.to_string())
}

impl Display for Traffic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counters = [self.packets, self.bytes, self.dropped, self.errors];
        let [packets, bytes, dropped, errors] = counters.map(counter);
        write!(out, "pkts={packets}, bytes={bytes}, drop={dropped}, errs={errors}")
    }
}

impl PortStats {
    /// Whole lines.
    pub fn display(&self, names: &Names) -> impl Display {
        fmt::from_fn(move |out| {
            let EthernetErrors { frame, overrun, crc, collisions } = self.ethernet;
            let [frame, overrun, crc, collisions] = [frame, overrun, crc, collisions].map(counter);
            let pad = if self.port.0 < 10 { " " } else { "" };
            write!(out, "  port {pad}{}: ", names.show_port(self.port))?;
            writeln!(out, "rx {}, frame={frame}, over={overrun}, crc={crc}", self.rx)?;
            writeln!(out, "           tx {}, coll={collisions}", self.tx)?;
            if let Some(duration) = self.duration {
                writeln!(out, "           duration={}", seconds(duration))?;
            }
            if !self.custom.is_empty() {
                writeln!(out, "           CUSTOM Statistics")?;
            }
            for row in self.custom.chunks(3) {
                write!(out, "{:21}", "")?;
                row.iter().try_for_each(|(name, count)| {
                    write!(out, " {}={count},", name.escape_debug())
                })?;
                writeln!(out)?;
            }
            Ok(())
        })
    }
}
