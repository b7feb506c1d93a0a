//! A function of one column of text, evaluated once for each distinct value. Rows that come from one entry of a
//! Parquet dictionary have the same view, so they are found without reading their text.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, filter, take};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, LikeExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{HigherOrderFunctionExpr, ScalarFunctionExpr};

use parking_lot::Mutex;

use super::{Shortcut, over_own_column, with_shortcuts};
use crate::Expr;
use crate::batches::batch_of;
use crate::groups::Groups;
use crate::repeats::{RepeatFinder, Repeats};

/// A larger memo is dropped. No memory limit counts these.
const MEMO_BYTES: usize = 1 << 20;

/// The values that earlier batches had, and the result for each.
struct Memo {
    values: Groups,
    results: ArrayRef,
}

impl fmt::Debug for Memo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} results", self.results.len())
    }
}

#[derive(Debug)]
pub(super) struct PerValue {
    column: usize,
    /// Over `schema`, which has only that column.
    function: Expr,
    schema: SchemaRef,
    repeats: RepeatFinder,
    /// A thread takes one while it works on a batch.
    memos: Mutex<Vec<Memo>>,
}

fn is_costly(expr: &Expr) -> bool {
    use datafusion::logical_expr::Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let operator = expr.downcast_ref::<BinaryExpr>().map(BinaryExpr::op);
    expr.is::<ScalarFunctionExpr>()
        || expr.is::<LikeExpr>()
        || expr.is::<CaseExpr>()
        || matches!(operator, Some(RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch))
}

impl PerValue {
    pub fn of(expr: &Expr, schema: &Schema) -> Result<Option<Self>> {
        let columns = if is_costly(expr) { Vec::from_iter(collect_columns(expr)) } else { Vec::new() };
        let [column] = &columns[..] else { return Ok(None) };
        if expr.exists(|part| Ok(part.is_volatile_node() || part.is::<HigherOrderFunctionExpr>()))?
            || *schema.field(column.index()).data_type() != DataType::Utf8View
        {
            return Ok(None);
        }
        let (function, schema) = over_own_column(expr, column, schema)?;
        let function = with_shortcuts(&function, &schema, false)?;
        Ok(Some(Self {
            column: column.index(),
            function,
            schema,
            repeats: RepeatFinder::default(),
            memos: Mutex::default(),
        }))
    }
}

impl PerValue {
    fn apply(&self, values: ArrayRef) -> Result<ArrayRef> {
        let count = values.len();
        self.function.evaluate(&batch_of(&self.schema, vec![values], count)?)?.into_array(count)
    }

    /// The results for `values`, and the position of each value's among them. Only new values are evaluated.
    fn recall(&self, values: ArrayRef) -> Result<(ArrayRef, Vec<usize>)> {
        let kept = self.memos.lock().pop();
        let (mut known, results) = match kept {
            Some(Memo { values, results }) => (values, Some(results)),
            None => (Groups::new(&self.schema)?, None),
        };
        let (mut next, mut places) = (known.len(), Vec::new());
        known.number(std::slice::from_ref(&values), values.len(), &mut places)?;
        let is_new = places.iter().map(|&place| {
            let is_new = place == next;
            next += usize::from(is_new);
            is_new
        });
        let new = filter(&values, &BooleanArray::from(Vec::from_iter(is_new)))?;
        let results = match results {
            Some(results) if new.is_empty() => results,
            Some(results) => merged(concat(&[&results, &self.apply(new)?])?),
            None => merged(self.apply(new)?),
        };
        if known.bytes() + results.get_array_memory_size() <= MEMO_BYTES {
            self.memos.lock().push(Memo { values: known, results: Arc::clone(&results) });
        }
        Ok((results, places))
    }
}

/// `results`, with any text in a buffer of its own.
fn merged(results: ArrayRef) -> ArrayRef {
    results.as_string_view_opt().map_or(Arc::clone(&results), |text| Arc::new(text.gc()))
}

impl Shortcut for PerValue {
    fn evaluate(&self, batch: &RecordBatch) -> Result<Option<ColumnarValue>> {
        let columns = &batch.columns()[self.column..=self.column];
        let results = match self.repeats.find(columns).filter(|repeats| !repeats.firsts.is_empty()) {
            Some(Repeats { firsts, like }) => {
                let (results, places) = self.recall(take(&columns[0], &UInt32Array::from(firsts), None)?)?;
                let places = UInt32Array::from_iter_values(like.iter().map(|&like| places[like as usize] as u32));
                take(&results, &places, None)?
            }
            None => self.apply(Arc::clone(&columns[0]))?,
        };
        Ok(Some(ColumnarValue::Array(results)))
    }
}
