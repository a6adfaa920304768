//! The kinds of value that the file's keys take, and how the database holds each.

use std::fmt;

use serde::Deserialize;
use vswitch_ovsdb::{Atom, Datum};

use crate::keyword::{
    BondMode, FailMode, InterfaceType, LacpMode, LacpTime, PriorityTags, Protocol, QosType,
    VlanMode,
};
use crate::value;

/// How the file spells what the database holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// Just as the database has it.
    Plain,
    List,
    /// Text in which letter case means nothing.
    Word,
    /// A number or a flag. A map holds it as text, and any other text there is a word.
    Scalar,
    DatapathId,
}

pub(super) trait Value {
    const FORM: Form;

    fn atoms(&self) -> Vec<Atom>;

    fn datum(&self) -> Datum {
        Datum::set(self.atoms())
    }
}

macro_rules! values {
    ($($($kind:ty),+ => $form:ident, |$it:ident| $atom:expr;)+) => {$($(
        impl Value for $kind {
            const FORM: Form = Form::$form;

            fn atoms(&self) -> Vec<Atom> {
                let $it = self;
                vec![$atom.into()]
            }
        }
    )+)+};
}

values! {
    bool => Scalar, |it| *it;
    String => Plain, |it| it.as_str();
    BondMode, FailMode, InterfaceType, LacpMode, LacpTime, PriorityTags, Protocol, QosType, VlanMode => Word, |it| *it;
    Address, SystemId, ZoneLimits, CpuMask => Word, |it| it.0.as_str();
    AbsolutePath, Collector, CollectorWithPort, DatapathType => Plain, |it| it.0.as_str();
    DatapathId => DatapathId, |it| format!("{:016x}", it.0);
    Seconds => Plain, |it| it.0.0;
    Scalar => Scalar, |it| it.to_string().to_ascii_lowercase();
    Verbatim => Plain, |it| it.0.to_string();
}

impl<T: Value> Value for Vec<T> {
    const FORM: Form = Form::List;

    fn atoms(&self) -> Vec<Atom> {
        self.iter().flat_map(T::atoms).collect()
    }
}

impl<const MIN: i64, const MAX: i64> Value for Number<MIN, MAX> {
    const FORM: Form = Form::Scalar;

    fn atoms(&self) -> Vec<Atom> {
        vec![self.0.into()]
    }
}

/// Text that is made canonical by the first function, and must then pass the second.
macro_rules! texts {
    ($($name:ident: $canonical:expr, $check:expr;)+) => {$(
        #[derive(Deserialize)]
        #[serde(try_from = "String")]
        pub(super) struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(typed: String) -> Result<Self, String> {
                let text: String = $canonical(&typed);
                $check(&text).map_err(|expected| format!("{expected}, found {typed:?}"))?;
                Ok(Self(text))
            }
        }
    )+};
}

texts! {
    Address: str::to_ascii_lowercase, value::mac;
    SystemId: str::to_ascii_lowercase, value::system_id;
    // Only text: as a number, 10 could be meant as decimal or as hexadecimal.
    CpuMask: str::to_ascii_lowercase, value::cpu_mask;
    ZoneLimits: str::to_ascii_lowercase, value::zone_limits;
    DatapathType: str::to_ascii_lowercase, check_datapath_type;
    AbsolutePath: str::to_owned, check_path;
    Collector: str::to_owned, |text| value::collector(text, Some(1));
    CollectorWithPort: str::to_owned, |text| value::collector(text, None);
}

fn check_datapath_type(text: &str) -> Result<(), &str> {
    let known = matches!(text, "" | "system" | "netdev" | "dummy");
    known.then_some(()).ok_or("expected one of system, netdev, dummy")
}

/// The daemon opens these paths, and cannot resolve them relative to this file.
fn check_path(text: &str) -> Result<(), &str> {
    (text.starts_with('/') && !text.contains(char::is_control))
        .then_some(())
        .ok_or("expected an absolute path")
}

#[derive(Deserialize)]
#[serde(try_from = "Scalar")]
pub(super) struct DatapathId(u64);

impl TryFrom<Scalar> for DatapathId {
    type Error = String;

    fn try_from(id: Scalar) -> Result<Self, String> {
        match id {
            Scalar::Number(number) => value::datapath_id(&format!("{number:#x}")).map(Self),
            other => value::datapath_id(&other.to_string()).map(Self),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct Number<const MIN: i64, const MAX: i64 = { u32::MAX as i64 }>(pub i64);

impl<const MIN: i64, const MAX: i64> TryFrom<toml::Value> for Number<MIN, MAX> {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let expected = |found| format!("expected a number from {MIN} to {MAX}, found {found}");
        let number =
            value.as_integer().ok_or_else(|| expected(format!("a TOML {}", value.type_str())))?;
        (MIN..=MAX)
            .contains(&number)
            .then_some(Self(number))
            .ok_or_else(|| expected(number.to_string()))
    }
}

/// A number in a map of numbers.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Seconds(Number<1>);

/// A value that the database holds as text, such as a key that is a number or `"flow"`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, a whole number, true or false")]
pub(super) enum Scalar {
    Text(String),
    Number(u64),
    Flag(bool),
}

/// The same, where letter case matters.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Verbatim(Scalar);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
        }
    }
}
