//! How flow tables are configured.

use super::TABLE_COUNT;
use super::wire::{Get, PutMessage, aligned, for_each_property};
use crate::error::ensure;
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, Reader, Result, TableId, Version};

/// What becomes of a packet that matches no flow of a table. OpenFlow 1.1 and 1.2 can set it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TableMiss {
    /// It goes to the controllers that speak a version before 1.3.
    #[default]
    Controller = 0,
    Continue = 1,
    Drop = 2,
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
    /// Only in OpenFlow 1.1 and 1.2.
    pub miss: Option<TableMiss>,
    /// Only from OpenFlow 1.4 on.
    pub config: Option<TableConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableDesc {
    pub table: TableId,
    pub config: TableConfig,
    pub percent_free: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VacancyEvent {
    Down = 3,
    Up = 4,
}

/// The notice that a table's free space has crossed one of its thresholds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableStatus {
    pub reason: VacancyEvent,
    pub desc: TableDesc,
}

impl TableMiss {
    pub fn from_wire(config: u32) -> Self {
        match config & 3 {
            1 => Self::Continue,
            2 => Self::Drop,
            _ => Self::Controller,
        }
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
            let miss = (version < Version::V13).then(|| TableMiss::from_wire(bits));
            return Ok(Self { table, miss, config: None });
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
        Ok(Self {
            table,
            miss: None,
            config: Some(TableConfig { eviction: bits & EVICTION != 0, vacancy }),
        })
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
                out.put_property(VACANCY_PROPERTY, |out| {
                    out.put_slice(&[down, up, self.percent_free, 0])
                });
            }
        });
    }
}

impl TableStatus {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(self.reason as u8);
        out.put_zeros(7);
        self.desc.encode(out);
    }
}
