//! The least or greatest text of each group. DataFusion allocates for each group, and visits all groups for each batch.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, StringViewArray};
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::simd::prefetch;

const SHORT_BYTES: usize = 22;
const PREFETCH_ROWS: usize = 16;

enum Best {
    None,
    Short(u8, [u8; SHORT_BYTES]),
    Long(Box<[u8]>),
}

impl Best {
    fn text(&self) -> Option<&[u8]> {
        match self {
            Self::None => None,
            Self::Short(length, bytes) => Some(&bytes[..usize::from(*length)]),
            Self::Long(bytes) => Some(bytes),
        }
    }

    fn heap_bytes(&self) -> usize {
        if let Self::Long(bytes) = self { bytes.len() } else { 0 }
    }
}

pub(super) struct TextExtremes {
    is_greatest: bool,
    groups: Vec<Best>,
    heap_bytes: usize,
}

impl TextExtremes {
    pub fn of(function: &AggregateFunctionExpr) -> Option<Self> {
        let is_own =
            matches!(function.fun().name(), "min" | "max") && *function.field().data_type() == DataType::Utf8View;
        is_own.then(|| Self { is_greatest: function.fun().name() == "max", groups: Vec::new(), heap_bytes: 0 })
    }
}

impl GroupsAccumulator for TextExtremes {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize_with(group_count, || Best::None);
        let values = self.convert_to_state(values, filter)?;
        for (row, text) in values[0].as_string_view().iter().enumerate() {
            groups.get(row + PREFETCH_ROWS).inspect(|&&later| prefetch(&self.groups[later]));
            let (Some(text), best) = (text.map(str::as_bytes), &mut self.groups[groups[row]]) else { continue };
            if best.text().is_none_or(|best| if self.is_greatest { text > best } else { text < best }) {
                let mut short = [0; SHORT_BYTES];
                let better = match short.get_mut(..text.len()).map(|start| start.copy_from_slice(text)) {
                    Some(()) => Best::Short(text.len() as u8, short),
                    None => Best::Long(text.into()),
                };
                self.heap_bytes += better.heap_bytes();
                self.heap_bytes -= std::mem::replace(best, better).heap_bytes();
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let groups = emit.take_needed(&mut self.groups);
        self.heap_bytes -= groups.iter().map(Best::heap_bytes).sum::<usize>();
        Ok(Arc::new(StringViewArray::from_iter(groups.iter().map(|best| best.text().map(String::from_utf8_lossy)))))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        // `GroupTable` gives filters that have no NULLs.
        let Some(filter) = filter else { return Ok(values.to_vec()) };
        Ok(vec![nullif(&values[0], &BooleanArray::from(!filter.values()))?])
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Best>() + self.heap_bytes
    }
}
