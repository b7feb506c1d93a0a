"""The types of elements, which are NumPy's."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from swathe.array._array import Array, as_array

__all__ = [
    "astype", "bool", "can_cast", "complex64", "complex128", "finfo", "float32", "float64", "iinfo", "int8", "int16",
    "int32", "int64", "isdtype", "result_type", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip


def _dtype_of(given: Any) -> Any:
    return given.dtype if isinstance(given, Array) else given


def astype(x: Any, dtype: DTypeLike, /, *, copy: object = True) -> Array:
    """Converts the elements of `x`."""
    return as_array(x).astype(dtype)


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The type to which an operation promotes these."""
    return np.result_type(*map(_dtype_of, arrays_and_dtypes))


def can_cast(from_: Any, to: DTypeLike, /) -> Any:
    """Whether `to` holds every value of the first type."""
    return np.can_cast(_dtype_of(from_), to)


def finfo(type: Any, /) -> Any:
    """The limits of a type of floats."""
    return np.finfo(_dtype_of(type))


def iinfo(type: Any, /) -> Any:
    """The limits of a type of integers."""
    return np.iinfo(_dtype_of(type))


isdtype = np.isdtype
bool = np.dtype("bool")
int8, int16, int32, int64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
float32, float64, complex64, complex128 = map(np.dtype, ("float32", "float64", "complex64", "complex128"))
