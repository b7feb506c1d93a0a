//! Lays a group out as 64-bit words: a mask of the keys that are not NULL, the keys, then the aggregates' states.
//! The host turns those into the columns of DataFusion's partial aggregation.

use datafusion::arrow::datatypes::DataType;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::writer::{Value, Writer};
use super::{BLOCK_THREADS, Fault};
use crate::support::{self, Aggregate, Kind, Unsupported};

/// A block's cache of states, within the 48 KiB of shared memory that every device gives a block.
const CACHE_BYTES: usize = 24 << 10;
/// The mask has a bit for each.
const MOST_KEYS: usize = 64;
const MOST_STATE_WORDS: usize = 512;

/// How a column's value stands in a group's words.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stored {
    /// As its own little-endian bytes.
    Bytes,
    /// As a rank that is largest for the value to keep, so that an empty state is zero for `min` too.
    Rank { kind: Kind, inverted: bool },
}

/// One result column.
#[derive(Debug)]
pub(crate) struct GroupColumn {
    pub word: usize,
    pub stored: Stored,
    /// The value is NULL unless this word has one of these bits set. `None` if it never is.
    pub valid: Option<(usize, u64)>,
}

#[derive(Debug)]
pub(crate) struct Grouping {
    pub key_words: usize,
    pub state_words: usize,
    pub columns: Vec<GroupColumn>,
}

/// The layout, and the source that follows `values.cu`.
pub(super) fn generate(writer: &mut Writer, aggregation: &AggregateExec) -> Result<(Grouping, String), Unsupported> {
    let keys = aggregation.group_expr();
    if keys.has_grouping_set() {
        return Err("grouping sets have no GPU kernel".into());
    }
    if aggregation.limit_options().is_some() {
        return Err("an aggregation that stops at a LIMIT is quicker in small batches".into());
    }
    if (aggregation as &dyn ExecutionPlan).output_ordering().is_some() {
        return Err("the input is sorted by its keys, and the GPU would lose that order".into());
    }
    if keys.expr().len() > MOST_KEYS {
        return Err(format!("there are more than {MOST_KEYS} keys"));
    }

    let mut layout = Layout { writer, key_words: 1, state_words: 0, columns: Vec::new(), merge: String::new() };
    layout.writer.line("out.key[0] = 0;");
    for (position, (key, _)) in keys.expr().iter().enumerate() {
        let key = layout.writer.expression(key)?;
        layout.key(position, &key);
    }
    for (aggregate, filter) in aggregation.aggr_expr().iter().zip(aggregation.filter_expr()) {
        let filter = filter.as_ref().map(|filter| layout.writer.expression(filter)).transpose()?;
        layout.aggregate(aggregate, filter)?;
    }
    if layout.state_words == 0 {
        layout.add(1, "0");
    }

    let Layout { writer, key_words, state_words, columns, merge } = layout;
    if state_words > MOST_STATE_WORDS {
        return Err(format!("the aggregates need more than {MOST_STATE_WORDS} words for each group"));
    }
    let source = format!(
        "#define KEY_WORDS {key_words}\n#define STATE_WORDS {state_words}\n#define CACHE_LINES {}\n\n{}\n\
         INLINE bool evaluate(const u64* args, u32 row, Row& out, u32& fault) {{\n{}  return true;\n}}\n\n\
         template <class Memory> INLINE void merge(u64* to, const u64* from) {{\n{merge}}}\n\n{}",
        (CACHE_BYTES / 8 / state_words).min(BLOCK_THREADS as usize),
        include_str!("../../kernels/states.cu"),
        writer.code,
        include_str!("../../kernels/aggregate.cu"),
    );
    Ok((Grouping { key_words, state_words, columns }, source))
}

struct Layout<'a, 'b> {
    writer: &'a mut Writer<'b>,
    key_words: usize,
    state_words: usize,
    columns: Vec<GroupColumn>,
    merge: String,
}

impl Layout<'_, '_> {
    fn key(&mut self, position: usize, key: &Value) {
        self.writer.require_short(key);
        let bits = match key.kind {
            Kind::Float { bytes: 4 } => format!("__float_as_uint(float_key({}))", key.or_zero()),
            Kind::Float { .. } => format!("__double_as_longlong(float_key({}))", key.or_zero()),
            _ => key.or_zero(),
        };
        let (word, words) = (self.key_words, key.kind.bytes().div_ceil(8));
        self.writer.line(format!("out.key[0] |= (u64){} << {position};", key.valid));
        self.writer.line(format!("put_words<{words}>(out.key + {word}, (i128){bits});"));
        self.columns.push(GroupColumn { word, stored: Stored::Bytes, valid: Some((0, 1 << position)) });
        self.key_words += words;
    }

    fn aggregate(&mut self, call: &AggregateFunctionExpr, filter: Option<Value>) -> Result<(), Unsupported> {
        let name = call.fun().name();
        let aggregate = support::aggregate(name)?;
        if call.is_distinct() {
            return Err(format!("{name}(DISTINCT) has no GPU kernel"));
        }
        let [argument] = &call.expressions()[..] else {
            return Err(format!("{name} of several columns has no GPU kernel"));
        };
        let mut value = self.writer.expression(argument)?;
        if let Some(filter) = filter {
            value = self.writer.define(value.kind, &value, format!("{} && {}", value.valid, filter.is_true()))?;
        }

        let count = self.add(1, &value.valid);
        let seen = Some((count, u64::MAX));
        let (word, stored) = match aggregate {
            Aggregate::Count => (count, Stored::Bytes),
            Aggregate::Min | Aggregate::Max => self.extreme(&value, aggregate == Aggregate::Min)?,
            Aggregate::Sum | Aggregate::Avg => {
                let states = call.state_fields().map_err(|error| error.to_string())?;
                let total = states.last().map_or(&DataType::Null, |state| state.data_type());
                (self.sum(&value, total)?, Stored::Bytes)
            }
        };
        if aggregate == Aggregate::Avg {
            self.columns.push(GroupColumn { word: count, stored: Stored::Bytes, valid: seen });
        }
        self.columns.push(GroupColumn { word, stored, valid: seen.filter(|_| aggregate != Aggregate::Count) });
        Ok(())
    }

    fn sum(&mut self, value: &Value, total: &DataType) -> Result<usize, Unsupported> {
        match (value.kind, total) {
            (Kind::Float { bytes: 8 }, DataType::Float64) => {
                Ok(self.single_word("add_float", &format!("__double_as_longlong({})", value.or_zero())))
            }
            (Kind::Integer { .. }, DataType::Int64 | DataType::UInt64) => Ok(self.add(1, &value.or_zero())),
            (Kind::Decimal { .. }, DataType::Decimal128(..)) => Ok(self.add(2, &value.or_zero())),
            (Kind::Decimal { .. }, DataType::Decimal256(..)) => Ok(self.add(4, &value.or_zero())),
            _ => Err(format!("a sum in {total} has no GPU kernel")),
        }
    }

    fn extreme(&mut self, value: &Value, inverted: bool) -> Result<(usize, Stored), Unsupported> {
        let rank = match value.kind {
            Kind::Text => return Err("min and max of text have no GPU kernel".into()),
            Kind::Boolean | Kind::Integer { signed: false, .. } => format!("(u64){value}"),
            Kind::Float { .. } => format!("float_rank({value})"),
            Kind::Integer { .. } | Kind::Instant { .. } => format!("signed_rank({value})"),
            // No atomic is wider than 64 bits before sm_90.
            Kind::Decimal { .. } => {
                let narrow = |bad: &str| format!("narrow<i64>({value}, {bad})");
                let word = Kind::Integer { bytes: 8, signed: true };
                format!("signed_rank({})", self.writer.define_fallible(word, Fault::WideDecimal, narrow, &value.valid)?)
            }
        };
        let rank = format!("{} ? {}{rank} : 0", value.valid, if inverted { "~" } else { "" });
        Ok((self.single_word("keep_larger", &rank), Stored::Rank { kind: value.kind, inverted }))
    }

    /// A state that adds integers of this many words. Like the next, it gives the position in the group.
    fn add(&mut self, words: usize, term: &str) -> usize {
        let word = self.state_words;
        self.state_words += words;
        self.writer.line(format!("put_words<{words}>(out.state + {word}, (i128){term});"));
        self.merge += &format!("  add_words<Memory, {words}>(to + {word}, from + {word});\n");
        self.key_words + word
    }

    fn single_word(&mut self, merge: &str, term: &str) -> usize {
        let word = self.state_words;
        self.state_words += 1;
        self.writer.line(format!("out.state[{word}] = (u64)({term});"));
        self.merge += &format!("  Memory::{merge}(to + {word}, from[{word}]);\n");
        self.key_words + word
    }
}
