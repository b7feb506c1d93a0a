//! Keeps the values of all groups in columns, in the order in which they arrive, and gathers each group's at the end.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, LargeStringBuilder, ListArray, UInt64Array, new_empty_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, cast, concat, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{ScalarValue, exec_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::expressions::Literal;

use crate::batches::{Views, column_bytes, compact};

/// With DISTINCT, repeats are dropped whenever the values have doubled and are at least this many.
const LEAST_TO_THIN: usize = 64 * 1024;

/// As an [`Accumulator`], it has one group.
#[derive(Clone, Debug)]
pub(super) struct Lists {
    /// The type of the values, and then of each sort key.
    types: Vec<DataType>,
    order: Vec<SortOptions>,
    is_distinct: bool,
    skips_nulls: bool,
    /// Set if the result is a text.
    separator: Option<String>,
    /// Each has a column for each of `types`.
    chunks: Vec<Vec<ArrayRef>>,
    /// The group of each row of the chunks.
    groups: Vec<u32>,
    group_count: usize,
    chunk_bytes: usize,
    thinned_rows: usize,
}

/// The rows of some groups, one group after the other.
struct Gathered {
    columns: Vec<ArrayRef>,
    lengths: Vec<usize>,
}

fn rows_of(columns: &[ArrayRef], order: &[SortOptions]) -> Result<Rows> {
    let field =
        |(column, order): (&ArrayRef, &SortOptions)| SortField::new_with_options(column.data_type().clone(), *order);
    Ok(RowConverter::new(columns.iter().zip(order).map(field).collect())?.convert_columns(columns)?)
}

impl Gathered {
    /// A group with no value is NULL.
    fn lists(&self, column: usize) -> Result<ArrayRef> {
        let items = Arc::clone(&self.columns[column]);
        let mut offsets = vec![0];
        for &length in &self.lengths {
            let end = i32::try_from(offsets[offsets.len() - 1] as usize + length);
            offsets.push(end.map_err(|_| exec_datafusion_err!("the lists of an aggregation have over 2^31 items"))?);
        }
        let nulls = NullBuffer::from_iter(self.lengths.iter().map(|length| *length > 0));
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let nulls = (nulls.null_count() > 0).then_some(nulls);
        Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::new(offsets.into()), items, nulls)?))
    }

    fn texts(&self, separator: &str) -> Result<ArrayRef> {
        let items = cast(&self.columns[0], &DataType::Utf8View)?;
        let (mut items, mut texts) = (items.as_string_view().iter().flatten(), LargeStringBuilder::new());
        for &length in &self.lengths {
            for (position, item) in items.by_ref().take(length).enumerate() {
                texts.write_str(if position > 0 { separator } else { "" })?;
                texts.write_str(item)?;
            }
            texts.append_option((length > 0).then_some(""));
        }
        Ok(Arc::new(texts.finish()))
    }
}

impl Lists {
    pub fn new(args: &AccumulatorArgs, joins: bool, group_count: usize) -> Result<Self> {
        let separator = match args.exprs.get(1).filter(|_| joins).map(|given| given.downcast_ref::<Literal>()) {
            Some(Some(given)) => Some(given.value().try_as_str().flatten().unwrap_or_default().to_string()),
            Some(None) => return not_impl_err!("a separator of string_agg that is not a constant"),
            None => None,
        };
        let keys = args.order_bys.iter().map(|key| key.expr.data_type(args.schema));
        Ok(Self {
            types: [Ok(args.expr_fields[0].data_type().clone())].into_iter().chain(keys).collect::<Result<_>>()?,
            order: args.order_bys.iter().map(|key| key.options).collect(),
            is_distinct: args.is_distinct,
            skips_nulls: joins || args.ignore_nulls,
            separator,
            chunks: Vec::new(),
            groups: Vec::new(),
            group_count,
            chunk_bytes: 0,
            thinned_rows: 0,
        })
    }

    /// Copies `rows` of `columns`, so that no larger array is kept alive.
    fn add(&mut self, columns: &[ArrayRef], rows: Vec<u64>) -> Result<()> {
        let chunk: Vec<_> = take_arrays(columns, &UInt64Array::from(rows), None)?.into_iter().map(compact).collect();
        self.chunk_bytes +=
            chunk.iter().map(|column| size_of::<ListArray>() + column_bytes(column, Views::Held)).sum::<usize>();
        self.chunks.push(chunk);
        Ok(())
    }

    fn thin_if_due(&mut self) -> Result<()> {
        if self.is_distinct && self.groups.len() >= LEAST_TO_THIN.max(2 * self.thinned_rows) {
            let group_count = self.group_count;
            let Gathered { columns, lengths } = self.gather(EmitTo::All, true)?;
            self.groups.extend(lengths.iter().zip(0..).flat_map(|(&length, group)| std::iter::repeat_n(group, length)));
            self.add(&columns, (0..self.groups.len() as u64).collect())?;
            (self.group_count, self.thinned_rows) = (group_count, self.groups.len());
        }
        Ok(())
    }

    /// Removes the groups that `emit` names. Rows that tie keep the order in which they arrived.
    fn gather(&mut self, emit: EmitTo, sorts: bool) -> Result<Gathered> {
        let count = if let EmitTo::First(count) = emit { count } else { self.group_count };
        let (chunks, groups) = (std::mem::take(&mut self.chunks), std::mem::take(&mut self.groups));
        let whole = |(column, data_type): (usize, &DataType)| match chunks.is_empty() {
            true => Ok(new_empty_array(data_type)),
            false => concat(&chunks.iter().map(|chunk| chunk[column].as_ref()).collect::<Vec<_>>()),
        };
        let columns = self.types.iter().enumerate().map(whole).collect::<Result<Vec<_>, _>>()?;
        drop(chunks);
        (self.group_count, self.chunk_bytes, self.thinned_rows) = (self.group_count - count, 0, 0);

        let (mut lengths, mut later) = (vec![0; count], Vec::new());
        for (row, &group) in (0..).zip(&groups) {
            match lengths.get_mut(group as usize) {
                Some(length) => *length += 1,
                None => {
                    later.push(row);
                    self.groups.push(group - count as u32);
                }
            }
        }
        let starts = lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)));
        let (mut next, mut rows): (Vec<_>, _) = (starts.collect(), vec![0; groups.len() - later.len()]);
        for (row, &group) in (0..).zip(&groups) {
            if let Some(next) = next.get_mut(group as usize) {
                rows[std::mem::replace(next, *next + 1)] = row;
            }
        }
        if !later.is_empty() {
            self.add(&columns, later)?;
        }

        if !self.order.is_empty() && (sorts || self.is_distinct) {
            let keys = rows_of(&columns[1..], &self.order)?;
            for (end, length) in next.iter().zip(&lengths) {
                rows[end - length..*end].sort_by_key(|&row| keys.row(row as usize));
            }
        }
        if self.is_distinct {
            let (values, mut seen) = (rows_of(&columns[..1], &[SortOptions::default()])?, HashSet::new());
            rows.retain(|&row| {
                let group = groups[row as usize];
                let is_new = seen.insert((group, values.row(row as usize)));
                lengths[group as usize] -= usize::from(!is_new);
                is_new
            });
        }
        let rows = UInt64Array::from(rows);
        let columns = columns.into_iter().map(|column| take(&column, &rows, None)).collect::<Result<_, _>>()?;
        Ok(Gathered { columns, lengths })
    }
}

impl GroupsAccumulator for Lists {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.group_count = group_count;
        let nulls = values[0].logical_nulls().filter(|_| self.skips_nulls);
        let is_kept = |&row: &usize| {
            filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
                && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
        };
        let rows: Vec<_> = (0..groups.len()).filter(is_kept).map(|row| row as u64).collect();
        self.groups.extend(rows.iter().map(|&row| groups[row as usize] as u32));
        self.add(&[&values[..1], &values[values.len() - self.order.len()..]].concat(), rows)?;
        self.thin_if_due()
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.group_count = group_count;
        let mut columns = Vec::new();
        for (column, lists) in states.iter().map(|lists| lists.as_list::<i32>()).enumerate() {
            let mut items = Vec::new();
            for (row, ends) in lists.value_offsets().windows(2).enumerate().filter(|(row, _)| lists.is_valid(*row)) {
                items.extend(ends[0] as u64..ends[1] as u64);
                if column == 0 {
                    self.groups.extend((ends[0]..ends[1]).map(|_| groups[row] as u32));
                }
            }
            columns.push(take(lists.values(), &UInt64Array::from(items), None)?);
        }
        self.add(&columns, (0..columns[0].len() as u64).collect())?;
        self.thin_if_due()
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let gathered = self.gather(emit, true)?;
        self.separator.as_ref().map_or_else(|| gathered.lists(0), |separator| gathered.texts(separator))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let gathered = self.gather(emit, false)?;
        (0..self.types.len()).map(|column| gathered.lists(column)).collect()
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (types, order, rows) = (self.types.clone(), self.order.clone(), values[0].len());
        let mut each = Self { types, order, separator: None, chunks: Vec::new(), groups: Vec::new(), ..*self };
        GroupsAccumulator::update_batch(&mut each, values, &Vec::from_iter(0..rows), filter, rows)?;
        GroupsAccumulator::state(&mut each, EmitTo::All)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.chunk_bytes + self.groups.capacity() * size_of::<u32>()
    }
}

impl Accumulator for Lists {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::update_batch(self, values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    /// A window goes on adding values afterwards.
    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&GroupsAccumulator::evaluate(&mut self.clone(), EmitTo::All)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let lists = GroupsAccumulator::state(&mut self.clone(), EmitTo::All)?;
        lists.iter().map(|list| ScalarValue::try_from_array(list, 0)).collect()
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
