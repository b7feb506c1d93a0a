//! Where a pipeline's rows end up.

use std::ops::Range;

use super::bound_kernel::BoundKernel;
use crate::codegen::Target;
use crate::cuda::Stream;
use crate::data::Source;
use crate::error::GpuResult;

/// Rows that a sink is about to be given.
#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    pub source: &'a Source,
    /// Whether it gets no others.
    pub is_all: bool,
    pub free_memory: usize,
}

pub(super) trait Sink: Send + Sized {
    /// The pipeline is compiled once for each of these.
    fn targets(&self, offer: Offer) -> Vec<Target<'_>>;

    fn take(&mut self, stream: &Stream, calls: &[BoundKernel], rows: Range<usize>) -> GpuResult<SinkProgress>;

    /// An empty one, for another device.
    fn fork(&self) -> Self;

    /// Prepares a fork for being copied to the first device.
    fn close_fork(&mut self, _: &Stream) -> GpuResult {
        Ok(())
    }

    fn merge_fork(&mut self, _: &Stream, _fork: Self) -> GpuResult {
        Ok(())
    }
}

pub(super) enum SinkProgress {
    All,
    /// No row was taken, for lack of memory. They should be offered again in this many parts.
    RetryInParts(usize),
}
