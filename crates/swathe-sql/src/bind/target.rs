//! The table that a statement changes, and the values that it assigns to its columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, ScalarValue, TableReference, not_impl_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{self, Assignment, AssignmentTarget, ObjectName, TableFactor};
use swathe_table::{FileRole, FileTable, MemoryTable, TargetScan};

use super::Binder;
use super::scope::{Scope, idents};
use crate::statement::ChangedTable;

pub(super) struct Target {
    pub table: ChangedTable,
    pub provider: Arc<dyn TableProvider>,
    pub scope: Scope,
    /// The number of a row's file.
    pub file: Column,
}

impl ChangedTable {
    pub(super) fn of(table: &Arc<dyn TableProvider>, statement: &str) -> Result<Self> {
        match (table.downcast_ref::<MemoryTable>(), table.downcast_ref::<FileTable>()) {
            (Some(table), _) => Ok(Self::Memory(table.clone())),
            (_, Some(table)) => table.target().map(|_| Self::Files(Box::new(table.clone()))),
            _ => not_impl_err!("{statement} on a view"),
        }
    }
}

pub(super) fn default_of(table: &dyn TableProvider, column: &str) -> Expr {
    table.get_column_default(column).cloned().unwrap_or(lit(ScalarValue::Null))
}

impl Target {
    /// The values of a row that stays as it is.
    pub fn values(&self) -> Vec<Expr> {
        self.scope.columns().into_iter().map(Expr::from).collect()
    }
}

impl Binder<'_> {
    pub(super) fn target(&mut self, written: &TableFactor, statement: &str) -> Result<Target> {
        let TableFactor::Table { name, args: None, sample: None, .. } = written else {
            return not_impl_err!("{statement} on anything but a table");
        };
        let provider = self.provider(name)?.1;
        let (table, scope) = (ChangedTable::of(&provider, statement)?, self.table(written)?.scope);
        Ok(Target { table, provider, scope, file: self.columns.add_typed("file", DataType::Int64) })
    }

    pub(super) fn target_of(
        &mut self,
        name: TableReference,
        provider: Arc<dyn TableProvider>,
        statement: &str,
    ) -> Result<Target> {
        let (table, scope) = (ChangedTable::of(&provider, statement)?, self.scan(name, Arc::clone(&provider))?.scope);
        Ok(Target { table, provider, scope, file: self.columns.add_typed("file", DataType::Int64) })
    }

    /// The rows of the target's files that have `role`, in its columns.
    pub(super) fn target_rows(&self, target: &Target, role: FileRole) -> Result<LogicalPlan> {
        let (provider, file): (Arc<dyn TableProvider>, _) = match &target.table {
            ChangedTable::Files(table) => (Arc::new(TargetScan::new(table, role)), None),
            ChangedTable::Memory(table) => (Arc::new(table.clone()), Some(lit(0_i64))),
        };
        // Scans of one name are taken to give the same rows.
        let name = TableReference::bare(format!("{role:?} files").to_lowercase());
        let scan = LogicalPlanBuilder::scan(name, provider_as_source(provider), None)?.build()?;
        let values = scan.schema().columns().into_iter().map(Expr::from).chain(file);
        let columns = target.scope.columns().into_iter().chain([target.file.clone()]);
        self.columns.project(scan, columns.zip(values))
    }

    pub(super) fn optional_condition(&mut self, written: Option<&ast::Expr>) -> Result<Expr> {
        written.map_or(Ok(lit(true)), |condition| self.condition(condition))
    }

    /// A value for a column of type `kind`, which may be the word DEFAULT.
    pub(super) fn assigned(&mut self, written: &ast::Expr, kind: &DataType, default: &Expr) -> Result<Expr> {
        let value = match written {
            ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") => {
                default.clone()
            }
            _ => self.value_for(written, kind)?,
        };
        self.cast(value, kind)
    }

    /// All values of a row, once `assignments` are made.
    pub(super) fn updated(&mut self, target: &Target, assignments: &[Assignment]) -> Result<Vec<Expr>> {
        self.with_assigned(target, target.values(), assigned_pairs(assignments)?)
    }

    pub(super) fn with_assigned(
        &mut self,
        target: &Target,
        mut values: Vec<Expr>,
        pairs: Vec<(&ObjectName, &ast::Expr)>,
    ) -> Result<Vec<Expr>> {
        let (schema, mut is_set) = (target.provider.schema(), vec![false; values.len()]);
        for (name, written) in pairs {
            let position = target.scope.require(&idents(name)?)?;
            if std::mem::replace(&mut is_set[position], true) {
                return plan_err!("the column {name} is set twice");
            }
            let field = schema.field(position);
            values[position] =
                self.assigned(written, field.data_type(), &default_of(target.provider.as_ref(), field.name()))?;
        }
        Ok(values)
    }

    /// `values`, computed from `plan`, under the names that the target's columns have in its files.
    pub(super) fn stored(&mut self, target: &Target, plan: LogicalPlan, mut values: Vec<Expr>) -> Result<LogicalPlan> {
        let (plan, schema) = (self.compute(plan, values.iter_mut().collect())?, target.provider.schema());
        let (plan, columns) = self.columns.project_anew(plan, values)?;
        let names = schema.fields().iter().map(|field| Column::new_unqualified(field.name()));
        self.columns.project(plan, names.zip(columns.into_iter().map(Expr::from)))
    }
}

/// Each column that is set, with its value.
fn assigned_pairs(assignments: &[Assignment]) -> Result<Vec<(&ObjectName, &ast::Expr)>> {
    let mut pairs = Vec::new();
    for Assignment { target, value } in assignments {
        match (target, super::expression::row_of(value)) {
            (AssignmentTarget::ColumnName(name), _) => pairs.push((name, value)),
            (AssignmentTarget::Tuple(names), values) if names.len() == values.len() => {
                pairs.extend(names.iter().zip(values))
            }
            (AssignmentTarget::Tuple(_), _) => {
                return not_impl_err!("setting several columns from anything but a row of as many values");
            }
        }
    }
    Ok(pairs)
}
