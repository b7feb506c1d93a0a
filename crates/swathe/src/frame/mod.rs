//! The lazy dataframe. Its methods build a logical plan, and those of one topic share a file.

mod as_of;
mod changes;
mod checkpoint;
mod cleaning;
mod grouping;
mod join;
mod learning;
mod names;
mod partitions;
mod read_csv;
mod reshaping;
mod sources;
mod summaries;
mod uploads;
mod write;

use std::collections::HashSet;
use std::fmt;
use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::arrow::util::display::FormatOptions;
use datafusion::arrow::util::pretty::pretty_format_batches_with_options;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, plan_datafusion_err};
use datafusion::dataframe::DataFrame as Inner;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use futures::TryStreamExt;
use swathe_partition::{has_mark, node, take_marked};

pub use as_of::AsOf;
pub use changes::{Merge, StoredTable, quoted};
pub use grouping::GroupBy;
pub use join::JoinType;
pub use learning::{CreateFeatures, CreateModel};
pub use read_csv::CsvRead;
pub use sources::Version;
pub use write::{Compression, ParquetWrite, TextWrite, WriteSummary};

use crate::expr::{Expr, SortExpr, count, ident, lit};
use crate::session::StatementSource;
use crate::{Device, Execution, Result, Session};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use swathe_sql::BoundStatement;

/// How many rows [`DataFrame::show`] prints.
const SHOWN_ROWS: usize = 100;

/// A lazy table. Each method that returns another only checks names and types; nothing runs until the frame is
/// collected, streamed, counted, shown or written. Clone a frame to use it twice.
#[derive(Clone)]
#[must_use = "a dataframe does nothing until it is collected, streamed, shown or written"]
pub struct DataFrame {
    pub(crate) session: Session,
    pub(crate) inner: Inner,
}

impl DataFrame {
    pub(crate) fn then(self, step: impl FnOnce(Inner) -> datafusion::error::Result<Inner>) -> Result<Self> {
        let below = self.inner.logical_plan().clone();
        let inner = step(self.inner).map_err(|error| swathe_sql::text_causes::above_plan(error, &below))?;
        Ok(Self { inner, session: self.session })
    }

    /// The same for a step that changes the plan itself.
    pub(crate) fn planned(
        self,
        step: impl FnOnce(LogicalPlan) -> datafusion::error::Result<LogicalPlan>,
    ) -> Result<Self> {
        self.then(|inner| {
            let (state, plan) = inner.into_parts();
            Ok(Inner::new(state, step(plan)?))
        })
    }

    /// The column with exactly this name.
    pub(crate) fn column(&self, name: &str) -> Result<Column> {
        Ok(self.inner.schema().qualified_field_with_unqualified_name(name)?.into())
    }

    /// The columns with exactly these names.
    pub(crate) fn named(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Expr>> {
        names.into_iter().map(|name| self.column(name.as_ref()).map(Expr::from)).collect()
    }

    fn resolved(&self, exprs: impl IntoIterator<Item = Expr>) -> Result<Vec<Expr>> {
        self.session.resolved(exprs, self.inner.schema())
    }

    pub(crate) fn resolve(&self, expr: Expr) -> Result<Expr> {
        Ok(self.resolved([expr])?.swap_remove(0))
    }

    /// The names and types of the columns.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(self.inner.schema().inner())
    }

    /// An expression over this frame's columns, written in SQL.
    pub fn expr(&self, sql: &str) -> Result<Expr> {
        Ok(swathe_sql::expression(&self.session.runner.context.state(), sql, self.inner.schema())?)
    }

    /// Computes `columns`, and keeps no others. If they are aggregates, there is one row.
    pub fn select(self, columns: impl IntoIterator<Item = Expr>) -> Result<Self> {
        let mut columns = self.resolved(columns)?;
        if !find_aggregate_exprs(&columns).is_empty() {
            let repeated =
                self.clone().then(|inner| inner.select(columns.clone())).ok().filter(|frame| !frame.has_stray_call());
            return repeated.map_or_else(|| self.group_by([]).agg(columns), Ok);
        }
        let (has_marks, windows) = (columns.iter().any(has_mark), find_window_exprs(&columns));
        if !has_marks && windows.len() < 2 {
            return self.then(|inner| inner.select(columns));
        }
        let names: Vec<_> = columns.iter().map(|column| NamePreserver::new_for_projection().save(column)).collect();
        let widened = if has_marks { self.step(|state, plan| take_marked(state, plan, &mut columns))? } else { self };
        let widened = widened.with_namesakes_computed(&mut columns)?;
        widened.then(|inner| inner.select(names.into_iter().zip(columns).map(|(name, column)| name.restore(column))))
    }

    /// DataFusion refuses two windows of one name, and its names leave out casts. So each window of `columns` that is named
    /// like an earlier one becomes a column first.
    fn with_namesakes_computed(mut self, columns: &mut [Expr]) -> Result<Self> {
        let mut names = HashSet::new();
        for (window, number) in find_window_exprs(&*columns).into_iter().zip(0..) {
            if names.insert(window.schema_name().to_string()) {
                continue;
            }
            let name = format!("window #{number}");
            self = self.then(|inner| inner.with_column(&name, window.clone()))?;
            let computed =
                |part| Ok(if part == window { Transformed::yes(ident(&name)) } else { Transformed::no(part) });
            for column in columns.iter_mut() {
                *column = std::mem::take(column).transform_down(computed)?.data;
            }
        }
        Ok(self)
    }

    /// The rows for which `condition` is true. It may use a window.
    pub fn filter(self, condition: Expr) -> Result<Self> {
        const KEPT: &str = "is kept #";
        let condition = self.resolve(condition)?;
        if find_window_exprs([&condition]).is_empty() {
            return self.with_ordered(condition, Inner::filter);
        }
        self.with_columns([(KEPT, condition)])?.filter(ident(KEPT))?.drop_columns([KEPT])
    }

    /// Adds a column, or replaces the one of that name. It may use a window.
    pub fn with_column(self, name: &str, value: Expr) -> Result<Self> {
        self.with_ordered(value, |inner, value| inner.with_column(name, value))
    }

    /// Adds or replaces several columns. Each is computed from the frame as it is now.
    pub fn with_columns<'a>(self, values: impl IntoIterator<Item = (&'a str, Expr)>) -> Result<Self> {
        let old = self.inner.schema().columns();
        let (mut columns, mut given) = (Vec::from_iter(old.iter().cloned().map(Expr::from)), HashSet::new());
        for (name, value) in values {
            if !given.insert(name) {
                return Err(plan_datafusion_err!("two of the new columns are called {name}; give one an alias").into());
            }
            match old.iter().position(|column| column.name == name) {
                Some(position) => columns[position] = value.alias(name),
                None => columns.push(value.alias(name)),
            }
        }
        self.select(columns)
    }

    /// Applies `step` to `expr`. Its ordered operations are first computed as temporary columns, which are then
    /// dropped.
    fn with_ordered(
        self,
        expr: Expr,
        step: impl FnOnce(Inner, Expr) -> datafusion::error::Result<Inner>,
    ) -> Result<Self> {
        let (mut expr, width) = (self.resolve(expr)?, self.inner.schema().fields().len());
        if !has_mark(&expr) {
            return self.then(|inner| step(inner, expr));
        }
        let widened = self.step(|state, plan| take_marked(state, plan, std::slice::from_mut(&mut expr)))?;
        let added = widened.inner.schema().columns().split_off(width);
        widened.then(|inner| step(inner, expr))?.drop_columns(added.iter().map(Column::name))
    }

    /// Renames the column called exactly `from`.
    pub fn rename(self, from: &str, to: &str) -> Result<Self> {
        let from = self.column(from)?;
        if from.name != to && self.inner.schema().has_column_with_unqualified_name(to) {
            return Err(plan_datafusion_err!("cannot rename {} to {to}, which is a column already", from.name).into());
        }
        let renamed = |column: Column| if column == from { Expr::from(column).alias(to) } else { column.into() };
        let columns: Vec<_> = self.inner.schema().columns().into_iter().map(renamed).collect();
        self.select(columns)
    }

    /// Removes the columns with exactly these names.
    pub fn drop_columns(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let dropped = names.into_iter().map(|name| self.column(name.as_ref())).collect::<Result<Vec<_>>>()?;
        let kept = self.inner.schema().columns().into_iter().filter(|column| !dropped.contains(column));
        self.select(kept.map(Expr::from))
    }

    /// Names the frame, so that `col("name.x")` tells its columns from another's in a join.
    pub fn alias(self, name: &str) -> Result<Self> {
        self.then(|inner| inner.alias(name))
    }

    /// Sorts by `keys`, such as `col("x").desc()`.
    pub fn sort(self, keys: impl IntoIterator<Item = SortExpr>) -> Result<Self> {
        let key = |key: SortExpr| Ok(SortExpr { expr: self.resolve(key.expr)?, ..key });
        let keys = keys.into_iter().map(key).collect::<Result<_>>()?;
        let sorted = self.then(|inner| inner.sort(keys))?;
        if sorted.has_stray_call() {
            return Err(plan_datafusion_err!(
                "a sort key cannot have an aggregate or a window; make a column of it first"
            )
            .into());
        }
        Ok(sorted)
    }

    /// Whether the last step has an aggregate or a window that no step below it computes.
    fn has_stray_call(&self) -> bool {
        let exprs = self.inner.logical_plan().expressions();
        !(find_aggregate_exprs(&exprs).is_empty() && find_window_exprs(&exprs).is_empty())
    }

    /// At most the first `rows` rows.
    pub fn limit(self, rows: usize) -> Result<Self> {
        self.slice(0, rows)
    }

    /// At most `rows` rows, after the first `offset`.
    pub fn slice(self, offset: usize, rows: usize) -> Result<Self> {
        let offset = offset.min(i64::MAX as usize);
        self.then(|inner| inner.limit(offset, Some(rows.min(i64::MAX as usize - offset))))
    }

    /// The rows of both frames, duplicates included. Columns are matched by name, and both must have the same.
    pub fn union(self, other: Self) -> Result<Self> {
        let (ours, theirs) = (self.schema(), other.schema());
        if let Some(extra) = theirs.fields().iter().find(|field| ours.index_of(field.name()).is_err()) {
            return Err(plan_datafusion_err!("only one side of the union has the column {}", extra.name()).into());
        }
        let matched =
            ours.fields().iter().map(|field| other.column(field.name()).map(Expr::from)).collect::<Result<Vec<_>>>()?;
        let other = other.select(matched)?;
        let is_alike = ours.fields().iter().zip(other.schema().fields()).all(|(a, b)| a.data_type() == b.data_type());
        let both = self.then(|inner| inner.union(other.inner))?;
        // Until its sides are given their common types, a union claims those of the first.
        if is_alike { Ok(both) } else { both.step(node::coerced) }
    }

    /// Removes duplicate rows.
    pub fn distinct(self) -> Result<Self> {
        self.then(Inner::distinct)
    }

    /// Starts the query, and gives its batches as they come.
    pub fn stream(self) -> Execution {
        // Ordinary operators give the rows of files as they come. A GPU and cached tables need those operators.
        let runner = &self.session.runner;
        let keeps_order = runner.demand.device != Device::Gpu && runner.cached.is_empty();
        self.start(|plan| BoundStatement::Query(if keeps_order { node::in_file_order(plan) } else { plan }))
    }

    pub(crate) fn start(self, statement: impl FnOnce(LogicalPlan) -> BoundStatement) -> Execution {
        Execution::start(
            &self.session,
            StatementSource::Bound(Box::new(statement(self.inner.into_unoptimized_plan())), None),
        )
    }

    /// Runs the query, and returns all of its rows.
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.stream().try_collect().await
    }

    /// How many rows there are.
    pub async fn count(self) -> Result<u64> {
        let counts = self.group_by([]).agg([count(lit(1))])?.collect().await?;
        Ok(counts
            .iter()
            .flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values())
            .sum::<i64>()
            .unsigned_abs())
    }

    /// Prints the first 100 rows as a table, and says so if there are more.
    pub async fn show(self) -> Result<()> {
        let schema = self.schema();
        let batches = self.limit(SHOWN_ROWS + 1)?.collect().await?;
        let rows =
            datafusion::arrow::compute::concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches)?;
        let shown = [rows.slice(0, rows.num_rows().min(SHOWN_ROWS))];
        let table = pretty_format_batches_with_options(&shown, &FormatOptions::new().with_null("NULL"))?;
        let more = if rows.num_rows() > SHOWN_ROWS {
            format!("\nThese are the first {SHOWN_ROWS} rows.")
        } else {
            String::new()
        };
        Ok(writeln!(std::io::stdout(), "{table}{more}")?)
    }

    /// How the query would run: its stages, shuffles and devices, and why a step is not on the GPU.
    pub async fn explain(self) -> Result<String> {
        let explain = self
            .start(|plan| BoundStatement::Explain { statement: Box::new(BoundStatement::Query(plan)), analyze: false });
        let batches: Vec<_> = explain.try_collect().await?;
        Ok(batches
            .iter()
            .flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten())
            .collect::<Vec<_>>()
            .join("\n"))
    }

    /// Caches the whole of each table of files that this frame reads, for every query of the session. The rows are kept
    /// in memory, on the GPU if there is one, and divided among the workers of a cluster. A changed file is read again.
    pub async fn cache(&self) -> Result<()> {
        self.clone().start(|rows| BoundStatement::Cache { name: String::new(), rows }).next_batch().await.map(drop)
    }

    /// Frees the cached tables that this reads.
    pub async fn uncache(&self) -> Result<()> {
        self.clone()
            .start(|rows| BoundStatement::Uncache { name: String::new(), rows: Some(rows) })
            .next_batch()
            .await
            .map(drop)
    }
}

impl fmt::Debug for DataFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.inner.logical_plan().display_indent())
    }
}
