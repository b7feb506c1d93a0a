//! UNION, INTERSECT and EXCEPT. In all of them, NULLs are equal.

use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, binary_expr, lit};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::scope::{NamedColumn, Scope};
use super::{Binder, Relation, refuse};
use crate::nodes::{passed_on, union_all};

impl Binder<'_> {
    pub(super) fn set_operations(
        &mut self,
        mut left: &SetExpr,
        operator: SetOperator,
        quantifier: SetQuantifier,
        right: &SetExpr,
    ) -> Result<Relation> {
        // A chain of unions is one node, however long it is.
        let mut others = vec![right];
        while let SetExpr::SetOperation { left: first, op: SetOperator::Union, set_quantifier, right } = left
            && (operator, quantifier) == (SetOperator::Union, *set_quantifier)
        {
            others.push(right);
            left = first;
        }
        let sides = [left].into_iter().chain(others.into_iter().rev()).map(|side| self.body(side));
        let sides = sides.collect::<Result<_>>()?;
        self.set_operation(sides, operator, quantifier)
    }

    /// Only a union has more than two sides.
    pub(super) fn set_operation(
        &mut self,
        sides: Vec<Relation>,
        operator: SetOperator,
        quantifier: SetQuantifier,
    ) -> Result<Relation> {
        let (keeps_copies, by_name) = match quantifier {
            SetQuantifier::All => (true, false),
            SetQuantifier::AllByName => (true, true),
            SetQuantifier::Distinct | SetQuantifier::None => (false, false),
            SetQuantifier::ByName | SetQuantifier::DistinctByName => (false, true),
        };
        refuse([(by_name && operator != SetOperator::Union, "BY NAME with INTERSECT or EXCEPT")])?;
        let (mut scope, mut values) = if by_name { by_names(&sides)? } else { by_positions(&sides, operator)? };
        for (position, named) in scope.0.iter_mut().enumerate() {
            let all = values.iter_mut().map(|side| std::mem::take(&mut side[position])).collect();
            let (all, kind) = self.unified(all, &operator.to_string())?;
            values.iter_mut().zip(all).for_each(|(side, value)| side[position] = value);
            named.column = self.columns.add_typed(&named.name, kind);
        }
        let mut sides = sides.into_iter().map(|side| side.plan).zip(values);
        let plan = if operator == SetOperator::Union {
            let branches =
                sides.map(|(plan, values)| self.columns.project(plan, scope.columns().into_iter().zip(values)));
            let all = union_all(branches.collect::<Result<_>>()?)?;
            if keeps_copies { all } else { self.columns.distinct(all)? }
        } else {
            let ((left, own), (right, others)) = (sides.next().unwrap_or_default(), sides.next().unwrap_or_default());
            let left = self.columns.project(left, scope.columns().into_iter().zip(own))?;
            let right = self.columns.project_anew(right, others)?.0;
            let kind = if operator == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
            // With ALL, the nth copy of a row is matched by the nth copy on the other side.
            let (left, right) = match keeps_copies {
                true => (self.copies(left)?, self.copies(right)?),
                false => (self.columns.distinct(left)?, self.columns.distinct(right)?),
            };
            let pairs = left.schema().columns().into_iter().zip(right.schema().columns());
            let same = pairs.map(|(own, other)| binary_expr(own.into(), Operator::IsNotDistinctFrom, other.into()));
            let joined = self.columns.join(left, right, kind, same)?;
            self.columns.project(joined, scope.columns().into_iter().map(passed_on))?
        };
        Ok(Relation { plan, scope })
    }

    /// `plan` with a last column that numbers the copies of each row.
    fn copies(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let all = plan.schema().columns().into_iter().map(Expr::from).collect();
        Ok(self.columns.numbered(plan, all, Vec::new())?.0)
    }
}

/// The result's columns, and each side's values for them.
type Aligned = (Scope, Vec<Vec<Expr>>);

fn by_positions(sides: &[Relation], operator: SetOperator) -> Result<Aligned> {
    let width = sides[0].scope.0.len();
    if let Some(other) = sides.iter().find(|side| side.scope.0.len() != width) {
        return plan_err!("the sides of {operator} have {width} and {} columns", other.scope.0.len());
    }
    let values = sides.iter().map(|side| side.scope.columns().into_iter().map(Expr::from).collect());
    Ok((sides[0].scope.clone(), values.collect()))
}

fn by_names(sides: &[Relation]) -> Result<Aligned> {
    let mut all: Vec<NamedColumn> = Vec::new();
    for own in sides.iter().map(|side| &side.scope.0) {
        for (position, named) in own.iter().enumerate() {
            if own[..position].iter().any(|other| other.name == named.name) {
                return plan_err!("a side of UNION BY NAME has two columns called {}", named.name);
            }
            if !all.iter().any(|other| other.name == named.name) {
                all.push(named.clone());
            }
        }
    }
    let values_of = |side: &Relation| {
        let value = |wanted: &NamedColumn| side.scope.0.iter().find(|own| own.name == wanted.name);
        all.iter().map(|wanted| value(wanted).map_or(lit(ScalarValue::Null), |own| own.column.clone().into())).collect()
    };
    let values = sides.iter().map(values_of).collect();
    Ok((Scope(all), values))
}
