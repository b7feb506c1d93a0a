//! What runs on the GPU, as data. The planner, EXPLAIN and `docs/gpu.md` all read these tables.

use std::fmt::Write;

use datafusion::arrow::datatypes::{DataType, Schema, TimeUnit};
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::union::InterleaveExec;
use swathe_core::{OperatorKind, Plan, floats};

/// Why something stays on the CPU.
pub(crate) type Unsupported = String;

/// The most keys of a grouping or a sort. A group's 32-bit validity mask has a bit for each.
pub(crate) const MAX_KEYS: usize = 32;

#[derive(Clone, Copy)]
pub(crate) enum Support {
    /// On the GPU if its expressions and types are.
    Gpu,
    /// Only moves rows. It vanishes inside an island, and is the host's work outside one.
    MovesRows,
    /// Reads or writes rows. That is the host's work on every device.
    Host,
    Cpu(&'static str),
}

use Support::{Cpu, Gpu, Host, MovesRows};

const WINDOW: Support = Cpu("windows have no GPU kernel");
const RECURSIVE_QUERY: Support = Cpu("a recursive query has no GPU kernel");
const OTHER: Support = Cpu("this operator has no GPU kernel");

pub(crate) fn operator(plan: &Plan) -> Support {
    use OperatorKind as Kind;
    match Kind::of(plan) {
        Kind::Filter | Kind::Projection | Kind::PartialAggregate | Kind::Aggregate | Kind::Sort | Kind::TopK => Gpu,
        Kind::HashJoin | Kind::NestedLoopJoin => Gpu,
        Kind::Repartition | Kind::Coalesce | Kind::SortedMerge | Kind::Union => MovesRows,
        Kind::LocalLimit | Kind::GlobalLimit | Kind::PassThrough | Kind::StageInput | Kind::ElidedShuffle => MovesRows,
        Kind::Scan | Kind::CachedScan | Kind::PartitionScan | Kind::Materialise | Kind::Write | Kind::Insert => Host,
        Kind::Window | Kind::StreamingWindow => WINDOW,
        Kind::RecursiveQuery => RECURSIVE_QUERY,
        _ if plan.is::<CrossJoinExec>() => Gpu,
        _ if plan.is::<InterleaveExec>() => MovesRows,
        // An operator with no input is a source of rows.
        _ if plan.is::<ScalarSubqueryExec>() || plan.children().is_empty() => Host,
        _ => OTHER,
    }
}

/// What [`operator`] decides, in words.
const OPERATORS: &[(&str, Support)] = &[
    ("Filters, projections, aggregations, sorts and top-k", Gpu),
    ("Hash joins, nested-loop joins and cross joins", Gpu),
    ("Repartitions, merges of partitions, unions and limits", MovesRows),
    ("Scans, writes, shuffle reads and partition-level steps", Host),
    ("Windows", WINDOW),
    ("Recursive queries", RECURSIVE_QUERY),
    ("Any other, such as `unnest`", OTHER),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Aggregate {
    Count,
    Sum,
    Avg,
    Extreme { least: bool },
    Variance { sample: bool, root: bool },
}

const AGGREGATES: &[(&[&str], Aggregate, &str)] = &[
    (&["count"], Aggregate::Count, "any type below"),
    (&["sum"], Aggregate::Sum, "numbers"),
    (&["avg"], Aggregate::Avg, "numbers"),
    (&["min", floats::MIN], Aggregate::Extreme { least: true }, "any type below"),
    (&["max", floats::MAX], Aggregate::Extreme { least: false }, "any type below"),
    (&["var"], Aggregate::Variance { sample: true, root: false }, "numbers"),
    (&["var_pop"], Aggregate::Variance { sample: false, root: false }, "numbers"),
    (&["stddev"], Aggregate::Variance { sample: true, root: true }, "numbers"),
    (&["stddev_pop"], Aggregate::Variance { sample: false, root: true }, "numbers"),
];

pub(crate) fn aggregate(name: &str) -> Result<Aggregate, Unsupported> {
    let row = AGGREGATES.iter().find(|(names, ..)| names.contains(&name));
    row.map(|(_, aggregate, _)| *aggregate).ok_or_else(|| format!("the aggregate {name} has no GPU kernel"))
}

/// Scalar functions, by how their code is made.
#[derive(Clone, Copy)]
pub(crate) enum Function {
    /// Takes floats, and calls the device function of the same name unless `functions.rs` says otherwise.
    Float,
    /// Takes integers, floats and decimals.
    Number,
    Text,
    NullIf,
    DatePart,
    DateTrunc,
}

const FUNCTIONS: &[(&[&str], Function, &str)] = &[
    (&["abs", "round", "floor", "ceil"], Function::Number, "numbers; `round` to a literal number of places"),
    (&["sqrt", "trunc", "signum", "isnan", "iszero", "nanvl", floats::KEY], Function::Float, "floats"),
    (&["exp", "ln", "log", "log2", "log10", "power", "cbrt"], Function::Float, "floats; the last bits may differ"),
    (&["sin", "cos", "tan", "asin", "acos", "atan", "atan2"], Function::Float, "floats; the last bits may differ"),
    (&["sinh", "cosh", "tanh", "degrees", "radians"], Function::Float, "floats; the last bits may differ"),
    (&["substr", "character_length", "octet_length", "starts_with", "ends_with", "contains"], Function::Text, "text"),
    (&["nullif"], Function::NullIf, "any type below"),
    (&["date_part"], Function::DatePart, "dates, timestamps; this is `extract`, of any part but nanoseconds"),
    (&["date_trunc"], Function::DateTrunc, "dates, timestamps"),
];

pub(crate) fn function(name: &str) -> Result<Function, Unsupported> {
    let row = FUNCTIONS.iter().find(|(names, ..)| names.contains(&name));
    row.map(|(_, function, _)| *function).ok_or_else(|| format!("the function {name} has no GPU kernel"))
}

/// How values of a type are held on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueKind {
    Boolean,
    Integer {
        bytes: usize,
        signed: bool,
    },
    Float {
        bytes: usize,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// `zoned` means a time zone other than UTC. Such values can be compared, but have no calendar functions here.
    Timestamp {
        per_second: i64,
        zoned: bool,
    },
    /// A time or a duration: a signed integer that is only compared.
    Ticks {
        bytes: usize,
    },
    Text,
}

/// The longest text that needs no heap.
pub(crate) const SHORT_TEXT_BYTES: usize = 12;

const TYPES: &[(&str, &str)] = &[
    ("booleans", "`AND`, `OR`, `NOT`; casts to and from integers"),
    (
        "integers, floats, decimals of up to 38 digits",
        "`+`, `-`, `*`, `/`, `%`, negation; `CAST` and `TRY_CAST` among them",
    ),
    (
        "dates, timestamps in UTC or no zone",
        "adding or subtracting a literal interval; date minus date; casts among them",
    ),
    ("timestamps in other zones, times, durations", "nothing more"),
    ("text: plain, view or dictionary", "`LIKE`"),
];

impl ValueKind {
    pub const WORD: Self = Self::Integer { bytes: 8, signed: false };
    /// A position in a dictionary or a dense array.
    pub const CODE: Self = Self::Integer { bytes: 4, signed: false };
    pub const LONG: Self = Self::Integer { bytes: 8, signed: true };
    pub const DOUBLE: Self = Self::Float { bytes: 8 };

    pub fn of(data_type: &DataType) -> Result<Self, Unsupported> {
        let bytes = data_type.primitive_width().unwrap_or(0);
        Ok(match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Float32 | DataType::Float64 => Self::Float { bytes },
            DataType::Date32 => Self::Date,
            DataType::Timestamp(unit, zone) => Self::Timestamp {
                per_second: match unit {
                    TimeUnit::Second => 1,
                    TimeUnit::Millisecond => 1_000,
                    TimeUnit::Microsecond => 1_000_000,
                    TimeUnit::Nanosecond => 1_000_000_000,
                },
                zoned: !matches!(zone.as_deref(), None | Some("UTC" | "+00:00")),
            },
            DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_) => Self::Ticks { bytes },
            &DataType::Decimal128(precision, scale @ 0..) => Self::Decimal { precision, scale: scale as u8 },
            DataType::Dictionary(_, values) if values.is_string() => Self::Text,
            text if text.is_string() => Self::Text,
            integer if integer.is_integer() => Self::Integer { bytes, signed: integer.is_signed_integer() },
            other => return Err(format!("the type {other} is not supported on the GPU")),
        })
    }

    pub fn of_each(schema: &Schema) -> Result<Vec<Self>, Unsupported> {
        schema.fields().iter().map(|field| Self::of(field.data_type())).collect()
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Boolean => 1,
            Self::Date => 4,
            Self::Timestamp { .. } => 8,
            Self::Integer { bytes, .. } | Self::Float { bytes } | Self::Ticks { bytes } => bytes,
            Self::Decimal { .. } | Self::Text => 16,
        }
    }

    pub fn is_text(self) -> bool {
        self == Self::Text
    }

    pub fn words(self) -> usize {
        self.bytes().div_ceil(8)
    }

    /// The type's name in a kernel.
    pub fn cuda(self) -> String {
        match self {
            Self::Boolean => "bool".into(),
            Self::Float { bytes: 4 } => "float".into(),
            Self::Float { .. } => "double".into(),
            Self::Integer { signed: false, .. } | Self::Text => format!("u{}", 8 * self.bytes()),
            _ => format!("i{}", 8 * self.bytes()),
        }
    }
}

/// The tables of support, as they stand in `docs/gpu.md`.
pub fn support_markdown() -> String {
    let mut text = String::from("| Operators | Run on |\n|---|---|\n");
    for (operators, support) in OPERATORS {
        let place = match support {
            Gpu => "the GPU".to_string(),
            MovesRows => "the GPU inside an island, and otherwise the CPU; that is not a fallback".to_string(),
            Host => "the CPU; that is not a fallback".to_string(),
            Cpu(reason) => format!("the CPU, as a fallback: {reason}"),
        };
        let _ = writeln!(text, "| {operators} | {place} |");
    }
    text += "\n| Aggregate | Of |\n|---|---|\n";
    for (names, _, types) in AGGREGATES {
        let _ = writeln!(text, "| `{}` | {types} |", names[0]);
    }
    text += "\n| Functions | Of |\n|---|---|\n";
    for (names, _, types) in FUNCTIONS {
        let names: Vec<_> = names.iter().filter(|&&name| name != floats::KEY).map(|name| format!("`{name}`")).collect();
        let _ = writeln!(text, "| {} | {types} |", names.join(", "));
    }
    text += "\n| Types | Besides comparisons, `IS NULL`, `IN`, `CASE` and `coalesce` |\n|---|---|\n";
    for (types, operations) in TYPES {
        let _ = writeln!(text, "| {types} | {operations} |");
    }
    text
}
