//! A map from each value to its count.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, MapArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use swathe_core::casts::plain_type;

use super::Summary;

pub(super) const HISTOGRAM: Summary = Summary {
    name: "histogram",
    result: |kind| {
        let key = if kind.is_null() { DataType::Int64 } else { plain_type(kind).clone() };
        let parts = vec![Field::new("key", key.clone(), false), Field::new("value", DataType::Int64, true)];
        let map = DataType::Map(Arc::new(Field::new_struct("entries", parts, false)), false);
        RowConverter::supports_fields(&[SortField::new(key)]).then_some(map)
    },
    start: |map| {
        let DataType::Map(entry, _) = map else { return internal_err!("a histogram is a map") };
        let DataType::Struct(parts) = entry.data_type().clone() else { return internal_err!("a map has pairs") };
        let converter = RowConverter::new(vec![SortField::new(parts[0].data_type().clone())])?;
        Ok(Box::new(Histogram { entry: Arc::clone(entry), parts, converter, counts: HashMap::new(), key_bytes: 0 }))
    },
};

#[derive(Debug)]
struct Histogram {
    entry: FieldRef,
    parts: Fields,
    converter: RowConverter,
    /// By the values in Arrow's row format, whose bytes sort as they do.
    counts: HashMap<Box<[u8]>, i64>,
    key_bytes: usize,
}

impl Histogram {
    fn add(&mut self, values: &dyn Array, count: impl Fn(usize) -> i64) -> Result<()> {
        let values = swathe_core::floats::comparable(&cast(values, self.parts[0].data_type())?);
        let rows = self.converter.convert_columns(std::slice::from_ref(&values))?;
        for (position, row) in rows.iter().enumerate().filter(|(position, _)| values.is_valid(*position)) {
            if let Some(known) = self.counts.get_mut(row.data()) {
                *known += count(position);
            } else {
                self.key_bytes += row.data().len();
                self.counts.insert(row.data().into(), count(position));
            }
        }
        Ok(())
    }
}

impl Accumulator for Histogram {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], |_| 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let mut maps = states[0].as_map().iter().flatten();
        maps.try_for_each(|map| self.add(map.column(0), |at| map.column(1).as_primitive::<Int64Type>().value(at)))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (mut all, parser) = (Vec::from_iter(&self.counts), self.converter.parser());
        all.sort_unstable();
        let mut columns = self.converter.convert_rows(all.iter().map(|(key, _)| parser.parse(key)))?;
        columns.push(Arc::new(Int64Array::from_iter_values(all.iter().map(|(_, count)| **count))));
        let (entries, offsets) =
            (StructArray::try_new(self.parts.clone(), columns, None)?, OffsetBuffer::from_lengths([all.len()]));
        let nulls = all.is_empty().then(|| NullBuffer::new_null(1));
        Ok(ScalarValue::Map(Arc::new(MapArray::try_new(Arc::clone(&self.entry), offsets, entries, nulls, false)?)))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.key_bytes + self.counts.capacity() * size_of::<(Box<[u8]>, i64)>()
    }
}
