//! Fields, matches and actions, in text and on the wire.

mod errors;
mod hostile;
mod matches;
mod oracle;
mod pinned;
mod reference;
mod stored;
mod text;
mod values;

use vswitch_openflow::{Action, ErrorCode, Match, Names, Reader, Result, TableId, Version, action};

/// A match and actions, without the rest of a flow mod.
#[derive(Debug, PartialEq)]
struct Flow {
    pattern: Match,
    actions: Vec<Action>,
}

impl Flow {
    /// Reads `MATCH,actions=ACTIONS`, skipping a table and a priority.
    fn parse(line: &str) -> Self {
        let (pattern, actions) = line.split_once("actions=").unwrap();
        let is_field = |item: &&str| !item.starts_with("table=") && !item.starts_with("priority=");
        let pattern = pattern.split(',').filter(is_field).collect::<Vec<_>>().join(",");
        let names = Names::default();
        let pattern = Match::parse(&pattern, &names).unwrap_or_else(|e| panic!("{line}: {e}"));
        let actions = action::parse(actions, &names).unwrap_or_else(|e| panic!("{line}: {e}"));
        Self { pattern, actions }
    }

    fn checked(mut self, version: Version) -> Result<Self> {
        action::check(&mut self.actions, &self.pattern, TableId(0), version).map(|()| self)
    }

    /// The match (bare NXM in OpenFlow 1.0) and the instructions.
    fn encode(&self, version: Version) -> (Vec<u8>, Vec<u8>) {
        let (mut pattern, mut actions) = (Vec::new(), Vec::new());
        match version {
            Version::V10 => self.pattern.encode_nxm(&mut pattern),
            Version::V11 => self.pattern.encode_of11(&mut pattern),
            _ => self.pattern.encode_oxm(version, &mut pattern),
        }
        action::encode_instructions(&self.actions, version, &mut actions);
        (pattern, actions)
    }

    fn decode(pattern: &[u8], actions: &[u8], version: Version) -> Result<Self> {
        let pattern = match version {
            Version::V10 => Match::decode_nxm(pattern)?,
            Version::V11 => {
                Match::decode_of11(&mut Reader::new(pattern, ErrorCode::OFPBRC_BAD_LEN))?
            }
            _ => Match::decode_oxm(&mut Reader::new(pattern, ErrorCode::OFPBRC_BAD_LEN))?,
        };
        Self { pattern, actions: action::decode_instructions(actions, version)? }.checked(version)
    }

    /// What a peer makes of the flow when it is sent in `version`.
    fn sent(&self, version: Version) -> Self {
        let (pattern, actions) = self.encode(version);
        Self::decode(&pattern, &actions, version).unwrap_or_else(|e| panic!("{}: {e}", self.text()))
    }

    fn text(&self) -> String {
        let names = Names::default();
        let actions = action::display(&self.actions, &names);
        format!("{} actions={actions}", self.pattern.display(&names)).trim_start().into()
    }
}

/// Hexadecimal digits, with blanks between groups.
fn bytes(digits: &str) -> Vec<u8> {
    hex::decode(digits.replace(' ', "")).unwrap()
}
