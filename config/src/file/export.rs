//! Writing the file that describes a database.
//!
//! The database can hold more than a file can say. Each section is therefore put to the file's own
//! parser, and what that refuses is left out and reported, so that the result always loads.

use std::collections::HashSet;
use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use vswitch_ovsdb::Database;

use super::outline::{Entry, ExternalIds, Section, outline};
use super::plan::Writes;
use crate::DATABASE;

/// Keys without which a port still carries the same traffic. A port with any other key
/// that the file cannot express is left out whole.
const OPTIONAL_KEYS: [&str; 4] = ["ofport", "mtu", "mac", "bond_primary"];

/// A database as a configuration file. It prints as TOML, and serialises as the same tree.
#[derive(Debug, Default)]
pub struct Export {
    sections: Vec<Section>,
    omissions: Vec<String>,
}

impl Export {
    pub fn of(db: &Database) -> Self {
        let sections = crate::root(db)
            .map(|root| outline(db, &Writes::new(), root.uuid(), ExternalIds::FromFile));
        let mut exporter = Exporter::default();
        sections.into_iter().flatten().for_each(|section| exporter.add(section));
        exporter.export
    }

    /// A sentence for each thing in the database that the file cannot say.
    pub fn omissions(&self) -> &[String] {
        &self.omissions
    }
}

#[derive(Default)]
struct Exporter {
    export: Export,
    names: HashSet<String>,
    /// The headings of the current bridge's ports, to which its mirrors refer.
    ports: String,
    ofports: HashSet<Value>,
    /// The path of the last section that was left out, which takes those within it along.
    omitted: Option<Vec<String>>,
}

impl Exporter {
    fn add(&mut self, mut section: Section) {
        if self.omitted.as_ref().is_some_and(|outer| {
            section.path.len() > outer.len() && section.path.starts_with(outer)
        }) {
            return;
        }
        let name = section.name();
        if section.table == "Bridge" {
            (self.ports, self.ofports) = Default::default();
        }
        if let Err(why) = self.trim(&mut section) {
            self.omitted = Some(section.path);
            return self.omit(format!("[{name}]: {why}"));
        }
        if !section.unexpressed.is_empty() {
            let settings =
                Vec::from_iter(section.unexpressed.iter().map(String::as_str)).join(", ");
            self.omit(format!("{settings} in [{name}]: the file has no such key"));
        }
        if section.table == "Port" {
            self.ports += &format!("[{name}]\n");
            let ofport = section.entries.iter().find(|entry| entry.key == "ofport");
            self.ofports.extend(ofport.map(|entry| entry.value.clone()));
        }
        self.names.insert(name);
        if section.table != DATABASE || !section.entries.is_empty() {
            self.export.sections.push(section);
        }
    }

    /// Drops the entries that a file cannot have, and fails if the section needs one of them.
    fn trim(&mut self, section: &mut Section) -> Result<(), String> {
        if self.check(section).is_ok() {
            return Ok(());
        }
        let is_optional = |entry: &mut Entry| match section.table {
            DATABASE | "Bridge" => true,
            _ => OPTIONAL_KEYS.contains(&entry.key),
        };
        let details: Vec<_> = section.entries.extract_if(.., is_optional).collect();
        self.check(section)?;
        for entry @ Entry { key, .. } in details {
            section.entries.push(entry);
            if let Err(why) = self.check(section) {
                section.entries.pop();
                self.omit(format!("{key} in [{}]: {why}", section.name()));
            }
        }
        Ok(())
    }

    fn check(&self, section: &Section) -> Result<(), String> {
        for Entry { key, value } in &section.entries {
            match *key {
                _ if section.mixed.contains(key) => {
                    let rows =
                        if section.table == "Port" { "the bond's members" } else { "the targets" };
                    return Err(format!("{rows} differ in {key}"));
                }
                "bond" if value.get(1).is_none() => {
                    return Err(format!("its interface has another name, {}", value[0]));
                }
                "ofport" if self.ofports.contains(value) => {
                    return Err(format!("another port asks for {value}"));
                }
                _ => {}
            }
        }
        if self.names.contains(&section.name()) {
            return Err("another has the same name".to_owned());
        }
        let context = match section.table {
            "Mirror" => self.ports.clone(),
            "Queue" => self
                .export
                .sections
                .iter()
                .rfind(|it| it.table == "QoS")
                .map(Section::to_string)
                .unwrap_or_default(),
            _ => String::new(),
        };
        super::check(&format!("{context}{section}")).map(drop).map_err(|fault| fault.message)
    }

    fn omit(&mut self, what: String) {
        // The text is exported as a TOML comment, which a line break would end.
        self.export
            .omissions
            .push(format!("left out {what}").replace(char::is_control, "\u{fffd}"));
    }
}

impl fmt::Display for Export {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let comments = self.omissions.iter().map(|it| format!("# {it}\n")).collect::<String>();
        let comments = Some(comments).filter(|comments| !comments.is_empty());
        let blocks = comments.into_iter().chain(self.sections.iter().map(Section::to_string));
        // A file of only comments would be refused.
        let blocks = blocks.chain(self.sections.is_empty().then(|| "[switch]\n".to_owned()));
        out.write_str(&blocks.collect::<Vec<_>>().join("\n"))
    }
}

impl Serialize for Export {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tree = json!({});
        for Section { path, entries, .. } in &self.sections {
            let table = path.iter().fold(&mut tree, |table, name| &mut table[name]);
            *table = Value::from_iter(entries.iter().map(|it| (it.key, it.value.clone())));
        }
        tree.serialize(serializer)
    }
}
