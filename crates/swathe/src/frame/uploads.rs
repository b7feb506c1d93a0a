//! Frames of rows that this program holds.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::datasource::MemTable;
use swathe_core::batches::{batch_of, bytes_of};
use swathe_partition::{UPLOADED_BYTES, node};

use crate::{DataFrame, Result, Session};

/// Cuts `batches` into `count` runs of nearly equal length, without copying.
fn divided(batches: Vec<RecordBatch>, rows: usize, count: usize) -> Vec<Vec<RecordBatch>> {
    let (mut partitions, length, mut position) = (vec![Vec::new(); count], rows.div_ceil(count), 0);
    for mut batch in batches {
        while batch.num_rows() > 0 {
            let taken = batch.num_rows().min(length - position % length);
            partitions[position / length].push(batch.slice(0, taken));
            (batch, position) = (batch.slice(taken, batch.num_rows() - taken), position + taken);
        }
    }
    partitions
}

impl Session {
    /// A frame of `batches` in their order, divided among the session's threads. They are not copied. On a cluster, more
    /// than a megabyte is sent to the workers now, and again only if a worker is lost.
    pub async fn from_arrow(
        &self,
        schema: &Schema,
        batches: impl IntoIterator<Item = RecordBatch>,
    ) -> Result<DataFrame> {
        // A table's metadata, such as pandas' description of its index, would be false of what is made from it.
        let schema: SchemaRef = Arc::new(Schema::new(schema.fields().clone()));
        let batches = batches.into_iter().map(|batch| batch_of(&schema, batch.columns().to_vec(), batch.num_rows()));
        let batches = batches.collect::<Result<Vec<_>, _>>()?;
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let is_large = batches.iter().map(bytes_of).sum::<usize>() > UPLOADED_BYTES;

        self.runner.follow_slots();
        let config = self.runner.context.copied_config();
        let count = rows.div_ceil(config.batch_size()).clamp(1, config.target_partitions());
        // The name is unique, since DataFusion treats two scans of one name as equal.
        let name = format!("arrow_{:x}", uuid::Uuid::new_v4().as_u64_pair().1);
        let frame = self.scan(&name, Arc::new(MemTable::try_new(schema, divided(batches, rows, count))?))?;
        let frame = frame.step(|state, plan| node::keep_partitions(state, plan, count))?;
        if is_large && self.runner.cluster.is_some() { frame.persist().await? } else { frame }.alias("frame")
    }
}
