"""NumPy's indexing: numbers, slices, new axes, an ellipsis, and one list of positions or mask."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from swathe import _swathe
from swathe.errors import LimitExceededError, UnsupportedError

# A list of positions is a slice for each of its runs.
MAX_RUNS = 100_000


def _is_list(index: object) -> bool:
    return isinstance(index, list | tuple | range) or (isinstance(index, np.ndarray) and index.ndim > 0)


def _position(index: Any, axis: int, length: int) -> int:
    if isinstance(index, bool | np.bool_) or not hasattr(index, "__index__"):
        raise IndexError(f"an index is an integer, a slice, None, ... or a list, and not {index!r}")
    if not -length <= operator.index(index) < length:
        raise IndexError(f"the index {index} is outside axis {axis}, which has length {length}")
    return operator.index(index)


def _slice(positions: range) -> tuple[int, int | None, int]:
    if len(positions) < 2:
        return (positions[0], positions[0] + 1, 1) if positions else (0, 0, 1)
    return positions.start, positions.stop if positions.stop >= 0 else None, positions.step


def _positions(index: Any, axis: int, length: int) -> NDArray[np.int64]:
    given = np.asarray(index)
    if given.ndim != 1:
        raise UnsupportedError("an array that is an index must have one dimension; for a mask, use where")
    if given.dtype == bool:
        if len(given) != length:
            raise IndexError(f"a mask of {len(given)} does not fit axis {axis}, which has length {length}")
        return np.flatnonzero(given)
    for extreme in (given.min(), given.max()) if given.size else ():
        _position(extreme, axis, length)
    return given.astype(np.int64) % max(length, 1)


def _taken(array: _swathe.Array, axis: int, positions: NDArray[np.int64]) -> _swathe.Array:
    runs = np.flatnonzero(np.diff(positions) != 1) + 1
    if len(runs) >= MAX_RUNS:
        raise LimitExceededError(f"a list of positions has at most {MAX_RUNS} runs, and this one has {len(runs) + 1}")
    spans = [range(run[0], run[-1] + 1) if len(run) else range(0) for run in np.split(positions, runs)]
    return _swathe.Array.concat([array.slice([*[(None, None, 1)] * axis, _slice(span)]) for span in spans], axis)


def indexed(array: _swathe.Array, key: Any) -> _swathe.Array:
    given, shape = list(key) if isinstance(key, tuple) else [key], array.shape()
    named, ellipses = sum(index is not None and index is not ... for index in given), sum(i is ... for i in given)
    if named > len(shape) or ellipses > 1:
        raise IndexError(f"there are too many indices for the shape {tuple(shape)}")
    basic: list[int | tuple[int | None, int | None, int] | None] = []
    lists, axis = [], 0
    for index in given:
        if index is None:
            basic.append(None)
        elif index is ...:
            basic += [(None, None, 1)] * (len(shape) - named)
            axis += len(shape) - named
        else:
            if _is_list(index):
                lists.append((sum(not isinstance(one, int) for one in basic), _positions(index, axis, shape[axis])))
                index = slice(None)
            is_slice = isinstance(index, slice)
            basic.append(_slice(range(shape[axis])[index]) if is_slice else _position(index, axis, shape[axis]))
            axis += 1
    if len(lists) > 1:
        raise UnsupportedError("only one axis can be indexed by a list; index the axes one after the other")
    array = array.slice(basic)
    for axis, positions in lists:
        array = _taken(array, axis, positions)
        # NumPy puts a list's axis first if anything stands between the list and a number.
        places = [at for at, index in enumerate(given) if not (index is None or index is ... or type(index) is slice)]
        if places[-1] - places[0] >= len(places):
            array = array.transpose([axis, *(other for other in range(len(array.shape())) if other != axis)])
    return array
