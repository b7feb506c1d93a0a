"""A rank's part of an array in `spmd`. `local_part.rs` in `swathe-array` is the same for Rust's functions."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from swathe.array._messages import from_message, to_message
from swathe.ranks import Rank

Indices: TypeAlias = NDArray[np.int64]


class _Axis:
    """One axis of the whole array, with its map."""

    def __init__(self, length: int, ranks: int, block: int | None, before: int, after: int) -> None:
        self.length, self.ranks, self.block = length, ranks, block and min(block, max(length, 1))
        self.before, self.after = min(before, length), min(after, length)
        # Where each rank's run starts, if each has one.
        self.edges = np.arange(ranks + 1) * (length // ranks) + np.minimum(np.arange(ranks + 1), length % ranks)

    def runs(self, rank: int) -> tuple[Indices, Indices]:
        if self.block is None:
            starts, ends = self.edges[rank : rank + 1], self.edges[rank + 1 : rank + 2]
        else:
            starts = np.arange(rank * self.block, self.length, self.ranks * self.block)
            ends = np.minimum(starts + self.block, self.length)
        return starts[starts < ends], ends[starts < ends]

    def owners(self, indices: Indices) -> Indices:
        if self.block is None:
            return np.searchsorted(self.edges, indices, "right") - 1
        return indices // self.block % self.ranks

    def own(self, rank: int) -> Indices:
        return _spanned(*self.runs(rank))

    def overlap(self, rank: int) -> Indices:
        """The indices that `rank` sees and does not own."""
        if not self.before and not self.after:
            return np.empty(0, np.int64)
        starts, ends = self.runs(rank)
        before = _spanned(np.maximum(starts - self.before, np.append(0, ends[:-1])), starts)
        return np.union1d(before, _spanned(ends, np.minimum(ends + self.after, np.append(starts[1:], self.length))))


def _spanned(starts: Indices, ends: Indices) -> Indices:
    """The integers from each start up to its end."""
    lengths = ends - starts
    indices: Indices = np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    return indices


def _as_key(axes: Sequence[Indices]) -> tuple[Any, ...]:
    """An index that takes these ascending positions along each axis. It gives a view if each has one run."""
    if all(len(axis) and axis[-1] - axis[0] + 1 == len(axis) for axis in axes):
        return tuple(slice(int(axis[0]), int(axis[-1]) + 1) for axis in axes)
    return np.ix_(*axes)


def _arrays(messages: Sequence[pa.Table]) -> list[NDArray[Any]]:
    return [from_message(message)[0][0] for message in messages]


class LocalPart:
    """What a rank has of an array that has a map, and its messages to the other ranks, which are NumPy arrays.

    Every rank must make the same collective calls in the same order: all but `send` and `recv`.
    """

    def __init__(self, rank: Rank, own: NDArray[Any], place: dict[str, Any]) -> None:
        self._rank = rank
        self._axes = [_Axis(length, **fields) for length, fields in zip(place["whole"], place["maps"], strict=True)]
        self.rank = rank.rank
        """This rank's number, from 0. Ranks are numbered in the C order of their grid."""
        self.size = rank.size
        """How many ranks there are."""
        self.grid = tuple(axis.ranks for axis in self._axes)
        """How many there are along each axis."""
        self.coordinates = tuple(map(int, np.unravel_index(self.rank, self.grid)))
        """This rank's place in that grid."""
        self.array_shape: tuple[int, ...] = tuple(place["whole"])
        """The shape of the whole array."""
        self._overlaps = [axis.overlap(at) for axis, at in zip(self._axes, self.coordinates, strict=True)]
        self.shape = tuple(length + len(overlap) for length, overlap in zip(own.shape, self._overlaps, strict=True))
        """The shape of `values`."""
        self.values = own
        """The elements that it owns, and those of its overlap, in the array's order. They may be changed."""
        self.owned: tuple[Any, ...] = (slice(None),) * own.ndim
        """`values[owned]` leaves out the overlap."""
        if self.shape != own.shape:
            self.values, self.owned = np.empty(self.shape, own.dtype), _as_key(self._own_positions)
            self.values[self.owned] = own
        self.refresh_overlap()

    @functools.cached_property
    def indices(self) -> tuple[Indices, ...]:
        """For each axis, the index in the whole array of each position of `values`."""
        axes = zip(self._axes, self.coordinates, self._overlaps, strict=True)
        return tuple(np.sort(np.append(axis.own(at), overlap), kind="stable") for axis, at, overlap in axes)

    def rank_of(self, *indices: ArrayLike) -> Indices:
        """The ranks that own the elements at `indices` of the whole array. It takes an index or array for each axis."""
        given = [np.asarray(index).astype(np.int64, casting="same_kind", copy=False) for index in indices]
        owners = []
        for axis, index in zip(self._axes, given, strict=True):
            if index.size and not 0 <= index.min() <= index.max() < axis.length:
                raise IndexError(f"an index is outside an axis of length {axis.length}")
            owners.append(axis.owners(index))
        ranks: Indices = np.asarray(np.ravel_multi_index(owners, self.grid))
        return ranks

    @functools.cached_property
    def _own_positions(self) -> list[Indices]:
        axes = zip(self.indices, self._overlaps, strict=True)
        return [np.delete(np.arange(len(seen)), np.searchsorted(seen, overlap)) for seen, overlap in axes]

    def _neighbours(self, that_see: bool) -> dict[int, tuple[Any, ...]]:
        """Each other rank that sees elements of this one, or else owns some that this one sees, with their index."""

        def shared(number: int, other: int) -> Indices:
            axis, at = self._axes[number], self.coordinates[number]
            if other == at:
                return self._own_positions[number]
            overlap, owner = (axis.overlap(other), at) if that_see else (self._overlaps[number], other)
            return np.asarray(np.searchsorted(self.indices[number], overlap[axis.owners(overlap) == owner]))

        axes = [
            {other: positions for other in range(ranks) if len(positions := shared(number, other))}
            for number, ranks in enumerate(self.grid)
        ]
        return {
            int(np.ravel_multi_index(other, self.grid)): _as_key([axes[number][at] for number, at in enumerate(other)])
            for other in itertools.product(*axes)
            if other != self.coordinates
        }

    @functools.cached_property
    def _exchanged(self) -> tuple[dict[int, tuple[Any, ...]], dict[int, tuple[Any, ...]]]:
        return self._neighbours(that_see=True), self._neighbours(that_see=False)

    def _exchange(self, call: str, sent: dict[int, Any], sources: list[int]) -> list[NDArray[Any]]:
        messages = [to_message(values) for values in sent.values()]
        return _arrays(self._rank._wire.ask("exchange", messages, call=call, to=list(sent), sources=sources)[1])

    def refresh_overlap(self) -> None:
        """Sets the overlap to what its owners now have in their `values`."""
        if not any(axis.before or axis.after for axis in self._axes):
            return
        if np.shape(self.values) != self.shape:
            raise ValueError(f"the values have the shape {np.shape(self.values)}, and the part {self.shape}")
        sent, wanted = self._exchanged
        received = self._exchange(
            "refresh_overlap", {other: self.values[key] for other, key in sent.items()}, list(wanted)
        )
        for key, values in zip(wanted.values(), received, strict=True):
            self.values[key] = values

    def send(self, to: int, values: ArrayLike) -> None:
        """Sends `values` to rank `to` without waiting."""
        self._rank.send(to, to_message(values))

    def recv(self, source: int) -> NDArray[Any]:
        """Waits for the next message from rank `source`."""
        return _arrays([self._rank.recv(source)])[0]

    def broadcast(self, root: int, values: ArrayLike | None = None) -> NDArray[Any]:
        """Returns the values of `root` on every rank."""
        return _arrays([self._rank.broadcast(root, to_message(values) if root == self.rank else None)])[0]

    def gather(self, root: int, values: ArrayLike) -> list[NDArray[Any]]:
        """Returns the values of every rank, in order, on `root`. The other ranks get an empty list."""
        return _arrays(self._rank.gather(root, to_message(values)))

    def all_to_all(self, values: Sequence[ArrayLike]) -> list[NDArray[Any]]:
        """Sends `values[r]` to each rank `r`, and returns what each has sent to this one."""
        if len(values) != self.size:
            raise ValueError(f"all_to_all takes values for each of {self.size} ranks, and has {len(values)}")
        others = [other for other in range(self.size) if other != self.rank]
        received = self._exchange("all_to_all", {other: values[other] for other in others}, others)
        return [*received[: self.rank], np.array(values[self.rank]), *received[self.rank :]]

    def all_reduce(self, values: ArrayLike, how: Literal["sum", "min", "max"] = "sum") -> Any:
        """Combines all ranks' values, which have one shape, element by element."""
        if how not in ("sum", "min", "max"):
            raise ValueError(f"how is {how!r}, and must be sum, min or max")
        gathered = self.gather(0, values)
        return self.broadcast(0, getattr(np, how)(np.stack(gathered), axis=0) if gathered else None)[()]

    def barrier(self) -> None:
        """Returns once every rank has called it."""
        self._rank.barrier()
