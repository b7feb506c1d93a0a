//! One SELECT. Its expressions are all bound first, and then its nodes are made in the order that SQL gives them.

use std::collections::HashSet;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, lit};
use datafusion::sql::sqlparser::ast::{
    self, Distinct, GroupByExpr, NamedWindowDefinition, Select, SelectFlavor, SelectItem, Top, TopQuantity,
};

use super::items::Item;
use super::order::Ending;
use super::scope::{Block, Clause, NamedColumn, Scope};
use super::{Binder, Relation, refuse};
use crate::columns::columns_in;
use crate::nodes::{Output, names_of, passed_on};
use crate::syntax::Mark;

/// The clauses after FROM.
#[derive(Default)]
pub(super) struct Clauses<'a> {
    /// With none, every column is selected.
    pub items: &'a [SelectItem],
    pub condition: Option<&'a ast::Expr>,
    pub group_by: Option<&'a GroupByExpr>,
    pub having: Option<&'a ast::Expr>,
    pub windows: &'a [NamedWindowDefinition],
    pub qualify: Option<&'a ast::Expr>,
    pub distinct: Option<&'a Distinct>,
    pub ending: Ending<'a>,
}

/// The values that a SELECT computes once it has its rows.
struct Selected {
    items: Vec<Item>,
    qualify: Option<Expr>,
    distinct_on: Vec<Expr>,
    order: Vec<SortExpr>,
}

impl Selected {
    fn values(&mut self) -> Vec<&mut Expr> {
        let items = self.items.iter_mut().map(|item| &mut item.value);
        items
            .chain(&mut self.qualify)
            .chain(&mut self.distinct_on)
            .chain(self.order.iter_mut().map(|key| &mut key.expr))
            .collect()
    }
}

fn with_aliases(items: &[SelectItem]) -> Result<Vec<(&ast::Expr, Option<&ast::Ident>)>> {
    let plain = items.iter().map(|item| match item {
        SelectItem::UnnamedExpr(value) => Ok((value, None)),
        SelectItem::ExprWithAlias { expr, alias } => Ok((expr, Some(alias))),
        other => plan_err!("PIVOT and UNPIVOT do not take {other}; write COLUMNS(*)"),
    });
    plain.collect()
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &Select, mut ending: Ending) -> Result<Relation> {
        #[rustfmt::skip]
        let Select {
            select_token: _, optimizer_hints: _, distinct, select_modifiers, top, top_before_distinct: _, projection,
            exclude, into, from, lateral_views, prewhere, selection, connect_by, group_by, cluster_by, distribute_by,
            sort_by, having, named_window, qualify, window_before_qualify: _, value_table_mode, flavor,
        } = select;
        let mark = prewhere.as_ref().and_then(Mark::of);
        refuse([
            (select_modifiers.is_some(), "MySQL's modifiers of SELECT"),
            (exclude.is_some(), "EXCLUDE anywhere but after *"),
            (into.is_some(), "SELECT INTO; write CREATE TABLE ... AS"),
            (prewhere.is_some() && mark.is_none(), "PREWHERE; write WHERE"),
            (!connect_by.is_empty(), "CONNECT BY; write WITH RECURSIVE"),
            (!cluster_by.is_empty(), "CLUSTER BY"),
            (!distribute_by.is_empty(), "DISTRIBUTE BY"),
            (!sort_by.is_empty(), "SORT BY; write ORDER BY"),
            (value_table_mode.is_some(), "SELECT AS STRUCT and AS VALUE"),
            (projection.is_empty() && *flavor != SelectFlavor::FromFirstNoSelect, "a SELECT with no columns"),
        ])?;
        if let Some(Top { with_ties, percent, quantity }) = top {
            refuse([(*percent, "TOP with PERCENT"), (ending.fetch.is_some(), "TOP together with LIMIT")])?;
            ending.with_ties = *with_ties;
            ending.fetch = match quantity {
                Some(TopQuantity::Expr(rows)) => self.row_count(Some(rows))?,
                Some(TopQuantity::Constant(rows)) => Some(lit(i64::try_from(*rows).unwrap_or(i64::MAX))),
                None => return plan_err!("TOP takes a number of rows"),
            };
        }
        let input = self.filtered_from(from, selection.as_ref())?;
        let mut input = lateral_views.iter().try_fold(input, |left, view| self.lateral_view(left, view))?;
        match mark {
            None => {}
            Some(Mark::Sample { size, is_percent, seed }) => {
                input.plan = self.sample(input.plan, size, is_percent, seed)?
            }
            Some(Mark::Pivot(on)) => return self.pivot_statement(input, &on, &with_aliases(projection)?, group_by),
            Some(Mark::Unpivot { name, value }) => {
                return self.unpivot(input, &with_aliases(projection)?, (name, value), false);
            }
            Some(Mark::Summarize) => input = self.summarize(input)?,
            Some(Mark::Describe) => input = self.describe(&input)?,
        }
        let clauses = Clauses {
            items: projection,
            condition: selection.as_ref(),
            group_by: Some(group_by),
            having: having.as_ref(),
            windows: named_window,
            qualify: qualify.as_ref(),
            distinct: distinct.as_ref(),
            ending,
        };
        self.select_from(input, clauses)
    }

    pub(super) fn select_from(&mut self, Relation { plan, scope }: Relation, clauses: Clauses) -> Result<Relation> {
        self.within(Block::new(scope, Clause::Select), |binder| binder.clauses(plan, clauses))
    }

    fn clauses(&mut self, mut plan: LogicalPlan, clauses: Clauses) -> Result<Relation> {
        self.name_windows(clauses.windows)?;
        let items = self.items(clauses.items)?;
        if let Some(condition) = self.condition_in(Clause::Plain("WHERE"), clauses.condition)? {
            self.check_plain(&condition, "WHERE")?;
            plan = self.filter(plan, condition)?;
        }
        let groups = self.group_by(clauses.group_by, &items)?;
        let mut having = self.condition_in(Clause::Having, clauses.having)?;
        let qualify = self.condition_in(Clause::AfterSelect, clauses.qualify)?;
        let distinct_on = match clauses.distinct {
            Some(Distinct::On(keys)) => keys.iter().map(|key| self.result_key(key, &items)).collect::<Result<_>>()?,
            Some(Distinct::Distinct | Distinct::All) | None => Vec::new(),
        };
        let order = self.order(&clauses.ending, &items)?;
        let mut selected = Selected { items, qualify, distinct_on, order };

        if groups.is_some() || having.is_some() || !self.block()?.aggregates.is_empty() {
            let above = selected.values().into_iter().chain(&mut having).collect();
            plan = self.aggregate(plan, groups.unwrap_or_default(), above)?;
        } else if !self.block()?.groupings.is_empty() {
            return plan_err!("grouping() needs a GROUP BY");
        }
        if let Some(having) = having {
            plan = self.filter(plan, having)?;
        }
        plan = self.compute_windows(plan, &selected.values())?;
        if let Some(qualify) = selected.qualify.take() {
            plan = self.filter(plan, qualify)?;
        }
        plan = self.compute(plan, selected.values())?;
        self.finish(plan, selected, clauses.distinct == Some(&Distinct::Distinct), clauses.ending)
    }

    fn condition_in(&mut self, clause: Clause, condition: Option<&ast::Expr>) -> Result<Option<Expr>> {
        self.block()?.clause = clause;
        condition.map(|condition| self.condition(condition)).transpose()
    }

    /// Projects the items, and then takes DISTINCT, ORDER BY and LIMIT.
    fn finish(&mut self, plan: LogicalPlan, selected: Selected, is_distinct: bool, ending: Ending) -> Result<Relation> {
        let Selected { items, qualify: _, mut distinct_on, mut order } = selected;
        let (mut outputs, mut scope) = (Vec::<Output>::new(), Scope::default());
        let (mut free, mut taken): (_, HashSet<Column>) = (names_of(&plan), HashSet::new());
        for Item { table, name, value } in items {
            let column = match value.try_as_col() {
                // A deferred value's column stays within its own query.
                Some(own)
                    if !self.deferred.contains_key(own)
                        && self.columns.label(own).name == name
                        && free.remove(own.name.as_str()) =>
                {
                    own.clone()
                }
                _ => self.columns.add_for(&name, &value)?,
            };
            taken.insert(column.clone());
            scope.0.push(NamedColumn::new(table, name, column.clone()));
            outputs.push((column, value));
        }

        // A key is computed from the items where it can be. Any other column that it reads is carried along.
        let from_items = |part: Expr| {
            Ok(match outputs.iter().find(|(_, value)| *value == part && !matches!(part, Expr::Literal(..))) {
                Some((column, _)) => Transformed::new(column.clone().into(), true, TreeNodeRecursion::Jump),
                None => Transformed::no(part),
            })
        };
        for key in distinct_on.iter_mut().chain(order.iter_mut().map(|key| &mut key.expr)) {
            *key = std::mem::take(key).transform_down(from_items).data()?;
        }
        let mut carried = columns_in(distinct_on.iter().chain(order.iter().map(|key| &key.expr)));
        carried.retain(|column| !taken.contains(column) && plan.schema().has_column(column));
        if let (true, Some(column)) = (is_distinct, carried.first()) {
            return plan_err!(
                "with DISTINCT, ORDER BY can use only what is selected, and {} is not",
                self.columns.label(column)
            );
        }

        let mut plan = self.columns.project(plan, outputs.into_iter().chain(carried.into_iter().map(passed_on)))?;
        if is_distinct {
            plan = self.columns.distinct(plan)?;
        } else if !distinct_on.is_empty() {
            let (numbered, number) = self.columns.numbered(plan, distinct_on, order.clone())?;
            plan = self.columns.filter(numbered, [number.eq(lit(1_u64))])?;
        }
        let plan = self.ordered(plan, order, ending)?;
        Ok(Relation { plan: self.columns.project(plan, scope.columns().into_iter().map(passed_on))?, scope })
    }
}
