//! Joins, with ON, USING and NATURAL.

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, lit};
use datafusion::sql::sqlparser::ast::{Ident, Join, JoinConstraint, JoinOperator, TableFactor};
use swathe_core::fail;

use super::from::is_lateral;
use super::generators::is_generator;
use super::scope::{Block, Clause, NamedColumn, Scope, idents};
use super::{Binder, Relation};
use crate::nodes::{passed_on, union_all};
use crate::repeatable::repeatable;
use crate::unnest::{Unnester, correlated_columns};

impl Binder<'_> {
    pub(super) fn join(&mut self, left: Relation, Join { relation, global, join_operator }: &Join) -> Result<Relation> {
        use JoinOperator as Written;

        let (kind, constraint) = match join_operator {
            Written::Join(on) | Written::Inner(on) | Written::CrossJoin(on) | Written::StraightJoin(on) => {
                (JoinType::Inner, on)
            }
            Written::Left(on) | Written::LeftOuter(on) => (JoinType::Left, on),
            Written::Right(on) | Written::RightOuter(on) => (JoinType::Right, on),
            Written::FullOuter(on) => (JoinType::Full, on),
            Written::Semi(on) | Written::LeftSemi(on) => (JoinType::LeftSemi, on),
            Written::Anti(on) | Written::LeftAnti(on) => (JoinType::LeftAnti, on),
            Written::RightSemi(on) => (JoinType::RightSemi, on),
            Written::RightAnti(on) => (JoinType::RightAnti, on),
            Written::CrossApply => (JoinType::Inner, &JoinConstraint::None),
            Written::OuterApply => (JoinType::Left, &JoinConstraint::None),
            Written::AsOf { .. } => return not_impl_err!("MATCH_CONDITION; put the condition in ON"),
            Written::ArrayJoin | Written::LeftArrayJoin | Written::InnerArrayJoin => {
                return not_impl_err!("ARRAY JOIN; join unnest(...)");
            }
        };
        // ASOF is parsed as GLOBAL.
        if *global {
            let right = self.table(relation)?;
            return self.joined_by(left, right, (kind, true), constraint);
        }
        self.join_table(
            left,
            relation,
            kind,
            constraint,
            matches!(join_operator, Written::CrossApply | Written::OuterApply),
        )
    }

    pub(super) fn join_table(
        &mut self,
        left: Relation,
        table: &TableFactor,
        kind: JoinType,
        constraint: &JoinConstraint,
        is_applied: bool,
    ) -> Result<Relation> {
        if is_generator(table) && kind == JoinType::Inner && *constraint == JoinConstraint::None {
            return self.with_generated(left, table);
        }
        let right = self.beside(&left, is_applied || is_lateral(table), |binder| binder.table(table))?;
        self.join_relations(left, right, kind, constraint)
    }

    pub(super) fn join_relations(
        &mut self,
        left: Relation,
        right: Relation,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        self.joined_by(left, right, (kind, false), constraint)
    }

    fn joined_by(
        &mut self,
        left: Relation,
        right: Relation,
        (kind, is_as_of): (JoinType, bool),
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let both = Scope([&left.scope.0[..], &right.scope.0].concat());
        let keys = shared_columns(&left.scope, &right.scope, constraint)?;
        let pair = |&(own, other): &(usize, usize)| {
            [&left.scope.0[own], &right.scope.0[other]].map(|named| Expr::from(named.column.clone()))
        };
        let pairs: Vec<_> = keys.iter().map(pair).collect();
        let plan = self.within(Block::new(both.clone(), Clause::Plain("ON")), |binder| {
            let conditions = match constraint {
                JoinConstraint::On(condition) => split_conjunction_owned(binder.condition(condition)?),
                _ => {
                    let operator =
                        |at: usize| if is_as_of && at + 1 == pairs.len() { Operator::GtEq } else { Operator::Eq };
                    pairs
                        .iter()
                        .zip(0..)
                        .map(|(pair, at)| binder.compare(pair.clone(), operator(at)))
                        .collect::<Result<_>>()?
                }
            };
            match is_as_of {
                true => binder.as_of_join(left.plan, right.plan, kind, conditions),
                false => binder.join_plans(left.plan, right.plan, kind, conditions),
            }
        })?;
        match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => return Ok(Relation { plan, scope: left.scope }),
            JoinType::RightSemi | JoinType::RightAnti => return Ok(Relation { plan, scope: right.scope }),
            _ => {}
        }

        // Each key comes out once, before the other columns, from whichever side has it.
        let (mut rest, mut merged, mut computed) = (both.0, Vec::new(), Vec::new());
        for (at, named) in rest.iter_mut().enumerate() {
            let padding = if at < left.scope.0.len() { JoinType::Right } else { JoinType::Left };
            named.is_padded |= kind == padding || kind == JoinType::Full;
        }
        for ((own, other), pair) in keys.into_iter().zip(pairs) {
            let other = left.scope.0.len() + other;
            let column = match kind {
                JoinType::Full => {
                    let either = coalesce().call(self.unified(pair.into(), "USING")?.0);
                    computed.push((self.columns.add_for(&rest[own].name, &either)?, either));
                    computed[computed.len() - 1].0.clone()
                }
                JoinType::Right => rest[other].column.clone(),
                _ => rest[own].column.clone(),
            };
            merged.push(NamedColumn::new(None, &rest[own].name, column));
            (rest[own].is_hidden, rest[other].is_hidden) = (true, true);
        }
        let plan = if computed.is_empty() { plan } else { self.columns.extend(plan, computed)? };
        Ok(Relation { plan, scope: Scope([merged, rest].concat()) })
    }

    pub(super) fn join_plans(
        &mut self,
        mut left: LogicalPlan,
        mut right: LogicalPlan,
        kind: JoinType,
        mut conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let is_lateral = !correlated_columns(&right, &left).is_empty();
        if is_lateral && !matches!(kind, JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti) {
            return plan_err!("the right side of a RIGHT or FULL JOIN cannot read the left side");
        }
        let all = |conditions: Vec<Expr>| conditions.into_iter().reduce(Expr::and).unwrap_or(lit(true));
        if kind == JoinType::Inner {
            let (above, own): (Vec<_>, Vec<_>) =
                conditions.into_iter().partition(|part| is_lateral || self.needs_nodes(&left, part));
            let plan = if is_lateral {
                self.lateral(left, &right, kind)?
            } else {
                self.columns.join(left, right, kind, own)?
            };
            return if above.is_empty() { Ok(plan) } else { self.filter(plan, all(above)) };
        }

        // A subquery that reads one side only is computed on that side.
        for condition in conditions.iter_mut().filter(|_| !is_lateral) {
            for column in crate::columns::columns_in([&*condition])
                .into_iter()
                .filter(|column| self.deferred.contains_key(column))
                .collect::<Vec<_>>()
            {
                let (mut value, read) = (Expr::from(column.clone()), self.columns_behind([&column.clone().into()]));
                match [&left, &right].map(|side| read.iter().any(|column| side.schema().has_column(column))) {
                    [_, false] => left = self.compute(left, vec![&mut value])?,
                    [false, true] => right = self.compute(right, vec![&mut value])?,
                    [true, true] => continue,
                }
                *condition = crate::columns::replace_columns(std::mem::take(condition), |own| {
                    (*own == column).then(|| value.clone())
                })?;
            }
        }
        if !is_lateral && !conditions.iter().any(|part| self.needs_nodes(&left, part) && self.needs_nodes(&right, part))
        {
            return self.columns.join(left, right, kind, conditions);
        }

        // Otherwise the condition filters one side for each row of the other.
        let condition = all(conditions);
        let matching = |binder: &mut Self, kept: &LogicalPlan, other: &LogicalPlan, kind| {
            let matches = binder.filter(other.clone(), condition.clone())?;
            binder.lateral(kept.clone(), &matches, kind)
        };
        match kind {
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => matching(self, &right, &left, kind.swap()),
            JoinType::Full => {
                let (left, right) = (repeatable(left), repeatable(right));
                let (own, others) = (left.schema().columns(), right.schema().columns());
                let (matched, unmatched) = (
                    matching(self, &left, &right, JoinType::Left)?,
                    matching(self, &right, &left, JoinType::LeftAnti)?,
                );
                let padding =
                    own.iter().map(|column| Ok((column.clone(), self.columns.null_like(&column.clone().into())?)));
                let padded =
                    padding.chain(others.iter().cloned().map(passed_on).map(Ok)).collect::<Result<Vec<_>>>()?;
                let matched = self.columns.project(matched, own.into_iter().chain(others).map(passed_on))?;
                let (columns, both) =
                    (matched.schema().columns(), union_all(vec![matched, self.columns.project(unmatched, padded)?])?);
                // A union's columns have no table.
                let values = both.schema().columns().into_iter().map(Expr::from);
                self.columns.project(both, columns.into_iter().zip(values))
            }
            _ => matching(self, &left, &right, kind),
        }
    }

    fn lateral(&mut self, left: LogicalPlan, right: &LogicalPlan, kind: JoinType) -> Result<LogicalPlan> {
        let outer = self.as_outer_rows(left, [right]);
        Unnester { columns: &mut self.columns, outer: &outer }.lateral(outer.clone(), right, kind)
    }
}

/// The positions on each side of the columns that USING or NATURAL joins on.
fn shared_columns(left: &Scope, right: &Scope, constraint: &JoinConstraint) -> Result<Vec<(usize, usize)>> {
    let names: Vec<Ident> = match constraint {
        JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
        JoinConstraint::Using(names) => {
            let bare = |name| {
                <[_; 1]>::try_from(idents(name)?)
                    .map_or_else(|_| plan_err!("USING takes bare names, and not {name}"), |[name]| Ok(name))
            };
            names.iter().map(bare).collect::<Result<_>>()?
        }
        JoinConstraint::Natural => {
            let is_exact = |name: &String| right.0.iter().any(|other| !other.is_hidden && other.name == *name);
            let ident = |own: &NamedColumn| {
                if is_exact(&own.name) { Ident::with_quote('"', &own.name) } else { Ident::new(&own.name) }
            };
            let names = left.0.iter().filter(|own| !own.is_hidden).map(ident);
            names.filter(|name| !matches!(right.find(&[], name), Ok(None))).collect()
        }
    };
    let mut keys = Vec::new();
    for name in names {
        match left.find(&[], &name)?.zip(right.find(&[], &name)?) {
            Some(key) if keys.contains(&key) => return plan_err!("USING names {name} twice"),
            Some(key) => keys.push(key),
            None => return fail!(NotFound, "USING needs a column {name} on both sides of the join"),
        }
    }
    Ok(keys)
}
