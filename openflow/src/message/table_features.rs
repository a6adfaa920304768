//! Table features, through which controllers also name tables.

use super::TABLE_COUNT;
use super::wire::{Get, PutMessage, for_each_property};
use crate::error::ensure;
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, Field, Reader, Result, TableId, Version};

/// What differs between tables. All have the same fields, actions and instructions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableFeatures {
    pub table: TableId,
    /// Empty if it has none. The wire has room for 31 bytes of it.
    pub name: String,
    pub max_entries: u32,
}

/// One part of a table-features request. With no `tables` in any part, it only asks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableFeaturesRequest {
    /// More parts follow under the same xid. Apply them together and answer the last.
    pub more: bool,
    /// The parts claim to list every table that is to remain.
    pub replace: bool,
    pub tables: Vec<TableFeatures>,
}

// The properties that every table must have. Those for table misses default to the same.
const INSTRUCTIONS: u16 = 0;
const NEXT_TABLES: u16 = 2;
const WRITE_ACTIONS: u16 = 4;
const APPLY_ACTIONS: u16 = 6;
const MATCH: u16 = 8;
const WILDCARDS: u16 = 10;
const WRITE_SET_FIELD: u16 = 12;
const APPLY_SET_FIELD: u16 = 14;

const GOTO_TABLE: u16 = 1;
const METER: u16 = 6;

/// A bit for each standard action type of `version` that we support.
pub(super) fn action_types(version: Version) -> u32 {
    // Output, the two that copy a TTL, and everything from `set_mpls_ttl` to `set_field`.
    let since_12 = 1 | 0x3 << 11 | 0x7ff << 15;
    match version {
        Version::V10 => 0xfff,
        // All that come before `set_field`.
        Version::V11 => (1 << 25) - 1,
        Version::V12 => since_12,
        // And the two of PBB.
        Version::V13 | Version::V14 => since_12 | 0x3 << 26,
        // And `copy_field` and `meter`.
        Version::V15 => since_12 | 0xf << 26,
    }
}

impl TableFeatures {
    pub(super) const NAME_LEN: usize = 32;

    pub(super) fn decode(body: &mut Reader) -> Result<Self> {
        let entry = &mut body.sized(0, ErrorCode::OFPBPC_BAD_LEN)?;
        let [_, _, table, ..] = entry.array::<8>()?;
        let name = entry.text(Self::NAME_LEN)?;
        entry.skip(20)?;
        let max_entries = entry.u32()?;
        for_each_property(entry, |_, _| Ok(()))?;
        Ok(Self { table: TableId(table), name, max_entries })
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        out.put_sized(0, |out| {
            out.put_slice(&[0, 0, self.table.0, 0, 0, 0, 0, 0]);
            out.put_text(&self.name, Self::NAME_LEN);
            // All of the metadata can be matched and written.
            out.put_bytes(0xff, 16);
            out.put_zeros(4);
            out.put_u32(self.max_entries);
            // OpenFlow 1.5 allows leaving them out, and every `ovs-ofctl --names` reads this reply.
            if version < Version::V15 {
                self.encode_properties(version, out);
            }
        });
    }

    fn encode_properties(&self, version: Version, out: &mut Vec<u8>) {
        let next_tables = self.table.0.saturating_add(1)..TABLE_COUNT;
        let first = if next_tables.is_empty() { GOTO_TABLE + 1 } else { GOTO_TABLE };
        put_types(INSTRUCTIONS, first..=METER, out);
        out.put_property(NEXT_TABLES, |out| out.extend(next_tables));
        for kind in [WRITE_ACTIONS, APPLY_ACTIONS] {
            put_types(kind, (0..32).filter(|bit| action_types(version) >> bit & 1 != 0), out);
        }
        for kind in [MATCH, WILDCARDS, WRITE_SET_FIELD, APPLY_SET_FIELD] {
            let listed = |field: &Field| kind < WRITE_SET_FIELD || field.is_settable();
            out.put_property(kind, |out| {
                for field in Field::all().filter(listed) {
                    field.encode_id(version, kind == MATCH && field.is_maskable(), out);
                }
            });
        }
    }
}

fn put_types(kind: u16, types: impl Iterator<Item = u16>, out: &mut Vec<u8>) {
    out.put_property(kind, |out| {
        for number in types {
            out.put_u16(number);
            out.put_u16(4);
        }
    });
}

const REPLACE: u8 = 0;
const ENABLE: u8 = 2;
const DISABLE: u8 = 3;

impl TableFeaturesRequest {
    pub(super) fn decode(body: &mut Reader, version: Version, more: bool) -> Result<Self> {
        let mut request = Self { more, ..Self::default() };
        while let &[_, _, _, command, ..] = body.peek() {
            let features = TableFeatures::decode(body)?;
            let table = features.table.0;
            ensure!(table < TABLE_COUNT, OFPTFFC_BAD_TABLE, "there is no table {table}");
            let command = if version < Version::V15 { REPLACE } else { command };
            ensure!(command <= DISABLE, OFPTFFC_BAD_COMMAND, "unknown command {command}");
            ensure!(command != DISABLE, OFPTFFC_EPERM, "a table cannot be disabled");
            request.replace |= command == REPLACE;
            if command != ENABLE {
                request.tables.push(features);
            }
        }
        Ok(request)
    }
}
