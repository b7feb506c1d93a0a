//! What runs on the GPU, as data. The planner, EXPLAIN and `docs/gpu.md` all read these tables.

use std::fmt::Write;

use datafusion::arrow::datatypes::DataType;
use swathe_plan::floats;

/// Why something stays on the CPU.
pub(crate) type Unsupported = String;

#[derive(Clone, Copy)]
pub(crate) enum Support {
    /// On the GPU if its expressions are.
    Gpu,
    /// Reads, writes or moves rows. That is the host's work on every device, and no fallback.
    Host,
    Cpu(&'static str),
}

use Support::{Cpu, Gpu, Host};

const OPERATORS: &[(&[&str], Support)] = &[
    (&["FilterExec", "ProjectionExec", "AggregateExec"], Gpu),
    (&["HashJoinExec", "NestedLoopJoinExec", "CrossJoinExec"], Cpu("joins have no GPU kernel")),
    (&["SortExec", "SortExec(TopK)", "PartialSortExec"], Cpu("sorting has no GPU kernel")),
    (&["WindowAggExec", "BoundedWindowAggExec"], Cpu("windows have no GPU kernel")),
    (&["DataSourceExec", "LazyMemoryExec", "StreamingTableExec", "PlaceholderRowExec", "EmptyExec", "WriteExec"], Host),
    (&["RepartitionExec", "CoalescePartitionsExec", "SortPreservingMergeExec", "ShuffleReaderExec", "InputExec"], Host),
    (&["UnionExec", "InterleaveExec", "GlobalLimitExec", "LocalLimitExec", "ScalarSubqueryExec"], Host),
    (&["CooperativeExec", "ForgetConstantsExec"], Host),
];

pub(crate) fn operator(name: &str) -> Support {
    let row = OPERATORS.iter().find(|(names, _)| names.contains(&name));
    row.map_or(Cpu("this operator has no GPU kernel"), |(_, support)| *support)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Aggregate {
    Count,
    Sum,
    Avg,
    Min,
    Max,
}

const AGGREGATES: &[(&[&str], Aggregate, &str)] = &[
    (&["count"], Aggregate::Count, "any type below"),
    (&["sum"], Aggregate::Sum, "integers, floats, decimals"),
    (&["avg"], Aggregate::Avg, "integers, floats, decimals"),
    (&["min", floats::MIN], Aggregate::Min, "any type below but text"),
    (&["max", floats::MAX], Aggregate::Max, "any type below but text"),
];

pub(crate) fn aggregate(name: &str) -> Result<Aggregate, Unsupported> {
    let row = AGGREGATES.iter().find(|(names, ..)| names.contains(&name));
    row.map(|(_, aggregate, _)| *aggregate).ok_or_else(|| format!("the aggregate {name} has no GPU kernel"))
}

/// Scalar functions: the name in a plan, and the device function in `kernels/values.cu` that takes the same
/// arguments. Each gives NULL if an argument is NULL.
const FUNCTIONS: &[(&str, &str)] = &[(floats::KEY, "float_key")];

pub(crate) fn function(name: &str) -> Result<&'static str, Unsupported> {
    let row = FUNCTIONS.iter().find(|(known, _)| *known == name);
    row.map(|(_, device)| *device).ok_or_else(|| format!("the function {name} has no GPU kernel"))
}

/// How values of a type are held on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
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
    /// A date or timestamp: a signed integer that is only compared.
    Instant {
        bytes: usize,
    },
    /// An Arrow string view, without the buffers that a long one points into.
    Text,
}

/// The longest text that a string view holds whole.
pub(crate) const SHORT_TEXT_BYTES: usize = 12;

const TYPES: &[(&str, &str)] = &[
    ("booleans", "`AND`, `OR`, `NOT`; casts to and from integers"),
    ("integers, floats, decimals of up to 38 digits", "`+`, `-`, `*`, `/`, `%`, negation; casts among them"),
    ("dates, timestamps", "no arithmetic"),
    ("text", "`=`, `<>` and `IN` only, with literals of up to 12 bytes; as a key or result, up to 12 bytes"),
];

impl Kind {
    pub fn of(data_type: &DataType) -> Result<Self, Unsupported> {
        let bytes = data_type.primitive_width().unwrap_or(0);
        Ok(match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Float32 | DataType::Float64 => Self::Float { bytes },
            DataType::Date32 | DataType::Timestamp(..) => Self::Instant { bytes },
            &DataType::Decimal128(precision, scale @ 0..) => Self::Decimal { precision, scale: scale as u8 },
            DataType::Dictionary(_, values) if values.is_string() => Self::Text,
            text if text.is_string() => Self::Text,
            integer if integer.is_integer() => Self::Integer { bytes, signed: integer.is_signed_integer() },
            other => return Err(format!("the type {other} is not supported on the GPU")),
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Boolean => 1,
            Self::Integer { bytes, .. } | Self::Float { bytes } | Self::Instant { bytes } => bytes,
            Self::Decimal { .. } | Self::Text => 16,
        }
    }

    /// The type's name in a kernel.
    pub fn cuda(self) -> String {
        match self {
            Self::Boolean => "bool".into(),
            Self::Float { bytes: 4 } => "float".into(),
            Self::Float { .. } => "double".into(),
            Self::Integer { signed: false, .. } | Self::Text => format!("u{}", 8 * self.bytes()),
            Self::Integer { .. } | Self::Instant { .. } | Self::Decimal { .. } => format!("i{}", 8 * self.bytes()),
        }
    }
}

/// The tables of support, as they stand in `docs/gpu.md`.
pub fn support_markdown() -> String {
    let mut text = String::from("| Operators | Run on |\n|---|---|\n");
    for (names, support) in OPERATORS {
        let place = match support {
            Gpu => "the GPU".to_string(),
            Host => "the host, which is no fallback".to_string(),
            Cpu(reason) => format!("the CPU: {reason}"),
        };
        let _ = writeln!(text, "| {} | {place} |", names.join(", "));
    }
    text += "\n| Aggregate | Of |\n|---|---|\n";
    for (names, _, types) in AGGREGATES {
        let _ = writeln!(text, "| `{}` | {types} |", names[0]);
    }
    text += "\n| Types | Besides comparisons, `IS NULL`, `IN`, `CASE` and `coalesce` |\n|---|---|\n";
    for (types, operations) in TYPES {
        let _ = writeln!(text, "| {types} | {operations} |");
    }
    text
}
