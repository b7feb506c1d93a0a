//! The sinks that take rows: a join's build side, a sort, and a join's marks.

use std::ops::Range;

use super::bound_kernel::{BoundKernel, Offer};
use super::emit::{Receiver, emit, row_bytes};
use super::pipeline::Pipeline;
use super::sink::{Sink, SinkProgress};
use crate::codegen::{ExtraColumns, Origin, Storage, Target};
use crate::cuda::Stream;
use crate::data::{BuildSide, Counted, Counts, IndexRequest, JoinIndex, MAX_ROWS, Source, Table, sort};
use crate::error::GpuResult;
use crate::ir::{Join, Sort};
use crate::support::ValueKind;
use crate::tuning::sizes;

/// A top-k stores at most one part in this many of the free memory, before it drops the rows that it cannot need.
const TOP_K_SHARE: usize = 4;

/// Materialises rows on the device, for a join's build side or a sort.
pub(super) struct TableSink<'a> {
    extra: ExtraColumns<'a>,
    /// Whether rows whose keys tie must stay in the order in which they came.
    pub is_stable: bool,
    parts: Vec<Table>,
    /// The rows of sources that it has taken.
    offered: usize,
    /// A build side's index if that was made beside its one part, and whether its key words repeat.
    index: Option<(JoinIndex, bool)>,
}

/// Receives the rows of one launch.
struct Part<'a, 'b> {
    sink: &'b mut TableSink<'a>,
    call: &'b BoundKernel<'b>,
    rows: &'b Range<usize>,
    index: Option<JoinIndex>,
}

fn index_request<'a>(join: &'a Join, table: &'a Table, offered: usize) -> IndexRequest<'a> {
    let keys = table.columns.values().skip(join.build.len()).collect();
    IndexRequest { join, keys, rows: table.rows, counting: None, offered }
}

impl Receiver for Part<'_, '_> {
    fn while_counting(&mut self, stream: &Stream, table: &Table, counts: &Counts) -> GpuResult {
        let is_all = self.call.offer.is_all && *self.rows == self.call.offer.source.rows;
        if let ExtraColumns::JoinKeys(join) = self.sink.extra
            && is_all
            && !join.keys.is_empty()
        {
            let request = IndexRequest { counting: Some(counts), ..index_request(join, table, self.rows.len()) };
            self.index = request.start(stream, counts)?;
        }
        Ok(())
    }

    fn receive(&mut self, stream: &Stream, mut table: Table, counted: Counted) -> GpuResult {
        if self.call.has_temporary_heap() {
            table.compact_text(stream)?;
        }
        self.sink.parts.push(table);
        self.sink.index = self.index.take().map(|index| (index, counted.repeats));
        Ok(())
    }
}

impl<'a> TableSink<'a> {
    pub fn new(extra: ExtraColumns<'a>) -> Self {
        Self { extra, is_stable: false, parts: Vec::new(), offered: 0, index: None }
    }

    pub fn build_side(mut self, stream: &Stream, join: &Join, is_reduced: bool) -> GpuResult<BuildSide> {
        let mut table = Table::concat(stream, self.parts)?;
        let index = index_request(join, &table, self.offered).finish(stream, self.index.take())?;
        table.columns.split_off(&join.build.len());
        Ok(BuildSide { table, index, is_reduced })
    }

    /// The rows so far in their order, up to the last that the sort wants.
    pub fn sorted(&mut self, stream: &Stream, by: &Sort) -> GpuResult<Source> {
        let table = Table::concat(stream, std::mem::take(&mut self.parts))?;
        let rows = 0..table.rows.min(by.end);
        let order = (rows.end > 0).then(|| sort(stream, &table, by)).transpose()?;
        Ok(Source { rows, ..Source::stored(table, order) })
    }

    /// Drops the rows that can no longer be among the first k.
    fn prune_top_k(&mut self, stream: &Stream, sort: &Sort) -> GpuResult {
        let keys = sort.key_kinds.iter().map(|&kind| if kind.bytes() > 8 { kind } else { ValueKind::WORD });
        let kinds: Vec<_> = sort.columns.iter().copied().chain(keys).collect();
        let mut best = TableSink::new(ExtraColumns::None);
        Pipeline::default().push_all(stream, Origin::Sorted(&kinds), &self.sorted(stream, sort)?, &mut best)?;
        best.close_fork(stream)?;
        self.parts = best.parts;
        Ok(())
    }
}

impl Sink for TableSink<'_> {
    fn targets(&self, offer: Offer) -> Vec<Target<'_>> {
        let packs = offer.is_all && matches!(self.extra, ExtraColumns::JoinKeys(_));
        let plain = if self.is_stable { Storage::InOrder } else { Storage::Plain };
        vec![Target::Rows(self.extra, if packs { Storage::Packed } else { plain })]
    }

    fn take(&mut self, stream: &Stream, calls: &[BoundKernel], rows: Range<usize>) -> GpuResult<SinkProgress> {
        let (call, mut most) = (&calls[0], MAX_ROWS);
        if let ExtraColumns::SortKeys(sort) = self.extra {
            let kept = sort.end.max(sizes().sort_tile);
            if self.parts.iter().map(|part| part.rows).sum::<usize>() / 2 > kept {
                self.prune_top_k(stream, sort)?;
            }
            most = most.min(kept.saturating_mul(4).max(stream.gpu.free_memory() / TOP_K_SHARE / row_bytes(call)));
        }
        let progress = emit(stream, call, (&rows, most), &mut Part { sink: self, call, rows: &rows, index: None })?;
        self.offered += if let SinkProgress::All = progress { rows.len() } else { 0 };
        Ok(progress)
    }

    fn fork(&self) -> Self {
        Self { is_stable: self.is_stable, ..Self::new(self.extra) }
    }

    fn close_fork(&mut self, stream: &Stream) -> GpuResult {
        self.parts.iter_mut().try_for_each(|part| part.compact_text(stream))
    }

    fn merge_fork(&mut self, stream: &Stream, fork: Self) -> GpuResult {
        self.offered += fork.offered;
        fork.parts.iter().try_for_each(|part| part.copy_to(stream).map(|copy| self.parts.push(copy)))
    }
}

/// For a pipeline whose last probe only marks a join's build side, and gives no rows.
pub(super) struct MarkSink;

impl Sink for MarkSink {
    fn targets(&self, _: Offer) -> Vec<Target<'_>> {
        vec![Target::Nothing]
    }

    fn take(&mut self, stream: &Stream, calls: &[BoundKernel], rows: Range<usize>) -> GpuResult<SinkProgress> {
        calls[0].launch(stream, "visit", &calls[0].prepare(stream, &rows, 1)?).map(|()| SinkProgress::All)
    }

    fn fork(&self) -> Self {
        Self
    }
}
