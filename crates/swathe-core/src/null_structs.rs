//! In Arrow, the fields of a NULL struct may hold any values. This makes them NULL too.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;

use crate::builtin::{Builtin, on_arrays};

/// Its argument, a struct, with NULL in each field wherever the struct is NULL. The same holds for structs within it.
pub const MASK_FIELDS: Builtin = Builtin {
    name: "mask_fields",
    symbol: None,
    result: |types| if let [kind @ DataType::Struct(_)] = types { Some((*kind).clone()) } else { None },
    compute: |arguments, _| on_arrays(arguments, |arrays| mask_fields(&arrays[0])),
};

fn mask_fields(values: &ArrayRef) -> Result<ArrayRef> {
    let Some(structs) = values.as_struct_opt() else { return Ok(Arc::clone(values)) };
    let mask = (structs.null_count() > 0).then(|| is_null(structs)).transpose()?;
    let masked = |field: &ArrayRef| match (&mask, field.data_type()) {
        // These types have no bitmap of NULLs.
        (None, _) | (_, DataType::Null | DataType::Union(..) | DataType::RunEndEncoded(..)) => mask_fields(field),
        (Some(mask), _) => mask_fields(&nullif(field, mask)?),
    };
    let columns = structs.columns().iter().map(masked).collect::<Result<_>>()?;
    let (fields, nulls) = (structs.fields().clone(), structs.nulls().cloned());
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, nulls, structs.len())?))
}
