"""Reductions along `axis`, which may be several, or of all elements."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from swathe.array._arguments import Integers
from swathe.array._array import Array, as_array
from swathe.array.elementwise import isclose, isnan, maximum, sqrt, where

__all__ = [
    "all", "allclose", "any", "argmax", "argmin", "array_equal", "count_nonzero", "max", "mean", "min", "nanmax",
    "nanmean", "nanmin", "nanstd", "nansum", "nanvar", "prod", "std", "sum", "var",
]  # fmt: skip


def sum(x: Any, /, axis: Integers | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
    """The sum. That of integers has 64 bits."""
    return as_array(x).sum(axis, dtype, keepdims=keepdims)


def prod(x: Any, /, axis: Integers | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
    """The product."""
    return as_array(x).prod(axis, dtype, keepdims=keepdims)


def mean(x: Any, /, axis: Integers | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
    """The mean."""
    return as_array(x).mean(axis, dtype, keepdims=keepdims)


def var(
    x: Any, /, axis: Integers | None = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
) -> Array:
    """The variance, whose divisor is the number of values less `correction`, which NumPy also calls `ddof`."""
    return as_array(x).var(axis, ddof=correction or ddof, keepdims=keepdims)


def std(
    x: Any, /, axis: Integers | None = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
) -> Array:
    """The square root of the variance."""
    return as_array(x).std(axis, ddof=correction or ddof, keepdims=keepdims)


def min(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
    """The least, or NaN if there is one."""
    return as_array(x).min(axis, keepdims=keepdims)


def max(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
    """The greatest, or NaN if there is one."""
    return as_array(x).max(axis, keepdims=keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first that is least."""
    return as_array(x).argmin(axis, keepdims=keepdims)


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first that is greatest."""
    return as_array(x).argmax(axis, keepdims=keepdims)


def any(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
    """Whether any is other than zero."""
    return as_array(x).any(axis, keepdims=keepdims)


def all(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
    """Whether all are other than zero."""
    return as_array(x).all(axis, keepdims=keepdims)


def count_nonzero(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
    """How many are other than zero."""
    return as_array(x).astype(bool).sum(axis, keepdims=keepdims)


def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    """Whether `isclose` holds everywhere."""
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a: Any, b: Any, equal_nan: bool = False) -> Array:
    """Whether they have the same shape and elements."""
    a, b = as_array(a), as_array(b)
    if a.shape != b.shape:
        return as_array(False)
    return all((a == b) | isnan(a) & isnan(b) & equal_nan)


def nansum(x: Any, /, axis: Integers | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
    """The sum of those that are not NaN."""
    return where(isnan(x), False, x).sum(axis, dtype, keepdims=keepdims)


def _mean_where(values: Array, counts: Array, axis: Integers | None, keepdims: bool, ddof: float = 0) -> Array:
    """The sum of `values` where `counts` holds, in double precision, divided by their number less `ddof`."""
    total = where(counts, values, 0.0).sum(axis, np.result_type(values.dtype, float), keepdims=keepdims)
    divisor = maximum(counts.sum(axis, keepdims=keepdims) - ddof, 0)
    return where(divisor > 0, total / divisor, np.nan)


def nanmean(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
    """The mean of those that are not NaN."""
    return _mean_where(as_array(x), ~isnan(x), axis, keepdims).astype(mean(x).dtype)


def nanvar(x: Any, /, axis: Integers | None = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """The variance of those that are not NaN."""
    distances = abs(x - _mean_where(as_array(x), ~isnan(x), axis, keepdims=True))
    return _mean_where(distances**2, ~isnan(x), axis, keepdims, ddof).astype(var(x).dtype)


def nanstd(x: Any, /, axis: Integers | None = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """The square root of that."""
    return sqrt(nanvar(x, axis, ddof=ddof, keepdims=keepdims))


def _extreme(x: Array, name: str, stand_in: float, axis: Integers | None, keepdims: bool) -> Array:
    if x.dtype.kind != "f":
        return x._reduce(name, axis, keepdims)
    found = where(isnan(x), stand_in, x)._reduce(name, axis, keepdims)
    return where(isnan(x).all(axis, keepdims=keepdims), np.nan, found)


def nanmin(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
    """The least of those that are not NaN."""
    return _extreme(as_array(x), "min", np.inf, axis, keepdims)


def nanmax(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
    """The greatest of those that are not NaN."""
    return _extreme(as_array(x), "max", -np.inf, axis, keepdims)
