//! A table whose rows are still arriving, as an upload's are.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::channel::mpsc::Receiver;
use futures::{StreamExt, future, stream};
use parking_lot::Mutex;
use swathe_core::failure;

#[derive(Debug)]
struct ArrivingRows {
    schema: SchemaRef,
    batches: Mutex<Option<Receiver<Option<RecordBatch>>>>,
}

/// A table of `batches`, which end with `None`. Reading it fails if they end otherwise, or have been read already.
pub(super) fn table(schema: SchemaRef, batches: Receiver<Option<RecordBatch>>) -> Result<StreamingTable> {
    let rows = ArrivingRows { schema: Arc::clone(&schema), batches: Mutex::new(Some(batches)) };
    StreamingTable::try_new(schema, vec![Arc::new(rows)])
}

impl PartitionStream for ArrivingRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let cut_short = stream::iter([Some(Err(failure!(Cancelled, "the rows did not all arrive; send them again")))]);
        let batches = stream::iter(self.batches.lock().take()).flatten().map(|batch| batch.map(Ok)).chain(cut_short);
        let batches = batches.take_while(|batch| future::ready(batch.is_some())).filter_map(future::ready);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
