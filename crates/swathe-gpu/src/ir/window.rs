//! Window functions that share their PARTITION BY and ORDER BY.

use datafusion::common::ScalarValue;

use super::expr::Expr;
use super::grouping::Grouping;
use super::sort::Sort;
use crate::support::ValueKind;

/// It gives its input's columns and then one for each function, in the order of `sort`.
#[derive(Debug)]
pub(crate) struct Window {
    /// The keys of PARTITION BY, then those of ORDER BY, and then any that settle ties.
    pub sort: Sort,
    pub partition_keys: usize,
    pub order_keys: usize,
    /// The states that its functions need of a frame. It has no keys.
    pub grouping: Grouping,
    pub functions: Vec<(WindowFunction, ValueKind)>,
}

/// One end of a frame. A negative offset is PRECEDING.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Bound {
    /// That end of the partition.
    Unbounded,
    Rows(i64),
    /// Groups of peers. The CURRENT ROW of a RANGE is 0 of these.
    Groups(i64),
    /// A distance in the one key of ORDER BY.
    Range {
        distance: ScalarValue,
        is_preceding: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Frame {
    pub start: Bound,
    pub end: Bound,
}

#[derive(Debug)]
pub(crate) enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(u64),
    /// `value` in the frame's row `n`, counted from 1 or back from -1. This is `lag` and `lead` too.
    Nth {
        value: Expr,
        n: i64,
        frame: Frame,
        /// For a frame with no such row.
        default: ScalarValue,
        /// With IGNORE NULLS, the state that counts the rows which have a value.
        counted: Option<usize>,
    },
    /// One of the grouping's results.
    Aggregate(usize, Frame),
    /// Of the whole partition, which is sorted by `value` with NULLs last. With no `fraction`, it is the median.
    Quantile {
        value: Expr,
        counted: usize,
        fraction: Option<f64>,
    },
}
