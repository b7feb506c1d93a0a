//! Compiles an island's modules side by side, ahead of their use.
//!
//! A module's source depends on what earlier pipelines found, so it cannot be known in advance. A *rehearsal* guesses: it
//! runs the island on a stream that launches nothing. Where it guessed wrongly, the run compiles that module itself.

use datafusion::common::ColumnStatistics;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use parking_lot::Mutex;
use swathe_core::Plan;

use crate::cuda::{Column, Encoding, Gpu, Meter, Stream};
use crate::data::{Residency, Source, Table, literal_bits, literal_range};
use crate::error::GpuResult;
use crate::ir::ValueRange;
use crate::support::ValueKind;

/// For an input with no statistics.
const GUESSED_ROWS: usize = 1 << 20;

/// Runs `work` while other threads compile `sources`.
pub(super) fn while_compiling<T>(gpu: &Gpu, meter: &Meter, mut sources: Vec<String>, work: impl FnOnce() -> T) -> T {
    sources.reverse();
    let compilers = sources.len().min(std::thread::available_parallelism().map_or(1, usize::from));
    let waiting = Mutex::new(sources);
    let next = || waiting.lock().pop();
    std::thread::scope(|threads| {
        for _ in 0..compilers {
            let compile = || std::iter::from_fn(next).for_each(|source| gpu.compile(&source, meter));
            let _ = std::thread::Builder::new().stack_size(swathe_core::STACK_BYTES).spawn_scoped(threads, compile);
        }
        let outcome = work();
        waiting.lock().clear();
        outcome
    })
}

/// Stands for all chunks of `input`, with the ranges that its statistics give.
pub(super) fn guessed_source(stream: &Stream, input: &Plan, columns: &[usize]) -> GpuResult<Source> {
    let statistics = StatisticsContext::new().compute(input.as_ref(), &StatisticsArgs::new()).ok();
    let rows = statistics.as_ref().and_then(|statistics| statistics.num_rows.get_value().copied());
    let mut table = Table { rows: rows.unwrap_or(GUESSED_ROWS).max(1), ..Table::default() };
    for &position in columns {
        let Ok(kind) = ValueKind::of(input.schema().field(position).data_type()) else { continue };
        let known = statistics.as_ref().and_then(|statistics| range(statistics.column_statistics.get(position)?, kind));
        let column = Column::new(stream.allocate(0)?, kind.bytes(), Encoding::Distances { base: 0 });
        let range = known.unwrap_or(ValueRange::new(0, table.rows as i128));
        table.columns.insert(position, Column { range: Some(range), ..column });
    }
    Ok(Source::new(vec![table], Residency::Chunk))
}

fn range(statistics: &ColumnStatistics, kind: ValueKind) -> Option<ValueRange> {
    let [least, most] = [&statistics.min_value, &statistics.max_value].map(|bound| {
        let bound = bound.get_value().filter(|bound| ValueKind::of(&bound.data_type()) == Ok(kind))?;
        Some(literal_range(literal_bits(bound, kind, &mut Vec::new()).ok()?, kind))
    });
    ValueRange::union(least, most)
}
