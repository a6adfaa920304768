//! `--sort` and `--rsort`.

use std::cmp::Ordering;

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches};
use vswitch_openflow::Field;
use vswitch_openflow::message::FlowStats;
use vswitch_openflow::text::Span;

const ASCENDING: &str = "sort";
const DESCENDING: &str = "rsort";

#[derive(Clone, Copy, Debug)]
enum Key {
    Priority,
    Field(Field),
}

/// Keys, each with whether it descends, in the order in which they were given.
#[derive(Debug, Default)]
pub struct Sort(Vec<(Key, bool)>);

impl Sort {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn compare(&self, left: &FlowStats, right: &FlowStats) -> Ordering {
        let by_key = |&(key, descending): &(Key, bool)| match (key.of(left), key.of(right)) {
            (Some(left), Some(right)) if descending => right.cmp(&left),
            (Some(left), Some(right)) => left.cmp(&right),
            // Flows that do not match on the field come last in either direction.
            (left, right) => left.is_none().cmp(&right.is_none()),
        };
        self.0.iter().map(by_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

impl Key {
    fn parse(name: &str) -> Result<Self, String> {
        if name.eq_ignore_ascii_case("priority") {
            return Ok(Self::Priority);
        }
        let field = Field::from_name(name).filter(|field| field.bits().is_some());
        let known = Field::all().flat_map(Field::names).chain(["priority".into()]);
        let expected =
            || format!("name a match field, or priority{}", Span::from(name).hint(known));
        field.map(Self::Field).ok_or_else(expected)
    }

    fn of(self, flow: &FlowStats) -> Option<u128> {
        let Self::Field(field) = self else { return Some(flow.priority.into()) };
        let (value, mask) = flow.matches.get(field.bits()?);
        let applies = field.prerequisite().holds(&mut |bits| flow.matches.get(bits).0);
        (applies && mask & field.own_bits() != 0).then_some(value & field.own_bits())
    }
}

// Written out, because the derived form forgets how the two options were interleaved.
impl FromArgMatches for Sort {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |id| {
            let keys = matches.get_many::<Key>(id).into_iter().flatten();
            let places = matches.indices_of(id).into_iter().flatten();
            places.zip(keys).map(move |(place, &key)| (place, (key, id == DESCENDING)))
        };
        let mut keys: Vec<_> = given(ASCENDING).chain(given(DESCENDING)).collect();
        keys.sort_by_key(|&(place, _)| place);
        Ok(Self(keys.into_iter().map(|(_, key)| key).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|sort| *self = sort)
    }
}

impl Args for Sort {
    fn augment_args(command: clap::Command) -> clap::Command {
        let option = |id, help| {
            let optional_value = Arg::new(id).num_args(0..=1).require_equals(true);
            let key = optional_value.value_name("FIELD").default_missing_value("priority");
            key.long(id).help(help).global(true).action(ArgAction::Append).value_parser(Key::parse)
        };
        command
            .arg(option(ASCENDING, "Print flows in ascending order of a field, or of priority"))
            .arg(option(DESCENDING, "Print flows in descending order of a field, or of priority"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}
