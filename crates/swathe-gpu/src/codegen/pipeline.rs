//! The parts of a pipeline: where its rows come from, the steps that they pass, and where they go.

use datafusion::arrow::datatypes::Schema;

use super::group_layout::GroupLayout;
use crate::ir::{Expr, Grouping, Join, Sort, Window};
use crate::support::ValueKind;

/// Where a pipeline's rows come from.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    /// Packed columns from the host.
    Input(&'a Schema),
    /// A table that a kernel wrote, in the order at `ARG_SOURCE`.
    Sorted(&'a [ValueKind]),
    /// The same for a window's input, with the window's functions as more columns.
    Window(&'a Window),
    /// The results of an aggregation.
    Groups(&'a Grouping, &'a GroupLayout),
    /// A join's build side after probing. The marks at `ARG_SOURCE` say which rows found a match.
    Marked(&'a Join),
}

#[derive(Clone, Copy)]
pub(crate) enum Step<'a> {
    Filter(&'a Expr),
    Project(&'a [Expr]),
    Probe(&'a Join),
}

/// Columns that are stored after a pipeline's own.
#[derive(Clone, Copy)]
pub(crate) enum ExtraColumns<'a> {
    None,
    JoinKeys(&'a Join),
    SortKeys(&'a Sort),
}

/// What an aggregation is being given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GroupInput {
    /// Rows of its input.
    Rows,
    /// The groups of one of its DISTINCT arguments.
    Distinct(usize),
}

/// How rows are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Storage {
    /// Plain, and in the order of the origin if that has one.
    InOrder,
    Plain,
    /// As narrow as the values allow. No other source may add rows to such a table.
    Packed,
}

#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Rows(ExtraColumns<'a>, Storage),
    /// With the most bytes that a dense array of the groups may take.
    Groups(&'a Grouping, GroupInput, usize),
    /// The origin is groups, and they are merged into a hash table of the same aggregation.
    SameGroups,
    /// The origin is a window's sorted input, and each row's states become a leaf of its tree.
    Leaves(&'a Grouping),
    /// No rows come out. The last step only marks a join's build side.
    Nothing,
}
