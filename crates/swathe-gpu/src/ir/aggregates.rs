//! Chooses the states that each aggregate needs, and the formula that gives its result from them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};

use super::expr::{Expr, column, kind_of};
use super::grouping::{Grouping, MergeRule, ResultFormula, State};
use crate::support::{self, Aggregate, Unsupported, ValueKind};

const MAX_STATE_WORDS: usize = 512;

fn never_null(expr: &Expr, schema: &Schema) -> bool {
    let known = expr.is::<Column>() || expr.is::<Literal>() || expr.is::<BinaryExpr>() || expr.is::<CastExpr>();
    known && expr.nullable(schema).is_ok_and(|null| !null) && expr.children().iter().all(|x| never_null(x, schema))
}

pub(crate) struct GroupingBuilder<'a> {
    pub grouping: Grouping,
    pub formulas: Vec<ResultFormula>,
    schema: &'a Schema,
    /// Set if the input is partial states: the column at which the next aggregate's start.
    pub next_state_column: Option<usize>,
    pub gives_states: bool,
}

/// The rows that one aggregate takes.
#[derive(Default)]
struct RowSelection {
    filter: Option<Expr>,
    distinct: Option<usize>,
}

impl<'a> GroupingBuilder<'a> {
    pub fn new(keys: Vec<(Expr, ValueKind)>, schema: &'a Schema) -> Self {
        let grouping = Grouping { keys, input: ValueKind::of_each(schema).ok(), ..Grouping::default() };
        Self { grouping, formulas: Vec::new(), schema, next_state_column: None, gives_states: false }
    }

    /// `kinds` has one for each formula.
    pub fn finish(self, kinds: &[ValueKind]) -> Result<Grouping, Unsupported> {
        if kinds.len() != self.formulas.len() {
            return Err("an aggregate has a state that the GPU does not know".into());
        }
        if self.grouping.state_words() > MAX_STATE_WORDS {
            return Err(format!("the aggregates need more than {MAX_STATE_WORDS} words for each group"));
        }
        Ok(Grouping { results: self.formulas.into_iter().zip(kinds.iter().copied()).collect(), ..self.grouping })
    }

    /// The state that counts the rows in which `value` is not NULL.
    pub fn count_of(&mut self, value: &Expr) -> usize {
        self.non_null_count(std::slice::from_ref(value), &RowSelection::default())
    }

    /// Adds a result that the column at `position` has in every row of the group.
    pub fn add_repeated(&mut self, position: usize) -> Result<(), Unsupported> {
        let value = [column(position)];
        let formula = self.extreme(&value, kind_of(&value[0], self.schema)?, true, &RowSelection::default());
        self.formulas.push(formula);
        Ok(())
    }

    fn extreme(&mut self, value: &[Expr], kind: ValueKind, least: bool, rows: &RowSelection) -> ResultFormula {
        if kind.bytes() > 8 && !matches!(kind, ValueKind::Decimal { precision: ..=18, .. }) {
            let state = self.state(MergeRule::Extreme { text: kind == ValueKind::Text, least }, value, rows);
            return ResultFormula::Value { state, non_null_count: None };
        }
        let state = self.state(MergeRule::OrderKey { least }, value, rows);
        ResultFormula::Value { state, non_null_count: Some(self.non_null_count(value, rows)) }
    }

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

    pub fn add(&mut self, call: &AggregateFunctionExpr, filter: Option<Expr>) -> Result<(), Unsupported> {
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
            Aggregate::Extreme { least } => vec![self.extreme(value, kind, least, &rows)],
            Aggregate::Quantile => return Err(format!("{name} has a GPU kernel only for whole groups")),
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
