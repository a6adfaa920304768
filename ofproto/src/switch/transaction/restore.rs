//! Adding meters, groups and flows that have a past.
//!
//! They stood together once, so they are not checked against each other or against their tables' limits.

use std::sync::Arc;

use vswitch_dataplane::Tally;
use vswitch_openflow::message::{FlowMod, Group, Meter, MeterMod, TlvMapping, TlvMod};
use vswitch_openflow::{Error, ErrorCode};
use vswitch_packet::Time;
use vswitch_tables::groups::GroupEntry;
use vswitch_tables::rule::{Author, Rule};

use super::{Transaction, check};

/// The past of a meter or a group.
pub(crate) struct Past {
    pub created: Time,
    pub whole: Tally,
    /// Of each band or bucket.
    pub parts: Vec<Tally>,
}

pub(crate) struct PastFlow {
    pub flow: FlowMod,
    pub is_learned: bool,
    pub author: Option<Arc<Author>>,
    pub created: Time,
    pub modified: Time,
    pub used: Time,
    pub traffic: Tally,
}

impl Transaction<'_> {
    /// The options that stay keep their cells, which rules rely on.
    pub fn restore_tlv_table(&mut self, wanted: &[TlvMapping]) -> Result<(), Error> {
        let old = self.read(|_, tables| tables.flows.tlv.mappings());
        let lacking = |these: &[TlvMapping], those: &[TlvMapping]| {
            these.iter().filter(|it| !those.contains(it)).copied().collect()
        };
        if old != wanted {
            self.tlv_mod(&TlvMod::Delete(lacking(&old, wanted)))?;
            self.tlv_mod(&TlvMod::Add(lacking(wanted, &old)))?;
        }
        Ok(())
    }

    pub fn restore_meter(&mut self, meter: Meter, past: Past) -> Result<(), Error> {
        let id = meter.id;
        if !self.meters.contains_key(&id) {
            self.meter_mod(MeterMod::Add(meter.clone()))?;
        }
        self.put_meter(meter, past.created)?;
        self.meters[&id].buckets.credit(past.whole, past.parts);
        Ok(())
    }

    /// Unlike a flow, a bucket does not keep its tunnel options in the TLV table, so it is taken
    /// even if they have gone.
    pub fn restore_group(&mut self, mut group: Group, past: Past) -> Result<(), Error> {
        let Past { created, whole, parts } = past;
        for bucket in &mut group.buckets {
            check::implemented(&bucket.actions)?;
            let _ = self.read(|_, tables| tables.flows.tlv.fit_actions(&mut bucket.actions));
        }
        let entry = GroupEntry::new(group, created)?;
        entry.counters.credit(whole, created);
        entry.bucket_counters.iter().zip(parts).for_each(|(it, part)| it.credit(part, created));
        self.stage_group(entry);
        Ok(())
    }

    /// With the `serial` of a rule that has just been removed, it takes that one's place in a dump.
    pub fn restore_flow(
        &mut self,
        past: PastFlow,
        serial: Option<u64>,
    ) -> Result<Arc<Rule>, Error> {
        let PastFlow { mut flow, is_learned, author, created, modified, used, traffic } = past;
        self.check_actions(&mut flow.actions)?;
        let next_serial = self.read(|_, tables| {
            tables.flows.tlv.fit(&mut flow.filter.matches)?;
            match tables.flows.find_same(&flow, self.version) {
                Some(_) => Err(ErrorCode::OFPFMFC_OVERLAP.because("a flow is listed twice")),
                None => Ok(tables.flows.next_serial),
            }
        })?;
        let mut rule = Rule::new(&flow, serial.unwrap_or(next_serial), self.version, created);
        (rule.is_learned, rule.author) = (is_learned, author);
        rule.counters.credit(traffic, used);
        rule.modified.advance(modified);
        Ok(self.add(rule))
    }

    /// The sections say which have gone with their learners.
    pub fn keep_learned_flows(&mut self) {
        self.removed_learners.clear();
    }

    /// Tells no controller, since the other switch has.
    pub fn remove_restored(&mut self, rule: Arc<Rule>) {
        if rule.is_current() {
            self.remove(rule, None);
        }
    }
}
