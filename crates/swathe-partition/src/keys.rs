//! Sort keys, and a stable sort by them. Floats are ordered as in SQL.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::{SortOptions, partition};
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use swathe_core::floats::comparable;
use swathe_core::order::{has_digits, prefixes, sorted_rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn ascending(column: usize) -> Self {
        Self { column, descending: false, nulls_first: false }
    }

    pub fn options(&self) -> SortOptions {
        SortOptions { descending: self.descending, nulls_first: self.nulls_first }
    }
}

pub(crate) fn names(columns: impl IntoIterator<Item = usize>, schema: &Schema) -> String {
    columns.into_iter().map(|column| schema.field(column).name().as_str()).collect::<Vec<_>>().join(", ")
}

pub(crate) fn values_of(keys: &[SortKey], batch: &RecordBatch) -> Vec<ArrayRef> {
    keys.iter().map(|key| comparable(batch.column(key.column))).collect()
}

/// Encodes a single key as `u64`s that sort in its order. `None` for several keys, NULLs or an unsuitable type.
pub(crate) fn as_sortable_u64(keys: &[SortKey], values: &[ArrayRef]) -> Result<Option<Vec<u64>>> {
    let ([key], [values]) = (keys, values) else { return Ok(None) };
    let is_exact =
        has_digits(values.data_type()) && values.data_type().primitive_width().is_some_and(|bytes| bytes <= 8);
    (is_exact && values.null_count() == 0).then(|| prefixes(values, key.options())).transpose()
}

/// Encodes any keys in Arrow's row format, whose bytes sort in their order.
pub(crate) fn as_rows(keys: &[SortKey], values: &[ArrayRef]) -> Result<Rows> {
    let field =
        |(key, values): (&SortKey, &ArrayRef)| SortField::new_with_options(values.data_type().clone(), key.options());
    Ok(RowConverter::new(keys.iter().zip(values).map(field).collect())?.convert_columns(values)?)
}

/// The row indices in sorted order. The sort is stable.
pub(crate) fn order(keys: &[SortKey], values: &[ArrayRef]) -> Result<Vec<u32>> {
    if values.iter().all(|values| has_digits(values.data_type())) {
        return sorted_rows(&Vec::from_iter(values.iter().cloned().zip(keys.iter().map(SortKey::options))));
    }
    let rows = as_rows(keys, values)?;
    let mut pairs: Vec<(_, u32)> = rows.iter().zip(0..).collect();
    pairs.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(pairs.into_iter().map(|(_, row)| row).collect())
}

/// The runs of consecutive rows that have equal `values`.
pub(crate) fn ties(values: &[ArrayRef]) -> Result<Vec<Range<usize>>> {
    Ok(partition(values)?.ranges())
}
