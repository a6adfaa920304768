//! The memory that JSON takes once it is parsed, which may be eighty times its length.

use serde_json::Value;

/// Estimates in bytes: a node of a tree, a vector's first allocation, a place in a vector that
/// has just doubled, and the least that is allocated for text.
pub(crate) const OBJECT: usize = 640;
pub(crate) const ARRAY: usize = 96;
pub(crate) const ELEMENT: usize = 64;
pub(crate) const STRING: usize = 32;

pub(crate) fn of(value: &Value) -> usize {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        Value::String(text) => STRING + text.len(),
        Value::Array(elements) => of_all(elements),
        Value::Object(members) => {
            let member = |(name, value): (&String, _)| ELEMENT + STRING + name.len() + of(value);
            OBJECT + members.iter().map(member).sum::<usize>()
        }
    }
}

pub(crate) fn of_all(elements: &[Value]) -> usize {
    ARRAY + elements.iter().map(|element| ELEMENT + of(element)).sum::<usize>()
}
