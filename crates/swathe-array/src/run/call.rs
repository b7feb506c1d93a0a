//! Hands a block to a user's function, and checks what comes back.

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use swathe_partition::KernelFunction;

use super::Evaluator;
use crate::dtype::MAX_EXACT_INTEGER;
use crate::functions::{Place, from_message, to_message};
use crate::kernels::casts::converted;
use crate::node::{Call, Node};
use crate::region::{Span, relative, shape_of, shown};
use crate::{DType, Dense};

impl Call {
    pub(super) fn on_block(&self, evaluator: &mut Evaluator, node: &Node, block: &[Span]) -> Result<Dense> {
        let region = node.reads(0, block);
        let start_of = |region: &[Span]| {
            region
                .iter()
                .zip(&self.shift)
                .map(|(span, shift)| span.start as isize - *shift as isize)
                .collect::<Vec<_>>()
        };
        let inputs = node.inputs.iter().map(|input| evaluator.values(input, &region)).collect::<Result<Vec<_>>>()?;
        let message =
            to_message(&inputs, &Place { whole: self.shape.clone(), start: start_of(&region), maps: Vec::new() })?;
        drop(inputs);
        let place = format!(", on the block at {},", shown(&start_of(block)));
        let reply = self.function.call(message, &place)?;
        Ok(returned(&self.function, &place, &reply, node.dtype, &shape_of(&region))?.slice(&relative(block, &region)))
    }
}

fn is_held_by(values: &Dense, dtype: DType) -> bool {
    match values.dtype {
        own if own.promote(dtype) != dtype => false,
        DType::Int64 if dtype.is_inexact() => {
            values.values::<i64>().iter().all(|value| value.unsigned_abs() <= MAX_EXACT_INTEGER)
        }
        DType::UInt64 if dtype.is_inexact() => values.values::<u64>().iter().all(|value| *value <= MAX_EXACT_INTEGER),
        _ => true,
    }
}

/// The values that `function` has returned. They must have `shape`, and a type that `dtype` holds.
pub(super) fn returned(
    function: &KernelFunction,
    place: &str,
    reply: &RecordBatch,
    dtype: DType,
    shape: &[usize],
) -> Result<Dense> {
    let fault = match from_message(reply)?.pop() {
        Some((values, _)) if values.shape != shape => {
            format!("returned the shape {}, and must return {}", shown(&values.shape), shown(shape))
        }
        Some((values, _)) if is_held_by(&values, dtype) => return converted(&values, dtype),
        Some((values, _)) => {
            format!("returned {0}, and its result is declared as {dtype}; give {0} as the dtype", values.dtype)
        }
        None => "returned no values".into(),
    };
    Err(function.fault(place, &fault))
}
