//! Flows and where they are.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::history::Origin;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Table {
    pub id: u8,
    pub name: Option<String>,
}

/// Its texts are in `ovs-ofctl`'s syntax, with the names of ports and tables.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Flow {
    pub priority: u16,
    #[serde(rename = "match")]
    pub matches: String,
    pub actions: String,
    /// In hexadecimal, since many readers of JSON round numbers of 64 bits.
    pub cookie: String,
    /// Who last added or modified it. `None` if that is not known.
    pub origin: Option<Origin>,
}

/// A place in a pipeline, as exactly as it is known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    pub bridge: String,
    pub table: Option<Table>,
    pub flow: Option<Flow>,
}

impl Flow {
    /// All of the flow but its actions.
    pub fn heading(&self) -> impl Display {
        fmt::from_fn(move |out| {
            if self.cookie != "0x0" {
                write!(out, "cookie={},", self.cookie)?;
            }
            let comma = if self.matches.is_empty() { "" } else { "," };
            write!(out, "priority={}{comma}{}", self.priority, self.matches)
        })
    }
}

impl Display for Flow {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{} actions={}", self.heading(), self.actions)
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.id)?;
        self.name.iter().try_for_each(|name| write!(out, " ({name})"))
    }
}

impl Display for Location {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "bridge {}", self.bridge)?;
        self.table.iter().try_for_each(|table| write!(out, ", table {table}"))?;
        self.flow.iter().try_for_each(|flow| write!(out, ": {flow}"))
    }
}
