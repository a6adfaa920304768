//! Lists of actions in text: from each keyword to its family, and back.

use std::fmt::{self, Display};

use super::{
    Action, Bundle, Controller, Ct, Learn, MAX_DEPTH, Multipath, Nat, Sample, SetField, copy,
    encap, header, output, pipeline, set, structure,
};
use crate::{
    GroupId, MeterId, OfPort, Version,
    text::{Commas, Names, Pair, Parsed, Span, call, dotted, hex},
};

/// Reads what follows `actions=`, instructions included.
pub fn parse<'a>(text: impl Into<Span<'a>>, names: &Names) -> Parsed<Vec<Action>> {
    let text = text.into();
    text.check_parentheses()?;
    Parser { names, depth: 0 }.list(text)
}

/// What follows `actions=`.
pub fn display(actions: &[Action], names: &Names) -> impl Display {
    fmt::from_fn(move |out| {
        let list = &mut Commas::new(out);
        list.flag("drop", actions.is_empty())?;
        actions.iter().try_for_each(|action| list.item(action.display(names)))
    })
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    names: &'a Names,
    depth: usize,
}

type Rule = fn(Span, Parser) -> Parsed<Action>;

const RULES: &[(&str, Rule)] = &[
    ("output", |text, parser| output::parse(text, parser.names)),
    ("enqueue", |text, parser| output::parse_enqueue(text, parser.names)),
    ("set_queue", |text, _| text.number().map(Action::SetQueue)),
    ("pop_queue", |text, _| bare(text, Action::PopQueue)),
    ("group", |text, _| text.number().map(GroupId).map(Action::Group)),
    ("controller", |text, _| Controller::parse(text)),
    ("sample", |text, parser| Sample::parse(text, parser.names).map(Action::Sample)),
    ("set_field", |text, parser| SetField::parse(text, parser.names).map(Action::from)),
    ("load", |text, _| SetField::parse_load(text).map(Action::from)),
    ("move", |text, _| copy::parse_move(text)),
    ("push", |text, _| crate::Subfield::parse(text).map(Action::Push)),
    ("pop", |text, _| crate::Subfield::parse(text).map(Action::Pop)),
    ("mod_tp_src", |text, _| Ok(Action::ModTpSrc { port: text.number()?, field: None })),
    ("mod_tp_dst", |text, _| Ok(Action::ModTpDst { port: text.number()?, field: None })),
    ("mod_vlan_vid", |text, _| header::parse_vid(text, true)),
    ("set_vlan_vid", |text, _| header::parse_vid(text, false)),
    ("mod_vlan_pcp", |text, _| header::parse_pcp(text, true)),
    ("set_vlan_pcp", |text, _| header::parse_pcp(text, false)),
    ("push_vlan", |text, _| text.number().map(Action::PushVlan)),
    ("pop_vlan", |text, _| bare(text, Action::PopVlan)),
    ("strip_vlan", |text, _| bare(text, Action::StripVlan)),
    ("push_mpls", |text, _| text.number().map(Action::PushMpls)),
    ("pop_mpls", |text, _| text.number().map(Action::PopMpls)),
    ("dec_ttl", |text, _| header::parse_dec_ttl(text)),
    ("dec_mpls_ttl", |text, _| bare(text, Action::DecMplsTtl)),
    ("copy_ttl_in", |text, _| bare(text, Action::CopyTtlIn)),
    ("copy_ttl_out", |text, _| bare(text, Action::CopyTtlOut)),
    ("push_pbb", |text, _| header::parse_push_pbb(text)),
    ("pop_pbb", |text, _| bare(text, Action::PopPbb)),
    ("encap", |text, _| encap::parse_encap(text)),
    ("decap", |text, _| encap::parse_decap(text)),
    ("delete_field", |text, _| {
        crate::Subfield::parse(text).map(|it| Action::DeleteField(it.field))
    }),
    ("resubmit", |text, parser| pipeline::parse_resubmit(text, parser.names)),
    ("clone", |text, parser| Ok(Action::Clone(parser.list(text)?.into()))),
    ("exit", |text, _| bare(text, Action::Exit)),
    ("conjunction", |text, _| pipeline::parse_conjunction(text)),
    ("check_pkt_larger", |text, _| copy::parse_check_larger(text)),
    ("note", |text, _| Ok(Action::Note(text.dotted_bytes()?.into()))),
    ("ct", |text, parser| parser.ct(text)),
    ("nat", |text, _| Ok(Action::Nat(Nat::parse(text)?.into()))),
    ("ct_clear", |text, _| bare(text, Action::CtClear)),
    ("learn", |text, parser| Ok(Action::Learn(Learn::parse(text, parser.names)?.into()))),
    ("fin_timeout", |text, _| pipeline::parse_fin_timeout(text)),
    ("multipath", |text, _| Multipath::parse(text).map(Action::Multipath)),
    ("bundle", |text, parser| Bundle::parse(text, false, parser.names)),
    ("bundle_load", |text, parser| Bundle::parse(text, true, parser.names)),
    ("meter", |text, _| text.number().map(MeterId).map(Action::Meter)),
    ("clear_actions", |text, _| bare(text, Action::ClearActions)),
    ("write_actions", |text, parser| Ok(Action::WriteActions(parser.list(text)?.into()))),
    ("write_metadata", |text, _| pipeline::parse_write_metadata(text)),
    ("goto_table", |text, parser| parser.names.table(text).map(Action::GotoTable)),
];

fn bare(value: Span, action: Action) -> Parsed<Action> {
    Pair { key: value, value }.flag().map(|_| action)
}

impl Parser<'_> {
    /// Reads actions one level further in.
    fn list(self, text: Span) -> Parsed<Vec<Action>> {
        if self.depth >= MAX_DEPTH {
            return Err(text.error(format!("actions nest over {MAX_DEPTH} deep")));
        }
        let (inner, mut actions, mut drop) =
            (Self { depth: self.depth + 1, ..self }, Vec::new(), None);
        for pair in text.pairs() {
            if pair.key.is("drop") {
                drop = pair.flag()?.then_some(pair.key);
                continue;
            }
            let action = inner.action(pair)?;
            if self.depth == 0 {
                // The version is not known yet, and 1.5 allows the most.
                pair.key.locate(structure::check_next(&actions, &action, Version::V15))?;
            }
            actions.push(action);
        }
        match drop {
            Some(drop) if !actions.is_empty() => Err(drop.error("drop must be the only action")),
            _ => Ok(actions),
        }
    }

    fn ct(self, text: Span) -> Parsed<Action> {
        let ct = Ct::parse(text, self.names, |pair| self.action(pair), |list| self.list(list))?;
        Ok(Action::Ct(ct.into()))
    }

    fn action(self, Pair { key, value }: Pair) -> Parsed<Action> {
        let action = if let Some((_, rule)) = RULES.iter().find(|(name, _)| key.is(name)) {
            rule(value, self)?
        } else if let Some(set) = SetField::parse_dedicated(key, value, self.names) {
            set?.into()
        } else if let Ok(port) = self.names.port(key) {
            bare(value, Action::output(port))?
        } else {
            let keywords = RULES.iter().map(|rule| rule.0).chain(set::dedicated_names());
            return Err(
                key.unknown("action", keywords.chain(["drop", "normal", "flood", "in_port"]))
            );
        };
        key.locate(action.validate())?;
        Ok(action)
    }
}

impl Action {
    pub fn display(&self, names: &Names) -> impl Display {
        fmt::from_fn(move |out| self.write(names, out))
    }

    fn write(&self, names: &Names, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port_name = |port: &OfPort| names.show_port(*port);
        let verb = |push: &bool| if *push { "mod" } else { "set" };
        match self {
            Self::Output { port: OfPort::CONTROLLER, max_len } => {
                write!(out, "CONTROLLER:{max_len}")
            }
            Self::Output { port, .. } if port.is_reserved() => port_name(port).fmt(out),
            Self::Output { port, .. } => write!(out, "output:{}", port_name(port)),
            Self::OutputField { src, .. } => write!(out, "output:{src}"),
            Self::OutputTruncated { port, max_len } => {
                write!(out, "output(port={},max_len={max_len})", port_name(port))
            }
            Self::Enqueue { port, queue } => write!(out, "enqueue:{}:{queue}", port_name(port)),
            Self::SetQueue(queue) => write!(out, "set_queue:{queue}"),
            Self::PopQueue => out.write_str("pop_queue"),
            Self::Group(group) => write!(out, "group:{}", group.0),
            Self::Controller(controller) => controller.write(out),
            Self::Sample(sample) => sample.write(names, out),

            Self::SetField(set) => set.write(names, out),
            Self::Move { src, dst, .. } => write!(out, "move:{src}->{dst}"),
            Self::Push(src) => write!(out, "push:{src}"),
            Self::Pop(dst) => write!(out, "pop:{dst}"),
            Self::ModTpSrc { port, .. } => write!(out, "mod_tp_src:{port}"),
            Self::ModTpDst { port, .. } => write!(out, "mod_tp_dst:{port}"),

            Self::ModVlanVid { vid, push, .. } => write!(out, "{}_vlan_vid:{vid}", verb(push)),
            Self::ModVlanPcp { pcp, push, .. } => write!(out, "{}_vlan_pcp:{pcp}", verb(push)),
            Self::PushVlan(kind) => write!(out, "push_vlan:{kind:#06x}"),
            Self::PopVlan => out.write_str("pop_vlan"),
            Self::StripVlan => out.write_str("strip_vlan"),
            Self::PushMpls(kind) => write!(out, "push_mpls:{kind:#06x}"),
            Self::PopMpls(kind) => write!(out, "pop_mpls:{kind:#06x}"),
            Self::DecTtl(ids) if ids.is_empty() => out.write_str("dec_ttl"),
            Self::DecTtl(ids) => {
                call(out, "dec_ttl", |list| ids.iter().try_for_each(|id| list.item(id)))
            }
            Self::DecMplsTtl => out.write_str("dec_mpls_ttl"),
            Self::CopyTtlIn => out.write_str("copy_ttl_in"),
            Self::CopyTtlOut => out.write_str("copy_ttl_out"),
            Self::PushPbb => out.write_str("push_pbb:0x88e7"),
            Self::PopPbb => out.write_str("pop_pbb"),
            Self::Encap(header) => encap::write_encap(*header, out),
            Self::Decap(inner) => encap::write_decap(*inner, out),
            Self::DeleteField(field) => write!(out, "delete_field:{field}"),

            &Self::Resubmit { port, table, ct } => {
                pipeline::write_resubmit(port, table, ct, names, out)
            }
            Self::Clone(actions) => write!(out, "clone({})", display(actions, names)),
            Self::Exit => out.write_str("exit"),
            Self::Conjunction { id, clause, clauses } => {
                write!(out, "conjunction({id},{}/{clauses})", u16::from(*clause) + 1)
            }
            Self::CheckPktLarger { len, dst } => write!(out, "check_pkt_larger({len})->{dst}"),
            Self::Note(note) => write!(out, "note:{}", dotted(note)),

            Self::Ct(ct) => ct.write(names, out),
            Self::Nat(nat) => nat.write(out),
            Self::CtClear => out.write_str("ct_clear"),
            Self::Learn(learn) => learn.write(names, out),
            Self::FinTimeout { idle, hard } => call(out, "fin_timeout", |list| {
                list.unless("idle_timeout", *idle, 0)?;
                list.unless("hard_timeout", *hard, 0)
            }),
            Self::Multipath(multipath) => multipath.write(out),
            Self::Bundle(bundle) => bundle.write(names, out),

            Self::Meter(meter) => write!(out, "meter:{}", meter.0),
            Self::ClearActions => out.write_str("clear_actions"),
            Self::WriteActions(set) => write!(out, "write_actions({})", display(set, names)),
            Self::WriteMetadata { value, mask: u64::MAX } => {
                write!(out, "write_metadata:{}", hex(*value))
            }
            Self::WriteMetadata { value, mask } => {
                write!(out, "write_metadata:{}/{}", hex(*value), hex(*mask))
            }
            Self::GotoTable(table) => write!(out, "goto_table:{}", names.show_table(*table)),
        }
    }
}
