//! The sink that gives rows to the host.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::bound_kernel::{BoundKernel, Offer};
use super::emit::emit;
use super::pipeline::Pipeline;
use super::sink::{Sink, SinkProgress};
use crate::codegen::{ExtraColumns, Origin, Storage, Target};
use crate::cuda::Stream;
use crate::data::{Source, Table, download, sort};
use crate::error::{GpuError, GpuResult};
use crate::ir::Sort;
use crate::support::ValueKind;

/// The rows that go to the host at a time, unless one row of the source gives more.
const PIECE_ROWS: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct HostSink<'a> {
    schema: SchemaRef,
    /// If set, each batch is sorted by its last column, which is each row's partition.
    division: Option<Sort>,
    deliver: &'a (dyn Fn(RecordBatch) -> GpuResult + Sync),
}

impl<'a> HostSink<'a> {
    pub fn new(schema: &SchemaRef, deliver: &'a (dyn Fn(RecordBatch) -> GpuResult + Sync)) -> Self {
        Self { schema: Arc::clone(schema), division: None, deliver }
    }

    pub fn dividing(self) -> GpuResult<Self> {
        let columns = ValueKind::of_each(&self.schema).map_err(GpuError::Unsupported)?;
        Ok(Self { division: Some(Sort::by_last(columns)), ..self })
    }

    /// It delivers all the rows or none, since after an error they are offered again.
    fn divide(&self, stream: &Stream, table: Table, by: &Sort) -> GpuResult {
        let (order, batches) = (sort(stream, &table, by)?, Mutex::new(Vec::new()));
        let keep = |batch| {
            batches.lock().push(batch);
            Ok(())
        };
        let (sorted, mut sink) = (Source::stored(table, Some(order)), HostSink::new(&self.schema, &keep));
        Pipeline::default().push_all(stream, Origin::Sorted(&by.columns), &sorted, &mut sink)?;
        batches.into_inner().into_iter().try_for_each(self.deliver)
    }
}

impl Sink for HostSink<'_> {
    fn targets(&self, _: Offer) -> Vec<Target<'_>> {
        vec![Target::Rows(self.division.as_ref().map_or(ExtraColumns::None, ExtraColumns::SortKeys), Storage::InOrder)]
    }

    fn take(&mut self, stream: &Stream, calls: &[BoundKernel], rows: Range<usize>) -> GpuResult<SinkProgress> {
        let mut send = |piece: Table| match &self.division {
            Some(by) => self.divide(stream, piece, by),
            None if stream.is_rehearsal() => piece.export_text(stream).map(drop),
            None => (self.deliver)(download(stream, &piece, &self.schema)?),
        };
        emit(stream, &calls[0], (&rows, PIECE_ROWS), &mut send)
    }

    fn fork(&self) -> Self {
        self.clone()
    }
}
