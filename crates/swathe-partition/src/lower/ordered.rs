//! Lowers ordered operations. Each chunk of rows is given its neighbouring rows, and the running values from the chunks
//! before it, so that all chunks can be computed in parallel.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_err;
use datafusion::error::Result;

use super::Lowering;
use super::materialised::{Materialised, Segment};
use crate::Ordered;
use crate::batches::{concat_arrays, unnamed_batch};
use crate::ordered::OrderedCall;
use crate::partition_set::PartitionSet;
use crate::reach::Reach;
use crate::run::chunks::{ChunkWork, Chunked};
use crate::run::{PartitionOp, Pass, TimeBounds};
use crate::wire::IpcBatch;

/// The sort order of the column of a [`Reach::Span`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SortOrder {
    /// The user says that it ascends, which is still to be checked.
    Unchecked,
    Ascending,
    Descending,
}

impl Materialised {
    /// One partition for each segment, with only these `columns`, for a pass to summarise.
    fn by_segment(&self, segments: &[Segment], columns: &[usize]) -> Result<PartitionSet> {
        let schema = Arc::new(self.parts.schema().project(columns)?);
        Ok(self.partitions_of(segments.iter().map(|segment| segment.rows.clone())).select(columns, &schema))
    }
}

impl Lowering<'_> {
    pub(super) async fn ordered(
        &self,
        parts: PartitionSet,
        wanted: &[(Ordered, Vec<usize>)],
        schema: &SchemaRef,
    ) -> Result<PartitionSet> {
        let materialised = self.materialised_in_order(parts).await?;
        let (segments, input) = (materialised.segments(), Arc::clone(materialised.parts.schema()));
        let running = wanted.iter().filter_map(|(operation, arguments)| Some((operation.running()?, arguments[0])));
        let (running, columns): (Vec<_>, Vec<_>) = running.unzip();
        let mut totals: Vec<Option<IpcBatch>> = Vec::new();
        if !running.is_empty() {
            totals = self
                .pass(
                    &materialised.by_segment(&segments, &columns)?,
                    Pass::Totals(running.into_iter().zip(0..).collect()),
                )
                .await?;
        }

        let (mut calls, mut next_total) = (Vec::new(), 0);
        for (operation, arguments) in wanted {
            let column = arguments.first().copied().unwrap_or_default();
            calls.push(match (operation, operation.running()) {
                (_, Some(running)) => {
                    let none = new_empty_array(&operation.result(input.field(column).data_type())?);
                    let own = totals.iter().flatten().map(|totals| Arc::clone(totals.column(next_total)));
                    let own = concat_arrays(&own.chain([none]).collect::<Vec<_>>())?;
                    next_total += 1;
                    OrderedCall::Running(
                        running,
                        column,
                        IpcBatch(unnamed_batch(vec![running.carry(&own)?], own.len())?),
                    )
                }
                (Ordered::Shift(rows), _) => OrderedCall::Shift { column, rows: *rows, subtracts: false },
                (Ordered::Diff(rows), _) => OrderedCall::Shift { column, rows: *rows, subtracts: true },
                (Ordered::Rolling(window, statistic), _) => {
                    let time = arguments
                        .get(1)
                        .map(|at| (*at, input.field(*at).name().as_str(), input.field(*at).data_type()));
                    let (reach, least) = window.reach(*statistic, time)?;
                    OrderedCall::Rolling { column, reach, statistic: *statistic, least }
                }
                _ => OrderedCall::RowIndex,
            });
        }
        let reaches: Vec<_> = calls.iter().map(OrderedCall::reach).collect();
        let names: Vec<_> = wanted.iter().map(|(operation, _)| operation.name()).collect();
        let parts =
            self.chunked(materialised, (&reaches, SortOrder::Unchecked), ChunkWork::Ordered(calls), schema).await?;
        Ok(parts.with_explain(format!("in order: {}", names.join(", "))))
    }

    /// Divides the rows into chunks, each with the neighbouring rows that `reaches` ask for, and applies `work`.
    pub(super) async fn chunked(
        &self,
        materialised: Materialised,
        (reaches, sort_order): (&[Reach], SortOrder),
        work: ChunkWork,
        schema: &SchemaRef,
    ) -> Result<PartitionSet> {
        let segments = materialised.segments();
        let mut seen: Vec<_> = segments.iter().map(|segment| segment.rows.clone()).collect();
        for (reach, position) in reaches.iter().zip(0..) {
            let each = match *reach {
                _ if reaches[..position].contains(reach) => continue,
                Reach::Rows(back, on) => {
                    let around = |rows: &Range<u64>| {
                        rows.start.saturating_sub(back)..rows.end.saturating_add(on).min(materialised.rows())
                    };
                    segments.iter().map(|segment| around(&segment.rows)).collect()
                }
                Reach::Span(column, back, on) => {
                    let times = self.pass(&materialised.by_segment(&segments, &[column])?, Pass::TimeBounds(0)).await?;
                    if sort_order == SortOrder::Unchecked {
                        check_rising(&times, materialised.parts.schema().field(column).name())?;
                    }
                    within_span(&segments, &times, (back, on), sort_order)
                }
            };
            seen.iter_mut()
                .zip(each)
                .for_each(|(all, own): (_, Range<u64>)| *all = all.start.min(own.start)..all.end.max(own.end));
        }
        // In a SQL window all rows with a NULL key are peers, so a chunk must span the partition that has them.
        let has_span =
            sort_order != SortOrder::Unchecked && reaches.iter().any(|reach| matches!(reach, Reach::Span(..)));
        let partitions = materialised.chunks(&segments, &seen, has_span || matches!(work, ChunkWork::Call(..)));
        let chunked = Chunked {
            input: IpcBatch::none(materialised.parts.schema()),
            columns: materialised.columns,
            partitions,
            work,
            demand: self.host.demand(),
        };
        Ok(materialised.parts.with_op(schema, PartitionOp::Chunked(chunked.into())))
    }
}

fn check_rising(times: &[TimeBounds], name: &str) -> Result<()> {
    let bounds = times.iter().filter_map(|times| times.bounds).flat_map(|(least, most)| [least, most]);
    if times.iter().any(|times| times.has_null) {
        return exec_err!(
            "a span of time needs a time in every row, and {name} has NULL; drop or fill those rows first"
        );
    }
    if times.iter().any(|times| times.is_unsorted) || !bounds.is_sorted() {
        return exec_err!("a span of time needs rows in the order of {name}; sort by it first");
    }
    Ok(())
}

/// For each segment, the rows of all segments that have a value within reach of one of its values.
fn within_span(
    segments: &[Segment],
    times: &[TimeBounds],
    (back, on): (i64, i64),
    sort_order: SortOrder,
) -> Vec<Range<u64>> {
    let rising = |times: &TimeBounds| {
        let (least, most) = times.bounds.map(|(least, most)| (i128::from(least), i128::from(most)))?;
        Some(if sort_order == SortOrder::Descending { (-most, -least) } else { (least, most) })
    };
    let known: Vec<_> =
        segments.iter().zip(times).filter_map(|(segment, times)| Some((rising(times)?, &segment.rows))).collect();
    let seen = |(segment, times): (&Segment, &TimeBounds)| {
        let Some((first, last)) = rising(times) else { return segment.rows.clone() };
        let from = known.partition_point(|((_, end), _)| *end < first - i128::from(back));
        let to = known.partition_point(|((start, _), _)| *start <= last + i128::from(on));
        known[from].1.start..known[to - 1].1.end
    };
    segments.iter().zip(times).map(seen).collect()
}
