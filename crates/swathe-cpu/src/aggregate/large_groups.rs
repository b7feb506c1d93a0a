//! Finishes a spilled bucket that has few groups and still does not fit, because of the values that they keep.

use datafusion::arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use datafusion::error::Result;
use futures::{StreamExt, stream};
use swathe_core::batches::items_of;
use swathe_core::buffer::Buffered;

use super::Aggregate;
use super::table::GroupTable;
use crate::batches::evaluate;
use crate::operator::{OperatorTask, yield_if_due};

impl Aggregate {
    /// Whether the groups of `pieces` fit in memory, once the functions that can sort their values are left out.
    pub(super) fn has_large_groups(&self, pieces: &[Buffered], task: &OperatorTask) -> bool {
        let states = pieces.iter().map(Buffered::rows).sum();
        (1..=task.batch_rows()).contains(&states) && self.by_sorting.iter().any(Option::is_some)
    }

    pub(super) async fn of_large_groups(&self, pieces: &[Buffered], task: &OperatorTask) -> Result<RecordBatch> {
        let (mut table, mut numbered, memory) = (GroupTable::new(self)?, Vec::new(), task.memory("an aggregation"));
        for piece in pieces {
            table.add_to(&piece.read()?, &self.states, |function| self.by_sorting[function].is_none())?;
            memory.try_resize(table.bytes())?;
            numbered.push((piece.clone(), table.latest.clone()));
            yield_if_due().await;
        }
        let mut results = Vec::new();
        for (sorting, state) in self.by_sorting.iter().zip(&self.states.arguments) {
            let values = || {
                let state = state.clone();
                let of_piece = move |(piece, groups): (Buffered, Vec<usize>)| {
                    let state = evaluate(&state, &piece.read()?)?;
                    let lists = state[0].as_list::<i32>();
                    // A NULL list may still have items.
                    let each = lists.offsets().lengths().zip(groups).enumerate();
                    let groups = each.flat_map(|(row, (length, group))| {
                        std::iter::repeat_n(lists.is_valid(row).then_some(group as u32), length)
                    });
                    Ok((UInt32Array::from_iter(groups), items_of(lists)))
                };
                stream::iter(numbered.clone()).map(of_piece).boxed()
            };
            results.push(match sorting {
                Some(sorting) => Some(sorting.evaluate(values, table.groups.len(), task).await?),
                None => None,
            });
        }
        table.take_with(false, results)
    }
}
