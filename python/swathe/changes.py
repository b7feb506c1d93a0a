"""Changes a stored table in place. Each change is one commit."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, replace

from swathe import _swathe
from swathe._values import IntoType, Names, as_names, as_type
from swathe.expr import Expr, as_value, combined
from swathe.frame import DataFrame, _native_of


def _condition(condition: Expr | bool) -> _swathe.Expr:
    if not isinstance(condition, Expr | bool):
        raise TypeError(f"a condition is an expression or True, and not a {type(condition).__name__}")
    return as_value(condition)._node.native()


def _assignments(values: Mapping[str, object]) -> list[tuple[str, _swathe.Expr]]:
    return [(name, as_value(value)._node.native()) for name, value in values.items()]


class StoredTable:
    """A table of Parquet or Delta, from `Session.stored_table`. Among the values that it is given, a string is text."""

    def __init__(self, native: _swathe.Table) -> None:
        self._native = native

    def delete(self, condition: Expr | bool) -> int:
        """Deletes the rows for which `condition` is true, and counts them."""
        return self._native.delete(_condition(condition))

    def update(self, values: Mapping[str, object], condition: Expr | bool = True) -> int:
        """Sets columns in the rows for which `condition` is true, and counts those."""
        return self._native.update(_assignments(values), _condition(condition))

    def merge(self, source: DataFrame, on: Expr | Names) -> Merge:
        """Starts a merge, on a condition or on columns that both sides have.

        Expressions tell the sides apart as `col("target.id")` and `col("source.id")`.
        """
        if not isinstance(on, Expr):
            quoted = ['"' + name.replace('"', '""') + '"' for name in as_names(on)]
            on = combined(" AND ".join(f"target.{name} = source.{name}" for name in quoted))
        return Merge(self._native, _native_of(source), _condition(on))

    def add_column(self, name: str, dtype: IntoType) -> None:
        """Adds a column, which is NULL in the rows that there are."""
        self._native.add_column(name, as_type(dtype))

    def optimize(self) -> None:
        """Merges small files."""
        self._native.optimize()

    def vacuum(self, retention: datetime.timedelta | None = None) -> None:
        """Removes the files of a Delta table that only versions older than `retention` need."""
        self._native.vacuum(retention)


@dataclass(frozen=True, repr=False)
class Merge:
    """A merge that has not started. A row gets the first clause that applies to it. Nothing changes until `execute`."""

    _table: _swathe.Table
    _source: _swathe.Frame
    _on: _swathe.Expr
    _clauses: tuple[tuple[str, _swathe.Expr, list[tuple[str, _swathe.Expr]]], ...] = ()

    def _when(self, clause: str, condition: Expr | bool, values: Mapping[str, object] | None = None) -> Merge:
        return replace(self, _clauses=(*self._clauses, (clause, _condition(condition), _assignments(values or {}))))

    def when_matched_update(self, values: Mapping[str, object], condition: Expr | bool = True) -> Merge:
        """Sets columns of the table's rows that have a match."""
        return self._when("matched_update", condition, values)

    def when_matched_update_all(self, condition: Expr | bool = True) -> Merge:
        """Sets all of their columns, from the source's of the same names."""
        return self._when("matched_update_all", condition)

    def when_matched_delete(self, condition: Expr | bool = True) -> Merge:
        """Deletes the table's rows that have a match."""
        return self._when("matched_delete", condition)

    def when_not_matched_insert(self, values: Mapping[str, object], condition: Expr | bool = True) -> Merge:
        """Inserts a row for each source row that has no match. Other columns are NULL."""
        return self._when("not_matched_insert", condition, values)

    def when_not_matched_insert_all(self, condition: Expr | bool = True) -> Merge:
        """Inserts those rows, with their columns matched by name."""
        return self._when("not_matched_insert_all", condition)

    def when_not_matched_by_source_update(self, values: Mapping[str, object], condition: Expr | bool = True) -> Merge:
        """Sets columns of the table's rows that have no match."""
        return self._when("not_matched_by_source_update", condition, values)

    def when_not_matched_by_source_delete(self, condition: Expr | bool = True) -> Merge:
        """Deletes the table's rows that have no match."""
        return self._when("not_matched_by_source_delete", condition)

    def execute(self) -> int:
        """Carries out the merge, and counts the rows that it changed."""
        return self._table.merge(self._source, self._on, self._clauses)
