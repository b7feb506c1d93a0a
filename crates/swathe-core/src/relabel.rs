//! Gives the fields of nested values other names, by position. A cast would match them by name.

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, make_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;

use crate::builtin::{Builtin, on_arrays};

/// `relabel(value, like)`: the value, with the field names of the type of `like`.
pub const RELABEL: Builtin = Builtin {
    name: "relabel",
    symbol: None,
    result: |types| if let [_, like] = types { Some((*like).clone()) } else { None },
    compute: |arguments, like| on_arrays(&arguments[..1], |values| relabel(&values[0], like)),
};

/// `values` as type `to`, which differs from theirs only in its fields' names and nullability. It fails if a field that
/// `to` requires has a NULL.
pub fn relabel(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    relabelled(values.to_data(), to).map(make_array)
}

fn relabelled(data: ArrayData, to: &DataType) -> Result<ArrayData> {
    let fields = match to {
        _ if data.data_type() == to => return Ok(data),
        DataType::Struct(fields) => &fields[..],
        DataType::List(item) | DataType::Map(item, _) => std::slice::from_ref(item),
        _ => &[],
    };
    let children = data.child_data().iter().zip(fields);
    let children =
        children.map(|(child, field)| relabelled(child.clone(), field.data_type())).collect::<Result<_>>()?;
    Ok(data.into_builder().data_type(to.clone()).child_data(children).build()?)
}
