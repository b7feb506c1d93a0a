//! Lays a group out as 64-bit words: a hash with the keys' validity, the keys, then the aggregates' states.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, AggregateOutputMode};

use super::expr::{Expr, column, kind_of};
use crate::support::{self, Aggregate, MAX_KEYS, Unsupported, ValueKind};

const MAX_STATE_WORDS: usize = 512;

/// How two states merge. The code is in `kernels/states.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MergeRule {
    Count,
    Sum {
        words: usize,
    },
    FloatSum,
    /// `min` or `max` by an atomic maximum of 64-bit order keys. For `min` the key is inverted, so that an empty state
    /// is zero there too.
    OrderKey {
        least: bool,
    },
    /// `min` or `max` of values that are too wide for an atomic.
    Extreme {
        text: bool,
        least: bool,
    },
    /// For variance. The input is one value, or a partial state: a count, a mean and a sum of squared distances.
    Moments,
}

impl MergeRule {
    pub fn words(self) -> usize {
        match self {
            Self::Sum { words } => words,
            Self::Extreme { .. } | Self::Moments => 4,
            _ => 1,
        }
    }

    pub fn keeps_text(self) -> bool {
        matches!(self, Self::Extreme { text: true, .. })
    }
}

/// One running aggregate. It takes each row in which no argument is NULL and the filter holds.
#[derive(Clone, Debug)]
pub(crate) struct State {
    pub rule: MergeRule,
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
    /// If set, its rows are the groups of this entry of [`Grouping::distinct`], and not the input's rows.
    pub distinct: Option<usize>,
    /// Where it starts among a group's state words.
    pub word: usize,
}

/// How a result column comes from states.
#[derive(Debug)]
pub(crate) enum ResultFormula {
    /// NULL if the state `non_null_count` is zero.
    Value {
        state: usize,
        non_null_count: Option<usize>,
    },
    /// A decimal gains `digits` places.
    Average {
        sum: usize,
        count: usize,
        digits: u8,
    },
    Moment {
        state: usize,
        part: usize,
    },
    Variance {
        state: usize,
        sample: bool,
        root: bool,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Grouping {
    pub keys: Vec<(Expr, ValueKind)>,
    /// Where this does not hold, the last key is NULL.
    pub last_key_filter: Option<Expr>,
    /// Aggregates that need the same state share it.
    pub states: Vec<State>,
    /// The columns after the keys.
    pub results: Vec<(ResultFormula, ValueKind)>,
    /// For each argument under DISTINCT, a grouping by the keys and by it.
    pub distinct: Vec<Grouping>,
}

fn never_null(expr: &Expr, schema: &Schema) -> bool {
    let known = expr.is::<Column>() || expr.is::<Literal>() || expr.is::<BinaryExpr>() || expr.is::<CastExpr>();
    known && expr.nullable(schema).is_ok_and(|null| !null) && expr.children().iter().all(|x| never_null(x, schema))
}

impl Grouping {
    /// From the input of `first` to the output of `last`: one aggregation, or its partial and its final step.
    pub fn new(first: &AggregateExec, last: &AggregateExec) -> Result<Self, Unsupported> {
        let (keys, schema) = (first.group_expr(), first.input().schema());
        if keys.has_grouping_set() {
            return Err("grouping sets have no GPU kernel".into());
        }
        if last.limit_options().is_some_and(|limit| limit.descending.is_none()) {
            return Err("an aggregation that stops at a LIMIT is quicker in small batches".into());
        }
        if keys.expr().len() >= MAX_KEYS {
            return Err(format!("there are {MAX_KEYS} keys or more"));
        }
        let keys = keys.expr().iter().map(|(key, _)| Ok((Arc::clone(key), kind_of(key, &schema)?)));
        let keys = keys.collect::<Result<Vec<_>, Unsupported>>()?;
        let mut builder = GroupingBuilder {
            next_state_column: (first.mode().input_mode() == AggregateInputMode::Partial).then_some(keys.len()),
            gives_states: last.mode().output_mode() == AggregateOutputMode::Partial,
            grouping: Self { keys, ..Self::default() },
            formulas: Vec::new(),
            schema: &schema,
        };
        for (call, filter) in first.aggr_expr().iter().zip(first.filter_expr()) {
            builder.add(call, filter.clone())?;
        }

        let GroupingBuilder { mut grouping, formulas, .. } = builder;
        let kinds = ValueKind::of_each(&last.schema())?;
        if kinds.len() != grouping.keys.len() + formulas.len() {
            return Err("an aggregate has a state that the GPU does not know".into());
        }
        grouping.results = formulas.into_iter().zip(kinds.into_iter().skip(grouping.keys.len())).collect();
        if grouping.state_words() > MAX_STATE_WORDS {
            return Err(format!("the aggregates need more than {MAX_STATE_WORDS} words for each group"));
        }
        Ok(grouping)
    }

    /// The first word of each key, and the word after the last.
    pub fn key_word(&self, position: usize) -> usize {
        1 + self.keys[..position].iter().map(|(_, kind)| kind.words()).sum::<usize>()
    }

    pub fn key_words(&self) -> usize {
        self.key_word(self.keys.len())
    }

    /// At least one, since C++ has no empty array.
    pub fn state_words(&self) -> usize {
        self.states.last().map_or(1, |state| state.word + state.rule.words())
    }
}

struct GroupingBuilder<'a> {
    grouping: Grouping,
    formulas: Vec<ResultFormula>,
    schema: &'a Schema,
    /// Set if the input is partial states: the column at which the next aggregate's start.
    next_state_column: Option<usize>,
    gives_states: bool,
}

/// The rows that one aggregate takes.
struct RowSelection {
    filter: Option<Expr>,
    distinct: Option<usize>,
}

impl GroupingBuilder<'_> {
    fn state(&mut self, rule: MergeRule, arguments: &[Expr], rows: &RowSelection) -> usize {
        let states = &mut self.grouping.states;
        let same = |state: &State| {
            (state.rule, &state.arguments[..], &state.filter, state.distinct)
                == (rule, arguments, &rows.filter, rows.distinct)
        };
        states.iter().position(same).unwrap_or_else(|| {
            let word = states.last().map_or(0, |last| last.word + last.rule.words());
            states.push(State {
                rule,
                arguments: arguments.to_vec(),
                filter: rows.filter.clone(),
                distinct: rows.distinct,
                word,
            });
            states.len() - 1
        })
    }

    /// Counts the rows in which `arguments`, which some other state computes, are not NULL.
    fn non_null_count(&mut self, arguments: &[Expr], rows: &RowSelection) -> usize {
        let nullable = |argument: &&Expr| rows.distinct.is_some() || !never_null(argument, self.schema);
        self.state(MergeRule::Count, &arguments.iter().filter(nullable).cloned().collect::<Vec<_>>(), rows)
    }

    fn add(&mut self, call: &AggregateFunctionExpr, filter: Option<Expr>) -> Result<(), Unsupported> {
        let name = call.fun().name();
        let aggregate = support::aggregate(name)?;
        let state_fields = call.state_fields().map_err(|error| error.to_string())?;
        let (mut arguments, mut rows) = (call.expressions(), RowSelection { filter, distinct: None });
        let merging = self.next_state_column.is_some();
        if let Some(next) = &mut self.next_state_column {
            (arguments, rows.filter) = ((*next..*next + state_fields.len()).map(column).collect(), None);
            *next += state_fields.len();
        }
        let distinct = call.is_distinct() && !matches!(aggregate, Aggregate::Extreme { .. });
        if distinct && (merging || self.gives_states) {
            return Err(format!("{name}(DISTINCT) across a shuffle has no GPU kernel"));
        }
        let kind = kind_of(arguments.last().ok_or("an aggregate has no argument")?, self.schema)?;
        if distinct {
            rows = RowSelection { filter: None, distinct: Some(self.distinct_values(&arguments, kind, rows.filter)?) };
            arguments = vec![column(self.grouping.keys.len())];
        }

        let value = &arguments[arguments.len() - 1..];
        let count = |builder: &mut Self| match merging {
            true => builder.state(MergeRule::Sum { words: 1 }, &arguments[..1], &rows),
            false => builder.non_null_count(&arguments, &rows),
        };
        let formulas = match aggregate {
            Aggregate::Count => {
                let plain = merging || arguments.iter().all(|argument| argument.children().is_empty());
                let state = if plain { count(self) } else { self.state(MergeRule::Count, &arguments, &rows) };
                vec![ResultFormula::Value { state, non_null_count: None }]
            }
            Aggregate::Sum => {
                let state = self.state(sum_rule(kind)?, value, &rows);
                vec![ResultFormula::Value { state, non_null_count: Some(self.non_null_count(value, &rows)) }]
            }
            Aggregate::Avg => {
                let (sum, count) = (self.state(sum_rule(kind)?, value, &rows), count(self));
                let digits = match (kind, call.field().data_type()) {
                    (ValueKind::Decimal { scale, .. }, &DataType::Decimal128(_, wanted)) => wanted as u8 - scale,
                    _ => 0,
                };
                match self.gives_states {
                    true => {
                        [count, sum].map(|state| ResultFormula::Value { state, non_null_count: Some(count) }).into()
                    }
                    false => vec![ResultFormula::Average { sum, count, digits }],
                }
            }
            Aggregate::Extreme { least }
                if kind.bytes() > 8 && !matches!(kind, ValueKind::Decimal { precision: ..=18, .. }) =>
            {
                let state = self.state(MergeRule::Extreme { text: kind == ValueKind::Text, least }, value, &rows);
                vec![ResultFormula::Value { state, non_null_count: None }]
            }
            Aggregate::Extreme { least } => {
                let state = self.state(MergeRule::OrderKey { least }, value, &rows);
                vec![ResultFormula::Value { state, non_null_count: Some(self.non_null_count(value, &rows)) }]
            }
            Aggregate::Variance { .. } if kind != ValueKind::DOUBLE => return Err(format!("{name} needs a float")),
            Aggregate::Variance { sample, root } => {
                let state = self.state(MergeRule::Moments, &arguments, &rows);
                match self.gives_states {
                    true => (0..3).map(|part| ResultFormula::Moment { state, part }).collect(),
                    false => vec![ResultFormula::Variance { state, sample, root }],
                }
            }
        };
        self.formulas.extend(formulas);
        Ok(())
    }

    fn distinct_values(
        &mut self,
        arguments: &[Expr],
        kind: ValueKind,
        filter: Option<Expr>,
    ) -> Result<usize, Unsupported> {
        let [argument] = arguments else { return Err("DISTINCT of several columns has no GPU kernel".into()) };
        let keys = [&self.grouping.keys[..], &[(Arc::clone(argument), kind)]].concat();
        let known = &mut self.grouping.distinct;
        Ok(known.iter().position(|other| other.keys == keys && other.last_key_filter == filter).unwrap_or_else(|| {
            known.push(Grouping { keys, last_key_filter: filter, ..Grouping::default() });
            known.len() - 1
        }))
    }
}

/// A sum has enough words that ten trillion rows cannot overflow it. Whether it fits its type is checked at the end.
fn sum_rule(kind: ValueKind) -> Result<MergeRule, Unsupported> {
    match kind {
        ValueKind::DOUBLE => Ok(MergeRule::FloatSum),
        ValueKind::Integer { bytes: 8, .. } | ValueKind::Decimal { precision: ..26, .. } => {
            Ok(MergeRule::Sum { words: 2 })
        }
        ValueKind::Decimal { .. } => Ok(MergeRule::Sum { words: 3 }),
        _ => Err("only numbers are summed on the GPU".into()),
    }
}
