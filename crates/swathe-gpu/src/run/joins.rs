//! Runs a join. One whose build side does not fit is divided by its keys, and what that cannot divide is taken in blocks.

use datafusion::common::{JoinType, ScalarValue};
use datafusion::physical_expr::expressions::lit;

use super::executor::{Executor, Rows};
use super::offloaded::Offloaded;
use super::out_of_core::{LAST_LEVEL, leaves_room, rows_that_fit};
use super::pipeline::Pipeline;
use super::row_sinks::{MarkSink, TableSink};
use super::sink::Sink;
use crate::codegen::{ExtraColumns, Origin, Step};
use crate::cuda::Stream;
use crate::data::{BuildSide, Source};
use crate::error::{GpuError, GpuResult};
use crate::ir::{Expr, Join, column};

impl Executor {
    pub(super) fn join<'a>(
        &mut self,
        stream: &Stream,
        [build, probe]: [Rows<'a>; 2],
        join: &'a Join,
        above: &Pipeline<'a>,
        sink: &mut impl Sink,
    ) -> GpuResult {
        let built = self.if_it_fits(stream, build, !join.keeps_order, |this| this.build_side(stream, build, join))?;
        let Some(mut built) = built else { return self.join_in_parts(stream, [build, probe], join, above, sink) };
        if built.table.rows == 0 && join.needs_match() {
            return Ok(());
        }
        if !join.marks() {
            return self.push(stream, probe, &above.after(Step::Probe(join), Some(built)), sink);
        }
        built.add_marks(stream)?;
        let marked = Source::stored(built.table.clone(), built.marks().cloned());
        if join.only_marks() {
            self.push(stream, probe, &Pipeline::default().after(Step::Probe(join), Some(built)), &mut MarkSink)?;
            return above.push_all(stream, Origin::Marked(join), &marked, sink);
        }
        let above = above.sharing_sink();
        self.push(stream, probe, &above.after(Step::Probe(join), Some(built)), sink)?;
        above.push_all(stream, Origin::Marked(join), &marked, sink)
    }

    fn build_side(&mut self, stream: &Stream, rows: Rows, join: &Join) -> GpuResult<BuildSide> {
        let (mut table_sink, mut below) = (TableSink::new(ExtraColumns::JoinKeys(join)), Pipeline::default());
        below.shares_sink = self.setting.gpus.len() > 1;
        self.push(stream, rows, &below, &mut table_sink)?;
        let mut built = table_sink.build_side(stream, join, matches!(rows, Rows::Of(node) if node.is_reduced()))?;
        if below.shares_sink {
            built.table.compact_text(stream)?;
        }
        match join.keeps_order || leaves_room(stream, built.buffers().map(|buffer| buffer.bytes()).sum())? {
            true => Ok(built),
            false => Err(GpuError::OutOfMemory),
        }
    }

    fn join_in_parts(
        &mut self,
        stream: &Stream,
        sides: [Rows; 2],
        join: &Join,
        above: &Pipeline,
        sink: &mut impl Sink,
    ) -> GpuResult {
        let levelled;
        let mut sides = sides;
        if let [Rows::Offloaded(build), Rows::Offloaded(probe)] = sides {
            // Both sides have to be divided by the same hash.
            levelled = probe.clone().at_level(build.level);
            if build.level >= LAST_LEVEL {
                return self.join_in_blocks(stream, [build, &levelled], join, &above.sharing_sink(), sink);
            }
            sides[1] = Rows::Offloaded(&levelled);
        }
        let (build_keys, probe_keys): (Vec<_>, Vec<_>) = join.keys.iter().cloned().unzip();
        let builds = self.divide_by_hash(stream, sides[0], &join.build, &build_keys)?;
        let probes = self.divide_by_hash(stream, sides[1], &join.probe, &probe_keys)?;
        let parts = self.joined_to_fit(stream, builds.into_iter().zip(probes).map(Into::into).collect());
        self.each_part(stream, parts, above, sink, &|this, stream, [build, probe], above, sink| {
            this.join(stream, [Rows::Offloaded(build), Rows::Offloaded(probe)], join, above, sink)
        })
    }

    /// Each block of the build side meets all the rows that probe. That cannot tell whether one of those has a match in
    /// any block, so a join that asks is turned round.
    fn join_in_blocks(
        &mut self,
        stream: &Stream,
        [build, probe]: [&Offloaded; 2],
        join: &Join,
        above: &Pipeline,
        sink: &mut impl Sink,
    ) -> GpuResult {
        let (built, probing) = (join.build.len(), join.probe.len());
        let (straight, turned) = ([build, probe].map(Rows::Offloaded), [probe, build].map(Rows::Offloaded));
        match join.kind {
            _ if join.only_tests() => self.join(stream, turned, &join.swapped(), above, sink),
            JoinType::Right => {
                let columns: Vec<_> = (probing..probing + built).chain(0..probing).map(column).collect();
                self.join(stream, turned, &join.swapped(), &above.after(Step::Project(&columns), None), sink)
            }
            JoinType::Full => {
                self.join(stream, straight, &Join { kind: JoinType::Left, ..join.clone() }, above, sink)?;
                let nulls = join.build.iter().map(|kind| ScalarValue::try_new_null(&kind.data_type()).map(lit));
                let columns = nulls.chain((0..probing).map(|position| Ok(column(position))));
                let columns = columns.collect::<Result<Vec<Expr>, _>>().map_err(GpuError::Input)?;
                let unmatched = Join { kind: JoinType::LeftAnti, ..join.swapped() };
                self.join(stream, turned, &unmatched, &above.after(Step::Project(&columns), None), sink)
            }
            _ if build.rows() <= 1 => Err(GpuError::OutOfMemory),
            _ => {
                let size = rows_that_fit(stream, build).min(build.rows().div_ceil(2));
                (0..build.rows()).step_by(size).try_for_each(|first| {
                    let block = build.slice(first..first + size);
                    self.join(stream, [Rows::Offloaded(&block), Rows::Offloaded(probe)], join, above, sink)
                })
            }
        }
    }
}
