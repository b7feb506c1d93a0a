"""The lazy array."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from types import ModuleType
from typing import Any, Literal, NoReturn, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from swathe import _swathe
from swathe._values import Location, Names, as_names
from swathe.array import _calls, _messages
from swathe.array._arguments import Chunks, Integers, as_axes, as_chunks, as_dtype, as_integers
from swathe.array._indexing import indexed
from swathe.errors import InvalidInputError, UnsupportedError
from swathe.frame import DataFrame
from swathe.layouts import Map

Boundary: TypeAlias = Literal["none", "periodic", "reflect", "nearest"] | complex
Depth: TypeAlias = int | Sequence[int | tuple[int, int]] | dict[int, int | tuple[int, int]]

# What stands in for each of NumPy's functions and ufuncs. `_numpy.py` fills it.
NUMPY_FUNCTIONS: dict[object, Callable[..., Any]] = {}


class IntoDevice(Protocol):
    """A `Session`, or an array's `device`."""

    @property
    def _native(self) -> _swathe.Session | None: ...


@dataclass(frozen=True)
class Device:
    """The session in which an array is computed. With none, it is that of the arrays that it is combined with."""

    _native: _swathe.Session | None = None


@functools.cache
def _default_session() -> _swathe.Session:
    return _swathe.Session(["--device=cpu"], True)


def from_numpy(values: Any, chunks: Chunks = None, device: IntoDevice | None = None, copy: bool = True) -> Array:
    own = _messages.plain(values, copy)
    native = _swathe.Array.from_bytes(_messages.to_bytes(own), own.dtype.name, own.shape, as_chunks(chunks, own.shape))
    return Array(native, device)


def as_array(values: Any) -> Array:
    if isinstance(values, list | tuple) and any(isinstance(one, Array) for one in values):
        return combined(lambda *arrays: _swathe.Array.stack(arrays, 0), *map(as_array, values))
    return values if isinstance(values, Array) else from_numpy(values)


def combined(make: Callable[..., _swathe.Array], *operands: Any) -> Array:
    """`make` of `operands`, in the first session among them. Python's numbers stay numbers, with no type."""
    is_number = [isinstance(one, int | float | complex) and not isinstance(one, np.generic) for one in operands]
    given = [one if number else as_array(one) for one, number in zip(operands, is_number, strict=True)]
    device = next((one.device for one in given if isinstance(one, Array) and one.device._native), None)
    return Array(make(*(one._native if isinstance(one, Array) else one for one in given)), device)


def applied(name: str, *operands: Any) -> Array:
    return combined(lambda *natives: _swathe.Array.apply(name, natives), *operands)


def _operators(name: str) -> tuple[Callable[[Array, Any], Array], Callable[[Array, Any], Array]]:
    """A binary operator, and its reflection."""

    def of(*operands: Any) -> Any:
        if not all(isinstance(one, int | float | complex | list | tuple) or hasattr(one, "dtype") for one in operands):
            return NotImplemented
        return applied(name, *operands)

    return lambda self, other: of(self, other), lambda self, other: of(other, self)


def _as_method(name: str) -> Callable[..., Array]:
    def method(self: Array, *arguments: Any, **options: Any) -> Array:
        return as_array(getattr(np, name)(self, *arguments, **options))

    method.__doc__ = f"NumPy's `{name}` of this array."
    return method


class Array:
    """A lazy dense array of up to four dimensions, which cannot be changed.

    A method that returns another only checks shapes and types. Names and results are NumPy's.
    """

    def __init__(self, native: _swathe.Array, device: IntoDevice | None = None) -> None:
        if device is not None and not hasattr(device, "_native"):
            raise InvalidInputError(f"device is {device!r}, and must be a Session or an array's device")
        self._native = native
        self.device = Device(device._native if device else None)
        """Its session, as the `device` of the functions that make arrays."""

    def _with(self, native: _swathe.Array) -> Array:
        return Array(native, self.device)

    @property
    def _session(self) -> _swathe.Session:
        return self.device._native or _default_session()

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self._native.shape())

    @property
    def ndim(self) -> int:
        """How many axes it has."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """How many elements it has."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return np.dtype(self._native.dtype())

    @property
    def nbytes(self) -> int:
        """The memory that all its elements would take."""
        return self.size * self.dtype.itemsize

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The lengths of its blocks along each axis."""
        return tuple(map(tuple, self._native.chunks()))

    @property
    def maps(self) -> tuple[Map, ...] | None:
        """The map of each axis, if it has been distributed. Elementwise operations, `spmd` and `persist` keep it."""
        maps = self._native.maps()
        return tuple(Map(*fields) for fields in maps) if maps else None

    def __repr__(self) -> str:
        return f"<swathe.Array {self._native.describe()}>"

    # Results

    def to_numpy(self) -> NDArray[Any]:
        """Computes it, and returns all its values."""
        return _messages.from_bytes(self._native.collect(self._session).buffers()[1], self.dtype.name, self.shape)

    def persist(self) -> Array:
        """Computes it now, and returns an array that reads the result.

        The blocks stay in the processes that computed them, in memory or on disk, until no array reads them.
        """
        return Array(self._native.persist(self._session), Device(self._session))

    def write_zarr(self, location: Location, *, overwrite: bool = False, compress: bool = True) -> None:
        """Writes a Zarr array of format 3, all or nothing. Its chunks are as long as the longest blocks."""
        self._native.write_zarr(self._session, location, overwrite, compress)

    def write_npy(self, location: Location, *, overwrite: bool = False) -> None:
        """Writes a `.npy` file, all or nothing."""
        self._native.write_npy(self._session, location, overwrite)

    def to_frame(self, columns: Names) -> DataFrame:
        """A lazy frame with a row for each of a matrix's, or for each element of a vector."""
        return DataFrame(self._native.to_frame(self._session, as_names(columns)))

    def item(self) -> Any:
        """Computes an array of one element, and returns that as a Python number."""
        if self.size != 1:
            raise InvalidInputError(f"an array of the shape {self.shape} is not one value; use any() or all()")
        return self.to_numpy().item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.to_numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only an array of one integer, with no axes, is an index")
        return int(self)

    # Blocks and maps

    def rechunk(self, chunks: Chunks = None) -> Array:
        """The same values in blocks with these lengths, or of about 4 MB. -1 is all of an axis."""
        return self._with(self._native.rechunk(as_chunks(chunks, self.shape)))

    def distribute(self, *maps: Map) -> Array:
        """Divides each axis among ranks by its map, in at most one shuffle. The ranks form a grid."""
        if not all(isinstance(one, Map) for one in maps):
            raise TypeError("distribute takes a Map for each axis, as in distribute(Map.block(2), Map.cyclic(3))")
        return self._with(self._native.distribute([astuple(one) for one in maps]))

    def to_device(self, device: IntoDevice, /) -> Array:
        """The same array, to be computed in another session."""
        return Array(self._native, device)

    def map_blocks(self, function: Callable[..., Any], *others: Any, **options: Any) -> Array:
        """`swathe.array.map_blocks` with this array as the first."""
        return map_blocks(function, self, *others, **options)

    def map_overlap(self, function: Callable[..., Any], *others: Any, depth: Depth, **options: Any) -> Array:
        """`swathe.array.map_overlap` with this array as the first."""
        return map_overlap(function, self, *others, depth=depth, **options)

    def spmd(self, function: Callable[..., Any], *others: Any, dtype: DTypeLike | None = None) -> Array:
        """`swathe.array.spmd` with this array as the first."""
        return spmd(function, self, *others, dtype=dtype)

    # Views

    def __getitem__(self, key: Any) -> Array:
        if any(isinstance(index, Array) and index.ndim for index in (key if isinstance(key, tuple) else [key])):
            raise UnsupportedError("a lazy array cannot be an index; use where, or give its to_numpy()")
        return self._with(indexed(self._native, key))

    def __setitem__(self, key: Any, values: Any) -> None:
        raise TypeError("an array cannot be changed; make another, with where or concat")

    def __deepcopy__(self, memo: object) -> Array:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a lazy array cannot be pickled; give it to the function as an argument, or use its to_numpy()")

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[at] for at in range(len(self)))

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Array:
        """Converts its elements."""
        return self._with(self._native.astype(as_dtype(dtype).name))

    def transpose(self, *axes: Any) -> Array:
        """Axis `i` of the result is `axes[i]`. With none, the axes are reversed."""
        given = axes[0] if len(axes) == 1 else axes or None
        return self._with(self._native.transpose(None if given is None else as_integers(given)))

    @property
    def T(self) -> Array:
        """Its axes, reversed."""
        return self.transpose()

    @property
    def mT(self) -> Array:
        """Its last two axes, swapped."""
        return self.transpose([*range(self.ndim - 2), -1, -2])

    def reshape(self, *shape: Any) -> Array:
        """The same elements in C order, with another shape. One length may be -1."""
        given = as_integers(shape[0] if len(shape) == 1 else shape)
        known = math.prod(length for length in given if length != -1)
        if given.count(-1) > 1 or any(length < -1 for length in given) or (-1 in given and known == 0):
            raise InvalidInputError(f"the shape {self.shape} cannot be reshaped to {tuple(given)}")
        return self._with(self._native.reshape([self.size // known if length == -1 else length for length in given]))

    def ravel(self) -> Array:
        """Its elements in C order, along one axis."""
        return self.reshape(self.size)

    flatten = ravel

    def copy(self) -> Array:
        """The same array, since none can be changed."""
        return self

    __copy__ = copy
    clip, dot, round, squeeze, swapaxes = map(_as_method, ("clip", "dot", "round", "squeeze", "swapaxes"))

    @property
    def real(self) -> Array:
        """The real parts."""
        return applied("real", self)

    @property
    def imag(self) -> Array:
        """The imaginary parts."""
        return applied("imag", self)

    def conj(self) -> Array:
        """The complex conjugates."""
        return self if self.dtype.kind != "c" else applied("conj", self)

    # Reductions

    def _reduce(
        self, name: str, axis: Integers | None, keepdims: bool, dtype: DTypeLike | None = None, ddof: float = 0
    ) -> Array:
        given = self if dtype is None else self.astype(dtype)
        reduced = self._with(given._native.reduce(name, None if axis is None else as_integers(axis), keepdims, ddof))
        return reduced if dtype is None else reduced.astype(dtype)

    def sum(self, axis: Integers | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
        """The sum along `axis`, which may be several, or of all elements."""
        return self._reduce("sum", axis, keepdims, dtype)

    def prod(self, axis: Integers | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
        """The product."""
        return self._reduce("prod", axis, keepdims, dtype)

    def mean(self, axis: Integers | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
        """The mean."""
        return self._reduce("mean", axis, keepdims, dtype)

    def var(self, axis: Integers | None = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
        """The variance, whose divisor is the number of values less `ddof`."""
        return self._reduce("var", axis, keepdims, ddof=ddof)

    def std(self, axis: Integers | None = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
        """The square root of the variance."""
        return self._reduce("std", axis, keepdims, ddof=ddof)

    def min(self, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
        """The least, or NaN if there is one."""
        return self._reduce("min", axis, keepdims)

    def max(self, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
        """The greatest, or NaN if there is one."""
        return self._reduce("max", axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Array:
        """The position of the first that is least."""
        return self._reduce("argmin", None if axis is None else operator.index(axis), keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Array:
        """The position of the first that is greatest."""
        return self._reduce("argmax", None if axis is None else operator.index(axis), keepdims)

    def any(self, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
        """Whether any is other than zero."""
        return self._reduce("any", axis, keepdims)

    def all(self, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
        """Whether all are other than zero."""
        return self._reduce("all", axis, keepdims)

    # Operators

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("pow")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        return _operators("equal")[0](self, other)

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        return _operators("not_equal")[0](self, other)

    def __neg__(self) -> Array:
        return applied("negative", self)

    def __pos__(self) -> Array:
        return self

    def __abs__(self) -> Array:
        return applied("abs", self)

    def __invert__(self) -> Array:
        return applied("bitwise_invert", self)

    def __matmul__(self, other: Any) -> Array:
        return combined(_swathe.Array.matmul, self, as_array(other))

    def __rmatmul__(self, other: Any) -> Array:
        return as_array(other) @ self

    # NumPy's protocols

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return sys.modules["swathe.array"]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise TypeError(f"on Swathe's arrays numpy.{ufunc.__name__} takes only operands, and returns a new array")
        return self.__array_function__(ufunc, (), operands, {})

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if function not in NUMPY_FUNCTIONS:
            raise TypeError(f"Swathe's arrays have no {function.__name__}; use map_blocks, or call to_numpy() first")
        return NUMPY_FUNCTIONS[function](
            *arguments, **{k: v for k, v in options.items() if k != "out" or v is not None}
        )


def _result_type(dtype: DTypeLike | None, arrays: Sequence[Array]) -> str:
    if not arrays:
        raise InvalidInputError("a function needs at least one array")
    return as_dtype(np.result_type(*(array.dtype for array in arrays)) if dtype is None else dtype).name


def map_blocks(
    function: Callable[..., Any],
    *arrays: Any,
    dtype: DTypeLike | None = None,
    with_start: bool = False,
    **keywords: Any,
) -> Array:
    """Calls `function` on each block of the first array, with the same elements of the others, as NumPy arrays.

    It returns values of that shape, and of a type that `dtype` holds, which by default is that of the arrays.
    `with_start` also gives it the index of the block's first element, as the keyword `start`. Any other
    keywords are passed on.
    """
    return map_overlap(function, *arrays, depth=0, dtype=dtype, with_start=with_start, **keywords)


def map_overlap(
    function: Callable[..., Any],
    *arrays: Any,
    depth: Depth,
    boundary: Boundary = "none",
    dtype: DTypeLike | None = None,
    with_start: bool = False,
    **keywords: Any,
) -> Array:
    """As `map_blocks`, with `depth` more elements on each side of a block, which are dropped from the result.

    `depth` is one number, or has a number or a pair (before, after) for each axis, in a list or a dict. `boundary` says
    what is beyond the ends of an axis: nothing, the other end, a mirror image, the nearest value, or a number.
    """
    given = [as_array(array) for array in arrays]
    result, ndim = _result_type(dtype, given), max(array.ndim for array in given)
    if isinstance(depth, dict):
        by_axis = dict(zip(as_axes(list(depth), ndim), depth.values(), strict=True))
        depth = [by_axis.get(axis, 0) for axis in range(ndim)]
    pairs = [
        one if isinstance(one, tuple) else (one, one)
        for one in (depth if isinstance(depth, Sequence) else [depth] * ndim)
    ]
    if any(side < 0 for pair in pairs for side in pair):
        raise InvalidInputError(f"depth is {depth!r}, and cannot be negative")
    native, beyond = (
        _calls.on_blocks(function, with_start, keywords),
        boundary.item() if isinstance(boundary, np.generic) else boundary,
    )
    return combined(lambda *natives: _swathe.Array.map_overlap(native, natives, result, pairs, beyond), *given)


def spmd(function: Callable[..., Any], *arrays: Any, dtype: DTypeLike | None = None) -> Array:
    """Runs `function` on every rank of the first array's map at once, with a `LocalPart` of each array.

    It returns its part of the result, with or without the overlap. None stands for the first part's `values`.
    """
    given = [as_array(array) for array in arrays]
    result, native = _result_type(dtype, given), _calls.on_ranks(function)
    return combined(lambda *natives: _swathe.Array.spmd(native, natives, result), *given)
