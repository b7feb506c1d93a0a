"""Products of matrices, and linear systems."""

import math
from typing import Any

from swathe import _swathe
from swathe.array._arguments import Integers, as_axes
from swathe.array._array import Array, as_array, combined
from swathe.array.creation import eye
from swathe.array.elementwise import sqrt, where
from swathe.array.manipulation import moveaxis
from swathe.errors import InvalidInputError, UnsupportedError

__all__ = [
    "dot", "inv", "matmul", "matrix_norm", "matrix_transpose", "norm", "outer", "solve", "tensordot", "trace", "vecdot",
    "vector_norm",
]  # fmt: skip


def matmul(x1: Any, x2: Any, /) -> Array:
    """The matrix product, as `@`."""
    return as_array(x1) @ as_array(x2)


def matrix_transpose(x: Any, /) -> Array:
    """Swaps the last two axes."""
    return as_array(x).mT


def solve(x1: Any, x2: Any, /) -> Array:
    """The `x` for which `x1 @ x` is `x2`, by LU factorisation with partial pivoting."""
    return combined(_swathe.Array.solve, as_array(x1), as_array(x2))


def inv(x: Any, /) -> Array:
    """The inverse of a matrix."""
    return solve(x, eye(len(x), dtype=as_array(x).dtype))


def tensordot(x1: Any, x2: Any, /, axes: int | tuple[Integers, Integers] = 2) -> Array:
    """Sums products over the last `axes` of `x1` and the first of `x2`, or over those that two lists name."""
    left, right = as_array(x1), as_array(x2)
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    ours, theirs = as_axes(ours, left.ndim), as_axes(theirs, right.ndim)
    summed = [left.shape[axis] for axis in ours]
    if summed != [right.shape[axis] for axis in theirs]:
        raise InvalidInputError(f"the shapes {left.shape} and {right.shape} differ along the axes that are summed")
    left, right = moveaxis(left, ours, range(-len(ours), 0)), moveaxis(right, theirs, range(len(ours)))
    rows, columns, inner = left.shape[: left.ndim - len(ours)], right.shape[len(ours) :], math.prod(summed)
    return (left.reshape(math.prod(rows), inner) @ right.reshape(inner, math.prod(columns))).reshape(rows + columns)


def dot(a: Any, b: Any, /) -> Array:
    """NumPy's `dot`."""
    left, right = as_array(a), as_array(b)
    if not left.ndim or not right.ndim:
        return left * right
    return left @ right if right.ndim < 3 else tensordot(left, right, (-1, -2))


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The sum along `axis` of the conjugates of `x1` times `x2`."""
    left, right = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if left.shape[-1] != right.shape[-1]:
        raise InvalidInputError(f"vectors of {left.shape[-1]} and {right.shape[-1]} elements have no dot product")
    products = left.conj() * right
    return products.sum(-1, products.dtype)


def outer(x1: Any, x2: Any, /) -> Array:
    """The product of each element of `x1` with each of `x2`."""
    return as_array(x1).ravel()[:, None] * as_array(x2).ravel()


def trace(x: Any, /, *, offset: int = 0) -> Array:
    """The sum along a diagonal of the last two axes."""
    x = as_array(x)
    return where(eye(x.mT.shape[-1], x.shape[-1], k=offset, dtype=bool), x, False).sum((-2, -1))


def _sizes(x: Any) -> Array:
    values = as_array(x)
    return abs(values if values.dtype.kind in "fc" else values.astype(float))


def vector_norm(x: Any, /, *, axis: Integers | None = None, keepdims: bool = False, ord: float = 2) -> Array:
    """The `ord`-norm along `axis`, or of all elements."""
    sizes = _sizes(x)
    if math.isinf(ord):
        return sizes._reduce("max" if ord > 0 else "min", axis, keepdims)
    if ord == 0:
        return (sizes != 0).sum(axis, sizes.dtype, keepdims=keepdims)
    return (sizes ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / float(ord))


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    """The Frobenius norm of the last two axes. With 1 or `inf`, the greatest sum along a column or a row."""
    if ord == "fro":
        return sqrt((_sizes(x) ** 2).sum((-2, -1), keepdims=keepdims))
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise UnsupportedError(f"a matrix's norm is 'fro', 1, -1, inf or -inf, and not {ord!r}")
    sums = _sizes(x).sum(-2 if abs(ord) == 1 else -1, keepdims=True)
    return sums._reduce("max" if ord > 0 else "min", (-2, -1), keepdims)


def norm(x: Any, /, ord: Any = None, axis: Integers | None = None, keepdims: bool = False) -> Array:
    """NumPy's `norm`: that of a vector along one axis, and that of a matrix along two."""
    x = as_array(x)
    axes = list(range(x.ndim)) if axis is None else as_axes(axis, x.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise InvalidInputError(f"a norm is along one axis or two, and not {len(axes)}")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), keepdims=keepdims, ord=ord)
    return moveaxis(result, (-2, -1), axes) if keepdims else result
