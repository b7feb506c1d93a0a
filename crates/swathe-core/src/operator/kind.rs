//! What an operator is, for the passes that treat many operators alike.
//!
//! DataFusion's operators are recognised by their types, in [`OperatorKind::of`]. Each of Swathe's says what it is by
//! implementing [`Operator`]. A `dyn ExecutionPlan` cannot be cast to another trait, so the type is also named in a
//! [`register_operator!`](crate::register_operator) beside that implementation.

use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use crate::{Plan, Usage};

/// What an operator does to its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorKind {
    /// Reads files, or batches that are part of the plan.
    Scan,
    /// Reads a cached table. Its child only lists the pieces to read.
    CachedScan,
    /// Gives the result of partition steps. Its child, if it has one, only lists the partitions to give.
    PartitionScan,
    /// Stands for the rows that enter a stage.
    StageInput,
    /// Gives its input as it is, however that is partitioned.
    PassThrough,
    /// Stands where a shuffle is not needed. It gives its input as it is, and claims a partitioning for it.
    ElidedShuffle,
    /// Keeps some rows, each judged alone.
    Filter,
    /// Computes columns from each row alone.
    Projection,
    /// Sorts all rows.
    Sort,
    /// Keeps the first rows in an order.
    TopK,
    /// Keeps the first rows of each partition.
    LocalLimit,
    /// Keeps a range of the rows of one partition.
    GlobalLimit,
    /// Aggregates each partition on its own, for a later aggregation to merge.
    PartialAggregate,
    /// Any other aggregation.
    Aggregate,
    /// Joins on equal keys. Its first input is the build side.
    HashJoin,
    /// Tests every pair of rows against a condition.
    NestedLoopJoin,
    /// Any other join.
    OtherJoin,
    /// Computes windows that need a whole window partition at once.
    Window,
    /// Computes windows as the rows pass.
    StreamingWindow,
    /// Moves rows between partitions, by hash or round-robin.
    Repartition,
    /// Merges all partitions into one, in any order.
    Coalesce,
    /// Merges sorted partitions into one.
    SortedMerge,
    /// Gives the partitions of each input, one input after the other.
    Union,
    /// Gives a row for each item of a list.
    Unnest,
    /// Runs a recursive common table expression.
    RecursiveQuery,
    /// Stores its input in the process that computes it, for partition steps to read.
    Materialise,
    /// Writes each partition to files.
    Write,
    /// Writes to a table in memory.
    Insert,
    /// Stands for several operators that run on a GPU, or else on the CPU.
    GpuIsland,
    /// Nothing may be assumed of it.
    Other,
}

/// One of Swathe's operators.
pub trait Operator: ExecutionPlan {
    /// What it does to its rows.
    fn kind(&self) -> OperatorKind;

    /// What it has used of a device by running plans of its own.
    fn inner_usage(&self) -> Usage {
        Usage::default()
    }
}

/// Recognises the operators of one type. Made by [`register_operator!`](crate::register_operator).
pub struct Registration(fn(&Plan) -> Option<&dyn Operator>);

inventory::collect!(Registration);

impl Registration {
    #[doc(hidden)]
    pub const fn of<T: Operator>() -> Self {
        Self(|plan| Some(plan.downcast_ref::<T>()?))
    }

    /// `plan` as one of Swathe's operators.
    pub(crate) fn find(plan: &Plan) -> Option<&dyn Operator> {
        inventory::iter::<Self>.into_iter().find_map(|registered| registered.0(plan))
    }
}

/// Lets [`OperatorKind::of`] find a type's implementation of [`Operator`].
#[macro_export]
macro_rules! register_operator {
    ($operator:ty) => {
        $crate::inventory::submit!($crate::Registration::of::<$operator>());
    };
}

impl OperatorKind {
    /// The kind of the operator at the top of `plan`.
    pub fn of(plan: &Plan) -> Self {
        macro_rules! by_type {
            ($($operator:ty => $kind:expr,)*) => { $(if plan.is::<$operator>() { return $kind; })* };
        }
        if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            return match aggregate.mode().output_mode() {
                AggregateOutputMode::Partial => Self::PartialAggregate,
                AggregateOutputMode::Final => Self::Aggregate,
            };
        }
        by_type! {
            DataSourceExec => Self::Scan,
            CooperativeExec => Self::PassThrough,
            BufferExec => Self::PassThrough,
            FilterExec => Self::Filter,
            ProjectionExec => Self::Projection,
            SortExec => if plan.fetch().is_some() { Self::TopK } else { Self::Sort },
            LocalLimitExec => Self::LocalLimit,
            GlobalLimitExec => Self::GlobalLimit,
            HashJoinExec => Self::HashJoin,
            NestedLoopJoinExec => Self::NestedLoopJoin,
            CrossJoinExec => Self::OtherJoin,
            SortMergeJoinExec => Self::OtherJoin,
            WindowAggExec => Self::Window,
            BoundedWindowAggExec => Self::StreamingWindow,
            RepartitionExec => Self::Repartition,
            CoalescePartitionsExec => Self::Coalesce,
            SortPreservingMergeExec => Self::SortedMerge,
            UnionExec => Self::Union,
            UnnestExec => Self::Unnest,
            RecursiveQueryExec => Self::RecursiveQuery,
            DataSinkExec => Self::Insert,
        }
        Registration::find(plan).map_or(Self::Other, Operator::kind)
    }

    /// Whether it reads rows that a process holds, so that its child is no source of rows.
    pub fn reads_held_rows(self) -> bool {
        matches!(self, Self::CachedScan | Self::PartitionScan)
    }

    /// Whether it gives every row of its inputs with the same columns, though perhaps in another place.
    pub fn only_moves_rows(self) -> bool {
        use OperatorKind::{Coalesce, ElidedShuffle, PassThrough, Repartition, Sort, SortedMerge, StageInput, Union};
        matches!(self, StageInput | PassThrough | ElidedShuffle | Sort | Repartition | Coalesce | SortedMerge | Union)
    }

    /// Whether each row that it gives stays in its partition, with each of its columns in its place.
    pub fn keeps_partitions_and_columns(self) -> bool {
        use OperatorKind::{ElidedShuffle, LocalLimit, PassThrough, Sort, StreamingWindow, TopK, Window};
        matches!(self, PassThrough | ElidedShuffle | Sort | TopK | LocalLimit | Window | StreamingWindow)
    }

    /// Whether the statement's result is the same however the operator's input is divided into partitions.
    pub fn takes_any_partitioning(self) -> bool {
        use OperatorKind::{ElidedShuffle, Filter, LocalLimit, PassThrough, Projection, Sort, StageInput, Write};
        matches!(self, StageInput | PassThrough | ElidedShuffle | Filter | Projection | Sort | LocalLimit | Write)
    }

    /// Whether it keeps all of the input at `position` in memory.
    pub fn buffers_input(self, position: usize) -> bool {
        match self {
            Self::Sort | Self::Aggregate | Self::Window => true,
            Self::HashJoin | Self::NestedLoopJoin | Self::OtherJoin => position == 0,
            _ => false,
        }
    }

    /// Whether it may run the input at `position` more than once. A nested-loop join does when it runs out of memory,
    /// and an island when it falls back to the CPU.
    pub fn may_rerun_input(self, position: usize) -> bool {
        matches!((self, position), (Self::NestedLoopJoin, 0) | (Self::RecursiveQuery | Self::GpuIsland, _))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::datatypes::{DataType, Field, Schema};
    use datafusion::error::Result;
    use datafusion::physical_expr::PhysicalSortExpr;
    use datafusion::physical_expr::expressions::col;
    use datafusion::physical_plan::empty::EmptyExec;

    use super::*;

    #[test]
    fn a_sort_with_a_limit_is_a_top_k_and_drops_rows() -> Result<()> {
        let schema = Arc::new(Schema::new(vec![Field::new("x", DataType::Int32, false)]));
        let (order, rows): (_, Plan) =
            (PhysicalSortExpr::new_default(col("x", &schema)?), Arc::new(EmptyExec::new(schema)));
        let sort =
            |fetch| -> Plan { Arc::new(SortExec::new([order.clone()].into(), Arc::clone(&rows)).with_fetch(fetch)) };
        let (all, some) = (OperatorKind::of(&sort(None)), OperatorKind::of(&sort(Some(3))));
        assert_eq!((all, some), (OperatorKind::Sort, OperatorKind::TopK));
        assert!(all.only_moves_rows() && all.buffers_input(0));
        assert!(!some.only_moves_rows() && !some.buffers_input(0));
        assert_eq!(OperatorKind::of(&rows), OperatorKind::Other);
        Ok(())
    }
}
