//! ASOF JOIN: each left row is joined with the one right row whose time is nearest on one side of its own.
//!
//! Both sides' times are put in one order, in which a running maximum carries the last right time to each left row. An
//! ordinary join on that time then fetches the row.

use datafusion::common::{Column, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, JoinType, LogicalPlan, Operator, WindowFrame, binary_expr, lit};

use super::Binder;
use crate::nodes::{passed_on, union_all};
use crate::repeatable::repeatable;

/// A value of the left side, compared with one of the right.
struct Comparison(Expr, Operator, Expr);

impl Comparison {
    fn of(condition: &Expr, left: &LogicalPlan, right: &LogicalPlan) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left: a, op, right: b }) = condition else { return None };
        let reads = |value: &Expr, side: &LogicalPlan| {
            value.any_column_refs() && value.column_refs().iter().all(|column| side.schema().has_column(column))
        };
        match (a.as_ref().clone(), b.as_ref().clone()) {
            (a, b) if reads(&a, left) && reads(&b, right) => Some(Self(a, *op, b)),
            (a, b) if reads(&b, left) && reads(&a, right) => Some(Self(b, op.swap()?, a)),
            _ => None,
        }
    }
}

impl Binder<'_> {
    pub(super) fn as_of_join(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        use Operator::{Eq, Gt, GtEq, IsNotDistinctFrom, Lt, LtEq};
        if !matches!(kind, JoinType::Inner | JoinType::Left) {
            return not_impl_err!("an ASOF JOIN that is neither inner nor LEFT");
        }
        // A condition on the right side alone chooses the rows that can match, and one on the left those that look for any.
        let reads_only = |side: &LogicalPlan, value: &Expr| {
            value.column_refs().iter().all(|column| side.schema().has_column(column))
        };
        let (of_right, conditions): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| reads_only(&right, condition));
        let (of_left, conditions): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| reads_only(&left, condition));
        let right = self.columns.filter(right, of_right)?;
        let all: Option<Vec<_>> = conditions.iter().map(|condition| Comparison::of(condition, &left, &right)).collect();
        let (mut keys, times): (Vec<_>, Vec<_>) =
            all.unwrap_or_default().into_iter().partition(|Comparison(_, op, _)| matches!(op, Eq | IsNotDistinctFrom));
        let [Comparison(_, order @ (Lt | LtEq | Gt | GtEq), _)] = times[..] else {
            return plan_err!("ASOF JOIN takes equalities between its two sides, and one of <, <=, > and >=");
        };
        keys.extend(times);
        let (mut shared, mut own, mut others): (Vec<Column>, _, _) = (Vec::new(), Vec::new(), Vec::new());
        for Comparison(a, _, b) in &keys {
            let (mut pair, kind) = self.unified(vec![a.clone(), b.clone()], "ASOF JOIN")?;
            shared.push(self.columns.add_typed("key", kind));
            others.extend(pair.pop());
            own.extend(pair.pop());
        }
        let (time, right) = (others[others.len() - 1].clone(), repeatable(right));
        let (is_right, right_time) =
            (self.columns.add_for("is_right", &lit(true))?, self.columns.add_for("right_time", &time)?);
        let kept = left.schema().columns();
        let names = Vec::from_iter(kept.iter().chain(&shared).chain([&is_right, &right_time]).cloned());
        let values = Vec::from_iter(kept.iter().cloned().map(Expr::from));
        let nulls = values.iter().map(|value| self.columns.null_like(value)).collect::<Result<_>>()?;
        let branches = [
            (left, [values, own, vec![lit(false), self.columns.null_like(&time)?]]),
            (right.clone(), [nulls, others.clone(), vec![lit(true), time.clone()]]),
        ];
        let branches =
            branches.map(|(side, values)| self.columns.project(side, names.iter().cloned().zip(values.concat())));
        let both = union_all(branches.into_iter().collect::<Result<_>>()?)?;
        // A union's columns have no table.
        let values = both.schema().columns().into_iter().map(Expr::from);
        let both = self.columns.project(both, names.into_iter().zip(values))?;

        // A NULL time comes first, where nothing matches it. A tie counts if the right row comes before the left.
        let looks_back = matches!(order, Gt | GtEq);
        let mut call = WindowFunction::new(if looks_back { max_udaf() } else { min_udaf() }, vec![right_time.into()]);
        call.params.partition_by = shared.iter().cloned().map(Expr::from).collect();
        let by_time = call.params.partition_by.pop().unwrap_or_default().sort(looks_back, true);
        call.params.order_by = vec![by_time, Expr::from(is_right.clone()).sort(matches!(order, Gt | Lt), false)];
        call.params.window_frame = WindowFrame::new(Some(true));
        let found = self.columns.add_for("found", &time)?;
        let both = self.columns.window(both, [(found.clone(), call.into())])?;
        let left = self.columns.filter(both, [!Expr::from(is_right)])?;

        // Of right rows with the same keys and time, any one will do.
        let kept = kept.into_iter().chain(right.schema().columns()).map(passed_on).collect::<Vec<_>>();
        let (right, copy) = self.columns.numbered(right, others.clone(), Vec::new())?;
        let right = self.columns.filter(right, [copy.eq(lit(1_u64))])?;
        let equal = keys.iter().zip(shared).zip(others).take(keys.len() - 1);
        let equal = equal.map(|((Comparison(_, op, _), own), other)| binary_expr(own.into(), *op, other));
        let joined = self.columns.join(left, right, kind, equal.chain([Expr::from(found).eq(time)]).chain(of_left))?;
        self.columns.project(joined, kept)
    }
}
