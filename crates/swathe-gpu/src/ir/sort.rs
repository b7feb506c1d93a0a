//! An order of rows, and which of them come out.

use datafusion::physical_expr::PhysicalSortExpr;

use super::expr::column;
use crate::support::ValueKind;

#[derive(Clone, Debug)]
pub(crate) struct Sort {
    pub keys: Vec<PhysicalSortExpr>,
    /// One for each key.
    pub key_kinds: Vec<ValueKind>,
    pub columns: Vec<ValueKind>,
    /// The rows from `skip` up to `end` come out.
    pub skip: usize,
    pub end: usize,
}

impl Sort {
    /// By the last of `columns`.
    pub fn by_last(columns: Vec<ValueKind>) -> Self {
        let keys = vec![PhysicalSortExpr::new_default(column(columns.len() - 1))];
        Self { keys, key_kinds: columns[columns.len() - 1..].to_vec(), columns, skip: 0, end: usize::MAX }
    }

    pub fn has_limit(&self) -> bool {
        self.skip > 0 || self.end < usize::MAX
    }
}
