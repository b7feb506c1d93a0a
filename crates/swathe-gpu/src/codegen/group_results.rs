//! Code that turns an aggregation's groups into rows.

use std::sync::Arc;

use super::group_layout::{GroupKeys, GroupLayout, KeyDomain};
use super::value::{Generated, from_words, power_of_ten};
use super::writer::{Binding, Writer};
use crate::data::Table;
use crate::ir::{Grouping, MergeRule, ResultFormula};
use crate::support::{Unsupported, ValueKind};

impl Writer {
    /// Puts the keys in scope, and names the group's states `state`. Unless `is_present`, it first tests that a dense
    /// group has any row.
    pub fn read_keys(
        &mut self,
        (grouping, layout): (&Grouping, &GroupLayout),
        groups: Option<&Table>,
        is_present: bool,
    ) -> Result<(), Unsupported> {
        let at =
            self.reserve(&[groups.and_then(|groups| groups.columns.get(&0)).map_or(0, |column| column.words()[0])]);
        let key_words = layout.key_words(grouping);
        self.line(format!("const u64* group = args.array<u64>({at}) + (u64)row * {};", key_words + layout.state_words));
        self.line(format!("const u64* state = group + {key_words};"));
        match &layout.keys {
            GroupKeys::Stored(ranges) => {
                for (position, (&(_, kind), range)) in grouping.keys.iter().zip(ranges).enumerate() {
                    let word = grouping.key_word(position);
                    let value = from_words(kind, &format!("group[{word}]"), &format!("group[{}]", word + 1));
                    let key = self.define(kind, value, format!("group[0] >> {position} & 1"))?.within(*range);
                    self.function.scope.push(Binding::Computed(key));
                }
            }
            GroupKeys::Dense(domains) => {
                if !is_present {
                    self.require("state[0]");
                }
                self.line("u32 digits = row;");
                for (&(_, kind), domain) in grouping.keys.iter().zip(domains).rev() {
                    let key = self.dense_key(kind, domain)?;
                    self.function.scope.insert(0, Binding::Computed(key));
                }
            }
        }
        Ok(())
    }

    /// Takes the last digit off `digits`.
    fn dense_key(&mut self, kind: ValueKind, domain: &KeyDomain) -> Generated {
        let at = self.reserve(&[domain.range.least as u64, domain.digits() as u64]);
        let digit = self.define(ValueKind::CODE, format!("digits % (u32)args[{}]", at + 1), true)?;
        self.line(format!("digits /= (u32)args[{}];", at + 1));
        let valid = if domain.nullable { format!("{digit} + 1 < args[{}]", at + 1) } else { "true".into() };
        match &domain.dictionary {
            Some(dictionary) => self.coded_text(Arc::clone(dictionary), format!("{valid} ? {digit} : 0"), &valid),
            None => Ok(self.define(kind, format!("(i64)(args[{at}] + {digit})"), valid)?.within(Some(domain.range))),
        }
    }

    /// Puts the aggregates in scope, after the keys.
    pub fn read_results(&mut self, groups: (&Grouping, &GroupLayout)) -> Result<(), Unsupported> {
        for (formula, kind) in &groups.0.results {
            let result = self.result(groups, ("state", groups.0.keys.is_empty()), formula, *kind)?;
            self.function.scope.push(Binding::Computed(result));
        }
        Ok(())
    }

    /// From the array called `states`. Where `is_plain`, the CPU uses DataFusion's accumulator for one group.
    pub fn result(
        &mut self,
        (grouping, layout): (&Grouping, &GroupLayout),
        (states, is_plain): (&str, bool),
        formula: &ResultFormula,
        kind: ValueKind,
    ) -> Generated {
        let word = |state: usize, offset: usize| format!("{states}[{}]", layout.slots[state].word + offset);
        let sum_of = |state: usize, bad: &str| match layout.slots[state].words {
            1 => format!("(i128)(i64){}", word(state, 0)),
            2 => format!("(i128)wide({}, {})", word(state, 0), word(state, 1)),
            _ => format!("wide_sum(&{}, {bad})", word(state, 0)),
        };
        match *formula {
            ResultFormula::Value { state, non_null_count } => {
                let valid = non_null_count.map_or("true".into(), |non_null_count| word(non_null_count, 0));
                match grouping.states[state].rule {
                    MergeRule::Extreme { .. } => {
                        self.define(kind, from_words(kind, &word(state, 2), &word(state, 3)), word(state, 1))
                    }
                    MergeRule::OrderKey { least } => {
                        let order_key = format!("{}{}", if least { "~" } else { "" }, word(state, 0));
                        let value = match kind {
                            ValueKind::Boolean | ValueKind::Integer { signed: false, .. } => order_key,
                            ValueKind::Float { .. } => format!("float_from_order_key({order_key})"),
                            _ => format!("(i64)signed_order_key((i64){order_key})"),
                        };
                        self.define(kind, value, valid)
                    }
                    MergeRule::Sum { words: 2.. } => {
                        let bound = if let ValueKind::Decimal { precision, .. } = kind {
                            Some(power_of_ten(precision)?)
                        } else {
                            None
                        };
                        let fitted = |bad: &str| match bound {
                            Some(bound) => format!("below({}, {bound}, {bad})", sum_of(state, bad)),
                            None => format!("narrow<{}>({}, {bad})", kind.cuda(), sum_of(state, bad)),
                        };
                        self.define_fallible(kind, fitted, valid)
                    }
                    _ => self.define(kind, from_words(kind, &word(state, 0), &word(state, 1)), valid),
                }
            }
            ResultFormula::Average { sum, count, digits } => {
                let count = word(count, 0);
                let ValueKind::Decimal { precision, .. } = kind else {
                    return self.define(kind, format!("as_double({}) / (double){count}", word(sum, 0)), &count);
                };
                let (factor, bound) = (power_of_ten(digits)?, power_of_ten(precision)?);
                let average = |bad: &str| {
                    let sum = sum_of(sum, bad);
                    format!(
                        "below(nearest_quotient(times({sum}, {factor}, {bad}), (i128){count}, {bad}), {bound}, {bad})"
                    )
                };
                self.define_fallible(kind, average, &count)
            }
            ResultFormula::Moment { state, part } => {
                self.define(kind, from_words(kind, &word(state, 1 + part), ""), true)
            }
            ResultFormula::Variance { state, sample, root } => {
                let (count, lost) = (word(state, 1), usize::from(sample));
                // That accumulator gives zero for any one value, NaN included.
                let is_zero = format!("{is_plain} && {count} == 1");
                let variance =
                    format!("({is_zero} ? 0.0 : as_double({}) / (double)({count} - {lost}))", word(state, 3));
                self.define(kind, format!("{}{variance}", if root { "sqrt" } else { "" }), format!("{count} > {lost}"))
            }
        }
    }
}
