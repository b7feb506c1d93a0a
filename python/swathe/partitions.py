"""The methods that work partition by partition."""

import datetime
from collections.abc import Callable
from dataclasses import astuple
from typing import Any, Self

import pyarrow as pa

from swathe import _swathe
from swathe._base import FrameBase
from swathe._values import IntoSchema, Location, Names, as_names, as_schema
from swathe.errors import InvalidInputError
from swathe.layouts import Layout, Map, Partitioning
from swathe.ranks import Rank
from swathe.user_functions import of_rows


class Partitions(FrameBase):
    """A part of `DataFrame`.

    A function runs in a Python process of its own, wherever its partition is, with the values that its variables had
    when it was given here. It takes a `pyarrow.Table`, and returns a table of pyarrow, pandas or Polars, or a dict of
    columns. `schema` has that result's columns, which by default are the frame's own.
    """

    def _result(self, schema: IntoSchema | None) -> pa.Schema:
        return self.schema if schema is None else as_schema(schema)

    def repartition(self, layout: Layout | Map | int) -> Self:
        """Divides the rows by a `Layout` or a `Map`, or into a number of equal partitions."""
        if isinstance(layout, Map):
            return self._with(self._native.repartition(_swathe.Layout.map(astuple(layout))))
        return self._with(
            self._native.repartition((layout if isinstance(layout, Layout) else Layout.count(layout))._native)
        )

    def partitioning(self) -> Partitioning:
        """Runs the query, and reports its partitioning and the size of each partition."""
        rows, sizes, hashed_by, divisions, fields = self._native.partitioning()
        return Partitioning(rows, sizes, hashed_by, divisions, Map(*fields) if fields else None)

    def collect_partitions(self) -> list[pa.RecordBatch]:
        """Runs the query, and returns one batch for each partition."""
        return self._native.collect_partitions()

    def persist(self) -> Self:
        """Runs the query now, and returns a frame that reads the result, with the same partitioning and order.

        The rows stay in the processes that computed them, in memory or on disk, until no frame reads them.
        """
        return self._with(self._native.persist())

    def checkpoint(self, location: Location) -> Self:
        """Stores the rows below `location`, unless the same steps have already, and reads them back."""
        return self._with(self._native.checkpoint(location))

    def cache(self) -> Self:
        """Keeps each table of files that this frame reads in memory, on the GPU if there is one."""
        self._native.cache()
        return self

    def uncache(self) -> None:
        """Frees the cached tables that this frame reads."""
        self._native.uncache()

    def map_partitions(
        self,
        function: Callable[..., Any],
        schema: IntoSchema | None = None,
        *,
        with_partition: bool = False,
        keeps_rows: bool = False,
    ) -> Self:
        """Calls `function` on each partition, including empty ones.

        `with_partition` gives it a `Partition` as a second argument. `keeps_rows` promises a row for each input row, in
        the same order, so that the frame keeps its map.
        """
        native = of_rows(function, "partition" if with_partition else "rows", self._result(schema), keeps_rows)
        return self._with(self._native.map_partitions(native))

    def map_overlap(
        self,
        function: Callable[..., Any],
        before: int | datetime.timedelta = 0,
        after: int | datetime.timedelta = 0,
        schema: IntoSchema | None = None,
        *,
        on: str | None = None,
        with_partition: bool = False,
    ) -> Self:
        """Calls `function` on each non-empty partition with its neighbouring rows, and drops its results for those.

        It must return a row for each input row. `before` and `after` are numbers of rows, or spans of the ascending
        times in the column `on`.
        """
        native = of_rows(function, "partition" if with_partition else "rows", self._result(schema))
        if on is None and isinstance(before, int) and isinstance(after, int):
            return self._with(self._native.map_overlap(native, before, after))
        before, after = before or datetime.timedelta(), after or datetime.timedelta()
        if on is None or not isinstance(before, datetime.timedelta) or not isinstance(after, datetime.timedelta):
            raise InvalidInputError("an overlap is numbers of rows, or timedeltas with a column of times in `on`")
        return self._with(self._native.map_time_overlap(native, on, before, after))

    def map_groups(self, keys: Names, function: Callable[[pa.Table], Any], schema: IntoSchema | None = None) -> Self:
        """Calls `function` on each group of the columns `keys`, with all its columns and its rows in order."""
        return self._with(self._native.map_groups(as_names(keys), of_rows(function, "rows", self._result(schema))))

    def reduce(
        self, each: Callable[[pa.Table], Any], combine: Callable[[pa.Table], Any], schema: IntoSchema | None = None
    ) -> Self:
        """Calls `each` on every partition, and then `combine` on several results at a time until one is left."""
        return self._with(
            self._native.reduce(*(of_rows(function, "rows", self._result(schema)) for function in (each, combine)))
        )

    def spmd(
        self, function: Callable[[Rank], Any], schema: IntoSchema | None = None, *, keeps_rows: bool = False
    ) -> Self:
        """Runs `function` on a `Rank` for each partition, all at once.

        Each returns its partition of the result, or None.
        """
        return self._with(self._native.spmd(of_rows(function, "rank", self._result(schema), keeps_rows)))
