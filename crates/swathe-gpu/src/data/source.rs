//! The rows that one launch of a pipeline may read, and what is known of their columns.

use std::ops::Range;
use std::sync::Arc;

use super::table::Table;
use super::window_index::WindowIndex;
use crate::cuda::{Buffer, Column, Dictionary, Encoding};
use crate::ir::ValueRange;

/// How long a source stays on the device.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Residency {
    #[default]
    Chunk,
    Query,
    Cached,
}

#[derive(Default)]
pub(crate) struct Source {
    /// Only a cached table and a Parquet scan have several.
    pub pieces: Vec<Table>,
    /// The rows to read, counted through all pieces.
    pub rows: Range<usize>,
    /// A sort's order or a join's marks, which goes in `ARG_SOURCE`.
    pub order_or_marks: Option<Buffer>,
    pub window: Option<WindowIndex>,
    /// The columns of a chunk that have one dictionary, which kernels may be fitted to.
    pub coded: Vec<usize>,
    pub residency: Residency,
    /// Whether these are all the rows of their origin.
    pub is_whole: bool,
}

/// What holds for a packed column in every piece. The default is to know nothing.
#[derive(Clone, Default)]
pub(crate) struct InputColumn {
    pub range: Option<ValueRange>,
    /// The rest is known only for a cached table. Chunks differ, and are not worth a kernel each.
    pub shape: Option<usize>,
    pub widest: Option<usize>,
    pub has_no_nulls: bool,
    pub has_no_base: bool,
    pub dictionary: Option<Arc<Dictionary>>,
}

impl Source {
    pub fn new(pieces: Vec<Table>, residency: Residency) -> Self {
        let rows = 0..pieces.iter().map(|piece| piece.rows).sum();
        Self { pieces, rows, residency, is_whole: residency == Residency::Query, ..Self::default() }
    }

    /// A table that kernels wrote.
    pub fn stored(table: Table, order_or_marks: Option<Buffer>) -> Self {
        Self { order_or_marks, ..Self::new(vec![table], Residency::Query) }
    }

    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(Table::bytes).sum()
    }

    pub fn input_column(&self, position: usize) -> InputColumn {
        let columns: Vec<&Column> = self.pieces.iter().filter_map(|piece| piece.columns.get(&position)).collect();
        let range = columns.iter().map(|column| column.range).reduce(ValueRange::union).flatten();
        let Some(first) = columns.first().filter(|_| self.residency == Residency::Cached) else {
            let dictionary =
                columns.first().filter(|_| self.coded.contains(&position)).and_then(|only| only.dictionary());
            return InputColumn { range, dictionary: dictionary.cloned(), ..InputColumn::default() };
        };
        let all = |holds: &dyn Fn(&Column) -> bool| columns.iter().all(|column| holds(column));
        let dictionary = first.dictionary().filter(|first| {
            all(&|column| column.dictionary().is_some_and(|dictionary| Arc::ptr_eq(dictionary, first)))
        });
        InputColumn {
            range,
            shape: all(&|column| column.shape() == first.shape()).then_some(first.shape()),
            widest: columns.iter().map(|column| column.width).max(),
            has_no_nulls: all(&|column| column.valid.is_none()),
            has_no_base: all(&|column| matches!(column.encoding, Encoding::Distances { base: 0 })),
            dictionary: dictionary.cloned(),
        }
    }
}
