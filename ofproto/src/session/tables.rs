//! Requests that name and configure flow tables.

use vswitch_openflow::message::{
    Reply, ReplyTo, Role, TABLE_COUNT, TableFeatures, TableFeaturesRequest, TableMod,
};
use vswitch_openflow::{Error, ErrorCode, TableId};
use vswitch_pipeline::model::Bridge;

use super::Session;

impl Session {
    pub(super) fn table_mod(&self, change: TableMod) -> Result<(), Error> {
        let ids = change.table.map_or(0..=TABLE_COUNT - 1, |TableId(id)| id..=id).map(TableId);
        self.switch.transact(self.bridge, self.target, |transaction| {
            let descs = transaction.read(|bridge, tables| {
                Vec::from_iter(
                    ids.filter_map(|id| Some(bridge.table_desc(id, tables.flows.get(id)?))),
                )
            });
            transaction.edit(|tables| {
                for desc in descs {
                    let table = tables.flows.get_mut(desc.table).expect("it has been described");
                    table.miss = change.miss.unwrap_or(table.miss);
                    table.config = change.config.unwrap_or(table.config);
                    if let (None, Some(thresholds)) = (desc.config.vacancy, table.config.vacancy) {
                        table.is_running_out = desc.percent_free < thresholds.up;
                    }
                }
            });
            transaction.evict_excess()
        })
    }

    /// Of a table's features only its name can be set. The last part is answered with all tables.
    pub(super) fn table_features(
        &mut self,
        to: ReplyTo,
        part: TableFeaturesRequest,
    ) -> Result<(), Error> {
        let mut tables = std::mem::take(&mut self.table_names);
        for table in part.tables {
            if tables.iter().any(|earlier| earlier.table == table.table) {
                let detail = format!("table {} is listed twice", table.table.0);
                return Err(ErrorCode::NXTFFC_DUP_TABLE.because(detail));
            }
            tables.push(table);
        }
        if part.more {
            self.table_names = tables;
            return Ok(());
        }
        if !tables.is_empty() {
            if self.role() == Role::Secondary {
                return Err(
                    ErrorCode::OFPBRC_IS_SECONDARY.because("a secondary cannot name tables")
                );
            }
            self.switch.transact(self.bridge, self.target, |transaction| {
                let names =
                    transaction.read(|bridge, _| new_names(bridge, tables, part.replace))?;
                transaction.edit(|tables| {
                    for TableFeatures { table, name, .. } in names {
                        tables.flows.get_mut(table).expect("the id was checked").name = name;
                    }
                });
                Ok(())
            })?;
        }
        let features = self.switch.read(|state| {
            let bridge = state.bridge(self.bridge)?;
            Ok::<_, Error>(
                bridge
                    .programmed()
                    .flows
                    .iter()
                    .map(|(id, own)| bridge.table_features(id, own))
                    .collect(),
            )
        })?;
        self.reply(to, &Reply::TableFeatures(features));
        Ok(())
    }
}

/// Those of `tables` whose names a controller may set.
fn new_names(
    bridge: &Bridge,
    mut tables: Vec<TableFeatures>,
    replace: bool,
) -> Result<Vec<TableFeatures>, Error> {
    if replace && tables.len() < TABLE_COUNT.into() {
        return Err(ErrorCode::OFPTFFC_BAD_TABLE.because("tables cannot be removed"));
    }
    for TableFeatures { table, name, .. } in &tables {
        if table.0 >= TABLE_COUNT {
            return Err(
                ErrorCode::OFPTFFC_BAD_TABLE.because(format!("there is no table {}", table.0))
            );
        }
        if bridge.fixed_table_name(*table).is_some_and(|fixed| !name.is_empty() && fixed != name) {
            let detail = format!("the database names table {}", table.0);
            return Err(ErrorCode::OFPTFFC_EPERM.because(detail));
        }
    }
    tables.retain(|it| bridge.fixed_table_name(it.table).is_none());
    Ok(tables)
}
