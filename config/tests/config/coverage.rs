//! No setting is ignored unawares. Each one changes the configuration, is an error or a warning that says what
//! is lost, or is listed as harmless.

use std::process::Command;
use std::time::Instant;

use vswitch_config::{Absence, is_setting, schema};
use vswitch_ovsdb::{Atom, Datum, Row, Transaction};

use crate::Host;
use crate::stock::installed_schema;

const MANUAL: &str = "/usr/share/man/man5/ovs-vswitchd.conf.db.5.gz";
const TEXTS: [&str; 7] = ["7", "1", "true", "false", "02:00:00:00:00:07", "192.0.2.7:7", "!"];

const INTERFACES: &str = r#"
[bridge.br1]
stp_enable = true
[bridge.br1.port.gre]
type = "gre"
ingress_policing_kpkts_rate = 5
remote_ip = "192.0.2.3"
[bridge.br1.port.vxlan]
type = "vxlan"
remote_ip = "192.0.2.3"
[bridge.br1.port.vxlan.qos]
type = "egress-policer"
cir = 1000
cbs = 1000
"#;

/// A row in every table, and every feature on.
fn host() -> Host {
    let mut host = Host::new(&format!("{}{INTERFACES}", include_str!("everything.toml")));
    let (bridge, mut rest) = (host.row("Bridge", "br1"), Transaction::default());
    let table = rest.insert("Flow_Table", []);
    let attach = rest.insert("AutoAttach", []);
    let tables = Datum::map([(0, table)]);
    rest.update(bridge, [("flow_tables", tables), ("auto_attach", attach.into())]);
    let ipfix = rest.insert("IPFIX", []);
    let set = [("bridge", bridge.uuid().into()), ("ipfix", ipfix.into())];
    rest.insert("Flow_Sample_Collector_Set", set);
    rest.update(host.row("Interface", "gre"), [("bfd", Datum::map([("enable", "true")]))]);
    for controller in host.server.database().rows("Controller") {
        rest.update(controller, [("controller_rate_limit", 1000.into())]);
    }
    host.commit(&rest);
    host
}

fn tables() -> Vec<String> {
    schema().to_json()["tables"].as_object().unwrap().keys().cloned().collect()
}

/// Whether `setting` shows in the configuration when its column has one of the `values`, in any row of `table`.
/// To be reported as unknown does not count.
fn is_noticed(
    host: &mut Host,
    table: &str,
    setting: &str,
    values: impl Fn(&Row) -> Vec<Datum>,
) -> bool {
    let (column, before) = (setting.split(':').next().unwrap(), host.config());
    let rows: Vec<Row> = host.server.database().rows(table).cloned().collect();
    assert!(!rows.is_empty(), "the test has no row in {table}");
    let mut set = |row: &Row, value: Datum| {
        let mut transaction = Transaction::default();
        let row = host.server.database().row(table, row.uuid())?;
        transaction.update(row, [(column, value)]);
        host.server.transact(&transaction, Instant::now()).ok().map(|_| host.config())
    };
    rows.iter().any(|row| {
        values(row).into_iter().any(|value| {
            let Some(after) = set(row, value) else { return false };
            set(row, row.get(column).clone());
            let unknown =
                [format!("{setting} is not supported\""), format!("{setting} is no setting")];
            after != before && !unknown.iter().any(|it| format!("{after:?}").contains(it))
        })
    })
}

fn is_harmless(table: &str, setting: &str) -> bool {
    Absence::of(table, setting, "") == Some(Absence::Harmless)
}

#[test]
fn no_column_is_ignored_unawares() {
    let (schema, mut shared, mut ignored) = (schema(), host(), Vec::new());
    // Its only row hangs on Bridge.auto_attach, which is reported.
    for table in tables().iter().filter(|table| *table != "AutoAttach") {
        for column in schema.table(table).unwrap().declared() {
            let (name, kind) = (&column.name, &column.kind);
            let is_reference =
                kind.key.reference.is_some() || kind.value.iter().any(|it| it.reference.is_some());
            // Maps of text are the next test's, and a column that cannot change is a row's name.
            let is_text_map = kind.value.is_some() && !is_reference && name != "timeouts";
            if column.ephemeral || !column.mutable || !is_setting(name) || is_text_map {
                continue;
            }
            let bridge = shared.row("Bridge", "br0").uuid();
            let mut atoms =
                vec![Atom::from(true), false.into(), 7.into(), 1000.into(), bridge.into()];
            atoms.extend(TEXTS.map(Atom::from));
            atoms.extend(kind.key.choices.iter().flat_map(Datum::keys).cloned());
            let mut values = Vec::from_iter(atoms.into_iter().map(|atom| Datum::set([atom])));
            values.push(column.default_value().clone());
            let noticed = if is_reference {
                // What a cleared reference has held cannot be put back.
                let mut own = host();
                let bridge = own.row("Bridge", "br0").uuid();
                let interface = own.row("Interface", "gre").uuid();
                let values = [bridge.into(), interface.into(), column.default_value().clone()];
                is_noticed(&mut own, table, name, |_| values.to_vec())
            } else {
                is_noticed(&mut shared, table, name, |_| values.clone())
            };
            if !noticed && !is_harmless(table, name) {
                ignored.push(format!("{table} {name}"));
            }
        }
    }
    assert_eq!(ignored, [""; 0]);
}

/// The keys that OVS's manual has, as a table and `column:key`.
fn documented_keys() -> Vec<(String, String)> {
    let page = Command::new("zcat").arg(MANUAL).output().unwrap();
    assert!(page.status.success(), "{MANUAL} cannot be read");
    let (mut table, mut keys) = ("", Vec::new());
    let page = String::from_utf8(page.stdout).unwrap();
    for line in page.lines() {
        let heading = line.strip_prefix(".SH \"").and_then(|it| it.strip_suffix(" TABLE\""));
        table = heading.unwrap_or(table);
        let entry = line.strip_prefix(".IP \"\\fB").and_then(|it| it.split_once("\\fR"));
        if let Some((column, key)) = entry.and_then(|(name, _)| name.split_once(" : ")) {
            keys.push((table.to_owned(), format!("{column}:{key}")));
        }
    }
    keys
}

#[test]
fn no_key_in_the_manual_of_open_vswitch_is_ignored_unawares() {
    let Some(_) = installed_schema() else { return };
    let (schema, mut host, mut ignored, mut tried) = (schema(), host(), Vec::new(), 0);
    for (table, setting) in documented_keys() {
        let (name, key) = setting.split_once(':').unwrap();
        if schema.table(&table).unwrap().column(name).unwrap().ephemeral || !is_setting(name) {
            continue;
        }
        let values = |row: &Row| {
            let others = || row.get(name).pairs().filter(|(it, _)| it.as_str() != Some(key));
            let others = || others().map(|(key, value)| (key.clone(), value.clone()));
            let atoms = TEXTS.map(Atom::from).into_iter().chain([7.into()]);
            atoms.map(|value| Datum::map(others().chain([(key.into(), value)]))).collect()
        };
        tried += 1;
        if !is_harmless(&table, &setting) && !is_noticed(&mut host, &table, &setting, values) {
            ignored.push(format!("{table} {setting}"));
        }
    }
    assert_eq!(ignored, [""; 0]);
    assert!(tried > 150, "the manual has only {tried} keys");
}
