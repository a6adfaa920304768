//! Keeps the reference page true to the table of fields.

use std::{collections::HashSet, fs};

use vswitch_openflow::generate::{Generator, LACKING_IN_OVS};
use vswitch_openflow::{Field, Prerequisite, Version, action};

use crate::Flow;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/fields-and-actions.md");
const HEADING: &str = "| Field | Bits | Mask | Write | Needs | On the wire | Meaning |\n";

fn first_of_each_family() -> impl Iterator<Item = Field> {
    Field::all().filter(|field| field.index().unwrap_or(0) == 0)
}

fn row(field: Field) -> String {
    let quoted =
        |names: Vec<String>| names.iter().map(|n| format!("`{n}`")).collect::<Vec<_>>().join(", ");
    let last =
        Field::all().filter(|other| other.info().names == field.info().names).last().unwrap();
    let names = if last == field {
        quoted(field.names().collect())
    } else {
        format!("`{field}` to `{last}`")
    };
    let [mask, write] =
        [field.is_maskable(), field.is_writable()].map(|yes| if yes { "yes" } else { "" });
    let needs = Some(field.prerequisite()).filter(|&needs| needs != Prerequisite::None);
    let needs = needs.map_or("", Prerequisite::advice);
    let ids = quoted(field.ids().map(|id| field.name_of(id)).collect());
    format!(
        "| {names} | {} | {mask} | {write} | {needs} | {ids} | {} |\n",
        field.width(),
        field.info().doc
    )
}

#[test]
fn the_page_lists_the_fields() {
    let page = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let (before, rest) = page.split_once(HEADING).unwrap();
    let (_, after) = rest.split_once("\n\n").unwrap();
    let rows: String = first_of_each_family().map(row).collect();
    let current = format!("{before}{HEADING}{}|\n{rows}\n{after}", "|---".repeat(7));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, current).unwrap();
    }
    assert!(page == current, "the table of fields is stale: run this test with UPDATE_DOCS=1");
}

#[test]
fn random_flows_use_every_field_and_action() {
    const KINDS_OF_ACTION: usize = 43;
    let mut generator = Generator::new(7);
    let lines: Vec<_> = (0..1500).map(|_| generator.flow(Version::V15)).collect();
    for field in first_of_each_family().filter(|field| !LACKING_IN_OVS.contains(field)) {
        let named = |name| lines.iter().any(|line| line.contains(&format!(",{name}=")));
        assert!(field.names().any(named), "{field} is never matched");
    }
    let flows: Vec<_> = lines.iter().map(|line| Flow::parse(line)).collect();
    let actions = flows.iter().flat_map(|flow| action::walk(&flow.actions));
    assert_eq!(actions.map(std::mem::discriminant).collect::<HashSet<_>>().len(), KINDS_OF_ACTION);
}
