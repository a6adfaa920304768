//! Meter mods.

use vswitch_openflow::message::{Meter, MeterMod, RemovalReason};
use vswitch_openflow::{Error, ErrorCode, MeterId};
use vswitch_packet::Time;
use vswitch_tables::flow_tables::Tag;
use vswitch_tables::meters::{FEATURES, MeterEntry};

use super::Transaction;

impl Transaction<'_> {
    pub fn meter_mod(&mut self, change: MeterMod) -> Result<(), Error> {
        match change {
            MeterMod::Add(meter) if self.meter_created(meter.id).is_some() => {
                let detail = format!("meter {} exists already", meter.id.0);
                Err(ErrorCode::OFPMMFC_METER_EXISTS.because(detail))
            }
            MeterMod::Add(_) if self.read(|b| b.meters.len()) >= FEATURES.max_meters as usize => {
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
            MeterMod::Delete(one) => {
                let all = || self.read(|bridge| bridge.meters.keys().copied().collect());
                for id in one.map_or_else(all, |id| vec![id]) {
                    self.meters.insert(id, None);
                    self.delete(self.tagged(Tag::Meter(id)), RemovalReason::MeterDelete);
                }
                Ok(())
            }
        }
    }

    /// When the meter was added, if it exists. Meter mods never share a bundle with other changes.
    fn meter_created(&self, id: MeterId) -> Option<Time> {
        self.read(|bridge| bridge.meters.get(&id).map(|meter| meter.created))
    }

    fn put_meter(&mut self, meter: Meter, created: Time) -> Result<(), Error> {
        self.meters.insert(meter.id, Some(MeterEntry::new(meter, created, self.now)?));
        Ok(())
    }
}
