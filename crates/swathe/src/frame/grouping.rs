//! Groups and their aggregates.

use datafusion::common::plan_datafusion_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::expr_rewriter::{NamePreserver, SavedName};
use datafusion::logical_expr::utils::find_aggregate_exprs;
use swathe_partition::{has_mark, take_marked};

use crate::expr::Expr;
use crate::{DataFrame, Result};

/// A dataframe's rows in groups, from [`DataFrame::group_by`].
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupBy {
    frame: DataFrame,
    keys: Vec<Expr>,
}

impl DataFrame {
    /// Groups the rows by `keys`. With none, all rows are one group.
    pub fn group_by(self, keys: impl IntoIterator<Item = Expr>) -> GroupBy {
        GroupBy { frame: self, keys: keys.into_iter().collect() }
    }
}

impl GroupBy {
    /// One row for each group: its keys, then `aggregates`. Each may compute with several, as `sum(a) / count(b)` does.
    pub fn agg(self, aggregates: impl IntoIterator<Item = Expr>) -> Result<DataFrame> {
        let Self { mut frame, keys } = self;
        let (keys, mut aggregates) = (frame.resolved(keys)?, frame.resolved(aggregates)?);
        if keys.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return frame.then(|inner| inner.aggregate(keys, aggregates));
        }
        // Plain calls are named as DataFusion names them, so that a later `select` can repeat one.
        let is_plain = |one: &Expr| matches!(one.clone().unalias(), Expr::AggregateFunction(_)) && !has_mark(one);
        if aggregates.iter().all(is_plain) && aggregates.iter().any(|one| !matches!(one, Expr::Alias(_))) {
            return frame.planned(|plan| LogicalPlanBuilder::from(plan).aggregate(keys, aggregates)?.build());
        }
        let names: Vec<_> =
            keys.iter().chain(&aggregates).map(|one| NamePreserver::new_for_projection().save(one)).collect();
        // An ordered operation runs over the whole frame. As a group's value, it could be taken for one within the group.
        let takes_mark =
            |call: &Expr| matches!(call, Expr::AggregateFunction(call) if call.params.args.iter().any(has_mark));
        if aggregates.iter().any(has_mark)
            && (keys.is_empty() || !find_aggregate_exprs(&aggregates).iter().any(takes_mark))
        {
            frame = frame.step(|state, plan| take_marked(state, plan, &mut aggregates))?;
        }
        // Keys and calls get names of their own, since DataFusion's leave out casts. Its dataframe would also add the columns
        // that the keys determine.
        let mut parts: Vec<Expr> = Vec::new();
        for key in keys.iter().map(|key| key.clone().unalias()) {
            parts.extend((!parts.contains(&key)).then_some(key));
        }
        let key_count = parts.len();
        parts.extend(find_aggregate_exprs(&aggregates));
        let named = |(at, part): (usize, &Expr)| match part {
            Expr::Column(_) => part.clone(),
            _ => part.clone().alias(format!("group #{at}")),
        };
        let mut calls: Vec<_> = parts.iter().enumerate().map(named).collect();
        let groups: Vec<_> = calls.drain(..key_count).collect();
        let grouped = frame.planned(|plan| LogicalPlanBuilder::from(plan).aggregate(groups, calls)?.build())?;

        let columns = grouped.inner.schema().columns();
        let from_groups = |part: Expr| match (parts.iter().position(|known| *known == part), part) {
            (Some(at), _) => Ok(Transformed::new(columns[at].clone().into(), true, TreeNodeRecursion::Jump)),
            (None, Expr::Column(column)) => {
                Err(plan_datafusion_err!("{} must be a key, or inside an aggregate", column.name))
            }
            (None, other) => Ok(Transformed::no(other)),
        };
        let result = |(name, expr): (_, Expr)| Ok(SavedName::restore(name, expr.transform_down(from_groups)?.data));
        grouped
            .select(names.into_iter().zip(keys.into_iter().chain(aggregates)).map(result).collect::<Result<Vec<_>>>()?)
    }
}
