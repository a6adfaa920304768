//! Making a controller's changes, and forwarding them to the others.

use vswitch_openflow::Error;
use vswitch_openflow::message::{
    Change, Event, Forwarded, ForwardedRequest, GroupMod, MeterMod, Xid,
};

use super::Session;
use crate::switch::Transaction;

impl Session {
    /// Makes all of `changes` or none, and then sends their packets. A failure has the index of
    /// the change that caused it.
    pub(super) fn apply(
        &mut self,
        xid: Xid,
        changes: impl IntoIterator<Item = (Xid, Change)>,
    ) -> Result<(), (usize, Error)> {
        let (mut packets, mut forwarded, mut index) = (Vec::new(), Vec::new(), 0);
        let staged = self.switch.transact(self.bridge, self.target, |transaction| {
            transaction.sign(&self.client);
            for (xid, change) in changes {
                if index > 0 {
                    transaction.pause()?;
                }
                match change {
                    Change::Flow(flow) => transaction.flow_mod(flow)?,
                    Change::Group(group) if self.listeners.want_forwarded() => {
                        forwarded.push(Forwarded {
                            xid,
                            request: forwarded_group_mod(transaction, group)?,
                        });
                    }
                    Change::Group(group) => transaction.group_mod(group)?,
                    Change::Port(port) => transaction.port_mod(port)?,
                    Change::PacketOut(out) => packets.push(transaction.packet_out(out)?),
                }
                index += 1;
            }
            self.monitors.note_own(xid, transaction);
            Ok(())
        });
        staged.map_err(|error| (index, error))?;
        forwarded.into_iter().for_each(|request| self.forward(request));
        for packet in packets {
            packet.send(&self.switch);
            self.switch.finish_learning_in(self.bridge);
        }
        Ok(())
    }

    pub(super) fn meter_mod(&mut self, xid: Xid, change: MeterMod) -> Result<(), Error> {
        self.switch.transact(self.bridge, self.target, |transaction| {
            transaction.sign(&self.client);
            transaction.meter_mod(change.clone()).map(|()| self.monitors.note_own(xid, transaction))
        })?;
        self.forward(Forwarded { xid, request: ForwardedRequest::Meter(change) });
        Ok(())
    }

    fn forward(&self, request: Forwarded) {
        self.listeners.post_to_others(Event::Forwarded(request.into()), &self.mailbox);
    }
}

/// Makes the change, and returns it as standard OpenFlow can say it.
fn forwarded_group_mod(
    transaction: &mut Transaction,
    change: GroupMod,
) -> Result<ForwardedRequest, Error> {
    let change = match change {
        GroupMod::AddOrModify(group) if transaction.group(group.id).is_some() => {
            GroupMod::Modify(group)
        }
        GroupMod::AddOrModify(group) => GroupMod::Add(group),
        other => other,
    };
    transaction.group_mod(change.clone())?;
    let whole = match change {
        GroupMod::InsertBuckets { group, .. } | GroupMod::RemoveBuckets { group, .. } => {
            transaction.group(group)
        }
        _ => None,
    };
    Ok(ForwardedRequest::Group {
        change,
        whole: whole.map(|it| GroupMod::Modify(it.group.clone())),
    })
}
