//! Flow tables: their counters and configuration.

use super::wire::{ALL_WILDCARDS, Get, PutMessage, aligned, for_each_property};
use super::{TABLE_COUNT, TableFeatures};
use crate::error::ensure;
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, Reader, Result, TableId, Version};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableStats {
    /// The name and the limit are carried in OpenFlow 1.0 only.
    pub features: TableFeatures,
    pub active: u32,
    pub lookups: u64,
    pub matches: u64,
}

/// The percentages of free space at which vacancy events are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vacancy {
    pub down: u8,
    pub up: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableConfig {
    pub eviction: bool,
    pub vacancy: Option<Vacancy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableMod {
    /// `None` is every table.
    pub table: Option<TableId>,
    /// `None` in OpenFlow 1.3, whose table mod configures nothing.
    pub config: Option<TableConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableDesc {
    pub table: TableId,
    pub config: TableConfig,
}

impl TableStats {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let [table, ..] = body.array::<4>()?;
        let mut features =
            TableFeatures { table: TableId(table), name: String::new(), max_entries: 0 };
        if version == Version::V10 {
            features.name = body.text(TableFeatures::NAME_LEN)?;
            body.skip(4)?;
            features.max_entries = body.u32()?;
        }
        Ok(Self { features, active: body.u32()?, lookups: body.u64()?, matches: body.u64()? })
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        out.put_slice(&[self.features.table.0, 0, 0, 0]);
        if version == Version::V10 {
            out.put_text(&self.features.name, TableFeatures::NAME_LEN);
            out.put_u32(ALL_WILDCARDS);
            out.put_u32(self.features.max_entries);
        }
        out.put_u32(self.active);
        out.put_u64(self.lookups);
        out.put_u64(self.matches);
    }
}

const EVICTION: u32 = 1 << 2;
const VACANCY_EVENTS: u32 = 1 << 3;
const EVICTION_PROPERTY: u16 = 2;
const VACANCY_PROPERTY: u16 = 3;
/// By importance, by remaining lifetime, and by the switch's own judgement.
const EVICTION_FACTORS: u32 = 0x7;

impl TableMod {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        aligned(body)?;
        let table = body.some_table()?;
        body.skip(3)?;
        let bits = body.u32()?;
        ensure!(table != Some(TableId::HIDDEN), OFPTMFC_EPERM, "table {TABLE_COUNT} is reserved");
        if version < Version::V14 {
            return Ok(Self { table, config: None });
        }
        let mut vacancy = Vacancy { down: 0, up: 0 };
        for_each_property(body, |kind, property| match kind {
            EVICTION_PROPERTY => {
                let same = property.u32()? == EVICTION_FACTORS;
                ensure!(same, OFPTMFC_BAD_CONFIG, "the factors of eviction are fixed");
                Ok(())
            }
            VACANCY_PROPERTY => {
                let [down, up, ..] = property.array::<4>()?;
                ensure!(down <= up && up <= 100, OFPBPC_BAD_VALUE, "bad vacancy {down}% to {up}%");
                vacancy = Vacancy { down, up };
                Ok(())
            }
            _ => Err(ErrorCode::OFPBRC_BAD_TYPE.because(format!("a table has no property {kind}"))),
        })?;
        let vacancy = (bits & VACANCY_EVENTS != 0).then_some(vacancy);
        Ok(Self { table, config: Some(TableConfig { eviction: bits & EVICTION != 0, vacancy }) })
    }
}

impl TableDesc {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let TableConfig { eviction, vacancy } = self.config;
        out.put_sized(0, |out| {
            out.put_slice(&[0, 0, self.table.0, 0]);
            out.put_u32(
                if eviction { EVICTION } else { 0 } | vacancy.map_or(0, |_| VACANCY_EVENTS),
            );
            out.put_property(EVICTION_PROPERTY, |out| out.put_u32(EVICTION_FACTORS));
            if let Some(Vacancy { down, up }) = vacancy {
                out.put_property(VACANCY_PROPERTY, |out| out.put_slice(&[down, up, 0, 0]));
            }
        });
    }
}
