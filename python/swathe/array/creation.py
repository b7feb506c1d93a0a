"""Functions that make arrays. `device` is a `Session`, and `chunks` has the lengths of the blocks.

An array with no device takes that of the arrays that it is combined with, or else is computed in this process.
"""

import math
import operator
import secrets
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from swathe import _swathe
from swathe.array import _messages
from swathe.array._arguments import Chunks, Integers, as_chunks, as_dtype, as_shape
from swathe.array._array import Array, IntoDevice, as_array, from_numpy
from swathe.array.elementwise import where
from swathe.array.manipulation import broadcast_arrays
from swathe.errors import InvalidInputError

__all__ = [
    "arange", "asarray", "empty", "empty_like", "eye", "full", "full_like", "linspace", "meshgrid", "ones", "ones_like",
    "random", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


def asarray(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: IntoDevice | None = None,
    copy: bool | None = None,
    chunks: Chunks = None,
) -> Array:
    """An array of anything that NumPy makes one of. Its values are copied, unless `copy` is False."""
    if not isinstance(obj, Array):
        return from_numpy(obj if dtype is None else np.asanyarray(obj, dtype), chunks, device, copy is not False)
    array = obj.astype(obj.dtype if dtype is None else dtype).to_device(device or obj.device)
    return array if chunks is None else array.rechunk(chunks)


def full(
    shape: Integers,
    fill_value: complex,
    dtype: DTypeLike | None = None,
    *,
    device: IntoDevice | None = None,
    chunks: Chunks = None,
) -> Array:
    """An array with `fill_value` everywhere."""
    value, lengths = _messages.plain(np.asarray(fill_value, dtype), copy=True), as_shape(shape)
    return Array(
        _swathe.Array.full(_messages.to_bytes(value), value.dtype.name, lengths, as_chunks(chunks, lengths)), device
    )


def zeros(
    shape: Integers, dtype: DTypeLike | None = None, *, device: IntoDevice | None = None, chunks: Chunks = None
) -> Array:
    """An array of zeros."""
    return full(shape, 0.0, dtype, device=device, chunks=chunks)


def ones(
    shape: Integers, dtype: DTypeLike | None = None, *, device: IntoDevice | None = None, chunks: Chunks = None
) -> Array:
    """An array of ones."""
    return full(shape, 1.0, dtype, device=device, chunks=chunks)


def full_like(
    x: Any, /, fill_value: complex, dtype: DTypeLike | None = None, *, device: IntoDevice | None = None
) -> Array:
    """An array with `fill_value` everywhere, and the shape, type, blocks and map of `x`."""
    x = as_array(x)
    dtype, chunks = x.dtype if dtype is None else dtype, [max(lengths, default=1) for lengths in x.chunks]
    filled = full(x.shape, fill_value, dtype, device=device or x.device, chunks=chunks)
    return filled.distribute(*x.maps) if x.maps else filled


def zeros_like(x: Any, /, dtype: DTypeLike | None = None, *, device: IntoDevice | None = None) -> Array:
    """The same with zeros."""
    return full_like(x, 0, dtype, device=device)


def ones_like(x: Any, /, dtype: DTypeLike | None = None, *, device: IntoDevice | None = None) -> Array:
    """The same with ones."""
    return full_like(x, 1, dtype, device=device)


empty, empty_like = zeros, zeros_like


def _positions(count: int, device: IntoDevice | None, chunks: Chunks) -> Array:
    return Array(_swathe.Array.positions(as_shape(count), as_chunks(chunks, [count])), device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: IntoDevice | None = None,
    chunks: Chunks = None,
) -> Array:
    """Numbers from `start` up to, but not including, `stop`. With one number, they are from 0."""
    if step == 0:
        raise InvalidInputError("a range's step cannot be 0")
    bounds: list[Any] = [np.asarray(number).item() for number in ((0, start) if stop is None else (start, stop))]
    (first, end), stride = bounds, np.asarray(step).item()
    if all(isinstance(number, int) for number in (first, end, stride)):
        values: Array = first + _positions(len(range(first, end, stride)), device, chunks) * stride
    else:
        # NumPy's step is the difference of the first two values, as it is rounded.
        count = max(math.ceil((end - first) / stride), 0)
        values = first + _positions(count, device, chunks) * float((first + stride) - first)
    return values if dtype is None else values.astype(dtype)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int = 50,
    *,
    dtype: DTypeLike | None = None,
    device: IntoDevice | None = None,
    endpoint: bool = True,
    chunks: Chunks = None,
) -> Array:
    """`num` evenly spaced numbers from `start` to `stop`."""
    positions = _positions(num, device, chunks)
    values = positions * ((stop - start) / max(num - endpoint, 1)) + start
    values = where(positions == num - 1, stop, values) if endpoint and num > 1 else values
    if dtype is None:
        return values
    return (values // 1 if as_dtype(dtype).kind in "iu" else values).astype(dtype)


def _diagonals(x: Array) -> Array:
    """For each element of a matrix, its column less its row."""
    if x.ndim < 2:
        raise InvalidInputError(f"the shape {x.shape} is not that of a matrix")
    rows, columns = (arange(x.shape[axis], chunks=max(x.chunks[axis], default=1)) for axis in (-2, -1))
    return columns - rows[:, None]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: IntoDevice | None = None,
    chunks: Chunks = None,
) -> Array:
    """A matrix with ones on diagonal `k`, and zeros elsewhere."""
    blank = zeros((n_rows, n_rows if n_cols is None else n_cols), dtype, device=device, chunks=chunks)
    return where(_diagonals(blank) == k, True, blank)


def tril(x: Any, /, k: int = 0) -> Array:
    """`x` with zeros above diagonal `k`."""
    return where(_diagonals(as_array(x)) <= k, x, False)


def triu(x: Any, /, k: int = 0) -> Array:
    """`x` with zeros below diagonal `k`."""
    return where(_diagonals(as_array(x)) >= k, x, False)


def meshgrid(*arrays: Any, indexing: Literal["xy", "ij"] = "xy") -> list[Array]:
    """For each vector, its values repeated over a grid with an axis for each."""
    if indexing not in ("xy", "ij"):
        raise InvalidInputError(f"indexing is {indexing!r}, and must be xy or ij")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shapes = [[-1 if other == axis else 1 for other in range(len(axes))] for axis in axes]
    return broadcast_arrays(*(as_array(vector).reshape(shape) for vector, shape in zip(arrays, shapes, strict=True)))


def random(
    shape: Integers,
    distribution: Literal["uniform", "normal", "bits"] = "uniform",
    *,
    seed: int | None = None,
    dtype: DTypeLike | None = None,
    device: IntoDevice | None = None,
    chunks: Chunks = None,
) -> Array:
    """Random floats from 0 up to 1, floats of the standard normal distribution, or any `uint64`.

    The same seed and shape give the same values, whatever the blocks and workers. With no seed, one is drawn now.
    """
    lengths, seed = as_shape(shape), secrets.randbits(64) if seed is None else operator.index(seed)
    if not 0 <= seed < 2**64:
        raise InvalidInputError(f"seed is {seed}, and must be from 0 to 2**64 - 1")
    name = as_dtype(np.uint64 if dtype is None and distribution == "bits" else np.dtype(dtype)).name
    return Array(_swathe.Array.random(lengths, distribution, name, seed, as_chunks(chunks, lengths)), device)
