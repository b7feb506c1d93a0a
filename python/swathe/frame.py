"""The lazy dataframe, and its methods that choose, combine and reshape rows."""

from __future__ import annotations

import collections
import datetime
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Concatenate, Literal, ParamSpec, TypeAlias, TypeVar

import pyarrow as pa

from swathe import _swathe
from swathe._tree import Role, unnested
from swathe._values import IntoSchema, IntoType, Names, as_names, flattened
from swathe.errors import InvalidInputError, NotFoundError
from swathe.expr import Expr, IntoExpr, IntoKey, as_expr, as_exprs, as_keys, column
from swathe.functions import all as each_column
from swathe.functions import len as count_rows
from swathe.models import Learning
from swathe.partitions import Partitions
from swathe.results import Results
from swathe.writing import Writing

P = ParamSpec("P")
T = TypeVar("T")
Exprs: TypeAlias = "IntoExpr | Iterable[IntoExpr]"
JoinType: TypeAlias = Literal["inner", "left", "right", "full", "semi", "anti"]


class DataFrame(Results, Writing, Partitions, Learning):
    """A lazy table. A method that returns another only checks names and types, unless it says that it runs the query.

    Where a method takes expressions, a string is the name of a column, and a keyword names its result. Rows have the
    order of their files, their table or a `sort`, which `select`, `with_columns`, `filter` and `limit` keep. After a
    join, a grouping or a window it is not fixed.
    """

    def pipe(self, function: Callable[Concatenate[DataFrame, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`function(self, ...)`, as a link in a chain of calls."""
        return function(self, *args, **kwargs)

    def select(self, *exprs: Exprs, **named: object) -> DataFrame:
        """Computes these columns, and keeps no others. If all are aggregates, there is one row."""
        columns = as_exprs(exprs, named, lambda: self.columns)
        _check_names(columns)
        if any(one._node.roles & Role.AGGREGATE for one in columns) and not any(
            one._node.is_per_row for one in columns
        ):
            return self.group_by().agg(columns)
        frame, values = unnested(self._native, [one._node.for_each_row() for one in columns])
        return self._with(frame.select([one._named(value) for one, value in zip(columns, values, strict=True)]))

    def with_columns(self, *exprs: Exprs, **named: object) -> DataFrame:
        """Adds columns, or replaces those of the same names. An aggregate is that of the whole frame."""
        columns = as_exprs(exprs, named, lambda: self.columns)
        _check_names(columns)
        frame, values = unnested(self._native, [one._node.for_each_row() for one in columns])
        return self._without_steps(
            frame, frame.with_columns([(one._output_name, value) for one, value in zip(columns, values, strict=True)])
        )

    def _without_steps(self, widened: _swathe.Frame, result: _swathe.Frame) -> DataFrame:
        """`result`, without the columns that `widened` has added to this frame."""
        return self._with(
            result if widened is self._native else result.drop_columns(widened.schema().names[len(self.columns) :])
        )

    def with_column(self, name: str, value: object) -> DataFrame:
        """The same for one column."""
        return self.with_columns(as_expr(value).alias(name))

    def with_row_index(self, name: str = "index") -> DataFrame:
        """Adds a last column with each row's position, from 0."""
        return self._with(self._native.with_row_index(name))

    def rename(self, mapping: Mapping[str, str]) -> DataFrame:
        """Renames the columns that are keys of `mapping`."""
        columns = self.columns
        for name in mapping.keys() - set(columns):
            raise NotFoundError(f"there is no column {name!r} to rename; the columns are {columns}")
        return self.select(column(name).alias(mapping.get(name, name)) for name in columns)

    def drop_columns(self, *names: Names) -> DataFrame:
        """Removes columns."""
        return self._with(self._native.drop_columns(flattened(names)))

    drop = drop_columns

    def cast(self, types: Mapping[str, IntoType], *, strict: bool = True) -> DataFrame:
        """Converts columns, as `Expr.cast` does."""
        return self.with_columns(column(name).cast(kind, strict=strict) for name, kind in types.items())

    def filter(self, *conditions: Exprs) -> DataFrame:
        """The rows for which all `conditions` are true."""
        if not (exprs := as_exprs(conditions, names=lambda: self.columns)):
            return self
        frame, [condition] = unnested(self._native, [functools.reduce(operator.and_, exprs)._node.for_each_row()])
        return self._without_steps(frame, frame.filter(condition))

    def sort(
        self,
        *keys: IntoKey | Iterable[IntoKey],
        descending: bool | Sequence[bool] = False,
        nulls_last: bool | None = None,
    ) -> DataFrame:
        """Sorts by `keys`, such as `"day"` or `col("fare").desc()`. By default NULL is the greatest value."""
        return self._with(self._native.sort([key._native() for key in as_keys(keys, descending, nulls_last)]))

    def slice(self, offset: int, length: int | None = None) -> DataFrame:
        """At most `length` rows, after the first `offset`."""
        if offset < 0 or (length or 0) < 0:
            raise InvalidInputError("a number of rows cannot be negative")
        return self._with(self._native.slice(offset, 2**63 - 1 if length is None else length))

    def limit(self, n: int = 5) -> DataFrame:
        """At most the first `n` rows."""
        return self.slice(0, n)

    head = limit

    def sample(self, fraction: float, seed: int = 0) -> DataFrame:
        """Keeps each row with probability `fraction`. The same seed and partitions give the same rows."""
        return self._with(self._native.sample(fraction, seed))

    def distinct(self) -> DataFrame:
        """Removes duplicate rows."""
        return self._with(self._native.distinct())

    def drop_duplicates(self, subset: Names | None = None) -> DataFrame:
        """One whole row for each combination of the columns in `subset`, or of all. Which one is not fixed."""
        return self.distinct() if subset is None else self._with(self._native.drop_duplicates(as_names(subset)))

    unique = drop_duplicates

    def drop_null(self, subset: Names | None = None) -> DataFrame:
        """The rows that have no NULL in the columns of `subset`, or in any."""
        return self._with(self._native.drop_null(self.columns if subset is None else as_names(subset)))

    drop_nulls = drop_null

    def fill_null(self, name: str, value: object) -> DataFrame:
        """Puts `value` wherever the column `name` is NULL. NaN is a value, and stays."""
        return self.with_columns(column(name).fill_null(value))

    def group_by(self, *keys: Exprs, **named: object) -> GroupBy:
        """Groups the rows by `keys`, in which NULLs are equal."""
        return GroupBy(self, as_exprs(keys, named, lambda: self.columns))

    def alias(self, name: str) -> DataFrame:
        """Names the frame, so that `col("name.x")` tells its columns from another's in `join_on`."""
        return self._with(self._native.alias(name))

    def join(
        self,
        other: DataFrame,
        on: Names | None = None,
        how: JoinType | Literal["cross"] = "inner",
        *,
        left_on: Names | None = None,
        right_on: Names | None = None,
        suffix: str = "_right",
    ) -> DataFrame:
        """Joins on equal keys, which come out once, under their left names. A NULL key matches nothing.

        Any other right column whose name is taken gets `suffix` after it.
        """
        ours, theirs = (as_names(own or on or ()) for own in (left_on, right_on))
        if len(ours) != len(theirs) or bool(ours) == (how == "cross") or (on is not None and (left_on or right_on)):
            raise InvalidInputError(
                "a join takes `on`, or as many keys in `left_on` as in `right_on`; a cross join takes none"
            )
        keys = list(zip(ours, theirs, strict=True))
        return self._with(self._native.join(_native_of(other), "inner" if how == "cross" else how, keys, suffix))

    def join_on(self, other: DataFrame, *conditions: Exprs, how: JoinType = "inner") -> DataFrame:
        """Joins where all `conditions` hold, and keeps every column.

        Use `alias` on frames whose columns share names.
        """
        return self._with(
            self._native.join_on(_native_of(other), how, [one._node.native() for one in as_exprs(conditions)])
        )

    def join_asof(
        self,
        other: DataFrame,
        on: str,
        *,
        by: Names = (),
        strategy: Literal["backward", "forward", "nearest"] = "backward",
        tolerance: datetime.timedelta | float | None = None,
    ) -> DataFrame:
        """Gives each row the columns of the nearest row of `other` in the column `on`, among those that are equal in
        `by`.

        Neither side has to be sorted. A row that is further away than `tolerance` is no match.
        """
        within = (tolerance, None) if isinstance(tolerance, datetime.timedelta) else (None, tolerance)
        return self._with(self._native.join_asof(_native_of(other), on, as_names(by), strategy, within))

    def union(self, other: DataFrame) -> DataFrame:
        """The rows of both frames, duplicates included. Columns are matched by name, and both must have the same."""
        return self._with(self._native.union(_native_of(other)))

    def pivot(self, on: str, *, index: Names, values: Expr) -> DataFrame:
        """A row for each combination of `index`, and a column for each value of `on`, with the aggregate `values`.

        The frame is read now, to find the values of `on`.
        """
        return self._with(self._native.pivot(as_names(index), on, as_expr(values)._node.native()))

    def unpivot(self, on: Names) -> DataFrame:
        """A row for each row and each column in `on`: the other columns, the name as `variable`, and its `value`."""
        return self._with(self._native.unpivot(as_names(on)))

    def explode(self, name: str) -> DataFrame:
        """A row for each item of the list in a column. An empty or NULL list gives one row, with NULL."""
        return self._with(self._native.explode(name))

    def unnest(self, name: str) -> DataFrame:
        """Puts the fields of a struct column in its place."""
        if not pa.types.is_struct(kind := self.select(column(name)).schema.types[0]) or name not in self.columns:
            raise InvalidInputError(f"unnest takes the exact name of a struct column; {name!r} is a {kind}")
        fields = [column(name, is_exact=True).struct.field(field.name) for field in kind]
        return self.select(
            one for own in self.columns for one in (fields if own == name else [column(own, is_exact=True)])
        )

    def value_counts(self, *names: Names) -> DataFrame:
        """Each combination of these columns with its `count`, the most frequent first."""
        return self._with(self._native.value_counts(flattened(names) or self.columns))

    def quantiles(self, name: str, shares: Iterable[float]) -> list[float | None]:
        """Runs the query, and gives a column's exact quantiles at `shares` from 0 to 1."""
        return self._native.quantiles(name, list(shares))

    def describe(self) -> DataFrame:
        """Runs the query, and gives the count, mean, deviation, extremes and quartiles of each column of numbers."""
        return self._with(self._native.describe())


class GroupBy:
    """A frame's rows in groups, from `DataFrame.group_by`."""

    def __init__(self, frame: DataFrame, keys: Sequence[Expr]) -> None:
        self._frame, self._keys = frame, keys

    def agg(self, *exprs: Exprs, **named: object) -> DataFrame:
        """One row for each group: its keys, and then these aggregates."""
        aggregates = as_exprs(exprs, named, lambda: self._frame.columns, {key._output_name for key in self._keys})
        _check_names([*self._keys, *aggregates])
        keys = [key._node.for_each_row() for key in self._keys]
        if any(key.has_window or key.roles & Role.ORDERED for key in keys):
            raise InvalidInputError("a key cannot depend on other rows; make a column of it first")
        frame, values = unnested(self._frame._native, [*keys, *(one._node.for_each_group(keys) for one in aggregates)])
        values = [one._named(value) for one, value in zip([*self._keys, *aggregates], values, strict=True)]
        return self._frame._with(frame.aggregate(values[: len(keys)], values[len(keys) :]))

    def len(self, name: str = "len") -> DataFrame:
        """The number of rows in each group."""
        return self.agg(count_rows().alias(name))

    def sum(self) -> DataFrame:
        """The sum of each column that is not a key."""
        return self.agg(each_column().sum())

    def mean(self) -> DataFrame:
        """The mean of each."""
        return self.agg(each_column().mean())

    def min(self) -> DataFrame:
        """The least value of each."""
        return self.agg(each_column().min())

    def max(self) -> DataFrame:
        """The greatest value of each."""
        return self.agg(each_column().max())

    def map_groups(self, function: Callable[[pa.Table], Any], schema: IntoSchema | None = None) -> DataFrame:
        """Calls `function` on each group, as `DataFrame.map_groups` does. Keys that are computed become columns."""
        return self._frame.with_columns(self._keys).map_groups(
            [key._output_name for key in self._keys], function, schema
        )


def _check_names(columns: Sequence[Expr]) -> None:
    for name, count in collections.Counter(one._output_name for one in columns).items():
        if count > 1:
            raise InvalidInputError(f"{count} columns would be called {name!r}; give all but one an alias")


def _native_of(frame: DataFrame) -> _swathe.Frame:
    if not isinstance(frame, DataFrame):
        raise TypeError(f"expected a Swathe frame, and got a {type(frame).__name__}; use Session.from_arrow")
    return frame._native


def concat(frames: Iterable[DataFrame]) -> DataFrame:
    """The rows of all `frames`, as `DataFrame.union` has those of two."""
    parts = list(frames)
    if not parts:
        raise InvalidInputError("there is no frame to concatenate")
    # In pairs, so that the plan of a thousand frames is ten deep.
    while len(parts) > 1:
        parts = [functools.reduce(DataFrame.union, parts[at : at + 2]) for at in range(0, len(parts), 2)]
    return parts[0]
