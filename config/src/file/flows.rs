//! The flows that a file gives a bridge. They are no rows, so they are loaded after the transaction.

use std::path::{Path, PathBuf};

use vswitch_openflow::message::FlowMod;
use vswitch_openflow::message::text::{self, Numbered};
use vswitch_openflow::{Names, OfPort};

use super::FileError;
use super::syntax::{self, Name};

#[derive(Clone, Debug)]
pub struct BridgeFlows {
    pub bridge: String,
    pub path: PathBuf,
    /// After as many empty lines as it takes to number its lines as the file does.
    pub text: String,
    /// The interfaces that the flows may name, which are those that the file gives the bridge.
    pub interfaces: Vec<String>,
}

impl BridgeFlows {
    /// `source` is the whole file.
    pub(super) fn check(
        (path, source): (&Path, &str),
        (name, bridge): (&Name, &syntax::Bridge),
        flows: &Name,
    ) -> Result<Self, FileError> {
        let (before, literal) = source.split_at(flows.span().start);
        let opens_with_break = literal.trim_start_matches(['"', '\'']).starts_with(['\r', '\n']);
        let padding = "\n".repeat(before.matches('\n').count() + usize::from(opens_with_break));
        let members = bridge.port.iter().flat_map(|(port, settings)| {
            settings.bond.as_deref().unwrap_or(std::slice::from_ref(port))
        });
        let own = Self {
            bridge: name.to_string(),
            path: path.to_owned(),
            text: padding + flows.get_ref(),
            interfaces: members.filter(|&it| it != name).map(Name::to_string).collect(),
        };
        own.parse(&own.names(|_| None)).map(|_| own)
    }

    /// The interfaces for which `number` knows none get made-up ones, counting down from the highest.
    pub fn names(&self, number: impl Fn(&str) -> Option<u16>) -> Names {
        let mut names = Names::default();
        names.add_port(OfPort::LOCAL, &self.bridge);
        for (name, spare) in self.interfaces.iter().zip((1..0xff00).rev()) {
            names.add_port(OfPort::from_u16(number(name).unwrap_or(spare)), name);
        }
        names
    }

    pub fn parse(&self, names: &Names) -> Result<Vec<Numbered<FlowMod>>, FileError> {
        let flows = text::parse_file(&self.text, |line| text::parse_addition(line, names));
        flows.map_err(|text::FileError { line, column, message }| FileError::Invalid {
            path: self.path.clone(),
            line,
            column,
            message,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        text::parse_file(&self.text, |_| Ok(())).is_ok_and(|lines| lines.is_empty())
    }
}
