//! Gives each distinct key a number, counting from 0, in the cheapest way that its values allow.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::coded::Coded;
use super::dense::Dense;
use super::repeats::Repeats;
use crate::keys::is_integer;

/// After a batch with few repeats, this many are not searched for them.
const UNSEARCHED_BATCHES: usize = 31;

pub(super) struct Groups {
    schema: SchemaRef,
    /// While it serves, `hashed` is empty.
    dense: Option<Dense>,
    /// Likewise, but it serves from the first batch to the last, or never.
    coded: Option<Coded>,
    hashed: Box<dyn GroupValues>,
    unsearched: usize,
}

impl Groups {
    /// `schema` is that of the keys.
    pub fn new(schema: &SchemaRef) -> Result<Self> {
        let dense = matches!(&schema.fields()[..], [key] if is_integer(key.data_type())).then(Dense::default);
        let hashed = new_group_values(Arc::clone(schema), &GroupOrdering::None)?;
        Ok(Self { schema: Arc::clone(schema), dense, coded: None, hashed, unsearched: 0 })
    }

    pub fn number(&mut self, keys: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        if self.dense.as_mut().is_some_and(|dense| dense.number(&keys[0], groups)) {
            return Ok(());
        }
        if let Some(dense) = self.dense.take() {
            // The keys of one column are numbered in the order of their arrival, so each keeps its number.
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
        if self.coded.is_none() && self.hashed.is_empty() && !keys[0].is_empty() {
            self.coded = Coded::for_keys(&self.schema, keys)?;
        }
        match &mut self.coded {
            Some(coded) => coded.number(keys, groups),
            None => self.hashed.intern(keys, groups),
        }
    }

    pub fn is_dense(&self) -> bool {
        self.dense.is_some()
    }

    pub fn len(&self) -> usize {
        self.dense.as_ref().map(Dense::len).or(self.coded.as_ref().map(Coded::len)).unwrap_or(self.hashed.len())
    }

    pub fn bytes(&self) -> usize {
        self.dense.as_ref().map(Dense::bytes).or(self.coded.as_ref().map(Coded::bytes)).unwrap_or(self.hashed.size())
    }

    pub fn into_keys(mut self) -> Result<Vec<ArrayRef>> {
        match (self.dense, self.coded) {
            (Some(dense), _) => Ok(vec![dense.into_keys(self.schema.field(0).data_type())?]),
            (_, Some(coded)) => coded.into_keys(),
            _ => self.hashed.emit(EmitTo::All),
        }
    }
}
