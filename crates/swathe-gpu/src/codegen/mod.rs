//! Turns a chain of operators into the source of one kernel. Nothing here touches a device.
//!
//! The generated part is a function of one row, in straight-line code. Literals and addresses are read from an
//! array of arguments, so no text of the query enters the source, and queries of one shape share a kernel.

mod aggregate;
mod arithmetic;
mod cast;
mod expression;
mod writer;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use swathe_plan::Plan;

pub(crate) use aggregate::{GroupColumn, Grouping, Stored};
use writer::{Binding, Writer};

use crate::support::{Kind, Unsupported};

pub(crate) const BLOCK_THREADS: u32 = 256;

/// The words of the status array that every kernel reports in.
pub(crate) const STATUS_FAULT: usize = 0;
pub(crate) const STATUS_GROUPS: usize = 1;
const STATUS_COLLECTED: usize = 2;
pub(crate) const STATUS_WORDS: usize = 3;

/// Why a kernel gave up on a batch. Each is one bit of the fault word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("a value overflowed, did not cast or was divided by zero")]
    Arithmetic = 1,
    #[error("text is longer than 12 bytes")]
    LongText = 2,
    #[error("min or max met a decimal of more than 18 digits")]
    WideDecimal = 4,
    #[error("the hash table filled up")]
    TableFull = 8,
}

impl Fault {
    /// A full table comes last, as it alone is worth another launch.
    pub fn from_word(word: u32) -> Option<Self> {
        [Self::Arithmetic, Self::LongText, Self::WideDecimal, Self::TableFull]
            .into_iter()
            .find(|&f| word & f as u32 != 0)
    }
}

/// A column on the device: its values' address is argument `at`, and its validity's is the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceColumn {
    pub kind: Kind,
    pub at: usize,
}

/// Where one result column of a projection comes from. Only computed ones cross to the device and back.
#[derive(Debug)]
pub(crate) enum Output {
    Input(usize),
    Literal(ScalarValue),
    Computed(DeviceColumn),
}

#[derive(Debug)]
pub(crate) enum Shape {
    Project(Vec<Output>),
    Aggregate(Grouping),
}

/// A kernel, and how to call it.
#[derive(Debug)]
pub(crate) struct Program {
    pub source: String,
    /// Literals in their places, and zeros where addresses go.
    pub arguments: Vec<u64>,
    /// The input columns that the kernel reads, by position.
    pub inputs: Vec<(usize, DeviceColumn)>,
    pub shape: Shape,
    pub schema: SchemaRef,
}

/// The kernel for `chain`, whose first operator reads `input` and whose last may be a partial aggregation. `None`
/// if the chain only picks columns and constants.
pub(crate) fn generate(input: &Schema, chain: &[Plan]) -> Result<Option<Program>, Unsupported> {
    let Some(last) = chain.last() else { return Ok(None) };
    let mut writer = Writer::new(input);
    for operator in chain {
        if let Some(filter) = operator.downcast_ref::<FilterExec>() {
            if operator.fetch().is_some() {
                return Err("a filter that stops at a LIMIT is quicker in small batches".into());
            }
            let test = writer.expression(filter.predicate())?;
            writer.line(format!("if (!({})) return false;", test.is_true()));
            if let Some(kept) = filter.projection() {
                writer.scope = kept.iter().map(|&column| writer.scope[column].clone()).collect();
            }
        } else if let Some(projection) = operator.downcast_ref::<ProjectionExec>() {
            writer.scope = projection.expr().iter().map(|one| writer.binding(&one.expr)).collect::<Result<_, _>>()?;
        }
    }

    let (shape, body) = match last.downcast_ref::<AggregateExec>() {
        Some(aggregation) => {
            let (grouping, body) = aggregate::generate(&mut writer, aggregation)?;
            (Shape::Aggregate(grouping), body)
        }
        None if writer.code.is_empty() => return Ok(None),
        None => {
            let outputs = writer.scope.clone().into_iter().map(|binding| output(&mut writer, binding)).collect();
            let (code, kernel) = (&writer.code, include_str!("../../kernels/project.cu"));
            let body = format!(
                "INLINE bool evaluate(const u64* args, u32 row, u32& fault) {{\n{code}  return true;\n}}\n\n{kernel}"
            );
            (Shape::Project(outputs), body)
        }
    };
    let source = format!(
        "#define BLOCK_THREADS {BLOCK_THREADS}\n#define STATUS_FAULT {STATUS_FAULT}\n#define STATUS_GROUPS {STATUS_GROUPS}\n\
         #define STATUS_COLLECTED {STATUS_COLLECTED}\n#define FAULT_TABLE_FULL {}\n\n{}\n{body}",
        Fault::TableFull as u32,
        include_str!("../../kernels/values.cu"),
    );
    Ok(Some(Program { source, arguments: writer.arguments, inputs: writer.inputs, shape, schema: last.schema() }))
}

fn output(writer: &mut Writer, binding: Binding) -> Output {
    match binding {
        Binding::Input(column) => Output::Input(column),
        Binding::Literal(value) => Output::Literal(value),
        Binding::Computed(value) => {
            writer.require_short(&value);
            let at = writer.reserve(&[0, 0]);
            writer.line(format!("store<{0}>(args, {at}, row, {1});", value.kind.cuda(), value.or_zero()));
            writer.line(format!("store<bool>(args, {}, row, {});", at + 1, value.valid));
            Output::Computed(DeviceColumn { kind: value.kind, at })
        }
    }
}
