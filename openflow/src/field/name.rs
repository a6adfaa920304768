//! The names of fields in text.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::{Field, Id};
use crate::text::{Parsed, Span};

static BY_NAME: LazyLock<HashMap<String, Field>> = LazyLock::new(|| {
    let names = |field: Field| {
        let id_names = field.ids().map(move |id| field.name_of(id).to_ascii_lowercase());
        field.names().chain(id_names).map(move |name| (name, field))
    };
    Field::all().flat_map(names).collect()
});

impl Field {
    /// The name, then its aliases.
    pub fn names(self) -> impl Iterator<Item = String> {
        self.info().names.iter().map(move |name| self.numbered(name))
    }

    /// A field by any of its names or those of its ids, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        BY_NAME.get(&name.to_ascii_lowercase()).copied()
    }

    pub fn parse(name: Span) -> Parsed<Self> {
        Self::from_name(&name).ok_or_else(|| {
            let id_names = |field: Self| field.ids().map(move |id| field.name_of(id));
            name.unknown(
                "field",
                Self::all().flat_map(|field| field.names().chain(id_names(field))),
            )
        })
    }

    /// The name of one of the field's ids, such as `NXM_NX_REG0`.
    pub fn name_of(self, id: Id) -> String {
        id.class.prefix().to_owned() + &self.numbered(id.name)
    }

    fn numbered(self, name: &str) -> String {
        self.index().map_or_else(|| name.into(), |index| format!("{name}{index}"))
    }
}
