//! Meter mods.

use vswitch_openflow::message::{Meter, MeterMod, RemovalReason};
use vswitch_openflow::{Error, ErrorCode, MeterId};
use vswitch_packet::Time;
use vswitch_pipeline::model::Part;
use vswitch_tables::flow_tables::Tag;
use vswitch_tables::meters::{FEATURES, MeterEntry};

use super::Transaction;
use crate::history::{Object, Verb};

impl Transaction<'_> {
    pub fn meter_mod(&mut self, change: MeterMod) -> Result<(), Error> {
        match change {
            MeterMod::Add(meter) if self.is_leftover_meter(meter.id) => {
                self.put_meter(meter, self.now)
            }
            MeterMod::Add(meter) if self.meter_created(meter.id).is_some() => {
                let detail = format!("meter {} exists already", meter.id.0);
                Err(ErrorCode::OFPMMFC_METER_EXISTS.because(detail))
            }
            MeterMod::Add(_) if self.meters.size() >= FEATURES.max_meters as usize => {
                let detail = format!("a bridge has at most {} meters", FEATURES.max_meters);
                Err(ErrorCode::OFPMMFC_OUT_OF_METERS.because(detail))
            }
            MeterMod::Add(meter) => self.put_meter(meter, self.now),
            MeterMod::Modify(meter) => {
                let unknown = || format!("there is no meter {}", meter.id.0);
                let created = self.meter_created(meter.id);
                let created =
                    created.ok_or_else(|| ErrorCode::OFPMMFC_UNKNOWN_METER.because(unknown()))?;
                self.put_meter(meter, created)
            }
            MeterMod::Delete(Some(id)) => self.delete_meter(id),
            MeterMod::Delete(None) => {
                let all = self.meters.clone();
                self.for_each(all.keys(), |this, &id| this.delete_meter(id))
            }
        }
    }

    pub(super) fn delete_meter(&mut self, id: MeterId) -> Result<(), Error> {
        if let Some(old) = self.meters.get(&id).map(|entry| entry.meter.clone()) {
            self.log(Verb::Deleted, Object::Meter(old));
        }
        self.meters.remove_mut(&id);
        self.changed_meters.insert(id);
        self.stale.push(Part::Meter(self.bridge, id).into());
        self.delete_tagged(Tag::Meter(id), RemovalReason::MeterDelete)
    }

    pub(super) fn put_meter(&mut self, meter: Meter, created: Time) -> Result<(), Error> {
        self.stale.push(Part::Meter(self.bridge, meter.id).into());
        self.changed_meters.insert(meter.id);
        let verb = if self.meters.contains_key(&meter.id) { Verb::Modified } else { Verb::Added };
        self.log(verb, Object::Meter(meter.clone()));
        self.meters.insert_mut(meter.id, MeterEntry::new(meter, created, self.now)?);
        Ok(())
    }

    fn meter_created(&self, id: MeterId) -> Option<Time> {
        self.meters.get(&id).map(|meter| meter.created)
    }
}
