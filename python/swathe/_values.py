"""Python's values, types and tables as Arrow's."""

import datetime
import decimal
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa

from swathe.errors import InvalidInputError

T = TypeVar("T")
Location: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]
# A pyarrow type, its name such as "int32", or a Python type such as `float`.
IntoType: TypeAlias = pa.DataType | str | type
IntoSchema: TypeAlias = pa.Schema | Mapping[str, IntoType] | Iterable[tuple[str, IntoType]]

_PYTHON_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    datetime.date: pa.date32(),
    datetime.datetime: pa.timestamp("us"),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
}


def as_type(given: IntoType) -> pa.DataType:
    if isinstance(given, pa.DataType):
        return given
    try:
        return pa.type_for_alias(given) if isinstance(given, str) else _PYTHON_TYPES[given]
    except (KeyError, ValueError):
        raise InvalidInputError(f"{given!r} is not a type; give one of pyarrow's, such as pa.int64()") from None


def as_schema(given: IntoSchema) -> pa.Schema:
    if hasattr(given, "__arrow_c_schema__"):
        return pa.schema(given).remove_metadata()
    fields = given.items() if isinstance(given, Mapping) else given
    return pa.schema(field if isinstance(field, pa.Field) else (field[0], as_type(field[1])) for field in fields)


def as_array(value: object) -> pa.Array:
    """An array of one value."""
    try:
        if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
            # pyarrow would take one of pandas' times for Python's, and drop its nanoseconds.
            return pa.array(sys.modules["pandas"].Series([value]))
        if type(value).__name__ == "datetime64":
            return pa.array(sys.modules["numpy"].array([value]))
        return pa.array([decimal.Decimal(value) if isinstance(value, int) else value])
    except (pa.ArrowException, OverflowError) as error:
        raise InvalidInputError(f"a {type(value).__name__} cannot be a value in a query: {error}") from None


def is_pandas(data: object) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def as_table(data: Any) -> pa.Table:
    """A pandas index becomes columns, unless it is row numbers with no name."""
    if isinstance(data, pa.Table):
        return data
    if is_pandas(data):
        kept = [
            level
            for level, name in enumerate(data.index.names)
            if (data.index.get_level_values(level).dtype.kind not in "iu" if name is None else name not in data.columns)
        ]
        return pa.Table.from_pandas(data.reset_index(kept) if kept else data, preserve_index=False)
    if isinstance(data, Mapping) or hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        return pa.table(dict(data) if isinstance(data, Mapping) else data)
    raise TypeError(
        f"expected a table of pyarrow, pandas, Polars or DuckDB, or a dict of columns; got {type(data).__name__}"
    )


def _has_sliced_structs(values: pa.Array) -> bool:
    if pa.types.is_struct(values.type):
        children = [values.field(at) for at in range(values.type.num_fields)]
    else:
        children = [values.values] if values.type.num_fields == 1 and hasattr(values, "values") else []
    offset = values.offset if pa.types.is_fixed_size_list(values.type) else 0
    return any(
        (pa.types.is_struct(child.type) and offset + child.offset > 0) or _has_sliced_structs(child)
        for child in children
    )


def importable(table: pa.Table) -> pa.Table:
    """Copies each column in which an inner struct has an offset. Rust's Arrow would apply that twice, and panic."""
    if not any(kind.num_fields for kind in table.schema.types):
        return table
    batches = [
        pa.record_batch(
            [pa.concat_arrays([own]) if _has_sliced_structs(own) else own for own in batch.columns], schema=table.schema
        )
        for batch in table.to_batches()
    ]
    return pa.Table.from_batches(batches, table.schema)


def as_batch(data: Any) -> pa.RecordBatch:
    table = importable(as_table(data)).replace_schema_metadata().combine_chunks()
    return table.to_batches()[0] if table.num_rows else pa.RecordBatch.from_pylist([], schema=table.schema)


def flattened(items: Iterable[T | Iterable[T]]) -> list[T]:
    """Arguments that may be given one by one or in lists."""
    flat: list[Any] = []
    for item in items:
        flat.extend(item if isinstance(item, Iterable) and not isinstance(item, str) else [item])
    return flat


def as_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def as_text(value: object) -> str:
    """An option's value as SQL spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_options(options: Mapping[str, object]) -> list[tuple[str, str]]:
    return [(name, as_text(value)) for name, value in options.items() if value is not None]
