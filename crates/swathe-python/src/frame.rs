//! The methods of a dataframe.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_pyarrow::{PyArrowType, Table};
use pyo3::prelude::*;
use swathe::arrow::array::RecordBatch;
use swathe::arrow::datatypes::Schema;
use swathe::internal::without_views;
use swathe::partitions::{AsOf, Overlap};
use swathe::{DataFrame, JoinType, ParquetWrite, TextWrite, WriteSummary};

use crate::errors::invalid;
use crate::expr::{Expr, SortKey, all, assigned, sort_keys};
use crate::owner::Owner;
use crate::partitions::{Function, Layout, MapFields};
use crate::rows::{Batches, collect, plain};
use crate::waiting::plan;

/// Options by their names and their text in SQL.
type Options = Vec<(String, String)>;
/// The columns of hive folders, those of buckets with their number, and the order in each file.
type TableLayout = (Vec<String>, Option<(Vec<String>, u32)>, Vec<SortKey>);
/// The rows, files and bytes of a write.
type Written = (u64, usize, u64);
/// The fields of a `Partitioning`.
type Measured = (Vec<u64>, Vec<u64>, Vec<String>, Option<PyArrowType<RecordBatch>>, Option<MapFields>);

#[pyclass(frozen)]
pub struct Frame {
    pub frame: DataFrame,
    pub owner: Arc<Owner>,
}

fn join_type(how: &str) -> PyResult<JoinType> {
    Ok(match how {
        "inner" => JoinType::Inner,
        "left" => JoinType::Left,
        "right" => JoinType::Right,
        "full" => JoinType::Full,
        "semi" => JoinType::Semi,
        "anti" => JoinType::Anti,
        other => {
            return Err(invalid(format!(
                "how is '{other}', and must be inner, left, right, full, semi, anti or cross"
            )));
        }
    })
}

fn written(summary: WriteSummary) -> Written {
    (summary.rows, summary.files, summary.bytes)
}

impl Frame {
    fn then(&self, py: Python<'_>, step: impl FnOnce(DataFrame) -> swathe::Result<DataFrame> + Send) -> PyResult<Self> {
        Ok(Self { frame: plan(py, || step(self.frame.clone()))?, owner: Arc::clone(&self.owner) })
    }

    pub fn made(
        py: Python<'_>,
        owner: &Arc<Owner>,
        work: impl Future<Output = swathe::Result<DataFrame>> + Send,
    ) -> PyResult<Self> {
        Ok(Self { frame: owner.wait(py, work)?, owner: Arc::clone(owner) })
    }

    fn rows(&self) -> DataFrame {
        self.frame.clone()
    }
}

#[pymethods]
impl Frame {
    fn schema(&self) -> PyArrowType<Schema> {
        PyArrowType(Arc::unwrap_or_clone(without_views(&self.frame.schema())))
    }

    fn select(&self, py: Python<'_>, columns: Vec<Expr>) -> PyResult<Self> {
        self.then(py, |frame| frame.select(all(columns)))
    }

    fn with_columns(&self, py: Python<'_>, values: Vec<(String, Expr)>) -> PyResult<Self> {
        self.then(py, |frame| frame.with_columns(assigned(&values)))
    }

    fn filter(&self, py: Python<'_>, condition: Expr) -> PyResult<Self> {
        self.then(py, |frame| frame.filter(condition.0))
    }

    fn aggregate(&self, py: Python<'_>, keys: Vec<Expr>, aggregates: Vec<Expr>) -> PyResult<Self> {
        self.then(py, |frame| frame.group_by(all(keys)).agg(all(aggregates)))
    }

    fn sort(&self, py: Python<'_>, keys: Vec<SortKey>) -> PyResult<Self> {
        self.then(py, |frame| frame.sort(sort_keys(keys)))
    }

    fn slice(&self, py: Python<'_>, offset: usize, rows: usize) -> PyResult<Self> {
        self.then(py, |frame| frame.slice(offset, rows))
    }

    fn drop_columns(&self, py: Python<'_>, names: Vec<String>) -> PyResult<Self> {
        self.then(py, |frame| frame.drop_columns(names))
    }

    fn alias(&self, py: Python<'_>, name: &str) -> PyResult<Self> {
        self.then(py, |frame| frame.alias(name))
    }

    fn union(&self, py: Python<'_>, other: &Self) -> PyResult<Self> {
        self.then(py, |frame| frame.union(other.rows()))
    }

    fn distinct(&self, py: Python<'_>) -> PyResult<Self> {
        self.then(py, DataFrame::distinct)
    }

    fn drop_duplicates(&self, py: Python<'_>, subset: Vec<String>) -> PyResult<Self> {
        self.then(py, |frame| frame.drop_duplicates(subset))
    }

    fn drop_null(&self, py: Python<'_>, columns: Vec<String>) -> PyResult<Self> {
        self.then(py, |frame| frame.drop_null(columns))
    }

    fn join(
        &self,
        py: Python<'_>,
        right: &Self,
        how: &str,
        keys: Vec<(String, String)>,
        suffix: &str,
    ) -> PyResult<Self> {
        let (how, keys) = (join_type(how)?, keys.iter().map(|(ours, theirs)| (ours.as_str(), theirs.as_str())));
        self.then(py, |frame| frame.join_pairs(right.rows(), how, keys, suffix))
    }

    fn join_on(&self, py: Python<'_>, right: &Self, how: &str, conditions: Vec<Expr>) -> PyResult<Self> {
        let how = join_type(how)?;
        self.then(py, |frame| frame.join_on(right.rows(), how, all(conditions)))
    }

    fn join_asof(
        &self,
        py: Python<'_>,
        right: &Self,
        on: &str,
        by: Vec<String>,
        strategy: &str,
        within: (Option<Duration>, Option<f64>),
    ) -> PyResult<Self> {
        let how = match strategy {
            "backward" => AsOf::backward(on),
            "forward" => AsOf::forward(on),
            "nearest" => AsOf::nearest(on),
            other => return Err(invalid(format!("strategy is '{other}', and must be backward, forward or nearest"))),
        };
        let how = within.1.into_iter().fold(within.0.into_iter().fold(how.by(by), AsOf::within), AsOf::within_distance);
        self.then(py, |frame| frame.join_asof(right.rows(), how))
    }

    fn pivot(&self, py: Python<'_>, index: Vec<String>, on: &str, aggregate: Expr) -> PyResult<Self> {
        Self::made(py, &self.owner, self.rows().pivot(index, on, aggregate.0))
    }

    fn unpivot(&self, py: Python<'_>, columns: Vec<String>) -> PyResult<Self> {
        self.then(py, |frame| frame.unpivot(columns))
    }

    fn explode(&self, py: Python<'_>, column: &str) -> PyResult<Self> {
        self.then(py, |frame| frame.explode(column))
    }

    fn value_counts(&self, py: Python<'_>, columns: Vec<String>) -> PyResult<Self> {
        self.then(py, |frame| frame.value_counts(columns))
    }

    fn quantiles(&self, py: Python<'_>, column: &str, shares: Vec<f64>) -> PyResult<Vec<Option<f64>>> {
        self.owner.wait(py, self.rows().quantiles(column, shares))
    }

    fn describe(&self, py: Python<'_>) -> PyResult<Self> {
        Self::made(py, &self.owner, self.rows().describe())
    }

    fn sample(&self, py: Python<'_>, fraction: f64, seed: u64) -> PyResult<Self> {
        self.then(py, |frame| frame.sample(fraction, seed))
    }

    fn with_row_index(&self, py: Python<'_>, name: &str) -> PyResult<Self> {
        self.then(py, |frame| frame.with_row_index(name))
    }

    fn repartition(&self, py: Python<'_>, layout: &Layout) -> PyResult<Self> {
        self.then(py, |frame| frame.repartition(layout.0.clone()))
    }

    fn partitioning(&self, py: Python<'_>) -> PyResult<Measured> {
        let found = self.owner.wait(py, self.rows().partitioning())?;
        let divisions = found.divisions.as_ref().map(plain).transpose()?;
        Ok((found.rows, found.bytes, found.hashed_by, divisions, found.map.map(|map| map.fields())))
    }

    fn collect_partitions(&self, py: Python<'_>) -> PyResult<Vec<PyArrowType<RecordBatch>>> {
        self.owner.wait(py, self.rows().collect_partitions())?.iter().map(plain).collect()
    }

    fn persist(&self, py: Python<'_>) -> PyResult<Self> {
        Self::made(py, &self.owner, self.rows().persist())
    }

    fn checkpoint(&self, py: Python<'_>, location: PathBuf) -> PyResult<Self> {
        Self::made(py, &self.owner, self.rows().checkpoint(location))
    }

    fn cache(&self, py: Python<'_>) -> PyResult<()> {
        self.owner.wait(py, self.frame.cache())
    }

    fn uncache(&self, py: Python<'_>) -> PyResult<()> {
        self.owner.wait(py, self.frame.uncache())
    }

    fn map_partitions(&self, py: Python<'_>, function: &Function) -> PyResult<Self> {
        self.then(py, |frame| frame.map_partitions(&function.0))
    }

    fn map_overlap(&self, py: Python<'_>, function: &Function, before: u64, after: u64) -> PyResult<Self> {
        self.then(py, |frame| frame.map_overlap(&function.0, Overlap::rows(before, after)))
    }

    fn map_time_overlap(
        &self,
        py: Python<'_>,
        function: &Function,
        on: &str,
        before: Duration,
        after: Duration,
    ) -> PyResult<Self> {
        self.then(py, |frame| frame.map_overlap(&function.0, Overlap::time(on, before, after)))
    }

    fn map_groups(&self, py: Python<'_>, keys: Vec<String>, function: &Function) -> PyResult<Self> {
        self.then(py, |frame| frame.map_groups(keys, &function.0))
    }

    fn reduce(&self, py: Python<'_>, each: &Function, combine: &Function) -> PyResult<Self> {
        self.then(py, |frame| frame.reduce(&each.0, &combine.0))
    }

    fn spmd(&self, py: Python<'_>, function: &Function) -> PyResult<Self> {
        self.then(py, |frame| frame.spmd(&function.0))
    }

    fn collect(&self, py: Python<'_>) -> PyResult<PyArrowType<Table>> {
        self.owner.wait(py, collect(self.rows()))
    }

    fn stream(&self, py: Python<'_>) -> PyResult<Batches> {
        self.owner.wait(py, async { Ok(Batches::start(self.rows(), Arc::clone(&self.owner))) })
    }

    fn count(&self, py: Python<'_>) -> PyResult<u64> {
        self.owner.wait(py, self.rows().count())
    }

    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        self.owner.wait(py, self.rows().explain())
    }

    fn write_table(
        &self,
        py: Python<'_>,
        target: PathBuf,
        is_delta: bool,
        layout: TableLayout,
        options: Options,
    ) -> PyResult<Written> {
        let (partition_by, buckets, sort_by) = layout;
        let write = if is_delta { self.rows().write_delta(target) } else { self.rows().write_parquet(target) };
        let write = write.partition_by(partition_by).sort_by(sort_keys(sort_by));
        let write = buckets.into_iter().fold(write, |write, (columns, count)| write.bucket_by(columns, count));
        let write = options.iter().try_fold(write, |write, (name, value)| ParquetWrite::option(write, name, value));
        self.owner.wait(py, async { write?.await }).map(written)
    }

    fn write_text(
        &self,
        py: Python<'_>,
        target: PathBuf,
        is_json: bool,
        partition_by: Vec<String>,
        options: Options,
    ) -> PyResult<Written> {
        let write = if is_json { self.rows().write_json(target) } else { self.rows().write_csv(target) };
        let write = options.iter().fold(write, |write, (name, value)| TextWrite::option(write, name, value));
        self.owner.wait(py, write.partition_by(partition_by).into_future()).map(written)
    }

    fn split(&self, py: Python<'_>, train: f64, validation: f64, seed: u32, by: Vec<String>) -> PyResult<Self> {
        self.then(py, |frame| frame.split(train, validation, seed, &Vec::from_iter(by.iter().map(String::as_str))))
    }

    fn create_features(&self, py: Python<'_>, target: PathBuf, transform: &str, replaces: bool) -> PyResult<()> {
        let fit = self.rows().create_features(target, transform);
        self.owner.wait(py, if replaces { fit.or_replace() } else { fit }.into_future())
    }

    fn create_model(
        &self,
        py: Python<'_>,
        fit: (PathBuf, bool, String, Option<String>),
        validation: Option<&Self>,
        options: Options,
        search: Vec<(String, Vec<String>)>,
    ) -> PyResult<()> {
        let (target, replaces, label, transform) = fit;
        let model = self.rows().create_model(target, &label);
        let model = transform.iter().fold(model, |model, transform| model.transform(transform));
        let model = validation.iter().fold(model, |model, rows| model.validation(rows.rows()));
        let model = options.iter().fold(model, |model, (name, value)| model.option(name, value));
        let model = search.iter().fold(model, |model, (name, values)| model.search(name, values));
        self.owner.wait(py, if replaces { model.or_replace() } else { model }.into_future())
    }

    fn transform(&self, py: Python<'_>, features: PathBuf, keep: Vec<String>) -> PyResult<Self> {
        let keep = Vec::from_iter(keep.iter().map(String::as_str));
        Self::made(py, &self.owner, self.rows().transform_keeping(features, &keep))
    }

    fn transform_training(&self, py: Python<'_>, features: PathBuf) -> PyResult<Self> {
        Self::made(py, &self.owner, self.rows().transform_training(features))
    }

    fn predict(&self, py: Python<'_>, model: PathBuf, contributions: bool) -> PyResult<Self> {
        match contributions {
            true => Self::made(py, &self.owner, self.rows().predict_with_contributions(model)),
            false => Self::made(py, &self.owner, self.rows().predict(model)),
        }
    }

    fn evaluate(&self, py: Python<'_>, model: PathBuf) -> PyResult<Self> {
        Self::made(py, &self.owner, self.rows().evaluate(model))
    }
}
