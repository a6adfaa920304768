//! Actions that choose a link by hashing the packet.

use std::fmt;

use super::{Action, code::*, output};
use crate::{
    ErrorCode, Field, OfPort, Put, Reader, Result, Subfield,
    error::ensure,
    text::{Names, Parsed, Span, call},
    wire::BufMut,
};

const MAX_MEMBERS: usize = 2048;

/// Writes a link's number, from 0 to `max_link`, to `dst`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Multipath {
    pub fields: HashFields,
    pub basis: u16,
    pub algorithm: MultipathAlgorithm,
    pub max_link: u16,
    pub arg: u32,
    pub dst: Subfield,
}

/// Chooses a live member, and writes its 16-bit number to `dst` or, without one, outputs to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bundle {
    pub fields: HashFields,
    pub basis: u16,
    pub algorithm: BundleAlgorithm,
    pub dst: Option<Subfield>,
    pub members: Vec<OfPort>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HashFields {
    EthSrc,
    SymmetricL4,
    SymmetricL3L4,
    SymmetricL3L4Udp,
    NwSrc,
    NwDst,
    SymmetricL3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MultipathAlgorithm {
    ModuloN,
    HashThreshold,
    Hrw,
    IterHash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BundleAlgorithm {
    ActiveBackup,
    Hrw,
}

/// An enumeration whose members have consecutive numbers on the wire, and names in text.
trait Choice: Copy + PartialEq + 'static {
    const WHAT: &str;
    /// In the order of their numbers.
    const ALL: &[(&str, Self)];

    fn name(self) -> &'static str {
        Self::ALL.iter().find(|choice| choice.1 == self).expect("every member is listed").0
    }

    fn decode(body: &mut Reader) -> Result<Self> {
        let number = body.u16()?;
        let unknown =
            || ErrorCode::OFPBAC_BAD_ARGUMENT.because(format!("unknown {} {number}", Self::WHAT));
        Self::ALL.get(usize::from(number)).map(|choice| choice.1).ok_or_else(unknown)
    }

    fn parse(text: Span) -> Parsed<Self> {
        text.choose(Self::WHAT, Self::ALL)
    }
}

impl Choice for HashFields {
    const WHAT: &str = "set of fields";
    const ALL: &[(&str, Self)] = &[
        ("eth_src", Self::EthSrc),
        ("symmetric_l4", Self::SymmetricL4),
        ("symmetric_l3l4", Self::SymmetricL3L4),
        ("symmetric_l3l4+udp", Self::SymmetricL3L4Udp),
        ("nw_src", Self::NwSrc),
        ("nw_dst", Self::NwDst),
        ("symmetric_l3", Self::SymmetricL3),
    ];
}

impl Choice for MultipathAlgorithm {
    const WHAT: &str = "algorithm";
    const ALL: &[(&str, Self)] = &[
        ("modulo_n", Self::ModuloN),
        ("hash_threshold", Self::HashThreshold),
        ("hrw", Self::Hrw),
        ("iter_hash", Self::IterHash),
    ];
}

impl Choice for BundleAlgorithm {
    const WHAT: &str = "algorithm";
    const ALL: &[(&str, Self)] = &[("active_backup", Self::ActiveBackup), ("hrw", Self::Hrw)];
}

/// Checks that `dst` can hold numbers up to `max`, and that the wire can name it.
fn check_room(dst: Subfield, max: u16) -> Result<()> {
    let needed = (u16::BITS - max.leading_zeros()) as u16;
    ensure!(
        (needed..=64).contains(&dst.len),
        OFPBAC_BAD_ARGUMENT,
        "{dst} must have {needed} to 64 bits"
    );
    Ok(())
}

impl Multipath {
    pub(super) fn validate(&self) -> Result<()> {
        check_room(self.dst, self.max_link)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        NX_MULTIPATH.put(out, |out| {
            for number in [self.fields as u16, self.basis, 0, self.algorithm as u16, self.max_link]
            {
                out.put_u16(number);
            }
            out.put_u32(self.arg);
            out.put_zeros(2);
            self.dst.encode_packed(out);
        });
    }

    pub(super) fn decode(body: &mut Reader) -> Result<Self> {
        let (fields, basis, _) = (Choice::decode(body)?, body.u16()?, body.skip(2)?);
        let (algorithm, max_link, arg) = (Choice::decode(body)?, body.u16()?, body.u32()?);
        let (_, place) = (body.skip(2)?, body.u16()?);
        Ok(Self {
            fields,
            basis,
            algorithm,
            max_link,
            arg,
            dst: Subfield::decode_packed(body, place)?,
        })
    }

    pub(super) fn parse(text: Span) -> Parsed<Self> {
        let form = "multipath(FIELDS,BASIS,ALGORITHM,LINKS,ARGUMENT,DESTINATION)";
        let [fields, basis, algorithm, links, arg, dst] = text.arguments(form)?;
        let max_link = u16::try_from(links.number::<u32>()?.wrapping_sub(1));
        Ok(Self {
            fields: Choice::parse(fields)?,
            basis: basis.number()?,
            algorithm: Choice::parse(algorithm)?,
            max_link: max_link.map_err(|_| links.expected("1 to 65536 links"))?,
            arg: arg.number()?,
            dst: Subfield::parse(dst)?,
        })
    }

    pub(super) fn write(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { basis, arg, dst, .. } = self;
        let (fields, algorithm) = (self.fields.name(), self.algorithm.name());
        let links = u32::from(self.max_link) + 1;
        write!(out, "multipath({fields},{basis},{algorithm},{links},{arg},{dst})")
    }
}

impl Bundle {
    pub(super) fn validate(&self) -> Result<()> {
        let few = self.members.len() <= MAX_MEMBERS;
        ensure!(few, OFPBAC_BAD_ARGUMENT, "a bundle has at most {MAX_MEMBERS} members");
        let direct = !self.members.contains(&OfPort::CONTROLLER);
        ensure!(direct, OFPBAC_BAD_OUT_PORT, "the controller cannot be a member of a bundle");
        let mut ports = self.members.iter().copied().filter(|&port| port != OfPort::ANY);
        ports.try_for_each(output::check_port)?;
        self.dst.map_or(Ok(()), |dst| check_room(dst, u16::MAX))
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        if self.dst.is_some() { NX_BUNDLE_LOAD } else { NX_BUNDLE }.put(out, |out| {
            out.put_u16(self.algorithm as u16);
            out.put_u16(self.fields as u16);
            out.put_u16(self.basis);
            Field::InPort.whole().encode_field(out);
            out.put_u16(self.members.len() as u16);
            match self.dst {
                Some(dst) => dst.encode_packed(out),
                None => out.put_zeros(6),
            }
            out.put_zeros(4);
            self.members.iter().for_each(|port| out.put_u16(port.to_u16()));
        });
    }

    pub(super) fn decode(code: Code, body: &mut Reader) -> Result<Self> {
        let (algorithm, fields, basis) =
            (Choice::decode(body)?, Choice::decode(body)?, body.u16()?);
        let ports = Field::decode_id(body) == Ok((Field::InPort, false));
        ensure!(ports, OFPBAC_BAD_ARGUMENT, "a bundle's members must be ports");
        let count = body.u16()?;
        let place = (code == NX_BUNDLE_LOAD).then(|| body.u16()).transpose()?;
        let dst = place.map(|place| Subfield::decode_packed(body, place)).transpose()?;
        body.zeros(if dst.is_some() { 4 } else { 10 }, ErrorCode::OFPBAC_BAD_ARGUMENT)?;
        let members = (0..count).map(|_| port16(body)).collect::<Result<_>>()?;
        Ok(Self { fields, basis, algorithm, dst, members })
    }

    pub(super) fn parse(text: Span, load: bool, names: &Names) -> Parsed<Action> {
        let dst = if load { "DESTINATION," } else { "" };
        let malformed =
            || text.expected(&format!("FIELDS,BASIS,ALGORITHM,ofport,{dst}members:PORT..."));
        let (head, members) = text.split_once(":").ok_or_else(malformed)?;
        let head: Vec<_> = head.split(',').collect();
        let &[fields, basis, algorithm, kind, ref dst @ .., label] = &head[..] else {
            return Err(malformed());
        };
        let labelled = label.is("members") || label.is("slaves");
        if !labelled || !kind.is("ofport") || dst.len() != usize::from(load) {
            return Err(malformed());
        }
        let members = members.split(',').filter(|member| !member.is_empty());
        Ok(Action::Bundle(Box::new(Self {
            fields: Choice::parse(fields)?,
            basis: basis.number()?,
            algorithm: Choice::parse(algorithm)?,
            dst: dst.first().copied().map(Subfield::parse).transpose()?,
            members: members.map(|member| names.port(member)).collect::<Parsed<_>>()?,
        })))
    }

    pub(super) fn write(&self, names: &Names, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (fields, algorithm) = (self.fields.name(), self.algorithm.name());
        let members: Vec<_> =
            self.members.iter().map(|&port| names.show_port(port).to_string()).collect();
        call(out, if self.dst.is_some() { "bundle_load" } else { "bundle" }, |list| {
            list.item(format_args!("{fields},{},{algorithm},ofport", self.basis))?;
            self.dst.map_or(Ok(()), |dst| list.item(dst))?;
            list.item(format_args!("members:{}", members.join(",")))
        })
    }
}
