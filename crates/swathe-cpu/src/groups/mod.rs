//! Gives each distinct key a group number, counting from 0, by the cheapest method that suits the keys.
//!
//! | Keys | Method |
//! |---|---|
//! | One integer whose values are close together | It indexes an array: `dense` |
//! | One text | A hash table of `texts` |
//! | Any others of flat types | A hash table of `words`, in which a text is its number |
//! | Nested types | DataFusion's hash table |
//!
//! The first three number keys in their order of arrival. Before any hash lookup, a batch's repeats are set aside.

mod dense;
mod slots;
mod texts;
mod words;

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use swathe_core::order::has_digits;

use crate::keys::is_integer;
use crate::repeats::RepeatFinder;
use dense::DenseGroups;
use texts::TextGroups;
use words::WordGroups;

const MAX_GROUPS: usize = 1 << 31;

enum Method {
    /// With no keys, the one group exists once it has a row.
    NoKeys {
        has_rows: bool,
    },
    /// Used until the keys turn out to be too far apart.
    Dense(DenseGroups),
    Text(TextGroups),
    Words(WordGroups),
    Nested(Box<dyn GroupValues>),
}

impl Method {
    /// `rows` is read only if there are no keys.
    fn look_up(&mut self, keys: &[ArrayRef], rows: usize, groups: &mut Vec<usize>) -> Result<()> {
        match self {
            Method::Text(texts) => texts.number(&keys[0], groups),
            Method::Words(words) => words.number(keys, groups),
            Method::Nested(nested) => nested.intern(keys, groups),
            other => {
                *other = Method::NoKeys { has_rows: true };
                groups.resize(rows, 0);
                Ok(())
            }
        }
    }
}

pub(crate) struct Groups {
    schema: SchemaRef,
    method: Method,
    repeats: RepeatFinder,
}

impl Groups {
    /// `schema` is the schema of the keys.
    pub fn new(schema: &SchemaRef) -> Result<Self> {
        let method = match &schema.fields()[..] {
            [] => Method::NoKeys { has_rows: false },
            [key] if is_integer(key.data_type()) => Method::Dense(DenseGroups::default()),
            [key] if let Some(texts) = TextGroups::new(key.data_type()) => Method::Text(texts),
            keys if keys.iter().all(|key| has_digits(key.data_type())) => Method::Words(WordGroups::new(schema)),
            _ => Method::Nested(new_group_values(Arc::clone(schema), &GroupOrdering::None)?),
        };
        Ok(Self { schema: Arc::clone(schema), method, repeats: RepeatFinder::default() })
    }

    /// Makes room for this many groups, if they will be hashed.
    pub fn reserve(&mut self, groups: usize) {
        match &mut self.method {
            Method::Text(texts) => texts.slots.reserve(groups),
            Method::Words(words) => words.slots.reserve(groups),
            Method::NoKeys { .. } | Method::Dense(_) | Method::Nested(_) => {}
        }
    }

    pub fn has_keys(&self) -> bool {
        !self.schema.fields().is_empty()
    }

    /// Fills `groups` with the group of each of these `rows`.
    pub fn number(&mut self, keys: &[ArrayRef], rows: usize, groups: &mut Vec<usize>) -> Result<()> {
        if self.len() + rows >= MAX_GROUPS {
            return exec_err!("one partition has over two billion groups; use more --partitions");
        }
        if let Method::Dense(dense) = &mut self.method {
            if dense.number(&keys[0], groups) {
                return Ok(());
            }
            let known = std::mem::take(dense).into_keys(self.schema.field(0).data_type())?;
            self.method = Method::Words(WordGroups::new(&self.schema));
            self.method.look_up(std::slice::from_ref(&known), known.len(), groups)?;
        }
        self.repeats.number(keys, groups, |keys, groups| self.method.look_up(keys, rows, groups))
    }

    pub fn is_dense(&self) -> bool {
        matches!(self.method, Method::Dense(_))
    }

    pub fn len(&self) -> usize {
        match &self.method {
            Method::NoKeys { has_rows } => usize::from(*has_rows),
            Method::Dense(dense) => dense.len(),
            Method::Text(texts) => texts.len(),
            Method::Words(words) => words.len(),
            Method::Nested(nested) => nested.len(),
        }
    }

    pub fn bytes(&self) -> usize {
        match &self.method {
            Method::NoKeys { .. } => 0,
            Method::Dense(dense) => dense.bytes(),
            Method::Text(texts) => texts.bytes(),
            Method::Words(words) => words.bytes(),
            Method::Nested(nested) => nested.size(),
        }
    }

    /// The keys of each group.
    pub fn into_keys(self) -> Result<Vec<ArrayRef>> {
        match self.method {
            Method::NoKeys { .. } => Ok(Vec::new()),
            Method::Dense(dense) => Ok(vec![dense.into_keys(self.schema.field(0).data_type())?]),
            Method::Text(texts) => Ok(vec![texts.into_keys()?]),
            Method::Words(words) => words.into_keys(),
            Method::Nested(mut nested) => nested.emit(EmitTo::All),
        }
    }
}
