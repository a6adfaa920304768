//! Carrying out requests.

use vswitch_conntrack::{Filter, Zone};
use vswitch_openflow::message::{
    AsyncUpdate, BundleControl, BundleFlags, Change, CtFlush, FragmentHandling, Reply, ReplyTo,
    Request, Role, SwitchConfig,
};
use vswitch_openflow::{Error, ErrorCode};

use super::{DEFAULT_MISS_SEND_LEN, Session, SessionKind};

impl Session {
    /// `message` is the request as it came.
    pub(super) fn handle_request(
        &mut self,
        to: ReplyTo,
        request: Request,
        message: &[u8],
    ) -> Result<(), Error> {
        if changes_the_switch(&request) && self.role() == Role::Secondary {
            return Err(
                ErrorCode::OFPBRC_IS_SECONDARY.because("a secondary controller may only read")
            );
        }
        let (switch, bridge) = (&self.switch, self.bridge);
        match request {
            Request::Echo(_) | Request::EchoReply(_) => {}
            Request::Change(Change::PacketOut(_)) | Request::Resume(_) => {
                switch.make_room_to_learn(bridge);
                self.has_sent_packets = true;
            }
            // Any other request comes after what the earlier packets have taught.
            _ if std::mem::take(&mut self.has_sent_packets) => switch.finish_learning_in(bridge),
            _ => {}
        }
        match request {
            Request::Hello | Request::EchoReply(_) | Request::Error(_) => {}
            Request::Echo(payload) => self.reply(to, &Reply::Echo(payload)),
            Request::Barrier => {
                switch.settle();
                self.reply(to, &Reply::Barrier);
            }

            Request::SetConfig(config) => self.set_config(config)?,
            Request::SetDialect(dialect) => {
                self.codec.iter_mut().for_each(|codec| codec.apply(dialect))
            }
            Request::SetControllerId(id) => self.resubscribe(|own| own.controller_id = id),
            Request::SetAsync(update) => self.set_async(update),
            Request::Role(request) => {
                self.reply(to, &Reply::Role(self.listeners.elect(&self.mailbox, request)?))
            }

            Request::Change(Change::PacketOut(out)) => {
                switch.packet_out(bridge, self.target, out)?
            }
            Request::Change(change) => {
                self.apply(to.xid, [(to.xid, change)]).map_err(|(_, error)| error)?
            }
            Request::BundleAdd(add) => self.bundles.add(add, message, switch.now())?,
            Request::BundleControl(control) => {
                self.control_bundle(to.xid, control, message)?;
                self.switch.settle();
                let flags = BundleFlags::empty();
                self.reply(to, &Reply::BundleControl(BundleControl { flags, ..control }));
            }
            Request::MeterMod(change) => self.meter_mod(to.xid, change)?,
            Request::Resume(paused) => switch.inject(switch.prepare_resume(bridge, &paused)?),
            Request::TableMod(change) => self.table_mod(change)?,
            Request::TableFeatures(part) => self.table_features(to, part)?,
            Request::TlvMod(change) => switch.transact(bridge, self.target, |transaction| {
                transaction.sign(&self.client);
                transaction.tlv_mod(&change)
            })?,
            Request::CtFlush(flush) => switch.dataplane().conntrack.flush(&ct_filter(flush)),

            Request::Monitor { changes, more } => self.change_monitors(to.xid, changes, more)?,
            Request::CancelMonitor(id) => self.cancel_monitor(id)?,
            Request::Flows(filter) => self.start_dump(to, filter)?,
            query => self.reply(to, &self.answer(query)?),
        }
        Ok(())
    }

    pub(super) fn reply(&mut self, to: ReplyTo, reply: &Reply) {
        self.log("is sent", format_args!("{reply:?}"));
        self.codec().encode_reply(to, reply, &mut self.output);
    }

    fn set_config(&mut self, config: SwitchConfig) -> Result<(), Error> {
        // A tool that sets `miss_send_len` sends the fragment handling back as it read it.
        let changes_fragments = config.fragments
            != self.switch.read(|it| it.bridge(self.bridge).map(|it| it.fragments))?;
        if config.fragments == FragmentHandling::Reassemble {
            // OpenFlow 1.0 has no error for this: controllers read the setting back to find out.
            let error = ErrorCode::OFPSCFC_BAD_FLAGS.because("only ct reassembles fragments");
            self.listeners.log_refusal(&error, self.switch.dataplane().clock.real());
        } else if changes_fragments && self.role() != Role::Secondary {
            self.switch.edit(self.bridge, |bridge| bridge.fragments = config.fragments);
        }
        self.miss_send_len = config.miss_send_len;
        let is_primary = self.options.kind == SessionKind::Primary;
        self.resubscribe(|own| {
            own.enabled = is_primary || config.miss_send_len != 0;
            if let Some(wanted) = config.invalid_ttl_to_controller {
                own.config.set_invalid_ttl_to_controller(wanted);
            }
        });
        Ok(())
    }

    fn set_async(&mut self, update: AsyncUpdate) {
        if self.miss_send_len == 0 && self.options.kind == SessionKind::Service {
            self.miss_send_len = DEFAULT_MISS_SEND_LEN;
        }
        self.resubscribe(|own| {
            own.config.apply(update);
            own.enabled = true;
        });
    }
}

/// Whether a request nearly always takes microseconds. A flow mod says so itself when it does not.
pub(super) fn is_quick(request: &Request) -> bool {
    match request {
        // A transaction steps aside by itself once it turns out to be long.
        Request::Change(Change::Flow(_) | Change::PacketOut(_)) | Request::Resume(_) => true,
        Request::Hello | Request::Echo(_) | Request::EchoReply(_) | Request::Barrier => true,
        Request::BundleAdd(_) => true,
        _ => false,
    }
}

fn changes_the_switch(request: &Request) -> bool {
    use Request::*;
    matches!(
        request,
        Change(_) | MeterMod(_) | TableMod(_) | TlvMod(_) | BundleControl(_) | BundleAdd(_)
    )
}

fn ct_filter(flush: CtFlush) -> Filter {
    let CtFlush { zone, protocol, original, reply } = flush;
    Filter { zone: zone.map(Zone), protocol, original, reply }
}
