//! Group lines, and the lines of a group dump.

use std::collections::HashSet;
use std::fmt;

use super::blanks::parse_tolerating_blanks;
use super::{leading_command, lookup};
use crate::field::Entry;
use crate::message::group::whole_mask;
use crate::message::{
    Bucket, BucketPosition, Group, GroupMod, GroupType, Selection, has_bucket_ids,
};
use crate::text::{Names, Pair, ParseError, Parsed, Span};
use crate::{Field, GroupId, OfPort, Value, Version, action};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupCommand {
    Add,
    Modify,
    AddOrModify,
    Delete,
    InsertBuckets,
    RemoveBuckets,
}

const COMMANDS: [(&str, GroupCommand); 6] = [
    ("add", GroupCommand::Add),
    ("modify", GroupCommand::Modify),
    ("add_or_mod", GroupCommand::AddOrModify),
    ("delete", GroupCommand::Delete),
    ("insert_bucket", GroupCommand::InsertBuckets),
    ("remove_bucket", GroupCommand::RemoveBuckets),
];

/// In the order of their numbers, then an alias.
const TYPES: [(&str, GroupType); 5] = [
    ("all", GroupType::All),
    ("select", GroupType::Select),
    ("indirect", GroupType::Indirect),
    ("ff", GroupType::FastFailover),
    ("fast_failover", GroupType::FastFailover),
];

#[derive(Clone, Copy, PartialEq)]
enum Key {
    GroupId,
    Type,
    Method,
    Parameter,
    Fields,
    Position,
    Bucket,
}

const KEYS: [(&str, Key); 7] = [
    ("group_id", Key::GroupId),
    ("type", Key::Type),
    ("selection_method", Key::Method),
    ("selection_method_param", Key::Parameter),
    ("fields", Key::Fields),
    ("command_bucket_id", Key::Position),
    ("bucket", Key::Bucket),
];

impl GroupCommand {
    fn takes(self, key: Key) -> bool {
        match self {
            Self::Add | Self::Modify | Self::AddOrModify => key != Key::Position,
            Self::Delete => key == Key::GroupId,
            Self::InsertBuckets => matches!(key, Key::GroupId | Key::Position | Key::Bucket),
            Self::RemoveBuckets => matches!(key, Key::GroupId | Key::Position),
        }
    }
}

/// A group's number, or `None` for `all`.
pub fn parse_group_id(text: Span) -> Parsed<Option<GroupId>> {
    match if text.is("all") { GroupId::ALL } else { GroupId(text.number()?) } {
        GroupId::ALL => Ok(None),
        id if id <= GroupId::MAX => Ok(Some(id)),
        _ => Err(text.error(format!("the highest group id is {}", GroupId::MAX.0))),
    }
}

/// Parses a group for `command`. With `None` the line may begin with a command, and else adds.
pub fn parse_group(line: &str, command: Option<GroupCommand>, names: &Names) -> Parsed<GroupMod> {
    parse_tolerating_blanks(line, |line| parse_line(line, command, names))
}

fn parse_line(line: &str, command: Option<GroupCommand>, names: &Names) -> Parsed<GroupMod> {
    let (command, line) = match command {
        None => leading_command(line.into(), &COMMANDS),
        given => (given, Span::from(line).trim()),
    };
    let command = command.unwrap_or(GroupCommand::Add);
    if command == GroupCommand::Delete && line.is_empty() {
        return Ok(GroupMod::Delete(None));
    }
    let line = Line::split(line, command)?;
    match command {
        GroupCommand::Add => line.group(names).map(GroupMod::Add),
        GroupCommand::Modify => line.group(names).map(GroupMod::Modify),
        GroupCommand::AddOrModify => line.group(names).map(GroupMod::AddOrModify),
        GroupCommand::Delete => parse_group_id(line.require(Key::GroupId)?).map(GroupMod::Delete),
        GroupCommand::InsertBuckets => {
            let text = line.require(Key::Position)?;
            let at = parse_position(text)?.ok_or_else(|| text.error("use first, last or an id"))?;
            Ok(GroupMod::InsertBuckets { group: line.id()?, at, buckets: line.buckets(0, names)? })
        }
        GroupCommand::RemoveBuckets => {
            let at = line.get(Key::Position).map_or(Ok(None), parse_position)?;
            Ok(GroupMod::RemoveBuckets { group: line.id()?, at })
        }
    }
}

/// A line, cut into its settings and the texts of its buckets.
struct Line<'a> {
    whole: Span<'a>,
    settings: Vec<(Key, Span<'a>)>,
    buckets: Vec<Span<'a>>,
}

impl<'a> Line<'a> {
    fn split(whole: Span<'a>, command: GroupCommand) -> Parsed<Self> {
        let mut line = Self { whole, settings: Vec::new(), buckets: Vec::new() };
        for Pair { key: word, value } in whole.pairs() {
            if !line.buckets.is_empty() && !word.is("bucket") {
                continue;
            }
            let key = word.choose("keyword", &KEYS)?;
            if !command.takes(key) {
                return Err(word.error(format!("{word} does not belong in this command")));
            }
            if key != Key::Bucket {
                line.settings.push((key, value));
                continue;
            }
            // A bucket runs to the end of the line, until the next one cuts it short.
            if let Some(previous) = line.buckets.last_mut() {
                *previous = previous.slice(0..word.offset - previous.offset);
            }
            let rest = whole.slice(word.offset - whole.offset..);
            let parts = rest.split_once("=").filter(|(name, _)| name.len() == word.len());
            line.buckets.push(parts.ok_or_else(|| word.error("expected bucket="))?.1);
        }
        Ok(line)
    }

    fn get(&self, key: Key) -> Option<Span<'a>> {
        self.settings.iter().rfind(|(given, _)| *given == key).map(|&(_, value)| value)
    }

    fn require(&self, key: Key) -> Parsed<Span<'a>> {
        self.get(key)
            .ok_or_else(|| self.whole.error(format!("{}= is missing", KEYS[key as usize].0)))
    }

    fn id(&self) -> Parsed<GroupId> {
        let text = self.require(Key::GroupId)?;
        parse_group_id(text)?.ok_or_else(|| text.error("only a deletion applies to all groups"))
    }

    fn group(&self, names: &Names) -> Parsed<Group> {
        let (id, kind) = (self.id()?, self.require(Key::Type)?.choose("group type", &TYPES)?);
        let (selection, buckets) =
            (self.selection(names)?, self.buckets(kind.default_weight(), names)?);
        let group = Group { id, kind, selection, buckets };
        self.whole.locate(group.check_new())?;
        Ok(group)
    }

    fn selection(&self, names: &Names) -> Parsed<Selection> {
        if [Key::Method, Key::Parameter, Key::Fields].iter().all(|&key| self.get(key).is_none()) {
            return Ok(Selection::Default);
        }
        let method = self.require(Key::Method)?;
        let parameter = self.get(Key::Parameter).map_or(Ok(0), |text| text.number())?;
        let lists = self.settings.iter().filter(|(key, _)| *key == Key::Fields);
        let fields =
            lists.flat_map(|(_, list)| list.pairs()).map(|pair| parse_hashed_field(pair, names));
        let fields = fields.collect::<Parsed<_>>()?;
        method.locate(Selection::new(&method.to_ascii_lowercase(), parameter, fields))
    }

    /// Buckets without an id get the lowest that are free.
    fn buckets(&self, weight: u16, names: &Names) -> Parsed<Vec<Bucket>> {
        let (mut buckets, mut taken) = (Vec::new(), HashSet::new());
        for &text in &self.buckets {
            let bucket = parse_bucket(text, weight, names)?;
            if bucket.id != NO_ID && !taken.insert(bucket.id) {
                return Err(text.error(format!("another bucket has the id {}", bucket.id)));
            }
            buckets.push(bucket);
        }
        let free = (0..).filter(|id| !taken.contains(id));
        let unnamed = buckets.iter_mut().filter(|bucket| bucket.id == NO_ID);
        unnamed.zip(free).for_each(|(bucket, id)| bucket.id = id);
        Ok(buckets)
    }
}

/// `None` is all buckets.
fn parse_position(text: Span) -> Parsed<Option<BucketPosition>> {
    let named = [
        ("all", None),
        ("first", Some(BucketPosition::First)),
        ("last", Some(BucketPosition::Last)),
    ];
    lookup(&named, text).map_or_else(|| Ok(Some(BucketPosition::Id(parse_bucket_id(text)?))), Ok)
}

fn parse_bucket_id(text: Span) -> Parsed<u32> {
    let id = Some(text.number()?).filter(|&id| id <= Bucket::MAX_ID);
    id.ok_or_else(|| text.error(format!("the highest bucket id is {}", Bucket::MAX_ID)))
}

fn parse_hashed_field(Pair { key, value }: Pair, names: &Names) -> Parsed<(Field, u128)> {
    let field = Field::from_name(&key).ok_or_else(|| key.unknown("field", Field::all()))?;
    if value.is_empty() {
        return Ok((field, whole_mask(field)));
    }
    match field.parse_value(value, names)?.value.to_u128() {
        mask if mask != 0 && !value.contains('/') => Ok((field, mask)),
        _ => Err(value.error("give the bits to hash, as one mask that is not zero")),
    }
}

const NO_ID: u32 = u32::MAX;

/// Settings may stand anywhere among a bucket's actions. They are blanked out of a copy of the
/// text, which leaves the actions in the columns that an error should name.
fn parse_bucket(text: Span, weight: u16, names: &Names) -> Parsed<Bucket> {
    let mut bucket =
        Bucket { id: NO_ID, weight, watch_port: None, watch_group: None, actions: [].into() };
    let mut actions = text.to_string();
    let mut pairs = text.pairs().peekable();
    while let Some(Pair { key, value }) = pairs.next() {
        let mut end = pairs.peek().map_or(text.offset + text.len(), |next| next.key.offset);
        match key.to_ascii_lowercase().as_str() {
            "bucket_id" => bucket.id = parse_bucket_id(value)?,
            "weight" => bucket.weight = value.number()?,
            "watch_port" => bucket.watch_port = parse_watch_port(value, names)?,
            "watch_group" => bucket.watch_group = Some(parse_watch_group(value)?),
            "actions" | "action" if !value.is_empty() => end = value.offset,
            "actions" | "action" => {}
            _ => continue,
        }
        let blank = key.offset - text.offset..end - text.offset;
        actions.replace_range(blank.clone(), &" ".repeat(blank.len()));
    }
    if actions.trim_matches([' ', ',']).is_empty() && !text.to_ascii_lowercase().contains("action")
    {
        return Err(text.error("the bucket needs actions, if only actions=drop"));
    }
    let actions = action::parse(Span { text: &actions, offset: text.offset }, names);
    let actions = actions.map_err(|error| suggest_setting(text, error))?;
    text.locate(action::check_list(&actions))?;
    Ok(Bucket { actions: actions.into(), ..bucket })
}

/// A word that is no action may be a typo for one of the bucket's settings.
fn suggest_setting(bucket: Span, error: ParseError) -> ParseError {
    const SETTINGS: [&str; 5] = ["bucket_id", "weight", "watch_port", "watch_group", "actions"];
    let mut keys = bucket.pairs().map(|pair| pair.key);
    let typo = keys.find(|key| key.offset == error.offset && !key.hint(SETTINGS).is_empty());
    typo.map_or(error, |key| key.unknown("keyword", SETTINGS))
}

fn parse_watch_port(text: Span, names: &Names) -> Parsed<Option<OfPort>> {
    match names.port(text)? {
        OfPort::ANY => Ok(None),
        port if !port.is_reserved() || port == OfPort::CONTROLLER => Ok(Some(port)),
        _ => Err(text.error(format!("{text} cannot be watched"))),
    }
}

fn parse_watch_group(text: Span) -> Parsed<GroupId> {
    parse_group_id(text)?.ok_or_else(|| text.error("a bucket watches one group"))
}

impl GroupType {
    /// What follows `type=`.
    pub fn name(self) -> &'static str {
        TYPES[self as usize].0
    }
}

impl Group {
    /// A line of `dump-groups`, without its leading space.
    pub fn display(&self, names: &Names, version: Version) -> impl fmt::Display {
        fmt::from_fn(move |out| {
            write!(out, "group_id={},type={}", self.id.0, self.kind.name())?;
            write_selection(&self.selection, names, out)?;
            for bucket in &self.buckets {
                out.write_str(",bucket=")?;
                if has_bucket_ids(version) {
                    write!(out, "bucket_id:{},", bucket.id)?;
                }
                if bucket.weight != self.kind.default_weight() {
                    write!(out, "weight:{},", bucket.weight)?;
                }
                if let Some(port) = bucket.watch_port {
                    write!(out, "watch_port:{},", names.show_port(port))?;
                }
                if let Some(group) = bucket.watch_group {
                    write!(out, "watch_group:{},", group.0)?;
                }
                write!(out, "actions={}", action::display(&bucket.actions, names))?;
            }
            Ok(())
        })
    }
}

fn write_selection(selection: &Selection, names: &Names, out: &mut fmt::Formatter) -> fmt::Result {
    let Some((method, parameter, fields)) = selection.parts() else { return Ok(()) };
    write!(out, ",selection_method={method}")?;
    if parameter != 0 {
        write!(out, ",selection_method_param={parameter}")?;
    }
    let show = |&(field, mask): &(Field, u128)| {
        let entry = Entry::exact(field, Value::from_u128(mask, field.bytes()));
        if mask == whole_mask(field) {
            field.to_string()
        } else {
            format!("{field}={}", entry.display(names))
        }
    };
    match fields {
        [] => Ok(()),
        [only] => write!(out, ",fields={}", show(only)),
        _ => write!(out, ",fields({})", fields.iter().map(show).collect::<Vec<_>>().join(",")),
    }
}
