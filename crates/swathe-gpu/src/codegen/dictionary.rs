//! A function of one dictionary column is evaluated on the host, once for each value. A row then only looks its result up.
//!
//! That is done for every test, because it is quicker, and for any other function that has no kernel.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field, Schema, ToByteSlice};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::value::{Generated, Value};
use super::writer::{Binding, Writer};
use crate::data::array_bits;
use crate::ir::{Expr, column, kind_of};
use crate::support::{Unsupported, ValueKind};

/// A deterministic expression of one column.
struct OfOneColumn {
    /// The column's position in the scope.
    position: usize,
    /// With that column as the first.
    expr: Expr,
}

impl OfOneColumn {
    fn new(expr: &Expr) -> Option<Self> {
        let mut read = collect_columns(expr).into_iter().map(|column| column.index());
        let position = read.next().filter(|&first| read.all(|other| other == first))?;
        let to_first =
            |expr: Expr| Ok(if expr.is::<Column>() { Transformed::yes(column(0)) } else { Transformed::no(expr) });
        let expr = Arc::clone(expr).transform_up(to_first).data().ok().filter(|expr| !is_volatile(expr))?;
        Some(Self { position, expr })
    }

    fn kind(&self, of: &DataType) -> Option<ValueKind> {
        kind_of(&self.expr, &Schema::new(vec![Field::new("", of.clone(), true)])).ok()
    }

    fn evaluate(&self, values: &ArrayRef) -> Option<ArrayRef> {
        let batch = RecordBatch::try_from_iter_with_nullable([("", Arc::clone(values), true)]).ok()?;
        self.expr.evaluate(&batch).ok()?.into_array(values.len()).ok()
    }

    /// Adds the results in parts, and for each value whether it gave an error. No row need have such a value.
    fn evaluate_each(&self, values: &ArrayRef, parts: &mut Vec<Option<ArrayRef>>, failed: &mut Vec<bool>) {
        let (results, half) = (self.evaluate(values), values.len() / 2);
        if results.is_some() || half == 0 {
            failed.extend(std::iter::repeat_n(results.is_none(), values.len()));
            return parts.push(results);
        }
        self.evaluate_each(&values.slice(0, half), parts, failed);
        self.evaluate_each(&values.slice(half, values.len() - half), parts, failed);
    }
}

impl Writer {
    /// `None` unless `test` is a test of a column that has a dictionary, and no value makes it fail.
    pub fn tested_on_dictionary(&mut self, test: &Expr) -> Option<Generated> {
        let scope = &self.function.scope;
        scope.iter().find_map(|binding| binding.dictionary())?;
        let test = OfOneColumn::new(test)?;
        let values = &scope[test.position].dictionary()?.values;
        test.kind(values.data_type()).filter(|kind| *kind == ValueKind::Boolean)?;
        let results = test.evaluate(values)?.as_boolean_opt()?.clone();
        let text = self.value_of(scope[test.position].clone()).ok()?;
        let code = self.code_or_last(&text, results.len())?;
        let possible = results.slice(0, results.len() - usize::from(!text.is_nullable()));
        let valid = match possible.null_count() {
            0 => "true".into(),
            _ => self.bit_of(&code, results.iter().map(|result| result.is_some()).collect()),
        };
        let value = self.bit_of(&code, results.iter().map(|result| result == Some(true)).collect());
        Some(self.define(ValueKind::Boolean, value, valid))
    }

    /// For an expression that has no kernel because of `why`. That stays the error unless it reads only one text column.
    pub fn computed_on_dictionary(&mut self, expr: &Expr, why: Unsupported) -> Generated {
        let Some(function) = OfOneColumn::new(expr) else { return Err(why) };
        let binding = self.function.scope[function.position].clone();
        let Some(values) = binding.dictionary().map(|dictionary| Arc::clone(&dictionary.values)) else {
            // The planner is testing for support, or asking which columns need a dictionary.
            let Binding::Input { position, kind: Ok(ValueKind::Text), .. } = binding else { return Err(why) };
            let Some(kind) = function.kind(&DataType::Utf8View) else { return Err(why) };
            self.program.needed_dictionaries.insert(position, why);
            return self.value_of(binding).and_then(|_| self.null(kind));
        };
        let Some(kind) = function.kind(values.data_type()) else { return Err(why) };
        let (mut parts, mut failed) = (Vec::new(), Vec::new());
        function.evaluate_each(&values, &mut parts, &mut failed);
        let own_type = parts.iter().flatten().next().map_or(kind.data_type(), |part| part.data_type().clone());
        let parts: Vec<_> =
            parts.into_iter().map(|part| part.unwrap_or_else(|| new_null_array(&own_type, 1))).collect();
        let results =
            concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(|error| error.to_string())?;
        let bits = array_bits(&results, kind, &mut self.program.heap)?;

        let text = self.value_of(binding)?;
        let code = self.code_or_last(&text, results.len()).ok_or(why)?;
        let (start, nulls) = (self.add_literals(bits.to_byte_slice()), results.logical_nulls());
        let entry = format!("(const u128*)(args[ARG_LITERALS] + args[{}]) + {code}", self.reserve(&[start]));
        let value = match kind {
            ValueKind::Text => format!("with_address(*({entry}), args[ARG_LITERALS])"),
            _ => format!("*(const {}*)({entry})", kind.cuda()),
        };
        let is_valid = (0..results.len()).map(|code| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(code)));
        let (valid, has_failed) = (self.bit_of(&code, is_valid.collect()), self.bit_of(&code, failed));
        self.fail_if(format!("({has_failed})"));
        self.define(kind, value, valid)
    }

    /// Code for the position of `text` among `results`, of which the last is for NULL.
    fn code_or_last(&mut self, text: &Value, results: usize) -> Option<String> {
        let (_, code) = text.coded.as_ref()?;
        Some(format!("({} ? {code} : (u32)args[{}])", text.valid, self.reserve(&[results as u64 - 1])))
    }

    /// Code for `bits[position]`.
    fn bit_of(&mut self, position: &str, bits: Vec<bool>) -> String {
        let word = |bits: &[bool]| bits.iter().rev().fold(0, |word, &bit| word << 1 | u64::from(bit));
        if bits.len() <= 64 {
            return format!("args[{}] >> {position} & 1", self.reserve(&[word(&bits)]));
        }
        let start = self.add_literals(bits.chunks(64).map(word).collect::<Vec<_>>().to_byte_slice());
        format!("bit_at((const u64*)(args[ARG_LITERALS] + args[{}]), {position})", self.reserve(&[start]))
    }
}
