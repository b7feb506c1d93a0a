"""NumPy's arrays as Arrow's bytes. `functions.rs` in `swathe-array` has the rows that users' functions exchange."""

import json
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from swathe import _swathe
from swathe.array._arguments import as_dtype
from swathe.errors import InvalidInputError

SCHEMA: pa.Schema = _swathe.Array.message_schema()


def plain(values: Any, copy: bool = False) -> NDArray[Any]:
    """`values` in C order and this machine's byte order."""
    if getattr(values, "mask", None) is not None and isinstance(values, np.ndarray) and np.ma.is_masked(values):
        raise InvalidInputError("an array has no mask; give the masked elements a value, as with filled(np.nan)")
    given = np.asarray(values)
    return given.astype(as_dtype(given.dtype), order="C", copy=copy)


def to_bytes(values: NDArray[Any]) -> pa.Array:
    return pa.array(values.reshape(-1).view(np.uint8))


def from_bytes(buffer: pa.Buffer, dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    """An array that can be changed in place. Nothing else may refer to `buffer`."""
    if buffer.size == 0:
        return np.empty(shape, dtype)
    interface = {"version": 3, "shape": tuple(shape), "typestr": np.dtype(dtype).str, "data": (buffer.address, False)}
    values = np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=buffer))
    return values if values.flags.aligned else values.copy()


def to_message(values: Any) -> pa.Table:
    own = plain(values)
    offsets = pa.py_buffer(np.array([0, own.nbytes], np.int64))
    column = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, to_bytes(own).buffers()[1]])
    return pa.table([[json.dumps({"dtype": own.dtype.name, "shape": own.shape})], column], schema=SCHEMA)


def from_message(message: pa.Table) -> list[tuple[NDArray[Any], dict[str, Any]]]:
    """Each array, and its place in the whole."""
    headers = [json.loads(header) for header in message.column(0).to_pylist()]
    return [
        (from_bytes(values.as_buffer(), header["dtype"], header["shape"]), header.get("place"))
        for header, values in zip(headers, message.column(1), strict=True)
    ]
