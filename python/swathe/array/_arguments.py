"""Shapes, axes, chunks and types, in the forms that NumPy and Dask take them."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from swathe.errors import InvalidInputError, UnsupportedError

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Chunks: TypeAlias = int | Sequence[int | Sequence[int] | None] | Literal["auto"] | None


def as_integers(integers: Integers) -> list[int]:
    is_several = isinstance(integers, Iterable) and getattr(integers, "ndim", 1) != 0
    several: Any = integers if is_several else [integers]
    return [operator.index(one) for one in several]


def as_shape(shape: Integers) -> list[int]:
    lengths = as_integers(shape)
    if any(length < 0 for length in lengths):
        raise InvalidInputError(f"the shape {tuple(lengths)} has a negative length")
    return lengths


def as_axes(axes: Integers, ndim: int) -> list[int]:
    given = as_integers(axes)
    if outside := [axis for axis in given if not -ndim <= axis < ndim]:
        raise InvalidInputError(f"there is no axis {outside[0]} in an array of {ndim} dimensions")
    if len({axis % ndim for axis in given}) < len(given):
        raise InvalidInputError(f"the axes {tuple(given)} name one twice")
    return [axis % ndim for axis in given]


def _chunk_length(given: Any, whole: int) -> int | None:
    """None unless `given` is a length, or the lengths of blocks that one gives."""
    if isinstance(given, Sequence) and not isinstance(given, str):
        longest = _chunk_length(max(given, default=0) or None, whole)
        is_regular = sum(given) == whole and all(length == longest for length in given[:-1])
        return longest if is_regular else None
    if given is None or given == -1:
        return max(whole, 1)
    return operator.index(given) if isinstance(given, SupportsIndex) and operator.index(given) > 0 else None


def as_chunks(chunks: Chunks, shape: Sequence[int]) -> list[int] | None:
    """One number is for every axis. -1 and None are all of an axis."""
    if chunks is None or isinstance(chunks, str) and chunks == "auto":
        return None
    given = list(chunks) if isinstance(chunks, Sequence | np.ndarray) else [chunks] * len(shape)
    lengths = list(filter(None, map(_chunk_length, given, shape)))
    if not len(given) == len(lengths) == len(shape):
        raise InvalidInputError(
            f"chunks is {chunks!r}, and must be a positive length or -1 for each axis of the shape {tuple(shape)}"
        )
    return lengths


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The same type in this machine's byte order, if an array can have it."""
    known = np.dtype(dtype)
    if known.kind not in "biu" and known.name not in ("float32", "float64", "complex64", "complex128"):
        raise UnsupportedError(
            f"an array holds booleans, integers, float32, float64 or complex numbers, and not {known}"
        )
    return np.dtype(known.name)
