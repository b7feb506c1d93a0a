//! ALTER TABLE, OPTIMIZE and VACUUM.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, TableReference, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    AlterTable, AlterTableOperation, ColumnDef, ColumnOption, Ident, ObjectName, RenameTableNameKind,
};
use swathe_core::fail;
use swathe_table::MemoryTable;

use super::scope::may_mean;
use super::{Binder, Relation, normalised, refuse};
use crate::statement::{BoundStatement, ChangedTable, Maintenance, NewTable};

/// A column of an altered table.
struct Altered {
    field: Field,
    default: Option<Expr>,
    /// Its position before.
    source: Option<usize>,
}

/// Whether `name` is free. Unless the statement allows for that, it has to be.
fn is_free<'a>(mut names: impl Iterator<Item = &'a String>, name: &Ident, if_not_exists: bool) -> Result<bool> {
    match names.find(|own| own.to_lowercase() == name.value.to_lowercase()) {
        Some(taken) if !if_not_exists => fail!(AlreadyExists, "the table has a column {taken} already"),
        taken => Ok(taken.is_none()),
    }
}

impl Binder<'_> {
    pub fn maintain(&mut self, name: &ObjectName, work: Maintenance) -> Result<BoundStatement> {
        match ChangedTable::of(&self.provider(name)?.1, "OPTIMIZE or VACUUM")? {
            ChangedTable::Files(table) => Ok(BoundStatement::Maintain(table, work)),
            ChangedTable::Memory(_) => {
                plan_err!("OPTIMIZE and VACUUM are for tables of files, and {name} is in memory")
            }
        }
    }

    pub fn alter_table(&mut self, alter: &AlterTable) -> Result<BoundStatement> {
        let AlterTable { name, if_exists, only: _, operations, location, on_cluster, table_type, end_token: _ } = alter;
        let has_options = *if_exists || location.is_some() || on_cluster.is_some() || table_type.is_some();
        refuse([(has_options, "ALTER TABLE with IF EXISTS or other options")])?;
        let (name, provider) = self.provider(name)?;
        match (ChangedTable::of(&provider, "ALTER TABLE")?, &operations[..]) {
            (ChangedTable::Memory(_), [AlterTableOperation::RenameTable { table_name }]) => {
                let (RenameTableNameKind::To(new) | RenameTableNameKind::As(new)) = table_name;
                Ok(BoundStatement::RenameTable { old: name, new: object_name_to_table_reference(new.clone(), true)? })
            }
            (ChangedTable::Memory(table), _) => self.alter_in_memory(name, table, operations),
            (
                ChangedTable::Files(table),
                [
                    AlterTableOperation::AddColumn {
                        column_keyword: _,
                        if_not_exists,
                        column_def,
                        column_position: None,
                    },
                ],
            ) => {
                let Altered { field, default, .. } = self.added_column(column_def)?;
                let has_values = default.is_some() || !field.is_nullable();
                refuse([(has_values, "DEFAULT or NOT NULL on a table of files; add the column, and then UPDATE it")])?;
                let is_new =
                    is_free(table.schema().fields().iter().map(|own| own.name()), &column_def.name, *if_not_exists)?;
                Ok(BoundStatement::Maintain(table, Maintenance::AddColumn(is_new.then(|| Arc::new(field)), name)))
            }
            _ => {
                not_impl_err!("this ALTER TABLE on a table of files; it takes one ADD COLUMN, and COPY can do the rest")
            }
        }
    }

    fn added_column(&mut self, ColumnDef { name, data_type, options }: &ColumnDef) -> Result<Altered> {
        let (mut field, mut default) = (Field::new(normalised(name), self.data_type(data_type)?, true), None);
        for option in options.iter().map(|own| &own.option) {
            match option {
                ColumnOption::Null | ColumnOption::Comment(_) => {}
                ColumnOption::NotNull => field.set_nullable(false),
                ColumnOption::Default(written) => default = Some(self.default_value(written, field.data_type())?),
                other => return not_impl_err!("{other} on a column that is added"),
            }
        }
        Ok(Altered { field, default, source: None })
    }

    fn alter_in_memory(
        &mut self,
        name: TableReference,
        old: MemoryTable,
        operations: &[AlterTableOperation],
    ) -> Result<BoundStatement> {
        let kept = |(position, field): (usize, &Arc<Field>)| Altered {
            field: field.as_ref().clone(),
            default: old.get_column_default(field.name()).cloned(),
            source: Some(position),
        };
        let mut columns: Vec<_> = old.schema().fields().iter().enumerate().map(kept).collect();
        let position = |columns: &[Altered], name: &Ident| {
            let found = columns.iter().position(|column| may_mean(name, column.field.name()));
            found.map_or_else(|| fail!(NotFound, "there is no column {name}"), Ok)
        };
        for operation in operations {
            let names = columns.iter().map(|column| column.field.name());
            match operation {
                AlterTableOperation::AddColumn {
                    column_keyword: _,
                    if_not_exists,
                    column_def,
                    column_position: None,
                } => {
                    if is_free(names, &column_def.name, *if_not_exists)? {
                        columns.push(self.added_column(column_def)?);
                    }
                }
                AlterTableOperation::DropColumn {
                    has_column_keyword: _,
                    column_names,
                    if_exists,
                    drop_behavior: None,
                } => {
                    for name in column_names {
                        match position(&columns, name) {
                            Err(_) if *if_exists => {}
                            found => drop(columns.remove(found?)),
                        }
                    }
                }
                AlterTableOperation::RenameColumn { old_column_name, new_column_name } => {
                    is_free(names, new_column_name, false)?;
                    let at = position(&columns, old_column_name)?;
                    columns[at].field.set_name(normalised(new_column_name));
                }
                other => return not_impl_err!("ALTER TABLE with {other}; it adds, drops and renames columns"),
            }
        }
        if columns.is_empty() {
            return plan_err!("a table needs a column; use DROP TABLE");
        }
        let Relation { plan, scope } = self.scan(name.clone(), Arc::new(old.clone()))?;
        let value = |column: &Altered| match column.source {
            Some(position) => Ok(scope.0[position].column.clone().into()),
            None => self.cast(column.default.clone().unwrap_or(lit(ScalarValue::Null)), column.field.data_type()),
        };
        let values = columns.iter().map(value).collect::<Result<_>>()?;
        let rows = Some(self.columns.project_anew(plan, values)?.0);
        let defaults: HashMap<_, _> =
            columns.iter().filter_map(|own| Some((own.field.name().clone(), own.default.clone()?))).collect();
        let (fields, sources): (Vec<_>, _) = columns.into_iter().map(|column| (column.field, column.source)).unzip();
        let table = MemoryTable::new(Schema::new(fields), defaults, Vec::new())?;
        let new = Box::new(NewTable { name, replaces: true, if_not_exists: false, table, rows });
        Ok(BoundStatement::AlterTable { old, new, sources })
    }
}
