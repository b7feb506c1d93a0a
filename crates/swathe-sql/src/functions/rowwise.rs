//! What the functions that work row by row have in common.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListBuilder, StringViewArray, StringViewBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use swathe_core::builtin::{Builtin, on_arrays};
use swathe_core::casts::plain_type;

pub(super) const TEXT: DataType = DataType::Utf8View;

pub(super) fn text_list() -> DataType {
    DataType::new_list(TEXT, true)
}

/// `result`, if there are `count` arguments and none is nested.
pub(super) fn takes(types: &[&DataType], count: usize, result: DataType) -> Option<DataType> {
    (types.len() == count && !types.iter().any(|kind| plain_type(kind).is_nested())).then_some(result)
}

pub(super) fn texts(values: &dyn Array) -> Result<StringViewArray> {
    Ok(cast(values, &TEXT)?.as_string_view().clone())
}

/// Calls `each` with the first `N` arguments as text, for each row. It is given `None` if any is NULL.
fn each_row<const N: usize>(arrays: &[ArrayRef], mut each: impl FnMut(Option<[&str; N]>) -> Result<()>) -> Result<()> {
    let arrays = arrays.iter().map(|array| texts(array)).collect::<Result<Vec<_>>>()?;
    let row =
        |row| arrays.iter().all(|array| array.is_valid(row)).then(|| std::array::from_fn(|at| arrays[at].value(row)));
    (0..arrays[0].len()).try_for_each(|position| each(row(position)))
}

/// An array of what `compute` gives for each row of texts.
pub(super) fn map_rows<const N: usize, T, Results: Array + FromIterator<Option<T>> + 'static>(
    arguments: &[ColumnarValue],
    mut compute: impl FnMut([&str; N]) -> Result<Option<T>>,
) -> Result<ColumnarValue> {
    on_arrays(arguments, |arrays| {
        let mut results = Vec::with_capacity(arrays[0].len());
        each_row(arrays, |row| row.map(&mut compute).transpose().map(|result| results.push(result.flatten())))?;
        Ok(Arc::new(Results::from_iter(results)))
    })
}

/// An array of the lists of texts that `fill` makes for each row of texts.
pub(super) fn map_to_lists<const N: usize>(
    arguments: &[ColumnarValue],
    mut fill: impl FnMut([&str; N], &mut StringViewBuilder) -> Result<()>,
) -> Result<ColumnarValue> {
    on_arrays(arguments, |arrays| {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        each_row(arrays, |row| {
            row.map(|row| fill(row, lists.values())).transpose().map(|list| lists.append(list.is_some()))
        })?;
        Ok(Arc::new(lists.finish()))
    })
}

/// A function that may give NULL though no argument is.
pub(super) fn partial(function: Builtin) -> Arc<ScalarUDF> {
    Arc::new(Partial(function).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Partial(Builtin);

impl ScalarUDFImpl for Partial {
    fn name(&self) -> &str {
        self.0.name
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Arc::unwrap_or_clone(self.0.return_field_from_args(args)?).with_nullable(true)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(args)
    }
}

/// A [`Builtin`] by its name, the type of its result, and how that is computed.
macro_rules! builtin {
    ($name:literal, $result:expr, $compute:expr) => {
        swathe_core::builtin::Builtin { name: $name, symbol: None, result: $result, compute: $compute }
    };
}
pub(super) use builtin;
