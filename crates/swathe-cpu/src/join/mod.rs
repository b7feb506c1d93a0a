//! The hash join. Its first input is the build side, and its second is the probe side.
//!
//! `build` loads the build side, once for each partition or, in a broadcast join, once for all of them. `index` maps
//! each key to its build rows, and `probe` streams the probe side past that index. If the build side does not fit in
//! memory, `spilled` joins the two sides bucket by bucket. `ranges` searches a key's rows by inequalities,
//! which also serves a join that has no keys.
//!
//! Left outer, full, left semi, left anti and left mark joins record which build rows have matched. The last partition
//! to finish probing then emits the build rows that the join type asks for.

mod build;
mod index;
mod probe;
mod ranges;
mod spilled;

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::{DataFusionError, Result, SharedResult};
use datafusion::execution::async_try_stream;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use swathe_core::{column_sources, joined_columns};

use crate::Expr;
use crate::expressions::faster;
use crate::keys::KeyFilter;
use crate::operator::{Operator, OperatorTask, Output, yield_if_due};
use build::{BuildRows, BuildSide, MatchedRows};
use probe::{Prober, by_marks};
use ranges::Inequalities;
use spilled::SpilledJoin;

/// Says which rows match, and which columns the join produces.
#[derive(Debug)]
struct JoinSpec {
    kind: JoinType,
    build_keys: Vec<Expr>,
    probe_keys: Vec<Expr>,
    nulls_match: bool,
    filter: Option<JoinFilter>,
    /// The parts of the filter by which a key's rows can be searched.
    inequalities: Option<Inequalities>,
    schema: SchemaRef,
    columns: Vec<ColumnIndex>,
}

impl JoinSpec {
    fn emits_pairs(&self) -> bool {
        matches!(self.kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
    }

    /// Whether the result depends on which build rows have a match.
    fn marks_build(&self) -> bool {
        use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
        matches!(self.kind, Left | Full | LeftSemi | LeftAnti | LeftMark)
    }

    fn marks_probe(&self) -> bool {
        !needs_match(self.kind) || self.kind == JoinType::RightSemi
    }
}

/// Whether a join of this type ignores probe rows that have no match.
pub(crate) fn needs_match(kind: JoinType) -> bool {
    !matches!(kind, JoinType::Right | JoinType::Full | JoinType::RightAnti | JoinType::RightMark)
}

fn faster_filter(given: &JoinFilter) -> Result<JoinFilter> {
    let (columns, schema) = (given.column_indices().to_vec(), Arc::clone(given.schema()));
    faster(given.expression(), &schema).map(|expr| JoinFilter::new(expr, columns, schema))
}

type BuildFuture = Shared<BoxFuture<'static, SharedResult<Arc<BuildSide>>>>;

/// The build side of a broadcast join, which all partitions probe.
#[derive(Debug, Default)]
struct SharedBuild {
    build: Option<BuildFuture>,
    finished: usize,
}

#[derive(Debug)]
pub(crate) struct Join {
    spec: Arc<JoinSpec>,
    shared_build: Option<Mutex<SharedBuild>>,
    filters: Vec<Option<KeyFilter>>,
    /// The output order that the plan relies on. A join that spills has to sort its rows to restore it.
    order: Option<LexOrdering>,
}

impl Join {
    /// `filters` has an entry for each join key. It is `None` if nothing on the probe side uses that key's filter.
    pub fn new(join: &HashJoinExec, filters: Vec<Option<KeyFilter>>) -> Result<Self> {
        let (build_keys, probe_keys) = join.on().iter().cloned().unzip();
        // The plan may rely on a probe row's matches coming in the build side's order.
        let may_sort = join.left().output_ordering().is_none() || join.properties().output_ordering().is_none();
        let spec = JoinSpec {
            kind: *join.join_type(),
            build_keys,
            probe_keys,
            nulls_match: join.null_equality() == NullEquality::NullEqualsNull,
            filter: join.filter().map(faster_filter).transpose()?,
            inequalities: join.filter().filter(|_| may_sort).and_then(Inequalities::of),
            schema: join.schema(),
            columns: column_sources(join),
        };
        Ok(Self {
            spec: Arc::new(spec),
            shared_build: (*join.partition_mode() == PartitionMode::CollectLeft).then(Mutex::default),
            filters,
            order: join.properties().output_ordering().cloned(),
        })
    }

    /// A join with no equal keys, if it has an inequality. All rows get the same key.
    pub fn on_ranges(join: &NestedLoopJoinExec) -> Result<Option<Self>> {
        let Some(inequalities) = join.filter().and_then(Inequalities::of) else { return Ok(None) };
        let spec = JoinSpec {
            kind: *join.join_type(),
            build_keys: vec![lit(0_i64)],
            probe_keys: vec![lit(0_i64)],
            nulls_match: false,
            filter: join.filter().map(faster_filter).transpose()?,
            inequalities: Some(inequalities),
            schema: join.schema(),
            columns: joined_columns([join.left(), join.right()], *join.join_type(), join.projection().as_deref()),
        };
        Ok(Some(Self { spec: Arc::new(spec), shared_build: Some(Mutex::default()), filters: Vec::new(), order: None }))
    }

    async fn build(&self, task: &OperatorTask) -> Result<Arc<BuildSide>> {
        let Some(shared_build) = &self.shared_build else {
            return BuildSide::read(&self.spec, task, task.partition, &self.filters).await.map(Arc::new);
        };
        let start = || {
            let (spec, task, filters) = (Arc::clone(&self.spec), task.clone(), self.filters.clone());
            async move { BuildSide::read(&spec, &task, 0, &filters).await.map(Arc::new).map_err(Arc::new) }
                .boxed()
                .shared()
        };
        let building = shared_build.lock().build.get_or_insert_with(start).clone();
        building.await.map_err(DataFusionError::Shared)
    }

    /// Returns whether this partition is the last to finish probing. If so, the build side is freed when it ends.
    fn finish(&self, task: &OperatorTask) -> bool {
        self.shared_build.as_ref().is_none_or(|shared_build| {
            let mut shared_build = shared_build.lock();
            shared_build.finished += 1;
            shared_build.finished == swathe_core::partitions(&task.inputs[1]) && shared_build.build.take().is_some()
        })
    }

    async fn probe(&self, build: &Arc<BuildSide>, task: &OperatorTask, output: &mut Output) -> Result<()> {
        let spec = &*self.spec;
        let table = match (&build.rows, &self.order) {
            (BuildRows::InMemory(table), _) => table,
            (BuildRows::Spilled(_), None) => return probe_spilled(spec, build, task, output).await,
            (BuildRows::Spilled(_), Some(order)) => {
                let (spec, build, own) = (Arc::clone(&self.spec), Arc::clone(build), task.clone());
                let unordered = async_try_stream(move |emitter| async move {
                    let mut output = Output::new(Arc::clone(&spec.schema), own.batch_size(), emitter);
                    probe_spilled(&spec, &build, &own, &mut output).await?;
                    output.flush().await
                });
                let mut sorted = task.sorted(&self.spec.schema, unordered.boxed(), order.clone())?;
                while let Some(batch) = sorted.try_next().await? {
                    output.push(batch).await?;
                }
                return Ok(());
            }
        };
        // An empty build side matches nothing. A shuffled probe side is still read to its end, because the other
        // partitions would wait behind it.
        if table.rows.num_rows() == 0 && needs_match(spec.kind) && self.shared_build.is_some() {
            return Ok(());
        }
        let (marks, size) = (build.marks.as_ref(), task.batch_size());
        let prober = Prober { spec, table, marks, is_part: false, is_last: true, size };
        let mut input = task.read(1, task.partition)?;
        while let Some(batch) = input.try_next().await? {
            let mut matched = vec![false; if spec.marks_probe() { batch.num_rows() } else { 0 }];
            prober.probe(&batch, &mut matched, output).await?;
        }
        Ok(())
    }

    /// Emits the matched or the unmatched build rows, whichever the join type asks for.
    async fn emit_marked_build_rows(
        &self,
        rows: &BuildRows,
        marks: &MatchedRows,
        task: &OperatorTask,
        output: &mut Output,
    ) -> Result<()> {
        match rows {
            BuildRows::InMemory(table) => {
                let most = task.batch_size().rows_of_width(table.row_bytes);
                for first in (0..table.rows.num_rows()).step_by(most) {
                    let rows = table.rows.slice(first, most.min(table.rows.num_rows() - first));
                    let matched: Vec<_> = (first..first + rows.num_rows()).map(|row| marks.has(row)).collect();
                    output.push(by_marks(&self.spec, &rows, &matched)?).await?;
                }
            }
            BuildRows::Spilled(buckets) => {
                for piece in buckets.iter().flatten() {
                    let rows: RecordBatch = piece.read()?;
                    let numbers = rows.column(rows.num_columns() - 1).as_primitive::<UInt64Type>().values();
                    let matched: Vec<_> = numbers.iter().map(|&row| marks.has(row as usize)).collect();
                    output.push(by_marks(&self.spec, &rows, &matched)?).await?;
                    yield_if_due().await;
                }
            }
        }
        Ok(())
    }
}

impl Operator for Join {
    fn explain_suffix(&self) -> String {
        if self.spec.inequalities.is_some() { ", searches_ranges=true".into() } else { String::new() }
    }

    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let build = self.build(task).await?;
            self.probe(&build, task, output).await?;
            match (self.finish(task), &build.marks) {
                (true, Some(marks)) => self.emit_marked_build_rows(&build.rows, marks, task, output).await,
                _ => Ok(()),
            }
        })
    }
}

async fn probe_spilled(spec: &JoinSpec, build: &BuildSide, task: &OperatorTask, output: &mut Output) -> Result<()> {
    let BuildRows::Spilled(buckets) = &build.rows else { return Ok(()) };
    SpilledJoin { spec, task, marks: build.marks.as_ref() }.join(buckets, task.read(1, task.partition)?, output).await
}
