"""Gives what a function returned the types that it declares, where no meaning is lost."""

from typing import Any

import numpy as np
import pyarrow as pa

from swathe._values import as_table

_FAMILIES = (
    (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal),
    (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary),
    (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list),
    (pa.types.is_struct,),
    (pa.types.is_map,),
    (pa.types.is_date,),
    (pa.types.is_time,),
    (pa.types.is_duration,),
    (lambda kind: pa.types.is_timestamp(kind) and kind.tz is None,),
    (lambda kind: pa.types.is_timestamp(kind) and kind.tz is not None,),
)


class ResultError(Exception):
    """What is wrong with a function's result."""


def _family(kind: pa.DataType) -> object:
    plain = kind.value_type if pa.types.is_dictionary(kind) else kind
    return next((family for family in _FAMILIES if any(is_member(plain) for is_member in family)), plain)


def _is_alike(given: pa.DataType, declared: pa.DataType) -> bool:
    """pyarrow's cast would also parse text inside a list, and drop or blank the fields of a struct."""
    if pa.types.is_null(given):
        return True
    if _family(given) != _family(declared):
        return False
    pairs = [(given.field(at), declared.field(at)) for at in range(min(given.num_fields, declared.num_fields))]
    if pa.types.is_struct(given):
        if sorted(field.name for field in given) != sorted(field.name for field in declared):
            return False
        pairs = [(field, declared.field(field.name)) for field in given]
    return all(_is_alike(ours.type, theirs.type) for ours, theirs in pairs)


def _is_rounded(given: pa.Array, cast: pa.Array) -> bool:
    """pyarrow's cast rounds a float to a decimal's places. Only noise, as in 0.1 + 0.2, may be lost so."""
    if pa.types.is_dictionary(given.type):
        return _is_rounded(given.dictionary_decode(), cast)
    if pa.types.is_map(given.type):
        entries = (pa.list_(pa.struct({"key": own.type.key_type, "item": own.type.item_type})) for own in (given, cast))
        return _is_rounded(*map(pa.Array.view, (given, cast), entries))
    if pa.types.is_struct(given.type):
        theirs = dict(zip(cast.type.names, cast.flatten(), strict=True))
        return any(_is_rounded(own, theirs[name]) for name, own in zip(given.type.names, given.flatten(), strict=True))
    if given.type.num_fields:
        return _is_rounded(given.flatten(), cast.flatten())
    if not (pa.types.is_floating(given.type) and pa.types.is_decimal(cast.type)):
        return False
    floats, rounded = (values.drop_null().to_numpy() for values in (given, cast.cast(pa.float64())))
    return not np.allclose(floats, rounded, rtol=4 * np.finfo(floats.dtype).eps, atol=1e-4 / 10**cast.type.scale)


def _conformed(values: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    if values.type == field.type:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), field.type)
    problem = f"it returned {values.type} in {field.name}, and declares {field.type}"
    if not _is_alike(values.type, field.type):
        raise ResultError(problem)
    try:
        cast = [chunk.cast(field.type) for chunk in values.chunks]
    except pa.ArrowException as error:
        raise ResultError(f"{problem}: {error}") from None
    if any(map(_is_rounded, values.chunks, cast)):
        raise ResultError(f"{problem}, which has too few places; round the values, or declare a float")
    return pa.chunked_array(cast, field.type)


def table_result(result: Any, schema: pa.Schema) -> pa.Table:
    try:
        table = as_table(result)
    except (TypeError, pa.ArrowException) as error:
        raise ResultError(f"it must return a table: {error}") from None
    if table.schema == schema:
        return table
    if sorted(table.column_names) != sorted(schema.names):
        raise ResultError(f"it returned the columns {table.column_names}, and its `schema` argument has {schema.names}")
    return pa.Table.from_arrays([_conformed(table[field.name], field) for field in schema], schema=schema)


def column_result(result: Any, schema: pa.Schema) -> pa.Table:
    if isinstance(result, str | bytes) or not hasattr(result, "__len__"):
        raise ResultError(f"it must return an array with a value for each row, and returned a {type(result).__name__}")
    return table_result({schema.names[0]: result}, schema)
