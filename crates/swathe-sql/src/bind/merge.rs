//! MERGE. Its source is computed once, and its rows come from two joins:
//!
//! ```text
//! the files that are rewritten  LEFT JOIN  the source            rows that stay, are updated or are deleted
//! the source  ANTI JOIN  the files in which anything matched     rows that are inserted
//! ```
//!
//! The search for those files reads only the columns that the conditions need.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, max, sum};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Case, Expr, JoinType, LogicalPlan, Operator, lit, when};
use datafusion::sql::sqlparser::ast::{
    self, Ident, Merge, MergeAction, MergeClause, MergeClauseKind, MergeInsertExpr, MergeInsertKind, MergeUpdateExpr,
    ObjectName,
};
use swathe_core::{ComputeOnce, fail};
use swathe_table::{FileRole, Operation};

use super::scope::{Block, Clause, Scope};
use super::target::{Target, default_of};
use super::{Binder, refuse};
use crate::nodes::{passed_on, union_all};
use crate::repeatable::is_repeatable;
use crate::statement::{BoundStatement, TableChange};
use crate::syntax::{WholeRow, merge_keys};

#[derive(Clone)]
pub(super) enum Action {
    /// Updates or inserts a row, with these values for all of the table's columns.
    Write(Vec<Expr>),
    Delete,
    Nothing,
}

/// Conditions with their actions. A row gets the first whose condition is true.
type Clauses = Vec<(Expr, Action)>;

#[derive(Default)]
pub(super) struct MergePlan {
    pub source: LogicalPlan,
    pub on: Vec<Expr>,
    pub matched: Clauses,
    /// For the source's rows that match nothing.
    pub added: Clauses,
    /// For the table's rows that nothing matches.
    pub unmatched: Clauses,
}

const KEPT: i32 = 0;
const WRITTEN: i32 = 1;
const DELETED: i32 = 2;

/// What `clauses` do to a row: [`KEPT`], [`WRITTEN`] or [`DELETED`].
fn outcome(clauses: &Clauses) -> Expr {
    let code = |action: &Action| match action {
        Action::Write(_) => WRITTEN,
        Action::Delete => DELETED,
        Action::Nothing => KEPT,
    };
    first_of(clauses.iter().map(|(condition, action)| (condition.clone(), lit(code(action)))), lit(KEPT))
}

fn first_of(cases: impl Iterator<Item = (Expr, Expr)>, otherwise: Expr) -> Expr {
    let cases: Vec<_> = cases.map(|(condition, value)| (Box::new(condition), Box::new(value))).collect();
    if cases.is_empty() { otherwise } else { Expr::Case(Case::new(None, cases, Some(Box::new(otherwise)))) }
}

impl Binder<'_> {
    pub fn merge(&mut self, merge: &Merge) -> Result<BoundStatement> {
        let Merge { merge_token: _, optimizer_hints: _, into: _, table, source, on, clauses, output } = merge;
        refuse([(output.is_some(), "RETURNING and OUTPUT")])?;
        let (target, source) = (self.target(table, "MERGE")?, self.table(source)?);
        let both = Scope([&target.scope.0[..], &source.scope.0].concat());
        let on = self.within(Block::new(both.clone(), Clause::Plain("ON")), |binder| {
            let Some(keys) = merge_keys(on) else { return binder.condition(on).map(split_conjunction_owned) };
            let equal = |key: &ast::Expr| {
                let ast::Expr::Identifier(name) = key else { return plan_err!("USING takes names") };
                let of =
                    |side: &Scope| side.require(std::slice::from_ref(name)).map(|at| side.0[at].column.clone().into());
                binder.compare([of(&target.scope)?, of(&source.scope)?], Operator::Eq)
            };
            keys.iter().map(equal).collect()
        })?;
        let mut plan = MergePlan { source: source.plan, on, ..MergePlan::default() };
        for MergeClause { when_token: _, clause_kind, predicate, action } in clauses {
            let (scope, clauses, given) = match clause_kind {
                MergeClauseKind::Matched => (&both, &mut plan.matched, Some(&source.scope)),
                MergeClauseKind::NotMatchedBySource => (&target.scope, &mut plan.unmatched, None),
                MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => {
                    (&source.scope, &mut plan.added, Some(&source.scope))
                }
            };
            if clauses.last().is_some_and(|(condition, _)| *condition == lit(true)) {
                return plan_err!("a WHEN {clause_kind} comes after one with no condition, and could never apply");
            }
            clauses.push(self.within(Block::new(scope.clone(), Clause::Plain("MERGE")), |binder| {
                let condition = binder.optional_condition(predicate.as_ref())?;
                Ok((binder.computed_once(condition)?, binder.action(action, &target, given)?))
            })?);
        }
        self.plan_merge(target, plan)
    }

    fn action(&mut self, written: &MergeAction, target: &Target, source: Option<&Scope>) -> Result<Action> {
        let fields = target.provider.schema().fields().clone();
        let (whole, mut values) = match written {
            MergeAction::Delete { delete_token: _ } => return Ok(Action::Delete),
            MergeAction::Update(MergeUpdateExpr {
                update_token,
                assignments,
                update_predicate: _,
                delete_predicate: _,
            }) => (WholeRow::of(update_token), self.updated(target, assignments)?),
            MergeAction::Insert(MergeInsertExpr {
                insert_token,
                columns,
                kind_token: _,
                kind,
                insert_predicate: _,
            }) => {
                let default =
                    |field: &FieldRef| self.cast(default_of(target.provider.as_ref(), field.name()), field.data_type());
                let mut values = fields.iter().map(default).collect::<Result<_>>()?;
                if let MergeInsertKind::Values(given) = kind {
                    let all: Vec<ObjectName> =
                        target.scope.0.iter().map(|named| Ident::with_quote('"', &named.name).into()).collect();
                    let names = if columns.is_empty() { &all } else { columns };
                    let [row] = &given.rows[..] else {
                        return plan_err!("the INSERT of a MERGE takes one row of values");
                    };
                    if row.content.len() != names.len() {
                        return plan_err!("the INSERT has {} values, for {} columns", row.content.len(), names.len());
                    }
                    values = self.with_assigned(target, values, names.iter().zip(&row.content).collect())?;
                }
                (WholeRow::of(insert_token), values)
            }
        };
        let given: Vec<_> = match (whole, source) {
            (None, _) => return Ok(Action::Write(values)),
            (Some(WholeRow::Nothing), _) => return Ok(Action::Nothing),
            (_, None) => {
                return plan_err!(
                    "WHEN NOT MATCHED BY SOURCE has no row to take values from; write SET column = value"
                );
            }
            (Some(WholeRow::ByPosition), Some(source)) if source.0.len() != fields.len() => {
                return plan_err!("the source has {} columns, and the table {}", source.0.len(), fields.len());
            }
            (Some(WholeRow::ByPosition), Some(source)) => source.columns(),
            (Some(WholeRow::ByName), Some(source)) => {
                let named =
                    |name: &String| match swathe_table::find_name(source.0.iter().map(|own| own.name.as_str()), name) {
                        Some(found) => Ok(source.0[source.require(&[Ident::with_quote('"', found)])?].column.clone()),
                        None => fail!(
                            NotFound,
                            "the source has no column {name}; give it one, or name the columns that are set"
                        ),
                    };
                fields.iter().map(|field| named(field.name())).collect::<Result<_>>()?
            }
        };
        for ((value, column), field) in values.iter_mut().zip(given).zip(&fields) {
            *value = self.cast(column.into(), field.data_type())?;
        }
        Ok(Action::Write(values))
    }

    pub(super) fn plan_merge(&mut self, target: Target, mut merge: MergePlan) -> Result<BoundStatement> {
        refuse([(merge.on.iter().any(Expr::is_volatile), "a function such as random() in the condition of a MERGE")])?;
        self.make_subqueries_repeatable();
        merge.source = ComputeOnce::mark(ComputeOnce::new_id(), merge.source);
        let mut branches = vec![self.rewritten_rows(&target, &merge)?];
        if !merge.added.is_empty() {
            let matched = self.target_rows(&target, FileRole::Matched)?;
            let new = self.join_plans(merge.source.clone(), matched, JoinType::LeftAnti, merge.on.clone())?;
            let new = self.filter(new, outcome(&merge.added).eq(lit(WRITTEN)))?;
            let nulls = target.values().iter().map(|value| self.columns.null_like(value)).collect::<Result<_>>()?;
            branches.push(self.stored(&target, new, written_values(&merge.added, nulls))?);
        }
        let mut searches = vec![self.search_matched(&target, &merge)?];
        if !merge.unmatched.is_empty() {
            let all = self.target_rows(&target, FileRole::Searched)?;
            let alone = self.join_plans(all, merge.source.clone(), JoinType::LeftAnti, merge.on.clone())?;
            searches.push(self.per_file(&target, alone, [lit(1_i64), lit(0_i64), outcome(&merge.unmatched)])?);
        }
        let search = union_all(searches)?;
        Ok(BoundStatement::ChangeTable(Box::new(TableChange {
            table: target.table,
            operation: Operation::Merge,
            is_repeatable: is_repeatable(&search),
            matches_once: !(merge.matched.is_empty() && merge.unmatched.is_empty()),
            rows: union_all(branches)?,
            search,
        })))
    }

    fn rewritten_rows(&mut self, target: &Target, merge: &MergePlan) -> Result<LogicalPlan> {
        let rows = self.target_rows(target, FileRole::Rewritten)?;
        if merge.matched.is_empty() && merge.unmatched.is_empty() {
            return self.stored(target, rows, target.values());
        }
        let found = self.columns.add_typed("matched", DataType::Boolean);
        let source = self.columns.extend(merge.source.clone(), [(found.clone(), lit(true))])?;
        let mut rows = self.join_plans(rows, source, JoinType::Left, merge.on.clone())?;
        // A CASE keeps a condition from failing on a row that it is not meant for.
        let only = |applies: Expr, clauses: &Clauses| -> Clauses {
            let guarded = |condition: &Expr| match condition.as_literal() {
                Some(ScalarValue::Boolean(Some(true))) => applies.clone(),
                _ => first_of([(applies.clone(), condition.clone())].into_iter(), lit(false)),
            };
            clauses.iter().map(|(condition, action)| (guarded(condition), action.clone())).collect()
        };
        let found = Expr::from(found);
        let clauses =
            [only(found.clone().is_not_null(), &merge.matched), only(found.is_null(), &merge.unmatched)].concat();
        if clauses.iter().any(|(_, action)| matches!(action, Action::Delete)) {
            rows = self.filter(rows, outcome(&clauses).not_eq(lit(DELETED)))?;
        }
        self.stored(target, rows, written_values(&clauses, target.values()))
    }

    /// Rows have no ids, so those that are alike in all that the conditions read are taken together, and counted.
    fn search_matched(&mut self, target: &Target, merge: &MergePlan) -> Result<LogicalPlan> {
        let (all, mut outcome) = (self.target_rows(target, FileRole::Searched)?, outcome(&merge.matched));
        let mut keys = self.columns_behind(merge.on.iter().chain([&outcome]));
        keys.retain(|column| all.schema().has_column(column));
        keys.push(target.file.clone());
        let matched = self.join_plans(all, merge.source.clone(), JoinType::LeftSemi, merge.on.clone())?;
        let [copies, matches] = ["copies", "matches"].map(|name| self.columns.add_typed(name, DataType::Int64));
        let alike = self.columns.aggregate(
            matched,
            keys.iter().cloned().map(passed_on),
            [(copies.clone(), count(lit(1_i64)))],
        )?;
        let pairs = self.join_plans(alike, merge.source.clone(), JoinType::Inner, merge.on.clone())?;
        let (pairs, action) =
            (self.compute(pairs, vec![&mut outcome])?, self.columns.add_typed("action", DataType::Int32));
        let calls = [(matches.clone(), count(lit(1_i64))), (action.clone(), max(outcome))];
        let rows = self.columns.aggregate(pairs, keys.into_iter().chain([copies.clone()]).map(passed_on), calls)?;
        self.per_file(target, rows, [copies, matches, action].map(Expr::from))
    }

    /// The rows of a [`TableChange::search`].
    fn per_file(
        &mut self,
        target: &Target,
        rows: LogicalPlan,
        [copies, matches, mut outcome]: [Expr; 3],
    ) -> Result<LogicalPlan> {
        let rows = self.compute(rows, vec![&mut outcome])?;
        let total = |code: i32| when(outcome.clone().eq(lit(code)), copies.clone()).otherwise(lit(0_i64)).map(sum);
        let calls = [("most_matches", max(matches)), ("updated", total(WRITTEN)?), ("deleted", total(DELETED)?)];
        let calls = calls.map(|(name, call)| (self.columns.add_typed(name, DataType::Int64), call));
        self.columns.aggregate(rows, [passed_on(target.file.clone())], calls)
    }
}

/// Each column's value after `clauses`, where `unchanged` has those of a row that none writes.
fn written_values(clauses: &Clauses, unchanged: Vec<Expr>) -> Vec<Expr> {
    let value = |(position, old): (usize, Expr)| {
        let new =
            |action: &Action| if let Action::Write(values) = action { values[position].clone() } else { old.clone() };
        let mut cases: Vec<_> = clauses.iter().map(|(condition, action)| (condition.clone(), new(action))).collect();
        while cases.pop_if(|(_, value)| *value == old).is_some() {}
        first_of(cases.into_iter(), old)
    };
    unchanged.into_iter().enumerate().map(value).collect()
}
