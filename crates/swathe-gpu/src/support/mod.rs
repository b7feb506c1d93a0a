//! What runs on the GPU, as data. The planner, EXPLAIN and `docs/gpu.md` all read these tables.

mod value_kind;

use std::fmt::Write;

use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::union::InterleaveExec;
use swathe_core::buckets::PARTITION_OF;
use swathe_core::{OperatorKind, Plan, floats};

pub(crate) use value_kind::{SHORT_TEXT_BYTES, ValueKind};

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

const RECURSIVE_QUERY: Support = Cpu("a recursive query has no GPU kernel");
const OTHER: Support = Cpu("this operator has no GPU kernel");

pub(crate) fn operator(plan: &Plan) -> Support {
    use OperatorKind as Kind;
    match Kind::of(plan) {
        Kind::Filter | Kind::Projection | Kind::PartialAggregate | Kind::Aggregate | Kind::Sort | Kind::TopK => Gpu,
        Kind::HashJoin | Kind::NestedLoopJoin | Kind::Window | Kind::StreamingWindow => Gpu,
        Kind::Repartition | Kind::Coalesce | Kind::SortedMerge | Kind::Union => MovesRows,
        Kind::LocalLimit | Kind::GlobalLimit | Kind::PassThrough | Kind::StageInput | Kind::ElidedShuffle => MovesRows,
        Kind::Scan | Kind::CachedScan | Kind::PartitionScan | Kind::Materialise | Kind::Write | Kind::Insert => Host,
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
    ("Filters, projections, aggregations, grouping sets, windows, sorts and top-k", Gpu),
    ("Hash joins, nested-loop joins and cross joins", Gpu),
    ("Repartitions, merges of partitions, unions and limits", MovesRows),
    ("Reading files, writes, shuffle reads and partition-level steps", Host),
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
    Quantile,
}

const AGGREGATES: &[(&[&str], Aggregate, &str)] = &[
    (&["count"], Aggregate::Count, "any type below"),
    (&["sum"], Aggregate::Sum, "numbers"),
    (&["avg"], Aggregate::Avg, "numbers"),
    (&["min", floats::MIN], Aggregate::Extreme { least: true }, "any type below"),
    (&["max", floats::MAX], Aggregate::Extreme { least: false }, "any type below"),
    (&["bool_and"], Aggregate::Extreme { least: true }, "booleans"),
    (&["bool_or"], Aggregate::Extreme { least: false }, "booleans"),
    (&["median"], Aggregate::Quantile, "numbers"),
    (&["percentile_cont"], Aggregate::Quantile, "numbers"),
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
    /// Gives text that is no part of an argument.
    NewText,
    Hash,
    Extreme,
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
    (&["btrim", "ltrim", "rtrim", "left", "right", "split_part", "strpos"], Function::Text, "text; `trim` is `btrim`"),
    (&["concat", "concat_ws", "upper", "lower", "replace"], Function::NewText, "text"),
    (&["hash_bucket", "hash_cross", "hash_draw", "float_bits", PARTITION_OF], Function::Hash, "any type below"),
    (&["greatest", "least"], Function::Extreme, "any type below"),
    (&["nullif"], Function::NullIf, "any type below"),
    (&["date_part"], Function::DatePart, "dates, timestamps; this is `extract`, of any part but nanoseconds"),
    (&["date_trunc"], Function::DateTrunc, "dates, timestamps"),
];

pub(crate) fn function(name: &str) -> Result<Function, Unsupported> {
    let row = FUNCTIONS.iter().find(|(names, ..)| names.contains(&name));
    row.map(|(_, function, _)| *function).ok_or_else(|| format!("the function {name} has no GPU kernel"))
}

const TYPES: &[(&str, &str)] = &[
    ("booleans", "`AND`, `OR`, `NOT`; casts to and from integers and floats"),
    (
        "integers, floats, decimals of up to 38 digits",
        "`+`, `-`, `*`, `/`, `%`, negation; `CAST` and `TRY_CAST` among them",
    ),
    (
        "dates, timestamps in UTC or no zone",
        "adding or subtracting a literal interval; subtracting one from another; casts among them; `AT TIME ZONE`, from 1900 to 2100",
    ),
    ("timestamps in other zones, times, durations", "nothing more"),
    (
        "text: plain, view or dictionary",
        "`LIKE`, `ILIKE`, `\\|\\|`; casts to any type above but times and durations; casts from booleans, integers, decimals and dates",
    ),
];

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
        let names: Vec<_> = names
            .iter()
            .filter(|name| ![floats::KEY, PARTITION_OF].contains(name))
            .map(|name| format!("`{name}`"))
            .collect();
        let _ = writeln!(text, "| {} | {types} |", names.join(", "));
    }
    text += "\n| Types | Besides comparisons, `IS NULL`, `IN`, `CASE` and `coalesce` |\n|---|---|\n";
    for (types, operations) in TYPES {
        let _ = writeln!(text, "| {types} | {operations} |");
    }
    text
}
