//! A Parquet scan that also applies the filter above it, and the runtime filters of the joins above that.
//!
//! `file` opens a file and prunes its row groups. `row_group` applies the conditions one at a time, and decodes each
//! column only for the rows that have passed so far. `column` reads the selected rows from the `pages` of a column
//! chunk, in the encodings `plain` and `hybrid`.
//!
//! Only flat columns in the plain and dictionary encodings are supported. Other files go through DataFusion's reader.
//! `encoded` and `page_list` stop short of decoding, and leave that to another device.

mod column;
pub mod encoded;
mod file;
mod hybrid;
mod page_buffers;
mod page_list;
mod pages;
mod plain;
mod row_group;
mod sample;
mod validity;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::parquet::errors::ParquetError;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{HigherOrderFunctionExpr, ScalarFunctionExpr, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::MetricBuilder;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use swathe_core::{SCANNED_ROWS, kept_column, may_fail, name_file};

pub use sample::ParquetSampler;

use crate::Expr;
use crate::batches::{batch_of, compact_batch, passing};
use crate::conditions::{Condition, ConditionKind, PassRate};
use crate::expressions::{among, faster};
use crate::keys::KeyFilter;
use crate::operator::{Operator, OperatorTask, Output, yield_if_due};
use crate::projector::Projector;
use file::OpenFile;

fn damaged(what: &str) -> DataFusionError {
    ParquetError::General(format!("{what} is not valid")).into()
}

/// If a file is sorted by a top-k's key, in either direction, its best rows are at one end.
fn from_both_ends(groups: &[usize]) -> Vec<usize> {
    groups.iter().zip(groups.iter().rev()).flat_map(|(&first, &last)| [first, last]).take(groups.len()).collect()
}

/// With DataFusion's reader.
fn read_one_file(
    mut config: FileScanConfig,
    file: PartitionedFile,
    context: &Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    (config.file_groups, config.output_partitioning) = (vec![FileGroup::new(vec![file])], None);
    DataSourceExec::from_data_source(config).execute(0, Arc::clone(context))
}

/// The files that are still to be opened, and the row groups that are still to be read.
#[derive(Default)]
struct ScanQueue {
    files: VecDeque<PartitionedFile>,
    groups: VecDeque<(Arc<OpenFile>, usize)>,
}

impl std::fmt::Debug for ScanQueue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} files and {} row groups", self.files.len(), self.groups.len())
    }
}

#[derive(Debug)]
pub(crate) struct Scan {
    config: FileScanConfig,
    /// The filter's predicate, over the output of DataFusion's scan. `kept` lists the columns that the filter outputs.
    predicate: Option<Expr>,
    kept: Vec<usize>,
    prunes: bool,
    is_below_top_k: bool,
    /// The table's columns that are read.
    read: Vec<usize>,
    read_schema: SchemaRef,
    conditions: Vec<Condition>,
    /// The positions in `read` of the columns from which `results` are computed.
    wanted: Vec<usize>,
    wanted_schema: SchemaRef,
    results: Vec<Expr>,
    /// Set if the partitions share their work, so that any of them may read any row group.
    shared_queue: Option<Mutex<ScanQueue>>,
}

fn columns_of<'a>(expressions: impl IntoIterator<Item = &'a Expr>) -> BTreeSet<usize> {
    expressions.into_iter().flat_map(collect_columns).map(|column| column.index()).collect()
}

/// Whether `expr` is volatile, has a lambda, or calls a function that only DataFusion's reader can evaluate.
fn needs_datafusion_reader(expr: &Expr) -> bool {
    let is_readers = |expr: &Expr| {
        let call = expr.downcast_ref::<ScalarFunctionExpr>();
        call.is_some_and(|call| matches!(call.name(), "input_file_name" | "file_row_index"))
    };
    expr.exists(|expr| Ok(expr.is_volatile_node() || expr.is::<HigherOrderFunctionExpr>() || is_readers(expr)))
        .unwrap_or(true)
}

impl Scan {
    /// Returns `None` if DataFusion's scan should stay. `keys` refer to the output columns of `filter` if there is one,
    /// and otherwise to those of `scan`.
    pub fn of(
        scan: &DataSourceExec,
        filter: Option<&FilterExec>,
        keys: &[(usize, KeyFilter)],
        runs_once: bool,
        options: &ConfigOptions,
    ) -> Result<Option<Self>> {
        let Some((config, source)) = scan.downcast_to_file_source::<ParquetSource>() else { return Ok(None) };
        let hint = source.filter();
        let bound = hint.iter().flat_map(split_conjunction).find(|part| part.is::<DynamicFilterPhysicalExpr>());
        let Some(mut own) = Self::new(scan, filter, keys, runs_once, options)? else { return Ok(None) };
        let follows = match bound.filter(|_| file::is_local(config)) {
            Some(bound) => own.follow_top_k(bound)?,
            None => false,
        };
        let is_quicker = if bound.is_some() { follows } else { filter.is_some() || file::is_local(config) };
        Ok((is_quicker || !keys.is_empty()).then_some(own))
    }

    /// Makes the scan skip what does not pass `bound`, a top-k's filter on the table. Returns false if it cannot.
    fn follow_top_k(&mut self, bound: &Expr) -> Result<bool> {
        let is_read = columns_of([bound]).iter().all(|column| self.read.contains(column));
        let table = self.config.file_source.table_schema().table_schema();
        let is_usable = is_read && !bound.children().into_iter().any(|key| may_fail(key, table));
        let Some(queue) = self.shared_queue.as_mut().map(Mutex::get_mut).filter(|_| is_usable) else {
            return Ok(false);
        };
        queue.files = self.config.file_source.reorder_files(std::mem::take(&mut queue.files).into()).into();
        self.conditions.push(Condition::of_bound(&among(&self.read, bound)?, &self.read_schema)?);
        self.is_below_top_k = true;
        Ok(true)
    }

    /// The same, even where DataFusion's scan would be quicker.
    fn new(
        scan: &DataSourceExec,
        filter: Option<&FilterExec>,
        keys: &[(usize, KeyFilter)],
        runs_once: bool,
        options: &ConfigOptions,
    ) -> Result<Option<Self>> {
        let Some((config, source)) = scan.downcast_to_file_source::<ParquetSource>() else { return Ok(None) };
        let (table, settings) = (source.table_schema().table_schema(), &source.table_parquet_options().global);
        let Some(projection) = source.projection() else { return Ok(None) };
        let predicate = filter.map(|filter| Arc::clone(filter.predicate()));
        if config.limit.is_some()
            || settings.pushdown_filters
            || options.execution.parquet.pushdown_filters
            || projection.expr_iter().chain(predicate.clone()).any(|expr| needs_datafusion_reader(&expr))
        {
            return Ok(None);
        }

        let kept: Vec<_> = match filter {
            Some(filter) => (0..filter.schema().fields().len()).map(|column| kept_column(filter, column)).collect(),
            None => (0..scan.schema().fields().len()).collect(),
        };
        let results: Vec<_> = kept.iter().map(|&column| Arc::clone(&projection.as_ref()[column].expr)).collect();
        let on_table = predicate.as_ref().map(|predicate| projection.unproject_expr(predicate)).transpose()?;
        let read = Vec::from_iter(columns_of(results.iter().chain(&on_table)));
        let stored = source.table_schema().file_schema().fields().len() + config.table_partition_cols().len();
        if read.iter().any(|&column| column >= stored || table.field(column).data_type().is_nested()) {
            return Ok(None);
        }
        let read_schema = Arc::new(table.project(&read)?);
        let results = results.iter().map(|expr| among(&read, expr)).collect::<Result<Vec<_>>>()?;

        let mut conditions = Vec::new();
        if let Some(predicate) = on_table {
            conditions = Condition::of_predicate(&among(&read, &predicate)?, &read_schema)?;
        }
        conditions.extend(keys.iter().filter_map(|(column, keys)| {
            Some(Condition::of_keys(results[*column].downcast_ref::<Column>()?.index(), &read_schema, Arc::clone(keys)))
        }));
        let wanted = Vec::from_iter(columns_of(&results));
        let wanted_schema = Arc::new(read_schema.project(&wanted)?);
        let results = results.iter().map(|expr| faster(&among(&wanted, expr)?, &wanted_schema));

        let shares_queue = runs_once
            && options.execution.enable_file_stream_work_stealing
            && !config.preserve_order
            && config.output_partitioning.is_none()
            && scan.properties().output_ordering().is_none();
        let files = || config.file_groups.iter().flat_map(FileGroup::iter).cloned().collect();
        Ok(Some(Self {
            config: config.clone(),
            shared_queue: shares_queue.then(|| Mutex::new(ScanQueue { files: files(), groups: VecDeque::new() })),
            results: results.collect::<Result<_>>()?,
            prunes: settings.pruning,
            is_below_top_k: false,
            predicate,
            kept,
            read,
            read_schema,
            conditions,
            wanted,
            wanted_schema,
        }))
    }

    async fn read_group(
        &self,
        (file, group): (&OpenFile, usize),
        pass_rates: &mut [PassRate],
        projector: &mut Projector<'_>,
        task: &OperatorTask,
        output: &mut Output,
    ) -> Result<()> {
        let mut group = file.group(self, group).await?;
        pass_rates.iter_mut().for_each(PassRate::decay);
        while !group.is_finished() {
            if let Some(rows) = group.read(self.config.batch_size.unwrap_or(task.batch_rows()), pass_rates)? {
                projector.push(rows, output).await?;
            }
            yield_if_due().await;
        }
        // A LIMIT above the scan may need only these rows, so they must not wait in the buffer.
        output.flush().await
    }

    async fn read_with_datafusion(
        &self,
        file: &PartitionedFile,
        task: &OperatorTask,
        output: &mut Output,
    ) -> Result<()> {
        let mut batches = read_one_file(self.config.clone(), file.clone(), &task.context)?;
        while let Some(batch) = batches.try_next().await? {
            let mut rows = batch.project(&self.kept)?;
            if let Some(predicate) = &self.predicate {
                rows = compact_batch(&filter_record_batch(&rows, &passing(predicate, &batch)?.into())?)?;
            }
            output.push(batch_of(&output.schema, rows.columns().to_vec(), rows.num_rows())?).await?;
        }
        output.flush().await
    }
}

impl Operator for Scan {
    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let own = self.config.file_groups.get(task.partition).filter(|_| self.shared_queue.is_none());
            let own = ScanQueue {
                files: own.into_iter().flat_map(FileGroup::iter).cloned().collect(),
                ..ScanQueue::default()
            };
            let own = Mutex::new(own);
            let (work, mut pass_rates) =
                (self.shared_queue.as_ref().unwrap_or(&own), vec![PassRate::default(); self.conditions.len()]);
            let mut projector = Projector::new(&self.results, &output.schema, task.batch_size());
            let scanned = MetricBuilder::new(&task.metrics).counter(SCANNED_ROWS, task.partition);
            loop {
                let (group, file) = {
                    let mut work = work.lock();
                    let group = work.groups.pop_front();
                    let file = if group.is_none() { work.files.pop_front() } else { None };
                    (group, file)
                };
                if let Some((file, group)) = group {
                    if self.is_below_top_k && file.prune(self, &[group]).is_some_and(|kept| kept.is_empty()) {
                        continue;
                    }
                    let read = self.read_group((&file, group), &mut pass_rates, &mut projector, task, output).await;
                    read.map_err(|error| file.blame(error))?;
                    scanned.add(file.rows(group));
                    continue;
                }
                let Some(file) = file else { return Ok(()) };
                match OpenFile::open(self, &file, &task.context.runtime_env()).await.filter(|(open, _)| open.is_plain())
                {
                    Some((open, groups)) => {
                        let (open, groups) =
                            (Arc::new(open), if self.is_below_top_k { from_both_ends(&groups) } else { groups });
                        work.lock().groups.extend(groups.into_iter().map(|group| (Arc::clone(&open), group)));
                    }
                    None => {
                        let read = self.read_with_datafusion(&file, task, output).await;
                        read.map_err(|error| name_file(file.path().as_ref(), error))?
                    }
                }
            }
        })
    }

    fn explain_suffix(&self) -> String {
        let keyed = self.conditions.iter().filter(|condition| matches!(condition.kind, ConditionKind::Keys(_)));
        let names: Vec<_> =
            keyed.map(|condition| self.read_schema.field(condition.columns[0]).name().as_str()).collect();
        if names.is_empty() { String::new() } else { format!(", keys_from_joins=[{}]", names.join(", ")) }
    }
}
