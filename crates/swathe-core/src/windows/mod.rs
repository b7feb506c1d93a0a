//! The one place that classifies a window: which function it is, how far its frame reaches, and with which options.
//!
//! The CPU's operator, the windows that are computed over ranges, and the encoder all decide from a [`WindowCall`].

mod options;

use std::sync::Arc;

use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr, WindowExpr,
};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowUDFExpr};

use crate::Plan;
use options::{Filtered, WithOptions};
pub use options::{record_options, restore_window, unfiltered};

/// The functions that Swathe treats specially, each named as in SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Function {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile,
    Lag,
    Lead,
    FirstValue,
    LastValue,
    NthValue,
    Count,
    Sum,
    Avg,
    Min,
    Max,
    Other,
}

impl Function {
    fn named(name: &str) -> Self {
        match name {
            "row_number" => Self::RowNumber,
            "rank" => Self::Rank,
            "dense_rank" => Self::DenseRank,
            "percent_rank" => Self::PercentRank,
            "cume_dist" => Self::CumeDist,
            "ntile" => Self::Ntile,
            "lag" => Self::Lag,
            "lead" => Self::Lead,
            "first_value" => Self::FirstValue,
            "last_value" => Self::LastValue,
            "nth_value" => Self::NthValue,
            "count" => Self::Count,
            "sum" => Self::Sum,
            "avg" => Self::Avg,
            "min" => Self::Min,
            "max" => Self::Max,
            _ => Self::Other,
        }
    }

    /// Whether it depends on the rows' order alone. Such a function has no options.
    pub fn is_ranking(self) -> bool {
        matches!(
            self,
            Self::RowNumber | Self::Rank | Self::DenseRank | Self::PercentRank | Self::CumeDist | Self::Ntile
        )
    }

    /// Whether it is an aggregate to which a NULL is the same as a missing row.
    pub fn skips_nulls(self) -> bool {
        matches!(self, Self::Count | Self::Sum | Self::Avg | Self::Min | Self::Max)
    }
}

/// How far a window's frame reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// From the first row to the current one.
    Running,
    /// A bounded distance on each side, with the current row in it.
    Around,
    /// A bounded distance, all before or all after the current row.
    Aside,
    /// Any other frame with an unbounded end.
    Unbounded,
}

impl Frame {
    fn of(frame: &WindowFrame) -> Self {
        use WindowFrameBound::{CurrentRow, Following, Preceding};
        match (&frame.start_bound, &frame.end_bound) {
            (start, CurrentRow) if start.is_unbounded() => Self::Running,
            (start, end) if start.is_unbounded() || end.is_unbounded() => Self::Unbounded,
            (Following(_), _) | (_, Preceding(_)) => Self::Aside,
            _ => Self::Around,
        }
    }
}

/// One window function with its frame and options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowCall {
    /// Which window function it is.
    pub function: Function,
    /// The shape of its frame.
    pub frame: Frame,
    /// Whether rows that tie in the order enter the frame together, as with RANGE and GROUPS.
    pub by_peers: bool,
    /// Whether it has DISTINCT.
    pub is_distinct: bool,
    /// Whether it has FILTER.
    pub is_filtered: bool,
    /// Whether it has IGNORE NULLS.
    pub ignores_nulls: bool,
    /// Whether DataFusion has reversed its order, to share a sort with another window.
    pub is_reversed: bool,
}

impl WindowCall {
    fn plain(name: &str, frame: &WindowFrame) -> Self {
        Self {
            function: Function::named(name),
            frame: Frame::of(frame),
            by_peers: frame.units != WindowFrameUnits::Rows,
            is_distinct: false,
            is_filtered: false,
            ignores_nulls: false,
            is_reversed: false,
        }
    }

    /// Classifies a call in a logical plan.
    pub fn logical(call: &WindowFunction) -> Self {
        Self {
            is_distinct: call.params.distinct,
            is_filtered: call.params.filter.is_some(),
            ignores_nulls: call.params.null_treatment == Some(NullTreatment::IgnoreNulls),
            ..Self::plain(call.fun.name(), &call.params.window_frame)
        }
    }

    /// Classifies a call in a physical plan that was made after [`record_options`]. `None` if its options are unknown.
    pub fn physical(window: &dyn WindowExpr) -> Option<Self> {
        let frame = window.get_window_frame();
        if let Some(aggregate) = aggregate_of(window) {
            return Some(Self {
                is_distinct: aggregate.is_distinct(),
                is_filtered: aggregate.fun().inner().downcast_ref::<Filtered>().is_some(),
                ignores_nulls: aggregate.ignore_nulls(),
                is_reversed: aggregate.is_reversed(),
                ..Self::plain(aggregate.fun().name(), frame)
            });
        }
        let function = function_of(window)?.fun();
        let plain = Self::plain(function.name(), frame);
        match function.inner().downcast_ref::<WithOptions>() {
            Some(own) => Some(Self { ignores_nulls: own.ignores_nulls, is_reversed: own.is_reversed, ..plain }),
            None => plain.function.is_ranking().then_some(plain),
        }
    }
}

/// The windows that `plan` itself computes.
pub fn windows_of(plan: &Plan) -> &[Arc<dyn WindowExpr>] {
    let streaming = plan.downcast_ref().map(BoundedWindowAggExec::window_expr);
    streaming.or(plan.downcast_ref().map(WindowAggExec::window_expr)).unwrap_or_default()
}

/// The aggregate that `window` computes, if it is one.
pub fn aggregate_of(window: &dyn WindowExpr) -> Option<&AggregateFunctionExpr> {
    let plain = window.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
    plain.or_else(|| window.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr))
}

/// The function that `window` computes, if it is no aggregate.
pub fn function_of(window: &dyn WindowExpr) -> Option<&WindowUDFExpr> {
    window.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr().as_any().downcast_ref()
}

#[cfg(test)]
mod tests {
    use datafusion::error::Result;
    use datafusion::prelude::SessionContext;

    use super::*;
    use crate::operators;

    /// The windows of `columns` in the physical plan, the lowest first.
    async fn planned(columns: &str) -> Result<Vec<WindowCall>> {
        let state = SessionContext::new().state();
        let plan = state.create_logical_plan(&format!("SELECT {columns} FROM (VALUES (2), (1)) AS t (x)")).await?;
        let plan = record_options(state.optimize(&plan)?)?;
        let plan = state.query_planner().create_physical_plan(&plan, &state).await?;
        let calls = |plan: &Plan| {
            windows_of(plan).iter().filter_map(|window| WindowCall::physical(window.as_ref())).collect::<Vec<_>>()
        };
        Ok(operators(&plan).into_iter().rev().flat_map(calls).collect())
    }

    #[tokio::test]
    async fn frames_are_told_apart() -> Result<()> {
        for (frame, expected, by_peers) in [
            ("", Frame::Running, true),
            ("ROWS UNBOUNDED PRECEDING", Frame::Running, false),
            ("ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING", Frame::Around, false),
            ("RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING", Frame::Aside, true),
            ("ROWS BETWEEN UNBOUNDED PRECEDING AND 1 FOLLOWING", Frame::Unbounded, false),
        ] {
            let call = planned(&format!("sum(x) OVER (ORDER BY x {frame})")).await?[0];
            assert_eq!((call.function, call.frame, call.by_peers), (Function::Sum, expected, by_peers), "{frame}");
        }
        Ok(())
    }

    #[tokio::test]
    async fn options_reach_the_physical_plan() -> Result<()> {
        assert!(planned("array_agg(x) FILTER (WHERE x > 1) OVER (ORDER BY x)").await?[0].is_filtered);
        assert!(!planned("sum(x) FILTER (WHERE x > 1) OVER (ORDER BY x)").await?[0].is_filtered);
        assert!(!planned("max('filter: Some(') OVER (ORDER BY x)").await?[0].is_filtered);
        assert!(planned("lag(x) IGNORE NULLS OVER (ORDER BY x)").await?[0].ignores_nulls);
        let opposed = planned("lag(x) OVER (ORDER BY x), lag(x) OVER (ORDER BY x DESC)").await?;
        assert_eq!(opposed.iter().map(|call| call.is_reversed).collect::<Vec<_>>(), [false, true]);
        Ok(())
    }
}
