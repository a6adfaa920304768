//! Applying flows and groups: all of them, or none.

use anyhow::{Context, Result, anyhow, bail};
use vswitch_openflow::ErrorCode;
use vswitch_openflow::Version::{self, V10, V13, V14, V15};
use vswitch_openflow::message::text::Numbered;
use vswitch_openflow::message::{
    BundleCommand, BundleControl, BundleFlags, Change, Codec, ErrorMessage, FlowEncoding,
    FormatRequest, Request, Versions, Xid,
};
use vswitch_openflow::text::{Names, ParseError};

use super::connection::{Connection, Refusals, advice};
use super::input::Input;
use super::switch::{OLDEST_FIRST, Switch};
use super::translate;
use super::undo::Snapshot;
use crate::output::print_diagnostic;
use crate::progress;

const BUNDLE: u32 = 0;
/// The xid of the first change: above those of the few other requests on its connection.
const FIRST_XID: u32 = 0x100;
/// How many refused lines are listed.
const MAX_REPORTED: usize = 10;

pub fn load(
    switch: &Switch,
    input: Input,
    parse: impl Fn(&str, &Names) -> Result<Change, ParseError>,
) -> Result<()> {
    let lines = input.parse(Some(switch), parse)?;
    apply(switch, input, lines)
}

/// Makes the changes in `lines`, whose numbers refer to `input`.
pub fn apply(switch: &Switch, input: Input, lines: Vec<Numbered<Change>>) -> Result<()> {
    let mut load = Load { input, lines };
    let greeting = switch.greet()?;
    let allowed = switch.versions(greeting.offered, &OLDEST_FIRST)?;
    let codec = translate::codec_for(load.choose_version(&allowed)?, load.changes());
    load.split_large_groups(&codec);

    // Called only once the messages are ready, because a switch disconnects a silent peer.
    let connect = |version| switch.greet_again_if_stale(greeting)?.agree(version);
    if load.lines.len() <= 1 && !switch.context.options.bundle {
        return load.send(|| connect(codec.version), &codec);
    }
    let bundled = if codec.version >= V13 {
        let is_free = switch.context.options.protocols.is_empty() && allowed.contains(&V10);
        let codec_of = |change: &_| if is_free { translate::exact(codec, change) } else { codec };
        load.send_bundle(|| connect(codec.version), codec_of)?
    } else if codec.version > V10 || allowed.len() == 1 {
        false
    } else {
        let spinner = progress::spinner("checking", load.input.size());
        load.adopt_of10_meaning(&codec)?;
        let version = load.version_for_bundle(allowed.into_iter().collect());
        drop(spinner);
        match version {
            Some(version) => {
                let codec = |change: &Change| translate::codec_with_of10_meaning(version, change);
                load.send_bundle(|| connect(version), codec)?
            }
            None => false,
        }
    };
    match bundled {
        true => Ok(()),
        false if switch.context.options.bundle => bail!("the switch does not support bundles"),
        false => load.send_or_undo(switch, &codec),
    }
}

struct Load {
    input: Input,
    lines: Vec<Numbered<Change>>,
}

impl Load {
    fn changes(&self) -> impl Iterator<Item = &Change> {
        self.lines.iter().map(|line| &line.value)
    }

    /// The first allowed version that can say everything, or failing that, everything essential.
    fn choose_version(&self, allowed: &[Version]) -> Result<Version> {
        let lost = |version| {
            let detail =
                |l: &Numbered<_>| Some((l.line, translate::lost_detail(&l.value, version)?));
            self.lines.iter().find_map(detail)
        };
        let check = |version: Version| {
            self.lines.iter().try_for_each(|Numbered { line, value }| {
                let place =
                    || format!("{}cannot be said in {}", self.input.place(*line), version.name());
                translate::check(value, version).with_context(place)
            })
        };
        let mut ranked = allowed.to_vec();
        ranked.sort_by_cached_key(|&version| lost(version).is_some());
        let Some(&version) = ranked.iter().find(|&&version| check(version).is_ok()) else {
            return check(allowed[0]).map(|()| allowed[0]);
        };
        if let Some((line, detail)) = lost(version) {
            let (place, version) = (self.input.place(line), version.name());
            print_diagnostic(&format!("warning: {place}{version} cannot carry {detail}"));
        }
        Ok(version)
    }

    fn split_large_groups(&mut self, codec: &Codec) {
        let split = |Numbered { line, value }| {
            translate::fit(value, codec).into_iter().map(move |value| Numbered { line, value })
        };
        self.lines = std::mem::take(&mut self.lines).into_iter().flat_map(split).collect();
    }

    fn adopt_of10_meaning(&mut self, codec: &Codec) -> Result<()> {
        for Numbered { line, value } in &mut self.lines {
            *value = translate::as_received(codec, value)
                .map_err(|error| anyhow!("{}{error}", self.input.place(*line)))?;
        }
        Ok(())
    }

    /// OpenFlow 1.5 comes last, because it respells `load`.
    fn version_for_bundle(&self, allowed: Versions) -> Option<Version> {
        let mut versions = [V14, V13, V15].into_iter().filter(|&version| allowed.contains(version));
        versions.find(|&version| self.changes().all(|change| translate::survives(change, version)))
    }

    /// Returns false, having done nothing, if the switch has no bundles.
    fn send_bundle(
        &self,
        connect: impl FnOnce() -> Result<Connection>,
        codec: impl Fn(&Change) -> Codec,
    ) -> Result<bool> {
        let flags = BundleFlags::ATOMIC | BundleFlags::ORDERED;
        let control =
            |command| Request::BundleControl(BundleControl { bundle: BUNDLE, command, flags });
        let adds = self.encode(|xid, change, out| {
            codec(change).encode_bundled(xid, BUNDLE, flags, change, out)
        })?;
        let mut connection = connect()?;
        if !connection.pipeline(Vec::new(), &control(BundleCommand::Open))?.is_empty() {
            return Ok(false);
        }
        // A refused addition does not spoil the bundle. Closing the connection discards it.
        let len = adds.len();
        let mut refusals = connection.pipeline(adds, &Request::Barrier)?;
        if refusals.is_empty() {
            let _spinner = progress::spinner("committing", len);
            refusals = connection.pipeline(Vec::new(), &control(BundleCommand::Commit))?;
        }
        self.report(&refusals).map_err(|error| anyhow!("{error}\nnothing was changed"))?;
        Ok(true)
    }

    fn send(&self, connect: impl FnOnce() -> Result<Connection>, codec: &Codec) -> Result<()> {
        let messages = self.encode(|xid, change, out| codec.encode_change(xid, change, out))?;
        let mut connection = connect()?;
        if codec.flow_format == FlowEncoding::Nxm {
            connection.set_dialect(FormatRequest::FlowFormat(FlowEncoding::Nxm))?;
        }
        if codec.flow_mod_table_id != connection.codec.flow_mod_table_id {
            connection.set_dialect(FormatRequest::FlowModTableId(true))?;
        }
        self.report(&connection.pipeline(messages, &Request::Barrier)?)
    }

    fn send_or_undo(&self, switch: &Switch, codec: &Codec) -> Result<()> {
        let before = Snapshot::take(switch)?;
        let Err(error) = self.send(|| switch.greet()?.agree(codec.version), codec) else {
            return Ok(());
        };
        match before.restore(switch, self.changes()) {
            Ok(()) => bail!("{error}\nthe other lines were undone"),
            Err(cause) => bail!("{error}\nthe other lines could not be undone: {cause:#}"),
        }
    }

    /// Encodes the changes under consecutive xids.
    fn encode(
        &self,
        encode: impl Fn(Xid, &Change, &mut Vec<u8>) -> vswitch_openflow::Result<()>,
    ) -> Result<Vec<u8>> {
        let mut messages = Vec::new();
        for (Numbered { line, value }, xid) in self.lines.iter().zip(FIRST_XID..) {
            encode(Xid(xid), value, &mut messages)
                .map_err(|error| anyhow!("{}{}", self.input.place(*line), error.detail))?;
        }
        Ok(messages)
    }

    fn report(&self, refusals: &Refusals) -> Result<()> {
        // A failed commit follows the error of the line that caused it, and adds nothing.
        let telling = |error: &ErrorMessage| {
            refusals.len() == 1 || error.code != Ok(ErrorCode::OFPBFC_MSG_FAILED)
        };
        let mut refusals = refusals.iter().filter(|(_, error)| telling(error));
        let describe = |(xid, error): &(Xid, _)| {
            let line = self.lines.get(xid.0.wrapping_sub(FIRST_XID) as usize);
            let place = line.map(|line| self.input.place(line.line)).unwrap_or_default();
            format!("{place}the switch refused it: {error}{}", advice(error))
        };
        let mut report: Vec<_> = refusals.by_ref().take(MAX_REPORTED).map(describe).collect();
        report.extend(
            Some(refusals.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")),
        );
        if report.is_empty() { Ok(()) } else { Err(anyhow!(report.join("\n"))) }
    }
}
