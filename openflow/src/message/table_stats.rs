//! The counters of flow tables. Before OpenFlow 1.3 they also say what a table can do.

use super::table_features::action_types;
use super::wire::{ALL_WILDCARDS, Get, PutMessage};
use super::{TABLE_COUNT, TableFeatures, TableMiss};
use crate::field::Class;
use crate::wire::{BufMut, Put};
use crate::{Field, Reader, Result, TableId, Version};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableStats {
    /// The name and the limit are carried before OpenFlow 1.3.
    pub features: TableFeatures,
    /// Carried in OpenFlow 1.1 and 1.2.
    pub miss: TableMiss,
    pub active: u32,
    pub lookups: u64,
    pub matches: u64,
}

/// A bit for each field of OpenFlow 1.1's match. The one that is left out is for the match's type.
const FIELDS_OF_11: u32 = 0xffff & !(1 << 10);
/// A bit for each instruction from `goto_table` to `clear_actions`.
const INSTRUCTIONS: u32 = 0x3e;
const GOTO_TABLE: u32 = 1 << 1;

impl TableStats {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let [table, ..] = body.array::<4>()?;
        let mut features =
            TableFeatures { table: TableId(table), name: String::new(), max_entries: 0 };
        let mut miss = TableMiss::default();
        if version == Version::V10 {
            features.name = body.text(TableFeatures::NAME_LEN)?;
            body.skip(4)?;
            features.max_entries = body.u32()?;
        } else if version < Version::V13 {
            body.skip(4)?;
            features.name = body.text(TableFeatures::NAME_LEN)?;
            body.skip(if version == Version::V11 { 20 } else { 60 })?;
            (miss, features.max_entries) = (TableMiss::from_wire(body.u32()?), body.u32()?);
        }
        Ok(Self { features, miss, active: body.u32()?, lookups: body.u64()?, matches: body.u64()? })
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        out.put_slice(&[self.features.table.0, 0, 0, 0]);
        if version == Version::V10 {
            out.put_text(&self.features.name, TableFeatures::NAME_LEN);
            out.put_u32(ALL_WILDCARDS);
            out.put_u32(self.features.max_entries);
        } else if version < Version::V13 {
            out.put_zeros(4);
            out.put_text(&self.features.name, TableFeatures::NAME_LEN);
            self.encode_abilities(version, out);
            out.put_u32(self.miss as u32);
            out.put_u32(self.features.max_entries);
        }
        out.put_u32(self.active);
        out.put_u64(self.lookups);
        out.put_u64(self.matches);
    }

    fn encode_abilities(&self, version: Version, out: &mut Vec<u8>) {
        let is_last = self.features.table.0 + 1 >= TABLE_COUNT;
        let instructions = if is_last { INSTRUCTIONS & !GOTO_TABLE } else { INSTRUCTIONS };
        let actions = action_types(version);
        if version == Version::V11 {
            let words = [FIELDS_OF_11, FIELDS_OF_11, instructions, actions, actions];
            return words.into_iter().for_each(|word| out.put_u32(word));
        }
        // Each is given twice: for matches and wildcards, or for written and applied actions.
        (0..2).for_each(|_| out.put_u64(field_bitmap(|_| true)));
        (0..2).for_each(|_| out.put_u32(actions));
        (0..2).for_each(|_| out.put_u64(field_bitmap(Field::is_settable)));
        // All of the metadata can be matched and written.
        out.put_bytes(0xff, 16);
        out.put_u32(instructions);
    }
}

/// A bit for each field of OpenFlow 1.2 that `is_listed`.
fn field_bitmap(is_listed: impl Fn(Field) -> bool) -> u64 {
    let ids = Field::all().filter(|&field| is_listed(field)).flat_map(Field::ids);
    let standard = ids.filter(|id| id.class == Class::Basic && id.since <= Version::V12);
    standard.fold(0, |bitmap, id| bitmap | 1 << id.number)
}
