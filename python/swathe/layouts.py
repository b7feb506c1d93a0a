"""How a frame's rows are divided among partitions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from typing import Any

import pyarrow as pa

from swathe import _swathe
from swathe._values import Names, as_batch, as_names
from swathe.expr import IntoKey, as_keys


class Layout:
    """A partitioning for `DataFrame.repartition`."""

    def __init__(self, native: _swathe.Layout) -> None:
        self._native = native

    @staticmethod
    def count(partitions: int) -> Layout:
        """This many partitions of equal length, with the rows in the same order."""
        return Layout(_swathe.Layout.count(partitions))

    @staticmethod
    def size(size: int | str) -> Layout:
        """Partitions of about this size in memory, such as `"128MB"`, with the rows in the same order."""
        return Layout(_swathe.Layout.size(str(size)))

    @staticmethod
    def hash(columns: Names, partitions: int) -> Layout:
        """Rows that are equal in `columns` share a partition."""
        return Layout(_swathe.Layout.hash(as_names(columns), partitions))

    @staticmethod
    def range(keys: IntoKey | Iterable[IntoKey], partitions: int) -> Layout:
        """Sorted partitions of nearly equal length."""
        return Layout(_swathe.Layout.range([key._native() for key in as_keys([keys])], partitions))

    @staticmethod
    def divided(keys: IntoKey | Iterable[IntoKey], divisions: Any) -> Layout:
        """Sorted partitions.

        `divisions` is a table with a column for each key, and a row for the start of each but the first.
        """
        return Layout(_swathe.Layout.divided([key._native() for key in as_keys([keys])], as_batch(divisions)))


@dataclass(frozen=True)
class Map:
    """Assigns a frame's rows, or the indices along an array's axis, to ranks. Rank `r` has partition `r`."""

    ranks: int
    block_rows: int | None = None
    before: int = 0
    after: int = 0

    @staticmethod
    def block(ranks: int) -> Map:
        """One run of rows for each rank."""
        return Map(ranks)

    @staticmethod
    def cyclic(ranks: int) -> Map:
        """Row `i` is on rank `i % ranks`."""
        return Map(ranks, 1)

    @staticmethod
    def block_cyclic(ranks: int, block_rows: int) -> Map:
        """Row `i` is on rank `i // block_rows % ranks`."""
        return Map(ranks, block_rows)

    def overlap(self, before: int, after: int) -> Map:
        """Lets a function also see this many rows before and after each block."""
        return replace(self, before=before, after=after)

    def rank_of(self, position: int, rows: int) -> int | None:
        """The rank that has the row at `position` in a frame of `rows` rows, if there is such a row."""
        return _swathe.Layout.rank_of(astuple(self), position, rows)


@dataclass(frozen=True)
class Partitioning:
    """How a frame is partitioned, from `DataFrame.partitioning`."""

    rows: list[int]
    """How many rows each partition has."""
    bytes: list[int]
    """About how much memory each takes."""
    hashed_by: list[str]
    """The key columns, if the frame is hash-partitioned."""
    divisions: pa.RecordBatch | None
    """The first key of each partition but the first, if it is range-partitioned."""
    map: Map | None
    """Its map, if it has one."""
