//! INSERT. With ON CONFLICT, it is a MERGE.

use datafusion::catalog::TableProvider;
use datafusion::common::{Column, TableReference, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Operator, lit, when};
use datafusion::sql::sqlparser::ast::{
    self, ConflictTarget, DoUpdate, Ident, Insert, ObjectName, OnConflict, OnConflictAction, OnInsert,
    SqliteOnConflict, TableObject,
};
use swathe_table::{WriteMode, WriteOptions};

use super::merge::{Action, MergePlan};
use super::scope::{Block, Clause, NamedColumn, Scope, idents};
use super::target::{Target, default_of};
use super::{Binder, Relation, refuse};
use crate::functions::conditions::ERROR;
use crate::statement::{BoundStatement, ChangedTable, RowChange};
use crate::syntax::BY_NAME;

impl Binder<'_> {
    pub fn insert(&mut self, insert: &Insert) -> Result<BoundStatement> {
        #[rustfmt::skip]
        let Insert {
            insert_token: _, optimizer_hints: _, or, ignore, into: _, table, table_alias, columns, overwrite, source,
            assignments, partitioned, after_columns, has_table_keyword: _, on, returning, output, replace_into, priority,
            insert_alias, settings, format_clause, multi_table_insert_type, multi_table_into_clauses,
            multi_table_when_clauses, multi_table_else_clause,
        } = insert;
        let has_several_tables = multi_table_insert_type.is_some()
            || !multi_table_into_clauses.is_empty()
            || !multi_table_when_clauses.is_empty()
            || multi_table_else_clause.is_some();
        refuse([
            (*replace_into || *ignore, "REPLACE and INSERT IGNORE; write INSERT OR REPLACE, or INSERT OR IGNORE"),
            (insert_alias.is_some() || table_alias.is_some() && on.is_some(), "an alias in INSERT"),
            (!assignments.is_empty(), "INSERT with SET"),
            (
                partitioned.is_some() || !after_columns.is_empty(),
                "INSERT with PARTITION; give the partition columns as values",
            ),
            (returning.is_some() || output.is_some(), "RETURNING and OUTPUT"),
            (
                priority.is_some() || settings.is_some() || format_clause.is_some(),
                "INSERT with a priority, SETTINGS or FORMAT",
            ),
            (has_several_tables, "INSERT into several tables"),
        ])?;
        let (TableObject::TableName(name), Some(source)) = (table, source) else {
            return not_impl_err!("INSERT into a function or a query, or with DEFAULT VALUES");
        };
        let (name, provider) = self.provider(name)?;
        let (table, rows) = (ChangedTable::of(&provider, "INSERT")?, self.rows_as(provider.as_ref(), columns, source)?);
        let conflict = match (or, on) {
            (None, None) => None,
            (Some(SqliteOnConflict::Ignore), None) if !overwrite => Some((None, None)),
            (Some(SqliteOnConflict::Replace), None) if !overwrite && columns.is_empty() => Some((None, Some(None))),
            (None, Some(OnInsert::OnConflict(OnConflict { conflict_target, action }))) if !overwrite => match action {
                OnConflictAction::DoNothing => Some((conflict_target.as_ref(), None)),
                OnConflictAction::DoUpdate(update) => Some((conflict_target.as_ref(), Some(Some(update)))),
            },
            _ => return not_impl_err!("this form of INSERT; write ON CONFLICT (id) DO NOTHING, or DO UPDATE SET"),
        };
        if let Some((key, update)) = conflict {
            let target = self.target_of(name, provider, "INSERT")?;
            return self.upsert(target, rows, key, update);
        }
        let rows = self.with_own_names(rows)?;
        Ok(match table {
            ChangedTable::Files(files) => {
                let mode = if *overwrite { WriteMode::OverwriteRows } else { WriteMode::Append };
                BoundStatement::Copy {
                    rows,
                    target: files.target()?.into(),
                    options: WriteOptions { mode, ..WriteOptions::default() },
                }
            }
            ChangedTable::Memory(table) => BoundStatement::ChangeRows {
                table,
                change: if *overwrite { RowChange::Overwrite } else { RowChange::Insert },
                rows,
            },
        })
    }

    /// The rows of `source` as the columns of `table`. Those that are not among `given` get their defaults.
    pub(super) fn rows_as(
        &mut self,
        table: &dyn TableProvider,
        given: &[ObjectName],
        source: &ast::Query,
    ) -> Result<Relation> {
        let fields = table.schema().fields().clone();
        let mut scope = Scope(
            fields
                .iter()
                .map(|field| NamedColumn::new(None, field.name(), Column::new_unqualified(field.name())))
                .collect(),
        );
        let by_name = matches!(given, [only] if only.to_string() == BY_NAME).then(|| self.query(source)).transpose()?;
        let positions = match (&by_name, given) {
            (Some(rows), _) => {
                rows.scope.0.iter().map(|named| scope.require(&[Ident::new(&named.name)])).collect::<Result<_>>()?
            }
            (_, []) => (0..fields.len()).collect(),
            (_, names) => names.iter().map(|name| scope.require(&idents(name)?)).collect::<Result<Vec<_>>>()?,
        };
        let mut values: Vec<_> = fields.iter().map(|field| default_of(table, field.name())).collect();
        let targets: Vec<_> =
            positions.iter().map(|&at| (fields[at].data_type().clone(), values[at].clone())).collect();
        let rows = by_name.map_or_else(|| self.query_for(source, Some(&targets)), Ok)?;
        if rows.scope.0.len() != positions.len() {
            return plan_err!(
                "the rows have {} values each, and are for {} columns",
                rows.scope.0.len(),
                positions.len()
            );
        }
        for (index, (&position, column)) in positions.iter().zip(rows.scope.columns()).enumerate() {
            if positions[..index].contains(&position) {
                return plan_err!("the column {} is named twice", fields[position].name());
            }
            values[position] = column.into();
        }
        let values = values.into_iter().zip(&fields).map(|(value, field)| self.cast(value, field.data_type()));
        let values = values.collect::<Result<_>>()?;
        let (plan, columns) = self.columns.project_anew(rows.plan, values)?;
        scope.0.iter_mut().zip(columns).for_each(|(named, column)| named.column = column);
        Ok(Relation { plan, scope })
    }

    /// `rows` have the table's columns. With no `update`, a row that has a match is dropped.
    fn upsert(
        &mut self,
        target: Target,
        rows: Relation,
        key: Option<&ConflictTarget>,
        update: Option<Option<&DoUpdate>>,
    ) -> Result<BoundStatement> {
        let keys = match (key, &target.table) {
            (Some(ConflictTarget::Columns(names)), _) => {
                vec![names.iter().map(|name| target.scope.require(std::slice::from_ref(name))).collect::<Result<_>>()?]
            }
            (None, ChangedTable::Memory(table)) => table.keys().into_iter().map(|key| key.columns).collect(),
            _ => Vec::new(),
        };
        let Ok([key]) = <[Vec<usize>; 1]>::try_from(keys) else {
            return plan_err!("the table does not have exactly one key; name its columns, as in ON CONFLICT (id)");
        };
        let Relation { plan, mut scope } = rows;
        for named in &mut scope.0 {
            (named.table, named.is_hidden) = (Some(TableReference::bare("excluded")), true);
        }
        let new: Vec<_> = scope.columns().into_iter().map(Expr::from).collect();
        let equal =
            |at: &usize| self.compare([target.scope.0[*at].column.clone().into(), new[*at].clone()], Operator::Eq);
        let on = key.iter().map(equal).collect::<Result<_>>()?;
        // Of several new rows with one key, one is kept. A NULL equals no other.
        let key: Vec<_> = key.iter().map(|at| new[*at].clone()).collect();
        let (plan, number) = self.columns.numbered(plan, key.clone(), Vec::new())?;
        let is_kept = key.into_iter().map(Expr::is_null).fold(number.eq(lit(1_u64)), Expr::or);
        let Some(update) = update else {
            let (source, added) = (self.columns.filter(plan, [is_kept])?, vec![(lit(true), Action::Write(new))]);
            return self.plan_merge(target, MergePlan { source, on, added, ..MergePlan::default() });
        };
        let both = Scope([&target.scope.0[..], &scope.0].concat());
        let matched = self.within(Block::new(both, Clause::Plain("ON CONFLICT")), |binder| {
            let Some(DoUpdate { assignments, selection }) = update else {
                return Ok((lit(true), Action::Write(new.clone())));
            };
            Ok((binder.optional_condition(selection.as_ref())?, Action::Write(binder.updated(&target, assignments)?)))
        })?;
        let once = when(is_kept, lit(true)).otherwise(ERROR.call([lit("two of the new rows have the same key")]))?;
        let (source, added) = (self.columns.filter(plan, [once])?, vec![(lit(true), Action::Write(new))]);
        self.plan_merge(target, MergePlan { source, on, matched: vec![matched], added, ..MergePlan::default() })
    }
}
