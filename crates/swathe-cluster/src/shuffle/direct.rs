//! A hash shuffle writer for few partitions, which streams batches to one file for each. Ballista's sort-based writer
//! makes one file in all, but buffers the rows and copies them several times.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;
use std::sync::Arc;

use ballista_core::execution_plans::create_shuffle_path;
use ballista_core::execution_plans::sort_shuffle::SortShuffleWriterExec;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::{ShuffleWritePartition, TaskDefinition};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::common::runtime::JoinSet;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use futures::TryStreamExt;
use parking_lot::Mutex;
use swathe_core::batches::{compact_batch, divide, without_last_column};
use swathe_core::buckets::partition_under;
use swathe_core::{Demand, Placement, Plan, partitions};

/// Each task keeps a file open for each partition.
const MAX_PARTITIONS: usize = 32;
/// The same, where a device divides the rows and so saves more.
const MAX_DIVIDED_PARTITIONS: usize = 128;

/// How rows find their partition.
#[derive(Clone)]
pub(crate) enum Division {
    Hashed(Partitioning),
    /// Their last column is their partition, of this many. It is not written.
    Numbered(usize),
}

/// The plan to run for the rows of `writer`, and how [`write`] divides them, if it has few enough partitions.
pub(crate) fn division(writer: &Plan, rows: Plan, device: &dyn Placement, demand: Demand) -> (Plan, Option<Division>) {
    let Some(by) = writer.downcast_ref().map(SortShuffleWriterExec::shuffle_output_partitioning) else {
        return (rows, None);
    };
    let (count, partition) = (by.partition_count(), partition_under(by));
    match partition.filter(|_| count <= MAX_DIVIDED_PARTITIONS).and_then(|own| device.dividing(&rows, own, demand)) {
        Some(numbered) => (numbered, Some(Division::Numbered(count))),
        None => (rows, (count <= MAX_PARTITIONS).then(|| Division::Hashed(by.clone()))),
    }
}

struct PartitionFile {
    file: StreamWriter<BufWriter<File>>,
    written: ShuffleWritePartition,
}

impl PartitionFile {
    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.written.num_batches += 1;
        self.written.num_rows += batch.num_rows() as u64;
        Ok(self.file.write(batch)?)
    }

    fn finish(&mut self) -> Result<ShuffleWritePartition> {
        self.file.finish()?;
        self.file.flush()?;
        Ok(ShuffleWritePartition { num_bytes: self.file.get_ref().get_ref().metadata()?.len(), ..self.written })
    }
}

/// Runs all partitions of `rows` at once.
pub(crate) async fn write(
    rows: Plan,
    by: Division,
    task: &TaskDefinition,
    scratch: &Path,
    context: Arc<TaskContext>,
) -> Result<Vec<ShuffleWritePartition>> {
    let compression = context.session_config().ballista_config().shuffle_compression_codec()?;
    let (options, file_id) = (IpcWriteOptions::default().try_with_compression(compression)?, Some(task.task_id.into()));
    let (schema, count) = match &by {
        Division::Hashed(by) => (rows.schema(), by.partition_count()),
        Division::Numbered(count) => (without_last_column(&rows.schema()), *count),
    };
    let create = |partition: usize| {
        let path = create_shuffle_path(
            scratch,
            &task.job_id.clone().into(),
            task.stage_id as usize,
            partition,
            file_id,
            false,
        )?;
        path.parent().map(std::fs::create_dir_all).transpose()?;
        let file = StreamWriter::try_new_with_options(BufWriter::new(File::create(path)?), &schema, options.clone())?;
        let written = ShuffleWritePartition { partition_id: partition as u64, file_id, ..Default::default() };
        Ok(Mutex::new(PartitionFile { file, written }))
    };
    let outputs: Arc<[_]> = (0..count).map(create).collect::<Result<_>>()?;

    let mut running = JoinSet::<Result<()>>::new();
    for partition in 0..partitions(&rows) {
        let (mut batches, outputs) = (rows.execute(partition, Arc::clone(&context))?, Arc::clone(&outputs));
        let mut partitioner = match by.clone() {
            Division::Hashed(by) => Some(BatchPartitioner::try_new(by, Time::new(), partition, partitions(&rows))?),
            Division::Numbered(_) => None,
        };
        running.spawn(async move {
            while let Some(batch) = batches.try_next().await? {
                let add = |output: usize, part: RecordBatch| outputs[output].lock().add(&compact_batch(&part)?);
                match &mut partitioner {
                    Some(partitioner) => partitioner.partition(batch, add)?,
                    None => divide(&batch)?.into_iter().try_for_each(|(output, part)| add(output, part))?,
                }
            }
            Ok(())
        });
    }
    while let Some(ended) = running.join_next().await {
        ended.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
    }
    outputs.iter().map(|output| output.lock().finish()).collect()
}
