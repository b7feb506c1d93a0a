//! Gives each distinct key a group number, counting from 0, by the cheapest method that suits the keys.
//!
//! A single integer key whose values are close together indexes an array (`dense`). Several keys with few values each
//! are dictionary-encoded (`dictionary`). Anything else uses DataFusion's hash table. Before either kind of hash
//! lookup, `repeats` removes a batch's duplicate keys.

mod dense;
mod dictionary;
mod repeats;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use crate::keys::is_integer;
use dense::DenseGroups;
use dictionary::DictionaryGroups;
use repeats::Repeats;

/// After a batch with few repeated keys, this many batches are not searched for repeats.
const UNSEARCHED_BATCHES: usize = 31;

pub(super) struct Groups {
    schema: SchemaRef,
    /// Used until the keys turn out to be too far apart. Until then, `hashed` is empty.
    dense: Option<DenseGroups>,
    /// Used instead of `hashed` for every batch or for none, as the first batch decides.
    by_dictionary: Option<DictionaryGroups>,
    hashed: Box<dyn GroupValues>,
    unsearched: usize,
    /// With no keys, the one group exists once it has a row.
    has_rows: bool,
}

impl Groups {
    /// `schema` is the schema of the keys.
    pub fn new(schema: &SchemaRef) -> Result<Self> {
        let dense = matches!(&schema.fields()[..], [key] if is_integer(key.data_type())).then(DenseGroups::default);
        let hashed = new_group_values(Arc::clone(schema), &GroupOrdering::None)?;
        Ok(Self { schema: Arc::clone(schema), dense, by_dictionary: None, hashed, unsearched: 0, has_rows: false })
    }

    pub fn has_keys(&self) -> bool {
        !self.schema.fields().is_empty()
    }

    /// As [`Self::number`], for some `rows` that may have no keys.
    pub fn number_rows(&mut self, keys: &[ArrayRef], rows: usize, groups: &mut Vec<usize>) -> Result<()> {
        if self.has_keys() {
            return self.number(keys, groups);
        }
        self.has_rows = true;
        groups.resize(rows, 0);
        Ok(())
    }

    pub fn number(&mut self, keys: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        if self.dense.as_mut().is_some_and(|dense| dense.number(&keys[0], groups)) {
            return Ok(());
        }
        if let Some(dense) = self.dense.take() {
            // `hashed` numbers a single column's keys in order of arrival, so each group keeps its number.
            self.hashed.intern(&[dense.into_keys(self.schema.field(0).data_type())?], groups)?;
        }
        if self.unsearched > 0 {
            self.unsearched -= 1;
        } else if let Some(Repeats { firsts, like }) = Repeats::find(keys) {
            let mut of_firsts = Vec::new();
            self.intern(&take_arrays(keys, &UInt32Array::from(firsts), None)?, &mut of_firsts)?;
            groups.clear();
            groups.extend(like.iter().map(|&like| of_firsts[like as usize]));
            return Ok(());
        } else {
            self.unsearched = UNSEARCHED_BATCHES;
        }
        self.intern(keys, groups)
    }

    fn intern(&mut self, keys: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        if self.by_dictionary.is_none() && self.hashed.is_empty() && !keys[0].is_empty() {
            self.by_dictionary = DictionaryGroups::for_keys(&self.schema, keys)?;
        }
        match &mut self.by_dictionary {
            Some(by_dictionary) => by_dictionary.number(keys, groups),
            None => self.hashed.intern(keys, groups),
        }
    }

    pub fn is_dense(&self) -> bool {
        self.dense.is_some()
    }

    pub fn len(&self) -> usize {
        if !self.has_keys() {
            return usize::from(self.has_rows);
        }
        self.dense
            .as_ref()
            .map(DenseGroups::len)
            .or(self.by_dictionary.as_ref().map(DictionaryGroups::len))
            .unwrap_or(self.hashed.len())
    }

    pub fn bytes(&self) -> usize {
        self.dense
            .as_ref()
            .map(DenseGroups::bytes)
            .or(self.by_dictionary.as_ref().map(DictionaryGroups::bytes))
            .unwrap_or(self.hashed.size())
    }

    pub fn into_keys(mut self) -> Result<Vec<ArrayRef>> {
        match (self.dense, self.by_dictionary) {
            (Some(dense), _) => Ok(vec![dense.into_keys(self.schema.field(0).data_type())?]),
            (_, Some(by_dictionary)) => by_dictionary.into_keys(),
            _ if self.schema.fields().is_empty() => Ok(Vec::new()),
            _ => self.hashed.emit(EmitTo::All),
        }
    }
}
