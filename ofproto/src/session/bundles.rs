//! Bundles, from their opening to their commit.

use std::collections::HashMap;
use std::time::Duration;

use vswitch_openflow::message::{
    BundleAdd, BundleCommand, BundleControl, BundleFlags, Change, Request, Xid, frame,
};
use vswitch_openflow::{Error, ErrorCode};
use vswitch_packet::Time;

use super::Session;
use crate::switch::check_table;

const MAX_OPEN: usize = 65_536;
/// The bytes that a session's open bundles may hold together, as [`cost`] counts them.
const MAX_BYTES: usize = 128 << 20;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Bundles {
    open: HashMap<u32, Bundle>,
    bytes: usize,
    checked: Time,
}

#[derive(Default)]
struct Bundle {
    flags: BundleFlags,
    closed: bool,
    /// A message was refused, so it can never be whole.
    is_incomplete: bool,
    used: Time,
    /// The message that opened it, for an error to quote.
    opening: Vec<u8>,
    /// Its messages as they came. They take less room than their values, and errors quote them.
    messages: Vec<u8>,
    bytes: usize,
}

impl Bundles {
    /// A bundle that is not open yet is opened.
    pub fn add(&mut self, add: BundleAdd, message: &[u8], now: Time) -> Result<(), Error> {
        let BundleAdd { bundle: id, flags, change } = add;
        if !self.open.contains_key(&id) {
            self.open(id, flags, message, now)?;
        }
        let cost = cost(&change, message);
        let has_room = self.bytes + cost <= MAX_BYTES;
        let bundle = self.usable(id, flags, now)?;
        if let Change::Flow(flow) = &change {
            check_table(flow).inspect_err(|_| bundle.is_incomplete = true)?;
        }
        if !has_room {
            bundle.is_incomplete = true;
            let detail = format!("open bundles may hold {} MiB", MAX_BYTES >> 20);
            return Err(ErrorCode::OFPBFC_MSG_TOO_MANY.because(detail));
        }
        bundle.messages.extend_from_slice(message);
        bundle.bytes += cost;
        self.bytes += cost;
        Ok(())
    }

    /// How long it is until [`Self::expire`] has work.
    pub fn next_check(&self, now: Time) -> Option<Duration> {
        (!self.open.is_empty()).then(|| self.checked + CHECK_INTERVAL - now)
    }

    /// Discards the bundles that have had no message for `timeout`, and returns the messages that opened them.
    pub fn expire(&mut self, timeout: Duration, now: Time) -> Vec<Vec<u8>> {
        if self.next_check(now) != Some(Duration::ZERO) {
            return Vec::new();
        }
        self.checked = now;
        let idle = self.open.extract_if(|_, bundle| now - bundle.used >= timeout);
        let idle: Vec<_> = idle.map(|(_, bundle)| bundle).collect();
        idle.into_iter().map(|bundle| self.release(bundle).opening).collect()
    }

    fn open(
        &mut self,
        id: u32,
        flags: BundleFlags,
        message: &[u8],
        now: Time,
    ) -> Result<(), Error> {
        if self.take(id).is_ok() {
            return Err(ErrorCode::OFPBFC_BAD_ID.because(format!("bundle {id} was open already")));
        }
        if self.open.len() >= MAX_OPEN {
            let detail = format!("a connection may have {MAX_OPEN} bundles open");
            return Err(ErrorCode::OFPBFC_OUT_OF_BUNDLES.because(detail));
        }
        let opening = message[..message.len().min(64)].to_vec();
        self.open.insert(id, Bundle { flags, used: now, opening, ..Bundle::default() });
        Ok(())
    }

    /// The bundle, if it can take more. One that is used wrongly is discarded.
    fn usable(&mut self, id: u32, flags: BundleFlags, now: Time) -> Result<&mut Bundle, Error> {
        let bundle = self.open.get(&id).ok_or_else(|| unknown(id))?;
        let fault = match bundle.closed {
            true => Err(ErrorCode::OFPBFC_BUNDLE_CLOSED.because(format!("bundle {id} is closed"))),
            false => bundle.check_flags(flags),
        };
        fault.inspect_err(|_| drop(self.take(id)))?;
        let bundle = self.open.get_mut(&id).ok_or_else(|| unknown(id))?;
        bundle.used = now;
        Ok(bundle)
    }

    fn take(&mut self, id: u32) -> Result<Bundle, Error> {
        let bundle = self.open.remove(&id).ok_or_else(|| unknown(id))?;
        Ok(self.release(bundle))
    }

    fn release(&mut self, bundle: Bundle) -> Bundle {
        self.bytes -= bundle.bytes;
        bundle
    }
}

impl Bundle {
    fn check_flags(&self, flags: BundleFlags) -> Result<(), Error> {
        match self.flags == flags {
            true => Ok(()),
            false => {
                Err(ErrorCode::OFPBFC_BAD_FLAGS.because("the bundle was opened with other flags"))
            }
        }
    }

    fn messages(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.messages[..];
        std::iter::from_fn(move || {
            let message = frame(rest).ok()??;
            rest = &rest[message.len()..];
            Some(message)
        })
    }
}

/// A packet-out also pays for the buffer and the translation with which it waits during a commit.
fn cost(change: &Change, message: &[u8]) -> usize {
    const ORDINARY_FRAME: usize = 1536;
    let waiting = match change {
        Change::PacketOut(out) if out.packet.len() <= ORDINARY_FRAME => 4 << 10,
        Change::PacketOut(_) => 68 << 10,
        Change::Flow(_) | Change::Group(_) | Change::Port(_) => 0,
    };
    message.len() + waiting
}

fn unknown(id: u32) -> Error {
    ErrorCode::OFPBFC_BAD_ID.because(format!("there is no bundle {id}"))
}

impl Session {
    pub(super) fn control_bundle(
        &mut self,
        xid: Xid,
        control: BundleControl,
        message: &[u8],
    ) -> Result<(), Error> {
        let BundleControl { bundle: id, command, flags } = control;
        let now = self.switch.now();
        match command {
            BundleCommand::Open => self.bundles.open(id, flags, message, now),
            BundleCommand::Close => {
                self.bundles.usable(id, flags, now).map(|own| own.closed = true)
            }
            BundleCommand::Discard => self.bundles.take(id).map(drop),
            BundleCommand::Commit => {
                let bundle = self.bundles.take(id)?;
                bundle.check_flags(flags)?;
                self.commit(xid, bundle)
            }
        }
    }

    fn commit(&mut self, xid: Xid, bundle: Bundle) -> Result<(), Error> {
        let failed = ErrorCode::OFPBFC_MSG_FAILED.because("a message of the bundle failed");
        if bundle.is_incomplete {
            return Err(failed);
        }
        let codec = self.codec();
        let decode = |message| match codec.decode_request(message) {
            Ok((to, Request::BundleAdd(add))) => (to.xid, add.change),
            _ => unreachable!("the message was decoded when it was added"),
        };
        let Err((index, error)) = self.apply(xid, bundle.messages().map(decode)) else {
            return Ok(());
        };
        if let Some(refused) = bundle.messages().nth(index) {
            self.refuse(&error, refused);
        }
        Err(failed)
    }
}

#[cfg(test)]
mod tests {
    use vswitch_openflow::message::{FlowCommand, FlowMod};

    use super::*;

    #[test]
    fn a_bundles_time_counts_from_its_last_message() {
        let (mut bundles, at) =
            (Bundles::default(), |seconds| Time(0) + Duration::from_secs(seconds));
        for (bundle, message, seconds) in [(1, b"first", 0), (2, b"other", 0), (1, b"later", 30)] {
            let change = Change::Flow(FlowMod::new(FlowCommand::Add));
            let add = BundleAdd { bundle, flags: BundleFlags::ATOMIC, change };
            bundles.add(add, message, at(seconds)).unwrap();
        }
        let minute = Duration::from_secs(60);
        let expire = |second| {
            bundles.expire(minute, at(second)).into_iter().map(move |opening| (second, opening))
        };
        let expired = Vec::from_iter((30..200).flat_map(expire));
        assert_eq!(expired, [(60, b"other".to_vec()), (90, b"first".to_vec())]);
        assert_eq!((bundles.open.len(), bundles.bytes), (0, 0));
    }
}
