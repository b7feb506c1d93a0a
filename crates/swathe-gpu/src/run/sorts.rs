//! Runs a sort or a window. One that does not fit is divided into ranges of its keys, which are run in their order.

use super::bound_kernel::{BoundKernel, Offer};
use super::executor::{Executor, Rows};
use super::pipeline::Pipeline;
use super::row_sinks::TableSink;
use super::sink::Sink;
use crate::abi::{ARG_SINK, TREE_FAN_OUT};
use crate::codegen::{ExtraColumns, Origin, Target};
use crate::cuda::Stream;
use crate::data::{Source, WindowIndex};
use crate::error::GpuResult;
use crate::ir::{Sort, Window};

impl Executor {
    fn sorted(&mut self, stream: &Stream, rows: Rows, sort: &Sort, is_stable: bool) -> GpuResult<Source> {
        let mut table_sink = TableSink::new(ExtraColumns::SortKeys(sort));
        table_sink.is_stable = is_stable;
        self.push(stream, rows, &Pipeline::default(), &mut table_sink)?;
        table_sink.sorted(stream, sort)
    }

    pub(super) fn sort(
        &mut self,
        stream: &Stream,
        rows: Rows,
        sort: &Sort,
        above: &Pipeline,
        sink: &mut impl Sink,
    ) -> GpuResult {
        if let Some(mut sorted) = self.if_it_fits(stream, rows, true, |this| this.sorted(stream, rows, sort, false))? {
            sorted.rows.start = sort.skip.min(sorted.rows.end);
            return above.push_all(stream, Origin::Sorted(&sort.columns), &sorted, sink);
        }
        let mut passed = 0;
        for range in self.divide_by_range(stream, rows, sort, None)? {
            let own =
                Sort { skip: sort.skip.saturating_sub(passed), end: sort.end.saturating_sub(passed), ..sort.clone() };
            if own.skip < own.end.min(range.rows()) {
                self.sort(stream, Rows::Offloaded(&range), &own, &above.sharing_sink(), sink)?;
            }
            passed += range.rows();
        }
        Ok(())
    }

    pub(super) fn window(
        &mut self,
        stream: &Stream,
        rows: Rows,
        window: &Window,
        above: &Pipeline,
        sink: &mut impl Sink,
    ) -> GpuResult {
        let indexed = self.if_it_fits(stream, rows, window.partition_keys > 0, |this| {
            // With no keys, a window numbers the rows as they come.
            let sorted = this.sorted(stream, rows, &window.sort, window.partition_keys + window.order_keys == 0)?;
            index(stream, sorted, window)
        })?;
        if let Some(source) = indexed {
            return above.push_all(stream, Origin::Window(window), &source, sink);
        }
        let ranges = self.divide_by_range(stream, rows, &window.sort, Some(window.partition_keys))?;
        ranges
            .into_iter()
            .try_for_each(|range| self.window(stream, Rows::Offloaded(&range), window, &above.sharing_sink(), sink))
    }
}

/// `sorted`, with what the window's functions read.
fn index(stream: &Stream, mut sorted: Source, window: &Window) -> GpuResult<Source> {
    let Some(order) = &sorted.order_or_marks else { return Ok(sorted) };
    let index = WindowIndex::new(stream, &sorted.pieces[0], order, window)?;
    if !window.grouping.states.is_empty() {
        let offer = Offer { source: &sorted, is_all: true, free_memory: 0 };
        let (origin, target) = (Origin::Sorted(&window.sort.columns), Target::Leaves(&window.grouping));
        let call = BoundKernel::new(stream, (origin, offer), &[], &[], target)?;
        let mut launch = call.prepare(stream, &sorted.rows, 1)?;
        launch.arguments.set(ARG_SINK, &index.tree);
        call.launch(stream, "store_leaves", &launch)?;
        let heaps = call.heaps();
        launch.arguments.held.extend(heaps.iter().cloned());
        for nodes in WindowIndex::levels(sorted.rows.end).filter(|nodes| *nodes >= TREE_FAN_OUT) {
            launch.arguments.words[ARG_SINK + 1] = nodes as u64;
            call.launch_over(stream, "merge_level", nodes / TREE_FAN_OUT, &launch.arguments)?;
            launch.arguments.words[ARG_SINK] += (8 * window.grouping.state_words() * nodes) as u64;
        }
        // The least and greatest texts point into these.
        sorted.pieces[0].heaps.extend(heaps.into_iter().map(|heap| (heap.address(), heap)));
    }
    Ok(Source { window: Some(index), ..sorted })
}
