//! Changes a stored table in place. Each method makes the statement that SQL has for it. The user's expressions and tables
//! are its parameters, so nothing of theirs is read as SQL.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use futures::future::BoxFuture;
use swathe_core::failure;
use swathe_sql::{BoundStatement, Given, Maintenance};
use swathe_table::{FileTable, Source, at_one_moment};

use crate::expr::Expr;
use crate::session::StatementSource;
use crate::{DataFrame, Execution, Result, Session};

/// A table of Parquet or Delta that can be changed, from [`Session::stored_table`]. Each change is one commit, and gives the
/// number of rows that it has changed.
#[derive(Clone, Debug)]
pub struct StoredTable {
    session: Session,
    location: String,
}

/// A merge that has not started, from [`StoredTable::merge`]. Await it. A row gets the first clause that applies to it, and
/// `lit(true)` is the condition of one that always does.
#[derive(Debug)]
#[must_use = "nothing is changed until this is awaited"]
pub struct Merge {
    table: StoredTable,
    source: DataFrame,
    statement: Statement,
}

/// SQL, with the values of its parameters.
#[derive(Debug, Default)]
struct Statement {
    sql: String,
    values: Vec<Expr>,
}

impl Statement {
    fn words(mut self, sql: &str) -> Self {
        self.sql += sql;
        self
    }

    fn value(mut self, value: Expr) -> Self {
        self.values.push(value);
        let parameter = format!(" ${} ", self.values.len());
        self.words(&parameter)
    }

    fn assignments<'a>(self, values: impl IntoIterator<Item = (&'a str, Expr)>) -> Self {
        let assign = |so_far: Self, (position, (column, value))| {
            so_far.words(if position == 0 { "SET " } else { ", " }).words(&quoted(column)).words(" =").value(value)
        };
        values.into_iter().enumerate().fold(self, assign)
    }
}

/// `name` as an identifier in SQL.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Session {
    /// The table of Parquet or Delta at `location`, to change it. Nothing is opened until then.
    pub fn stored_table(&self, location: impl AsRef<Path>) -> StoredTable {
        StoredTable { session: self.clone(), location: location.as_ref().to_string_lossy().into_owned() }
    }
}

impl StoredTable {
    /// Deletes the rows for which `condition` is true.
    pub async fn delete(&self, condition: Expr) -> Result<u64> {
        self.change(Statement::default().words("DELETE FROM target WHERE").value(condition), None).await
    }

    /// Sets the columns with exactly these names, in the rows for which `condition` is true.
    pub async fn update<'a>(&self, values: impl IntoIterator<Item = (&'a str, Expr)>, condition: Expr) -> Result<u64> {
        let statement =
            Statement::default().words("UPDATE target ").assignments(values).words("WHERE").value(condition);
        self.change(statement, None).await
    }

    /// Joins the table with `source`. Expressions tell their columns apart as `col("target.id")` and `col("source.id")`.
    pub fn merge(&self, source: DataFrame, on: Expr) -> Merge {
        let statement = Statement::default().words("MERGE INTO target USING source ON").value(on);
        Merge { table: self.clone(), source, statement }
    }

    /// Adds a column, which is NULL in the rows that there are.
    pub async fn add_column(&self, name: &str, data_type: DataType) -> Result<()> {
        let table = self.open().await?;
        if table.schema().fields().iter().any(|field| field.name().to_lowercase() == name.to_lowercase()) {
            return Err(failure!(AlreadyExists, "the table has a column {name} already").into());
        }
        let work = Maintenance::AddColumn(Some(Arc::new(Field::new(name, data_type, true))), TableReference::bare(""));
        self.run(BoundStatement::Maintain(table.into(), work), "ALTER TABLE").await.map(drop)
    }

    /// Merges small files.
    pub async fn optimize(&self) -> Result<()> {
        self.run(BoundStatement::Maintain(self.open().await?.into(), Maintenance::Optimize), "OPTIMIZE").await.map(drop)
    }

    /// Removes the files of a Delta table that only versions older than `retention` need. By default, the table says how old.
    pub async fn vacuum(&self, retention: Option<Duration>) -> Result<()> {
        self.run(BoundStatement::Maintain(self.open().await?.into(), Maintenance::Vacuum(retention)), "VACUUM")
            .await
            .map(drop)
    }

    async fn open(&self) -> Result<FileTable> {
        let (source, runtime) = (Source::new(&self.location, None), self.session.runner.context.runtime_env());
        Ok(self.session.threads().run(async move { FileTable::open(source, &runtime).await }).await?)
    }

    async fn change(&self, Statement { sql, values }: Statement, source: Option<DataFrame>) -> Result<u64> {
        let mut tables = vec![("target".to_string(), Arc::new(self.open().await?) as Arc<dyn TableProvider>)];
        tables.extend(source.map(|source| ("source".into(), source.inner.into_view())));
        let (state, text) = (self.session.runner.context.state(), sql.clone());
        let bind = async move { swathe_sql::plan_with(&state, &text, Given { tables, values }).await };
        self.run(self.session.threads().run(at_one_moment(bind)).await?, sql.split(' ').next().unwrap_or_default())
            .await
    }

    async fn run(&self, statement: BoundStatement, verb: &str) -> Result<u64> {
        let shown = format!("{verb} of '{}', from a program", self.location);
        let mut execution = Execution::start(&self.session, StatementSource::Bound(Box::new(statement), Some(shown)));
        execution.next_batch().await.map(|_| execution.metrics().rows)
    }
}

impl Merge {
    fn when(self, kind: &str, condition: Expr, action: impl FnOnce(Statement) -> Statement) -> Self {
        Self {
            statement: action(self.statement.words(&format!(" WHEN {kind} AND")).value(condition).words("THEN ")),
            ..self
        }
    }

    /// Sets columns of the table's rows that have a match.
    pub fn when_matched_update<'a>(self, condition: Expr, values: impl IntoIterator<Item = (&'a str, Expr)>) -> Self {
        self.when("MATCHED", condition, |then| then.words("UPDATE ").assignments(values))
    }

    /// Sets all of their columns, from the source's of the same names.
    pub fn when_matched_update_all(self, condition: Expr) -> Self {
        self.when("MATCHED", condition, |then| then.words("UPDATE SET *"))
    }

    /// Deletes them.
    pub fn when_matched_delete(self, condition: Expr) -> Self {
        self.when("MATCHED", condition, |then| then.words("DELETE"))
    }

    /// Inserts a row for each source row that has no match. Other columns are NULL.
    pub fn when_not_matched_insert<'a>(
        self,
        condition: Expr,
        values: impl IntoIterator<Item = (&'a str, Expr)>,
    ) -> Self {
        let (columns, values): (Vec<_>, Vec<_>) =
            values.into_iter().map(|(column, value)| (quoted(column), value)).unzip();
        self.when("NOT MATCHED", condition, |then| {
            let listed =
                |so_far: Statement, (position, value)| so_far.words(if position == 0 { "" } else { "," }).value(value);
            values
                .into_iter()
                .enumerate()
                .fold(then.words(&format!("INSERT ({}) VALUES (", columns.join(", "))), listed)
                .words(")")
        })
    }

    /// Inserts those rows, with their columns matched by name.
    pub fn when_not_matched_insert_all(self, condition: Expr) -> Self {
        self.when("NOT MATCHED", condition, |then| then.words("INSERT *"))
    }

    /// Sets columns of the table's rows that have no match.
    pub fn when_not_matched_by_source_update<'a>(
        self,
        condition: Expr,
        values: impl IntoIterator<Item = (&'a str, Expr)>,
    ) -> Self {
        self.when("NOT MATCHED BY SOURCE", condition, |then| then.words("UPDATE ").assignments(values))
    }

    /// Deletes them.
    pub fn when_not_matched_by_source_delete(self, condition: Expr) -> Self {
        self.when("NOT MATCHED BY SOURCE", condition, |then| then.words("DELETE"))
    }
}

impl IntoFuture for Merge {
    type Output = Result<u64>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.table.change(self.statement, Some(self.source)).await })
    }
}
