//! Where the database keeps a key of the file, and how the file spells what is kept there.

use serde_json::Value as Json;
use toml::Spanned;
use vswitch_ovsdb::{Atom, Datum};

use super::values::{Form, Value};
use crate::value;

pub(super) struct Key {
    pub name: &'static str,
    /// A `column`, or `column:key` for a key of a map.
    pub setting: &'static str,
    form: Form,
}

/// A key that a file has, with its place in the text and what the database is to hold.
#[derive(Clone)]
pub(super) struct Given {
    pub setting: &'static str,
    pub at: usize,
    pub datum: Datum,
}

/// Declares a table of the file: first its fields that name other rows, and then, for each row that it stands
/// for, a list of keys with the method that gives those which are present. A key's setting is by default the
/// column of its name.
macro_rules! section {
    (
        $section:ident $expecting:literal { $($other:ident: $other_type:ty,)* }
        $($keys:ident $given:ident { $($key:ident: $kind:ty $(=> $setting:literal)?,)+ })+
    ) => {
        #[derive(Default, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = $expecting)]
        pub(super) struct $section {
            $($(pub $key: Option<toml::Spanned<$kind>>,)+)+
            $(pub $other: $other_type,)*
        }

        $(const $keys: &[Key] = &[$(Key::new::<$kind>(stringify!($key), &[$($setting)?])),+];)+

        impl $section {
            $(pub fn $given(&self) -> Vec<Given> {
                let mut keys = $keys.iter();
                [$(keys.next().and_then(|key| key.given(&self.$key))),+].into_iter().flatten().collect()
            })+
        }
    };
}
pub(super) use section;

impl Key {
    pub const fn new<T: Value>(name: &'static str, setting: &[&'static str]) -> Self {
        let name = if let [b'r', b'#', ..] = name.as_bytes() { name.split_at(2).1 } else { name };
        Self { name, setting: if let [setting] = setting { setting } else { name }, form: T::FORM }
    }

    pub fn given(&self, value: &Option<Spanned<impl Value>>) -> Option<Given> {
        let (at, datum) = value.as_ref().map(|it| (it.span().start, it.get_ref().datum()))?;
        let is_text =
            self.form == Form::Scalar && self.setting.contains(':') && datum.as_str().is_none();
        let datum = if is_text { datum.to_string().into() } else { datum };
        Some(Given { setting: self.setting, at, datum })
    }

    /// What a row holds for this key. `column` reads the row.
    pub fn stored<'a>(&self, column: impl Fn(&str) -> Option<&'a Datum>) -> Option<Datum> {
        let Some((map, key)) = self.setting.split_once(':') else {
            return column(self.setting).cloned();
        };
        column(map)?
            .pairs()
            .find(|(own, _)| own.as_str() == Some(key))
            .map(|(_, it)| Datum::set([it.clone()]))
    }

    /// The canonical form of `stored` in a file, or `None` for a column that is not set.
    pub fn spell(&self, stored: &Datum) -> Option<Json> {
        let atom = stored.keys().next()?;
        Some(match (self.form, atom.as_str().map(str::to_ascii_lowercase)) {
            _ if atom.as_str() == Some("") || atom.as_bool() == Some(false) => return None,
            (Form::List, _) => stored.keys().map(plain).collect(),
            (Form::Plain, _) | (_, None) => plain(atom),
            (Form::Word, Some(word)) => word.into(),
            (Form::Scalar, Some(word)) => scalar(word),
            (Form::DatapathId, Some(word)) => {
                value::datapath_id(&word).map_or(word, |id| format!("{id:016x}")).into()
            }
        })
    }
}

fn plain(atom: &Atom) -> Json {
    serde_json::json!(atom)
}

fn scalar(word: String) -> Json {
    let number = value::number(&word, 0, i64::MAX).map(Json::from);
    number.or_else(|_| value::boolean(&word).map(Json::from)).unwrap_or_else(|_| word.into())
}
