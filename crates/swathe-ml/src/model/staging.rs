//! The tables that the ranks read: the features and labels of the training rows, and of any validation rows.
//!
//! They are written with all their digits, and then checked. A rank casts them to 32-bit floats. If some column needs
//! more than a cast, the table is written again.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use swathe_table::{SortKey, WriteOptions, files_of};
use tokio::task::block_in_place;

use super::columns::Columns;
use super::narrowing::{Bounds, Narrowing};
use super::{ModelOptions, labels};
use crate::Host;
use crate::hashes::{HashKind, function, hashed_columns, with_columns};
use crate::host::{numbers, query, scan};

/// A rank has one whole file in memory at a time.
const FILE_BYTES: u64 = 64 << 20;
/// A ranking model's rows are written in this many buckets for each rank, so that the ranks get nearly even shares.
const BUCKETS_PER_RANK: u32 = 16;
/// The column that orders the rows within each group of a ranking.
const POSITION: &str = "draw";

/// The column by which the training rows are put in folders, for cross-validation.
const FOLD: &str = "fold";

/// Whether the staged file at `path` has rows of `fold`.
pub(super) fn is_in_fold(path: &str, fold: usize) -> bool {
    path.rsplit('/').nth(1) == Some(&format!("{FOLD}={fold}"))
}

pub(super) struct Staging<'a> {
    pub host: &'a dyn Host,
    pub options: &'a ModelOptions,
    pub columns: &'a Columns,
    pub scratch: String,
    pub ranks: usize,
}

/// A table that has been written and checked.
pub(super) struct Staged {
    /// "training" or "validation".
    purpose: &'static str,
    rows: LogicalPlan,
    pub label: Bounds,
    features: Vec<Bounds>,
}

impl Staging<'_> {
    /// `rows` has the columns of [`Columns::staged`].
    pub async fn write(&self, mut rows: LogicalPlan, purpose: &'static str) -> Result<Staged> {
        self.host.progress(0.0, format!("making the {purpose} rows' features"));
        if self.options.group.is_some() {
            // XGBoost breaks ties within a group by the order of its rows, which must not depend on their partitions.
            let values = hashed_columns(&rows).into_iter().map(Expr::from).chain([lit(0_i64)]);
            let draw = function(HashKind::Draw).call(values.collect());
            rows = with_columns(rows.schema().columns(), rows, [(POSITION, draw)])?;
        }
        if let Some(folds) = self.folds_of(purpose) {
            rows = self.with_folds(rows, folds).await?;
        }
        let target = format!("{}/{purpose}", self.scratch);
        self.host.write(rows, &format!("{target}/"), self.layout(purpose)).await?;
        let rows = scan(&self.host.state(), &target, purpose).await?;
        let label =
            labels::check(self.host, rows.clone(), self.options, !self.columns.classes.is_empty(), purpose).await?;
        let staged = Staged { purpose, label, features: self.bounds(&rows).await?, rows };
        self.refuse_beyond(&staged, |_| Some(f64::MAX), "infinite").await.map(|()| staged)
    }

    fn folds_of(&self, purpose: &str) -> Option<usize> {
        self.options.folds.filter(|_| purpose == "training")
    }

    /// A row's fold depends on its values alone. Rows that are alike are dealt out in turn, and a ranking's groups stay whole.
    async fn with_folds(&self, rows: LogicalPlan, folds: usize) -> Result<LogicalPlan> {
        let values = Vec::from_iter(hashed_columns(&rows).into_iter().map(|column| column.name)).join(", ");
        let [first, second] = [1, 2].map(|seed| format!("hash_draw({values}, {seed})"));
        let fold = match self.options.group {
            Some(_) => format!("CAST(floor(hash_draw(qid, 1) * {folds}) AS BIGINT)"),
            None => format!(
                "(CAST(floor({first} * {folds}) AS BIGINT) + CAST(row_number() OVER (PARTITION BY {first} ORDER BY {second}) AS BIGINT)) % {folds}"
            ),
        };
        query(&self.host.state(), &format!("SELECT *, {fold} AS {FOLD} FROM input"), rows).await
    }

    /// How each feature is to be narrowed.
    pub async fn narrowings(&self, training: &Staged) -> Result<Vec<Narrowing>> {
        let mut narrowings = Vec::new();
        for (field, bounds) in training.rows.schema().fields().iter().zip(&training.features) {
            let column = (field.name().as_str(), field.data_type(), *bounds);
            narrowings.push(Narrowing::of_feature(self.host, &training.rows, column, self.options.max_bin()).await?);
        }
        Ok(narrowings)
    }

    /// The files for the ranks, each with its number of rows.
    pub async fn files(
        &self,
        staged: &Staged,
        features: &[Narrowing],
        label: &Narrowing,
    ) -> Result<Vec<(String, u64)>> {
        let limit = |at: usize| features[at].edges.is_empty().then_some(f32::MAX.into());
        self.refuse_beyond(staged, limit, "too large for a 32-bit float").await?;
        let (state, mut target) = (self.host.state(), format!("{}/{}/", self.scratch, staged.purpose));
        if features.iter().chain([label]).any(|narrowing| *narrowing != Narrowing::default()) {
            let mut narrowings = features.iter().chain([label]);
            let columns = staged.rows.schema().fields().iter().map(|field| field.name()).map(|name| {
                narrowings.next().map_or(name.clone(), |narrowing| format!("{} AS {name}", narrowing.sql(name)))
            });
            let sql = format!("SELECT {} FROM input", columns.collect::<Vec<_>>().join(", "));
            target = format!("{}/{}-narrowed/", self.scratch, staged.purpose);
            self.host
                .write(query(&state, &sql, staged.rows.clone()).await?, &target, self.layout(staged.purpose))
                .await?;
        }
        block_in_place(|| files_of(&target, state.runtime_env()))
    }

    /// The bounds of each feature. NaN means that a value is missing.
    async fn bounds(&self, rows: &LogicalPlan) -> Result<Vec<Bounds>> {
        let fields = rows.schema().fields().iter().take(self.columns.features.len());
        let aggregates = fields.map(|field| match (field.name(), field.data_type()) {
            // NaN is the greatest float, so it is the least only of a column that has nothing else.
            (name, DataType::Float32 | DataType::Float64) => {
                format!("min({name}), max(CASE WHEN NOT isnan({name}) THEN {name} END)")
            }
            (name, _) => format!("min({name}), max({name})"),
        });
        let sql = format!("SELECT {} FROM input", aggregates.collect::<Vec<_>>().join(", "));
        let found = numbers(self.host, &sql, rows.clone()).await?;
        let bounds = |pair: &[Option<f64>]| pair[0].zip(pair[1]).map(|(least, greatest)| Bounds(least, greatest));
        Ok(found.chunks(2).map(|pair| bounds(pair).unwrap_or_default()).collect())
    }

    /// Fails if a feature has a value beyond its `limit`, and names the feature. XGBoost's own error does not.
    async fn refuse_beyond(&self, staged: &Staged, limit: impl Fn(usize) -> Option<f64>, fault: &str) -> Result<()> {
        for (at, (feature, bounds)) in self.columns.features.iter().zip(&staged.features).enumerate() {
            let Some(limit) = limit(at).filter(|limit| bounds.magnitude() > *limit) else { continue };
            let value = format!("CAST(f{at} AS DOUBLE)");
            let beyond = format!("NOT isnan({value}) AND abs({value}) > CAST('{limit:?}' AS DOUBLE)");
            let sql = format!("SELECT count(*) FILTER (WHERE {beyond}), count(*) FROM input");
            let found = numbers(self.host, &sql, staged.rows.clone()).await?;
            let [count, total] = [0, 1].map(|column| found[column].unwrap_or(0.0));
            return exec_err!(
                "the feature \"{}\" is {fault} in {count} of the {total} {} rows; make those values NULL, or clamp them",
                feature.name,
                staged.purpose
            );
        }
        Ok(())
    }

    /// Each query of a ranking has to lie whole in one file.
    fn layout(&self, purpose: &str) -> WriteOptions {
        let partition_by = Vec::from_iter(self.folds_of(purpose).map(|_| FOLD.into()));
        match self.options.group {
            None => WriteOptions { partition_by, target_file_size: Some(FILE_BYTES), ..WriteOptions::default() },
            Some(_) => WriteOptions {
                partition_by,
                bucket_by: vec!["qid".into()],
                buckets: Some(BUCKETS_PER_RANK * self.ranks as u32),
                sort_by: ["qid", POSITION].map(|column| SortKey { column: column.into(), descending: false }).into(),
                target_file_size: Some(u64::MAX),
                ..WriteOptions::default()
            },
        }
    }
}
