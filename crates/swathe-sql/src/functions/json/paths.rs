//! Finds values in JSON by a key, a position, a path such as `$.a[0]`, or a pointer such as `/a/0`.

use std::borrow::Cow;
use std::fmt;

use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use swathe_core::failure;

/// Each step reads its part of the text again.
const MAX_STEPS: usize = 128;

pub(super) fn parse(text: &str) -> Result<&RawValue> {
    serde_json::from_str(text).map_err(|error| {
        let start: String = text.chars().take(60).collect();
        failure!(Conversion, "'{start}' is not JSON ({error}); json_valid tells which values are")
    })
}

/// A string without its quotes and escapes, or any other value as it is written. `None` for null.
pub(super) fn plain_text(json: &RawValue) -> Option<Cow<'_, str>> {
    match json.get() {
        "null" => None,
        text if text.starts_with('"') && text.contains('\\') => serde_json::from_str(text).ok(),
        text if text.starts_with('"') => Some(text[1..text.len() - 1].into()),
        text => Some(text.into()),
    }
}

type Children<'a> = Vec<(Option<Cow<'a, str>>, &'a RawValue)>;

/// An object's members with their keys, or an array's items.
pub(crate) fn children(json: &RawValue) -> Children<'_> {
    struct Collector;
    impl<'a> Visitor<'a> for Collector {
        type Value = Children<'a>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object or an array")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<Self::Value, A::Error> {
            let next = || members.next_entry::<&RawValue, _>().transpose();
            std::iter::from_fn(next).map(|member| member.map(|(key, value)| (plain_text(key), value))).collect()
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|item| (None, item))).collect()
        }
    }
    let has_children = json.get().starts_with(['{', '[']);
    has_children
        .then(|| serde_json::Deserializer::from_str(json.get()).deserialize_any(Collector).ok())
        .flatten()
        .unwrap_or_default()
}

enum Step {
    /// A key of an object, or a position in an array. A negative one counts from the end.
    Child(Option<String>, Option<i64>),
    Members,
    Items,
}

/// Reads a path only if it differs from the last row's.
pub(super) struct LastPath {
    is_position: bool,
    last: Option<(String, Vec<Step>)>,
}

impl LastPath {
    pub fn new(is_position: bool) -> Self {
        Self { is_position, last: None }
    }

    pub fn find<'a>(&mut self, json: &'a RawValue, path: &str, found: &mut dyn FnMut(&'a RawValue)) -> Result<()> {
        if self.last.as_ref().is_none_or(|(last, _)| last != path) {
            let steps = if self.is_position { Some(vec![Step::Child(None, path.parse().ok())]) } else { steps(path) };
            let steps = steps.filter(|steps| steps.len() <= MAX_STEPS);
            let steps =
                steps.ok_or_else(|| plan_datafusion_err!("'{path}' is not a path in JSON, such as '$.a[0].b'"))?;
            self.last = Some((path.into(), steps));
        }
        self.last.iter().for_each(|(_, steps)| follow(json, steps, found));
        Ok(())
    }
}

fn follow<'a>(json: &'a RawValue, steps: &[Step], found: &mut dyn FnMut(&'a RawValue)) {
    let Some((step, rest)) = steps.split_first() else { return found(json) };
    let (all, is_array) = (children(json), json.get().starts_with('['));
    let chosen = match step {
        Step::Child(_, Some(at)) if is_array => usize::try_from(if *at < 0 { all.len() as i64 + at } else { *at }).ok(),
        Step::Child(Some(key), _) => all.iter().position(|(own, _)| own.as_deref() == Some(key)),
        Step::Members | Step::Items if is_array == matches!(step, Step::Items) => {
            return all.into_iter().for_each(|(_, child)| follow(child, rest, found));
        }
        _ => None,
    };
    if let Some((_, child)) = chosen.and_then(|at| all.get(at)) {
        follow(child, rest, found);
    }
}

fn steps(path: &str) -> Option<Vec<Step>> {
    if let Some(pointer) = path.strip_prefix('/') {
        let step = |key: &str| Step::Child(Some(key.replace("~1", "/").replace("~0", "~")), key.parse().ok());
        return Some(pointer.split('/').map(step).collect());
    }
    let key = |key: &str| Step::Child(Some(key.into()), None);
    let Some(mut rest) = path.strip_prefix('$') else { return Some(vec![key(path)]) };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (open, close) = [(".\"", "\""), ("['", "']"), ("[\"", "\"]"), ("[", "]"), (".", "")]
            .into_iter()
            .find(|(open, _)| rest.starts_with(open))?;
        let inside = &rest[open.len()..];
        let end =
            if close.is_empty() { inside.find(['.', '[']).unwrap_or(inside.len()) } else { inside.find(close)? };
        steps.push(match (open, &inside[..end]) {
            (".", "") => return None,
            (".", "*") => Step::Members,
            ("[", "*") => Step::Items,
            ("[", position) => Step::Child(None, Some(position.trim_start_matches('#').parse().ok()?)),
            (_, name) => key(name),
        });
        rest = &inside[end + close.len()..];
    }
    Some(steps)
}
