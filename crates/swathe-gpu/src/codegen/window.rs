//! Code for a window's functions, over `kernels/windows.cu`. A row's position in the window's order is `place.row`.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::Column;

use super::group_layout::GroupLayout;
use super::groups::merging;
use super::value::{Generated, Value};
use super::writer::{Binding, Writer};
use crate::data::{MAX_ROWS, Source, Table, WindowIndex};
use crate::ir::{Bound, Expr, Frame, ValueRange, Window, WindowFunction};
use crate::kernel_sources::kernel_sources;
use crate::support::{Unsupported, ValueKind};

const WIDE: ValueKind = ValueKind::Decimal { precision: 38, scale: 0 };

struct WindowWriter<'a> {
    writer: &'a mut Writer,
    window: &'a Window,
    table: Option<&'a Table>,
    layout: GroupLayout,
    /// Where the window's words start.
    at: usize,
    /// The names of the arrays that have the merged states of each frame.
    merged: Vec<(&'a Frame, String)>,
}

impl Writer {
    pub fn read_window(&mut self, window: &Window, source: &Source) -> Result<(), Unsupported> {
        self.uses(&kernel_sources().states);
        self.uses(&kernel_sources().windows);
        let at = self.reserve(&source.window.as_ref().map_or([0; 5], WindowIndex::words));
        self.line(format!("row = sorted_row(args, row);\n  Frame partition = partition_of(args, {at}, place.row);"));
        let (table, layout) = (source.pieces.first(), GroupLayout::stored(&window.grouping, std::iter::empty()));
        let mut own = WindowWriter { writer: self, window, table, layout, at, merged: Vec::new() };
        let mut columns = own.columns_of("row");
        for (function, kind) in &window.functions {
            let value = own.function(function, *kind)?;
            if value.kind != *kind {
                return Err("a window would have another type on the GPU".into());
            }
            columns.push(Binding::Computed(value));
        }
        self.function.scope = columns;
        Ok(())
    }
}

impl<'a> WindowWriter<'a> {
    fn columns_of(&self, row: &str) -> Vec<Binding> {
        Binding::stored((0, self.table), &self.window.sort.columns, row, None)
    }

    fn value_in(&mut self, row: &str, expr: &Expr) -> Generated {
        self.writer.function.scope = self.columns_of(row);
        self.writer.expression(expr)
    }

    fn value_at(&mut self, position: &str, expr: &Expr) -> Generated {
        let row = self.writer.define(ValueKind::CODE, format!("sorted_row(args, {position})"), true)?;
        self.value_in(&row.code, expr)
    }

    fn number(&mut self, number: i64) -> String {
        self.writer.constant(ValueKind::LONG, number as u128)
    }

    fn group_start(&self, offset: &str) -> String {
        format!("group_start(args, {}, partition, place.row, {offset})", self.at)
    }

    fn function(&mut self, function: &'a WindowFunction, kind: ValueKind) -> Generated {
        let (rows, at) = ("(partition.end - partition.first)", self.at);
        let before_peers = format!("({} - partition.first)", self.group_start("0"));
        let code = match function {
            WindowFunction::RowNumber => "place.row - partition.first + 1".into(),
            WindowFunction::Rank => format!("{before_peers} + 1"),
            WindowFunction::DenseRank => {
                format!("group_of(args, {at}, place.row) - group_of(args, {at}, partition.first) + 1")
            }
            WindowFunction::PercentRank => format!("{rows} > 1 ? (double){before_peers} / ({rows} - 1) : 0.0"),
            WindowFunction::CumeDist => format!("(double)({} - partition.first) / {rows}", self.group_start("1")),
            WindowFunction::Ntile(tiles) => {
                format!(
                    "ntile(place.row - partition.first, {rows}, {})",
                    self.writer.constant(ValueKind::WORD, (*tiles).into())
                )
            }
            WindowFunction::Nth { value, n, frame, default, counted } => {
                return self.nth(value, (*n, *counted), frame, default);
            }
            WindowFunction::Aggregate(result, frame) => return self.aggregate(*result, frame),
            WindowFunction::Quantile { value, counted, fraction } => {
                return self.quantile(value, *counted, *fraction, kind);
            }
        };
        let range = matches!(kind, ValueKind::Integer { .. }).then_some(ValueRange::new(1, MAX_ROWS as i128));
        Ok(self.writer.define(kind, code, true)?.within(range))
    }

    /// The template's argument and the first arguments of a function that reads the count in state `counted`.
    fn counts(&self, counted: usize) -> String {
        format!("<{}>(args, {}, {}", self.layout.state_words, self.at, self.layout.slots[counted].word)
    }

    fn nth(
        &mut self,
        value: &Expr,
        (n, counted): (i64, Option<usize>),
        frame: &Frame,
        default: &ScalarValue,
    ) -> Generated {
        // The CPU computes it for every row, and so fails even for one that no frame picks.
        if !value.is::<Column>() {
            self.value_in("row", value)?;
        }
        let (frame, n) = (self.frame(frame)?, self.number(n));
        let position = match counted {
            Some(counted) => format!("nth_counted_row{}, {frame}, {n})", self.counts(counted)),
            None => format!("nth_row({frame}, {n})"),
        };
        let position = self.writer.define(ValueKind::CODE, position, true)?;
        let found = self.value_at(&format!("{position} == NOWHERE ? place.row : {position}"), value)?;
        let default = self.writer.value_of(Binding::Literal(default.clone()))?;
        self.writer.choose(&format!("{position} != NOWHERE"), &found, &default)
    }

    fn aggregate(&mut self, result: usize, frame: &'a Frame) -> Generated {
        let known = self.merged.iter().find(|(known, _)| *known == frame).map(|(_, states)| states.clone());
        let (grouping, words) = (&self.window.grouping, self.layout.state_words);
        let states = known.clone().unwrap_or(format!("states{}", self.merged.len()));
        if known.is_none() {
            let (rows, merge) = (self.frame(frame)?, merging(grouping, &self.layout));
            let visit =
                format!("[&](const u64* from) {{\n  typedef Private Memory;\n  u64* to = {states};\n{merge}  }}");
            self.writer.line(format!(
                "u64 {states}[{words}] = {{}};\n  each_node<{words}>(args, {}, {rows}, {visit});",
                self.at
            ));
            self.merged.push((frame, states.clone()));
        }
        let (formula, kind) = &grouping.results[result];
        self.writer.result((grouping, &self.layout), (&states, frame.start == Bound::Unbounded), formula, *kind)
    }

    fn quantile(&mut self, value: &Expr, counted: usize, fraction: Option<f64>, kind: ValueKind) -> Generated {
        let count =
            self.writer.define(ValueKind::CODE, format!("count_in{}, partition)", self.counts(counted)), true)?;
        let (last, valid) = (format!("({count} ? {count} - 1 : 0)"), format!("{count} > 0"));
        let share = self.writer.constant(ValueKind::DOUBLE, fraction.unwrap_or(0.5).to_bits().into());
        let rank = self.writer.define(ValueKind::DOUBLE, format!("{share} * {last}"), true)?;
        let low = self.value_at(&format!("partition.first + (u32){rank}"), value)?;
        let high = self.value_at(&format!("partition.first + (u32)ceil({rank})"), value)?;
        let is_one = format!("{count} % 2");
        match (fraction, low.kind) {
            (Some(_), ValueKind::Float { .. }) if matches!(kind, ValueKind::Float { .. }) => {
                self.writer.define(kind, format!("interpolated({low}, {high}, {rank} - floor({rank}))"), valid)
            }
            (None, ValueKind::Float { .. }) => {
                self.writer.define(low.kind, format!("{is_one} ? {low} : ({low} + {high}) / 2"), valid)
            }
            (None, ValueKind::Decimal { .. }) => {
                let code = |bad: &str| format!("{is_one} ? {low} : plus({low}, {high}, {bad}) / 2");
                self.writer.define_fallible(low.kind, code, valid)
            }
            _ => Err("a quantile of this type has no GPU kernel".into()),
        }
    }

    /// Code for a `Frame`.
    fn frame(&mut self, frame: &Frame) -> Result<String, Unsupported> {
        Ok(format!("Frame{{{}, {}}}", self.bound(&frame.start, false)?, self.bound(&frame.end, true)?))
    }

    fn bound(&mut self, bound: &Bound, is_end: bool) -> Generated {
        let code = match bound {
            Bound::Unbounded => format!("partition.{}", if is_end { "end" } else { "first" }),
            Bound::Rows(offset) => {
                format!(
                    "clamped(place.row + {}, partition.first, partition.end)",
                    self.number(offset + i64::from(is_end))
                )
            }
            Bound::Groups(offset) => {
                let offset = self.number(offset + i64::from(is_end));
                self.group_start(&offset)
            }
            Bound::Range { distance, is_preceding } => return self.search(distance, *is_preceding, is_end),
        };
        self.writer.define(ValueKind::CODE, code, true)
    }

    /// The first row that is at or, if `is_end`, past the row's own key moved by `distance`. A NULL's frame is its peers.
    fn search(&mut self, distance: &ScalarValue, is_preceding: bool, is_end: bool) -> Generated {
        let order = &self.window.sort.keys[self.window.partition_keys];
        let (key, descending) = (self.value_in("row", &order.expr)?, order.options.descending);
        let target =
            self.moved(&key, if is_preceding == descending { Operator::Plus } else { Operator::Minus }, distance)?;
        let peers = self.group_start(if is_end { "1" } else { "0" });
        let low = self.writer.define(ValueKind::CODE, format!("{} ? partition.first : {peers}", key.valid), true)?;
        let high = self.writer.define(ValueKind::CODE, format!("{} ? partition.end : {low}", key.valid), true)?;

        let loaded = self.writer.function.loaded.clone();
        self.writer.line(format!("while ({low} < {high}) {{"));
        let middle = self.writer.define(ValueKind::CODE, format!("{low} + ({high} - {low}) / 2"), true)?;
        let other = Value { kind: target.kind, ..self.value_at(&middle.code, &order.expr)? };
        let symbol = [["<", "<="], [">", ">="]][usize::from(descending)][usize::from(is_end)];
        let is_before = self.writer.compare(symbol, &other, &target)?;
        let is_before = format!("{} ? {is_before} : {}", other.valid, order.options.nulls_first);
        self.writer.line(format!("if ({is_before}) {low} = {middle} + 1; else {high} = {middle};\n  }}"));
        self.writer.function.loaded = loaded;
        Ok(low)
    }

    fn moved(&mut self, key: &Value, operator: Operator, distance: &ScalarValue) -> Generated {
        if let ScalarValue::IntervalMonthDayNano(Some(interval)) = distance {
            return self.writer.add_interval(key, operator, *interval);
        }
        let distance = self.writer.value_of(Binding::Literal(distance.clone()))?;
        match (key.kind, distance.kind) {
            (ValueKind::Float { .. }, _) => self.writer.arithmetic(operator, key, &distance),
            (ValueKind::Integer { .. }, ValueKind::Integer { .. }) => {
                self.writer.define(WIDE, format!("(i128){key} {operator} (i128){distance}"), &key.valid)
            }
            (ValueKind::Decimal { scale, .. }, ValueKind::Decimal { scale: other, .. }) if scale == other => {
                let function = if operator == Operator::Plus { "plus" } else { "minus" };
                self.writer.define_fallible(WIDE, |bad| format!("{function}({key}, {distance}, {bad})"), &key.valid)
            }
            _ => Err("a RANGE of this type has no GPU kernel".into()),
        }
    }
}
