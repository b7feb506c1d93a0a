"""Functions that rearrange elements."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from swathe import _swathe
from swathe.array._arguments import Integers, as_axes, as_integers, as_shape
from swathe.array._array import Array, as_array, combined
from swathe.errors import InvalidInputError

__all__ = [
    "broadcast_arrays", "broadcast_to", "concat", "diff", "expand_dims", "flip", "hstack", "moveaxis", "permute_dims",
    "ravel", "repeat", "reshape", "roll", "squeeze", "stack", "swapaxes", "take", "tile", "unstack", "vstack",
]  # fmt: skip


def along(x: Array, axis: int, index: Any) -> Array:
    return x[(*[slice(None)] * as_axes(axis, x.ndim)[0], index)]


def take(x: Any, indices: Any, /, axis: int | None = None) -> Array:
    """The elements at `indices` along `axis`, or in C order."""
    positions = np.asarray(indices)
    return along(ravel(x) if axis is None else as_array(x), axis or 0, positions + 0)


def repeat(x: Any, repeats: Integers, /, axis: int | None = None) -> Array:
    """Each element along `axis`, or in C order, `repeats` times. That may be a number for each."""
    values = ravel(x) if axis is None else as_array(x)
    [at] = as_axes(axis or 0, values.ndim)
    return along(values, at, np.repeat(np.arange(values.shape[at]), np.asarray(repeats)))


def tile(x: Any, repetitions: Integers, /) -> Array:
    """Copies of the whole of `x`, so many along each of the last axes."""
    values, counts = as_array(x), as_shape(repetitions)
    values = values[(None,) * max(len(counts) - values.ndim, 0)]
    for at, count in enumerate(counts, values.ndim - len(counts)):
        if count != 1:
            values = concat([values] * count, at) if count else along(values, at, slice(0))
    return values


def concat(arrays: Iterable[Any], /, axis: int | None = 0) -> Array:
    """Joins `arrays` along an axis that they have, or with None as vectors."""
    given = map(ravel if axis is None else as_array, arrays)
    return combined(lambda *natives: _swathe.Array.concat(natives, axis or 0), *given)


def stack(arrays: Iterable[Any], /, axis: int = 0) -> Array:
    """Joins `arrays`, which have one shape, along a new axis."""
    return combined(lambda *natives: _swathe.Array.stack(natives, axis), *map(as_array, arrays))


def vstack(arrays: Iterable[Any], /) -> Array:
    """Joins `arrays` along their first axis. A vector is a row."""
    return concat(x[(None,) * max(2 - x.ndim, 0)] for x in map(as_array, arrays))


def hstack(arrays: Iterable[Any], /) -> Array:
    """Joins `arrays` along their second axis, or vectors end to end."""
    given = [x if x.ndim else x[None] for x in map(as_array, arrays)]
    return concat(given, int(any(x.ndim > 1 for x in given)))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """An array for each position along `axis`."""
    return tuple(moveaxis(x, axis, 0))


def reshape(x: Any, /, shape: Integers, *, copy: bool | None = None) -> Array:
    """The same elements in C order, with another shape. One length may be -1."""
    return as_array(x).reshape(shape)


def ravel(x: Any, /) -> Array:
    """The elements in C order, along one axis."""
    return as_array(x).ravel()


def permute_dims(x: Any, /, axes: Integers | None = None) -> Array:
    """Axis `i` of the result is `axes[i]`. With None, the axes are reversed."""
    return as_array(x).transpose(axes)


def moveaxis(x: Any, source: Integers, destination: Integers) -> Array:
    """Moves each axis in `source` to its place in `destination`."""
    x = as_array(x)
    moved = dict(zip(as_axes(destination, x.ndim), as_axes(source, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return permute_dims(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


def swapaxes(x: Any, axis1: int, axis2: int) -> Array:
    """Exchanges two axes."""
    x = as_array(x)
    [first], [second] = as_axes(axis1, x.ndim), as_axes(axis2, x.ndim)
    return permute_dims(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def expand_dims(x: Any, /, axis: Integers = 0) -> Array:
    """Adds axes of length 1, at these places in the result."""
    ndim = as_array(x).ndim + len(as_integers(axis))
    new = as_axes(axis, ndim)
    return as_array(x)[tuple(None if at in new else slice(None) for at in range(ndim))]


def squeeze(x: Any, /, axis: Integers | None = None) -> Array:
    """Drops these axes of length 1, or all such."""
    shape = as_array(x).shape
    dropped = [at for at, length in enumerate(shape) if length == 1] if axis is None else as_axes(axis, len(shape))
    if any(shape[at] != 1 for at in dropped):
        raise InvalidInputError(f"only axes of length 1 can be squeezed, and the shape is {shape}")
    return as_array(x)[tuple(0 if at in dropped else slice(None) for at in range(len(shape)))]


def broadcast_to(x: Any, /, shape: Integers) -> Array:
    """Repeats `x` to fill `shape`."""
    return combined(lambda native: native.broadcast_to(as_shape(shape)), as_array(x))


def broadcast_arrays(*arrays: Any) -> list[Array]:
    """Repeats each to fill their common shape."""
    given = [as_array(x) for x in arrays]
    shape = np.broadcast_shapes(*(x.shape for x in given))
    return [broadcast_to(x, shape) for x in given]


def flip(x: Any, /, axis: Integers | None = None) -> Array:
    """Reverses these axes, or all."""
    values = as_array(x)
    flipped = range(values.ndim) if axis is None else as_axes(axis, values.ndim)
    return values[tuple(slice(None, None, -1 if at in flipped else 1) for at in range(values.ndim))]


def roll(x: Any, /, shift: Integers, axis: Integers | None = None) -> Array:
    """Moves the elements `shift` places along `axis`, or in C order. Those that pass the end come in at the start."""
    rolled = as_array(x)
    if axis is None:
        return roll(rolled.ravel(), shift, 0).reshape(rolled.shape)
    for places, at in zip(*np.broadcast_arrays(as_integers(shift), as_integers(axis)), strict=True):
        cut = -int(places) % max(rolled.shape[as_axes(at, rolled.ndim)[0]], 1)
        rolled = concat([along(rolled, at, slice(cut, None)), along(rolled, at, slice(cut))], int(at))
    return rolled


def diff(x: Any, /, n: int = 1, axis: int = -1) -> Array:
    """Each element less the one before it along `axis`, `n` times over."""
    if n < 0:
        raise InvalidInputError(f"n is {n}, and cannot be negative")
    values = as_array(x)
    for _ in range(n):
        later, earlier = along(values, axis, slice(1, None)), along(values, axis, slice(-1))
        values = later != earlier if values.dtype == bool else later - earlier
    return values
