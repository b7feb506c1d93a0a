//! Code that turns a row into a group's key and states, and passes them to an aggregation.

use std::fmt::Write;

use super::cells::Cells;
use super::frame::Frame;
use super::group_layout::{GroupKeys, GroupLayout, KeyDomain, Slot, StateInput};
use super::pipeline::GroupInput;
use super::value::{Generated, Value, all_valid, hash};
use super::writer::Writer;
use crate::abi::generated;
use crate::ir::{Expr, Grouping, MergeRule, State, column};
use crate::kernel_sources::kernel_sources;
use crate::support::{Unsupported, ValueKind};
use crate::tuning::sizes;

const MAX_CACHE_LINES: usize = 1024;
/// A reduction with no probe, and no more values and state words than this, is limited by the memory's bandwidth.
const MAX_LEAN_VALUES: usize = 40;

impl Writer {
    /// Passes the row to the accumulator. `rows` is the most that can reach it, and `dense_bytes` the most that a dense
    /// array of groups may take. Returns the source of the kernel.
    pub fn feed_groups(
        &mut self,
        (grouping, input): (&Grouping, GroupInput),
        (rows, dense_bytes): (usize, usize),
        frame: &mut Frame,
    ) -> Result<String, Unsupported> {
        let keys = self.group_keys(grouping, input)?;
        let own = |state: &State| state.distinct.map_or(GroupInput::Rows, GroupInput::Distinct) == input;
        let inputs = grouping.states.iter().map(|state| own(state).then(|| self.state_input(state)).transpose());
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let layout =
            GroupLayout::dense(grouping, &keys, &inputs, rows).filter(|dense| dense.dense_bytes() <= dense_bytes);
        let layout = layout.unwrap_or_else(|| GroupLayout::stored(grouping, keys.iter().map(|key| key.range)));
        self.put_keys(grouping, &layout, &keys);
        for ((state, input), &slot) in grouping.states.iter().zip(&inputs).zip(&layout.slots) {
            input.iter().try_for_each(|input| self.put_state(state, input, slot))?;
        }
        let cells = Cells::new(grouping, &layout, &inputs).filter(|_| self.program.fan_out == 1);
        Ok(self.take_row(grouping, layout, cells, frame))
    }

    /// Passes on a group of the same aggregation, whose keys are in scope and whose states are laid out as `from`.
    pub fn pour_group(
        &mut self,
        grouping: &Grouping,
        from: &GroupLayout,
        frame: &mut Frame,
    ) -> Result<String, Unsupported> {
        let keys = (0..grouping.keys.len()).map(|key| self.expression(&column(key))).collect::<Result<Vec<_>, _>>()?;
        let layout = GroupLayout::stored(grouping, keys.iter().map(|key| key.range));
        self.put_keys(grouping, &layout, &keys);
        for (to, from) in layout.slots.iter().zip(&from.slots) {
            for word in 0..to.words {
                let value = match word < from.words {
                    true => format!("state[{}]", from.word + word),
                    false => format!("(u64)((i64)state[{}] >> 63)", from.word),
                };
                self.line(format!("out.state[{}] = {value};", to.word + word));
            }
        }
        Ok(self.take_row(grouping, layout, None, frame))
    }

    fn take_row(
        &mut self,
        grouping: &Grouping,
        layout: GroupLayout,
        cells: Option<Cells>,
        frame: &mut Frame,
    ) -> String {
        self.line("if (!sink.take(args, out)) return;");
        let (sources, is_dense) = (kernel_sources(), matches!(layout.keys, GroupKeys::Dense(_)));
        let mut functions = merge(grouping, &layout);
        let mut defines = vec![("FEW_GROUPS", cells.as_ref().map_or(0, |cells| cells.groups))];
        let kernel = if let Some(cells) = cells {
            functions += &cells.fit(frame);
            &sources.reduce
        } else if grouping.keys.is_empty() {
            frame.sink_bytes = 8 * layout.state_words;
            &sources.reduce
        } else {
            let line_bytes = 4 + 8 * layout.state_words;
            let lines = 1 << (sizes().cache_bytes.min(frame.room()) / line_bytes).clamp(1, MAX_CACHE_LINES).ilog2();
            frame.sink_bytes = lines * line_bytes;
            defines.extend([("CACHE_LINES", lines), ("DENSE", is_dense.into())]);
            functions += &same_key(grouping, is_dense);
            &sources.aggregate
        };
        frame.is_lean = std::ptr::eq(kernel, &sources.reduce)
            && self.index_words.is_empty()
            && self.function.values + layout.state_words <= MAX_LEAN_VALUES;
        let source = self.row_type(grouping, &layout) + &generated(&defines, &functions) + kernel;
        self.program.groups = Some(layout);
        source
    }

    /// Stores the row's states at its position in a window's order. Returns the source of the kernels.
    pub fn store_leaf(&mut self, grouping: &Grouping) -> Result<String, Unsupported> {
        let layout = GroupLayout::stored(grouping, std::iter::empty());
        self.put_keys(grouping, &layout, &[]);
        for (state, &slot) in grouping.states.iter().zip(&layout.slots) {
            let input = self.state_input(state)?;
            self.put_state(state, &input, slot)?;
        }
        self.line("if (!args[ARG_IS_SIZING]) store_node(args.array<u64>(ARG_LEVEL), place.row, out.state);");
        Ok(self.row_type(grouping, &layout) + &generated(&[], &merge(grouping, &layout)) + &kernel_sources().tree)
    }

    fn row_type(&mut self, grouping: &Grouping, layout: &GroupLayout) -> String {
        self.uses(&kernel_sources().states);
        let words = [("KEY_WORDS", layout.key_words(grouping).max(1)), ("STATE_WORDS", layout.state_words)];
        generated(&words, "typedef GroupRow<KEY_WORDS, STATE_WORDS> Row;")
    }

    fn where_true(&mut self, value: Value, filter: Option<&Expr>) -> Generated {
        let Some(filter) = filter else { return Ok(value) };
        let filter = self.expression(filter)?;
        let valid = self.define(ValueKind::Boolean, format!("{} && {}", value.valid, filter.is_true()), true)?.code;
        Ok(Value { valid, ..value })
    }

    fn group_keys(&mut self, grouping: &Grouping, input: GroupInput) -> Result<Vec<Value>, Unsupported> {
        let mut keys = Vec::new();
        for (position, (key, kind)) in grouping.keys.iter().enumerate() {
            let computed = column(position);
            let key = self.expression(if input == GroupInput::Rows { key } else { &computed })?;
            if key.kind != *kind {
                return Err("a key would have another type on the GPU".into());
            }
            let last = position + 1 == grouping.keys.len();
            keys.push(self.where_true(key, grouping.last_key_filter.as_ref().filter(|_| last))?);
        }
        Ok(keys)
    }

    fn put_keys(&mut self, grouping: &Grouping, layout: &GroupLayout, keys: &[Value]) {
        self.line("Row out = {};");
        if let GroupKeys::Dense(domains) = &layout.keys {
            return self.put_dense_keys(domains, keys);
        }
        for (position, key) in keys.iter().enumerate() {
            self.line(format!("out.key[0] |= (u64){} << {position};", key.valid));
            let (words, word) = (key.kind.words(), grouping.key_word(position));
            self.line(format!("put_words<{words}>(out.key + {word}, {});", key.bits()));
        }
        if !keys.is_empty() {
            self.line(format!("out.key[0] |= mix({}, out.key[0]) << 32;", hash(keys)));
        }
    }

    /// Each key is a digit of the group's position. The last value of a digit stands for NULL, if there can be one.
    fn put_dense_keys(&mut self, domains: &[KeyDomain], keys: &[Value]) {
        self.line("u32 position = 0;");
        for (domain, key) in domains.iter().zip(keys) {
            let at = self.reserve(&[domain.range.least as u64, domain.digits() as u64]);
            let digits = format!("(u32)args[{}]", at + 1);
            let digit = key.coded.as_ref().map_or(format!("(u32){key} - (u32)args[{at}]"), |(_, code)| code.clone());
            self.line(format!("position = position * {digits} + ({} ? {digit} : {digits} - 1);", key.valid));
        }
        // The ranges rule this out. If one were wrong, the kernel would otherwise write outside its array.
        let groups = self.reserve(&[domains.iter().map(|domain| domain.digits() as u64).product()]);
        self.line(format!("if (position >= (u32)args[{groups}]) {{ fault = 1; continue; }}"));
        self.line("out.key[0] = position, out.state[0] = 1;");
    }

    fn state_input(&mut self, state: &State) -> Result<StateInput, Unsupported> {
        let values = state.arguments.iter().map(|argument| self.expression(argument)).collect::<Result<Vec<_>, _>>()?;
        let taken = self.define(ValueKind::Boolean, true, all_valid(&values))?;
        Ok(StateInput { taken: self.where_true(taken, state.filter.as_ref())?.valid, values })
    }

    fn put_state(&mut self, state: &State, input: &StateInput, slot: Slot) -> Result<(), Unsupported> {
        let (StateInput { taken, values }, to) = (input, format!("out.state + {}", slot.word));
        let word = |offset: usize, value: String| format!("({to})[{offset}] = {value};");
        let code = match (state.rule, &values[..]) {
            (MergeRule::Count, _) => word(0, "1".into()),
            (MergeRule::Sum { .. }, [value]) => format!("put_words<{}>({to}, (i128){value});", slot.words),
            (MergeRule::FloatSum, [value]) => word(0, format!("bits_of({value})")),
            (MergeRule::OrderKey { least }, [value]) => {
                // Arithmetic can leave a decimal with more digits than its type says.
                if value.kind.bytes() > 8 {
                    self.fail_if(format!("{taken} && {value} != (i64){value}"));
                }
                word(0, format!("{}{}", if least { "~" } else { "" }, value.order_key()))
            }
            (MergeRule::Extreme { .. }, [value]) => {
                word(1, "1".into()) + &format!("put_words<2>({to} + 2, (i128){value});")
            }
            // An infinity's distance from itself is NaN.
            (MergeRule::Moments, [x]) => {
                word(1, "1".into()) + &word(2, format!("bits_of({x})")) + &word(3, format!("bits_of({x} - {x})"))
            }
            (MergeRule::Moments, [count, mean, squares]) => {
                word(1, count.to_string())
                    + &word(2, format!("bits_of({mean})"))
                    + &word(3, format!("bits_of({squares})"))
            }
            _ => return Err("an aggregate of several columns has no GPU kernel".into()),
        };
        self.line(format!("if ({taken}) {{ {code} }}"));
        Ok(())
    }
}

fn same_key(grouping: &Grouping, is_dense: bool) -> String {
    let mut tests = String::from("a[0] == b[0]");
    for (position, (_, kind)) in grouping.keys.iter().enumerate().filter(|_| !is_dense) {
        let (low, high) = (grouping.key_word(position), grouping.key_word(position + 1) - 1);
        let _ = match kind {
            ValueKind::Text => write!(tests, " && same_text(wide(a[{low}], a[{high}]), wide(b[{low}], b[{high}]))"),
            _ => (low..=high).try_for_each(|word| write!(tests, " && a[{word}] == b[{word}]")),
        };
    }
    format!("INLINE bool same_key(const u64* a, const u64* b) {{ return {tests}; }}\n")
}

fn merge(grouping: &Grouping, layout: &GroupLayout) -> String {
    format!("template <class Memory> INLINE void merge(u64* to, const u64* from) {{\n{}}}\n", merging(grouping, layout))
}

/// Statements that merge the states at `from` into those at `to`, which is a `Memory`.
pub(super) fn merging(grouping: &Grouping, layout: &GroupLayout) -> String {
    let mut code = String::new();
    for (_, rule, Slot { word, words }) in layout.distinct_slots(grouping) {
        let (whole, one) = (format!("(to + {word}, from + {word})"), format!("(to + {word}, from[{word}])"));
        let _ = match rule {
            MergeRule::Count | MergeRule::Sum { .. } => writeln!(code, "  Memory::template add<{words}>{whole};"),
            MergeRule::FloatSum => writeln!(code, "  Memory::add_float{one};"),
            MergeRule::OrderKey { .. } => writeln!(code, "  Memory::keep_larger{one};"),
            MergeRule::Extreme { text, least } => {
                writeln!(code, "  Memory::template combine<Extreme<{text}, {least}>>{whole};")
            }
            MergeRule::Moments => writeln!(code, "  Memory::template combine<Moments>{whole};"),
        };
    }
    code
}
