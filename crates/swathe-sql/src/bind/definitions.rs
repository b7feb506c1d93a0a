//! CREATE TABLE, CREATE VIEW and CREATE INDEX. A constraint is enforced, or refused.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{CreateView, DdlStatement, Expr, LogicalPlan};
use datafusion::sql::parser::CreateExternalTable;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{
    self, ColumnDef, ColumnOption, ColumnOptionDef, CreateIndex, CreateTable, CreateTableOptions, IndexColumn,
    NullsDistinctOption, PrimaryKeyConstraint, TableAlias, TableAliasColumnDef, TableConstraint, UniqueConstraint,
    ViewColumnDef,
};
use swathe_table::{MemoryTable, UniqueKey};

use super::scope::{NamedColumn, Scope};
use super::types::with_known_name;
use super::{Binder, normalised, refuse};
use crate::statement::{BoundStatement, NewTable};

fn check_distinct_names(schema: &Schema) -> Result<()> {
    let mut names = HashSet::new();
    match schema.fields().iter().find(|field| !names.insert(field.name())) {
        Some(field) => plan_err!("a table or view cannot have two columns called {}; rename one with AS", field.name()),
        None => Ok(()),
    }
}

fn positions(columns: &[IndexColumn], schema: &Schema) -> Result<Vec<usize>> {
    let named = |field: &Arc<Field>| NamedColumn::new(None, field.name(), Column::new_unqualified(field.name()));
    let scope = Scope(schema.fields().iter().map(named).collect());
    // The order in which an index would keep its rows changes no result.
    let position = |IndexColumn { column, operator_class }: &IndexColumn| match (&column.expr, operator_class) {
        (ast::Expr::Identifier(name), None) => scope.require(std::slice::from_ref(name)),
        _ => not_impl_err!("a key or index on {column}, which is not a plain column"),
    };
    columns.iter().map(position).collect()
}

/// The columns that a PRIMARY KEY names.
fn primary_key(key: &PrimaryKeyConstraint) -> Result<&[IndexColumn]> {
    let PrimaryKeyConstraint { name: _, index_name: _, index_type: _, columns, index_options, characteristics } = key;
    refuse([(!index_options.is_empty() || characteristics.is_some(), "options of a PRIMARY KEY, such as DEFERRABLE")])?;
    Ok(columns)
}

fn unique_key(key: &UniqueConstraint) -> Result<&[IndexColumn]> {
    let UniqueConstraint {
        name: _,
        index_name: _,
        index_type_display: _,
        index_type: _,
        columns,
        index_options,
        characteristics,
        nulls_distinct,
    } = key;
    refuse([
        (!index_options.is_empty() || characteristics.is_some(), "options of UNIQUE, such as DEFERRABLE"),
        (*nulls_distinct == NullsDistinctOption::NotDistinct, "UNIQUE NULLS NOT DISTINCT"),
    ])?;
    Ok(columns)
}

/// Checks the columns that are declared for a table of files, and gives their timestamps microseconds.
pub(crate) fn prepare_external(table: &mut CreateExternalTable) -> Result<()> {
    refuse([
        (!table.constraints.is_empty(), "a constraint on a table of files, which nothing would enforce"),
        (!table.order_exprs.is_empty(), "WITH ORDER; COPY with 'sort_by' records the order of a table"),
        (table.unbounded, "UNBOUNDED tables"),
    ])?;
    for ColumnDef { name, data_type, options } in &mut table.columns {
        with_known_name(data_type);
        if let Some(other) =
            options.iter().find(|own| !matches!(own.option, ColumnOption::Null | ColumnOption::NotNull))
        {
            return not_impl_err!("{} on the column {name} of a table of files", other.option);
        }
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn default_value(&mut self, written: &ast::Expr, kind: &DataType) -> Result<Expr> {
        let value = self.constant(written, "a DEFAULT")?;
        self.cast(self.exact_for(written, value, kind)?, kind)
    }

    pub fn create_table(&mut self, written: &CreateTable) -> Result<BoundStatement> {
        // It has some sixty clauses from other systems. Those that are honoured are put together again, and compared.
        let CreateTable {
            name, or_replace, if_not_exists, temporary, columns, constraints, query, hive_formats, ..
        } = written;
        let honoured = CreateTableBuilder::new(name.clone())
            .or_replace(*or_replace)
            .if_not_exists(*if_not_exists)
            .temporary(*temporary)
            .columns(columns.clone())
            .constraints(constraints.clone())
            .hive_formats(hive_formats.clone().filter(|formats| *formats == Default::default()))
            .query(query.clone());
        if honoured.build() != *written {
            return not_impl_err!(
                "CREATE TABLE with more than columns, keys and AS; for files, use COPY or CREATE EXTERNAL TABLE"
            );
        }

        let (mut fields, mut defaults, mut keys) = (Vec::new(), HashMap::new(), Vec::new());
        for (position, ColumnDef { name, data_type, options }) in columns.iter().enumerate() {
            let mut field = Field::new(normalised(name), self.data_type(data_type)?, true);
            for ColumnOptionDef { name: _, option } in options {
                match option {
                    ColumnOption::Null | ColumnOption::Comment(_) => {}
                    ColumnOption::NotNull => field.set_nullable(false),
                    ColumnOption::Default(written) => {
                        defaults.insert(field.name().clone(), self.default_value(written, field.data_type())?);
                    }
                    ColumnOption::PrimaryKey(key) => {
                        keys.push(primary_key(key).map(|_| UniqueKey { columns: vec![position], is_primary: true })?)
                    }
                    ColumnOption::Unique(key) => {
                        keys.push(unique_key(key).map(|_| UniqueKey { columns: vec![position], is_primary: false })?)
                    }
                    ColumnOption::ForeignKey(_) => return not_impl_err!("FOREIGN KEY and REFERENCES"),
                    other => return not_impl_err!("{other} on the column {name}"),
                }
            }
            fields.push(field);
        }
        let mut rows = None;
        if let (Some(query), true) = (query, columns.is_empty()) {
            let result = rows.insert(self.result(query)?);
            fields = result.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
        }
        let schema = Schema::new(fields);
        check_distinct_names(&schema)?;
        for constraint in constraints {
            keys.push(match constraint {
                TableConstraint::PrimaryKey(key) => {
                    UniqueKey { columns: positions(primary_key(key)?, &schema)?, is_primary: true }
                }
                TableConstraint::Unique(key) => {
                    UniqueKey { columns: positions(unique_key(key)?, &schema)?, is_primary: false }
                }
                other => return not_impl_err!("the constraint {other}"),
            });
        }
        if keys.iter().filter(|key| key.is_primary).count() > 1 {
            return plan_err!("a table has at most one PRIMARY KEY");
        }
        let table = MemoryTable::new(schema, defaults, keys)?;
        if let (Some(query), None) = (query, &rows) {
            let given = self.rows_as(&table, &[], query)?;
            rows = Some(self.with_own_names(given)?);
        }
        let name = object_name_to_table_reference(name.clone(), true)?;
        Ok(BoundStatement::CreateTable(Box::new(NewTable {
            name,
            replaces: *or_replace,
            if_not_exists: *if_not_exists,
            table,
            rows,
        })))
    }

    pub fn create_view(&mut self, written: &ast::CreateView) -> Result<BoundStatement> {
        // Every view ends with its session, so TEMPORARY asks for nothing more.
        #[rustfmt::skip]
        let ast::CreateView {
            or_alter, or_replace, materialized, secure, name, name_before_not_exists: _, columns, query, options, cluster_by,
            comment, with_no_schema_binding, if_not_exists, temporary: _, copy_grants, to, params,
        } = written;
        let has_options =
            *secure || *options != CreateTableOptions::None || !cluster_by.is_empty() || comment.is_some();
        refuse([
            (*materialized, "MATERIALIZED views; use CREATE TABLE ... AS"),
            (*if_not_exists, "CREATE VIEW IF NOT EXISTS; use OR REPLACE"),
            (
                has_options || *with_no_schema_binding || *copy_grants || to.is_some() || params.is_some(),
                "options of a view",
            ),
        ])?;
        let column = |ViewColumnDef { name, data_type, options }: &ViewColumnDef| {
            refuse([(options.is_some(), "options of a view's column")])?;
            Ok(TableAliasColumnDef { name: name.clone(), data_type: data_type.clone() })
        };
        let table = object_name_to_table_reference(name.clone(), true)?;
        let columns = columns.iter().map(column).collect::<Result<_>>()?;
        let alias = TableAlias { explicit: true, name: ast::Ident::with_quote('"', table.table()), columns, at: None };
        let rows = self.query(query)?;
        let rows = self.aliased(rows, Some(&alias))?;
        let input = Arc::new(self.with_own_names(rows)?);
        check_distinct_names(input.schema().as_arrow())?;
        let view = CreateView {
            name: table,
            input,
            or_replace: *or_replace || *or_alter,
            definition: Some(written.to_string()),
            temporary: false,
        };
        Ok(BoundStatement::Command(LogicalPlan::Ddl(DdlStatement::CreateView(view))))
    }

    /// Every query scans its tables, so an index matters only if it is UNIQUE.
    pub fn create_index(&mut self, written: &CreateIndex) -> Result<BoundStatement> {
        #[rustfmt::skip]
        let CreateIndex {
            name: _, table_name, using: _, columns, unique, concurrently: _, if_not_exists: _, include: _, nulls_distinct, with,
            predicate, index_options, alter_options,
        } = written;
        refuse([
            (*nulls_distinct == Some(false) || predicate.is_some(), "an index with NULLS NOT DISTINCT or WHERE"),
            (!with.is_empty() || !index_options.is_empty() || !alter_options.is_empty(), "options of an index"),
        ])?;
        let provider = self.provider(table_name)?.1;
        let Some(table) = provider.downcast_ref::<MemoryTable>().cloned() else {
            return not_impl_err!("an index on a view or a table of files; COPY with 'sort_by' lets filters skip rows");
        };
        let columns = positions(columns, &provider.schema())?;
        Ok(BoundStatement::CreateIndex { table, key: unique.then_some(UniqueKey { columns, is_primary: false }) })
    }
}
