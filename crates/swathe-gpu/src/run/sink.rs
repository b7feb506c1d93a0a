//! Where a pipeline's rows end up.

use std::ops::Range;

use super::bound_kernel::{BoundKernel, Offer};
use crate::codegen::Target;
use crate::cuda::Stream;
use crate::error::GpuResult;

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
