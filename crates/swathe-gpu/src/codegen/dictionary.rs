//! A test of one dictionary column is evaluated on the host, once for each value. A row then only looks up a bit.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::value::Generated;
use super::writer::Writer;
use crate::cuda::Dictionary;
use crate::ir::{Expr, column};
use crate::support::ValueKind;

impl Writer {
    /// `None` unless `test` is such a test, and no value makes it fail.
    pub fn tested_on_dictionary(&mut self, test: &Expr) -> Option<Generated> {
        let scope = &self.function.scope;
        scope.iter().find_map(|binding| binding.dictionary())?;
        let mut read = collect_columns(test).into_iter().map(|column| column.index());
        let position = read.next().filter(|&first| read.all(|other| other == first))?;
        let results = evaluate(test, scope[position].dictionary()?)?;
        let text = self.value_of(scope[position].clone()).ok()?;
        let (_, code) = text.coded.as_ref()?;
        // The last result is for NULL.
        let code = format!("({} ? {code} : (u32)args[{}])", text.valid, self.reserve(&[results.len() as u64 - 1]));
        let possible = results.slice(0, results.len() - usize::from(!text.is_nullable()));
        let valid = match possible.null_count() {
            0 => "true".into(),
            _ => self.bit_of(&code, results.iter().map(|result| result.is_some()).collect()),
        };
        let value = self.bit_of(&code, results.iter().map(|result| result == Some(true)).collect());
        Some(self.define(ValueKind::Boolean, value, valid))
    }

    /// Code for `bits[position]`.
    fn bit_of(&mut self, position: &str, bits: Vec<bool>) -> String {
        let word = |bits: &[bool]| bits.iter().rev().fold(0, |word, &bit| word << 1 | u64::from(bit));
        if bits.len() <= 64 {
            return format!("args[{}] >> {position} & 1", self.reserve(&[word(&bits)]));
        }
        let heap = &mut self.program.heap;
        let start = heap.len().next_multiple_of(8);
        heap.resize(start, 0);
        heap.extend(bits.chunks(64).flat_map(|bits| word(bits).to_le_bytes()));
        format!("bit_at((const u64*)(args[ARG_LITERALS] + args[{}]), {position})", self.reserve(&[start as u64]))
    }
}

fn evaluate(test: &Expr, dictionary: &Dictionary) -> Option<BooleanArray> {
    let to_first =
        |expr: Expr| Ok(if expr.is::<Column>() { Transformed::yes(column(0)) } else { Transformed::no(expr) });
    let test = Arc::clone(test).transform_up(to_first).data().ok().filter(|test| !is_volatile(test))?;
    let values = RecordBatch::try_from_iter([("", Arc::clone(&dictionary.values))]).ok()?;
    test.data_type(values.schema_ref()).ok().filter(|data_type| ValueKind::of(data_type) == Ok(ValueKind::Boolean))?;
    test.evaluate(&values).ok()?.into_array(values.num_rows()).ok()?.as_boolean_opt().cloned()
}
