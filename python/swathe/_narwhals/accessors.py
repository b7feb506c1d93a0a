"""Narwhals' `str`, `dt`, `list`, `map` and `struct`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa
from narwhals._compliant.any_namespace import ListNamespace, MapNamespace, StructNamespace
from narwhals._compliant.expr import LazyExprNamespace
from narwhals._sql.expr_dt import SQLExprDateTimeNamesSpace
from narwhals._sql.expr_str import SQLExprStringNamespace

from swathe.expr import Expr, combined


def _same(accessor: str, method: str) -> Callable[..., Any]:
    """A method that `Expr` has too, with the same arguments."""

    def call(self: Any, *args: object, **kwargs: object) -> Any:
        return self.compliant._with_elementwise(lambda expr: getattr(getattr(expr, accessor), method)(*args, **kwargs))

    return call


class Strings(SQLExprStringNamespace[Any]):
    strip_chars_start = _same("str", "strip_chars_start")
    strip_chars_end = _same("str", "strip_chars_end")
    to_date = _same("str", "to_date")

    def to_titlecase(self) -> Any:
        # Any character but a letter ends a word, as in Polars.
        words = r"regexp_extract_all(lower($1), '\p{L}+|\P{L}+')"
        text = f"array_to_string(list_transform({words}, word_ -> upper(left(word_, 1)) || substr(word_, 2)), '')"
        return self.compliant._with_elementwise(lambda expr: combined(text, expr))

    def to_datetime(self, format: str | None) -> Any:
        return self.compliant._with_elementwise(lambda expr: expr.str.to_datetime(format))

    def to_time(self, format: str | None) -> Any:
        return self.compliant._with_elementwise(
            lambda expr: (expr.str.to_datetime(format) if format else expr).dt.time()
        )

    def replace(self, value: Any, pattern: str, *, literal: bool, n: int) -> Any:
        if n < 0:
            return self.replace_all(value, pattern, literal=literal)
        if n != 1:
            raise NotImplementedError("Swathe replaces the first match, or all")
        return self.compliant._with_elementwise(
            lambda expr, value: expr.str.replace(pattern, value, literal=literal), {"value": value}
        )

    def replace_all(self, value: Any, pattern: str, *, literal: bool) -> Any:
        return self.compliant._with_elementwise(
            lambda expr, value: expr.str.replace_all(pattern, value, literal=literal), {"value": value}
        )


class DateTimes(SQLExprDateTimeNamesSpace[Any]):
    date = _same("dt", "date")
    weekday = _same("dt", "weekday")
    millisecond = _same("dt", "millisecond")
    microsecond = _same("dt", "microsecond")
    nanosecond = _same("dt", "nanosecond")
    total_minutes = _same("dt", "total_minutes")
    total_seconds = _same("dt", "total_seconds")
    total_milliseconds = _same("dt", "total_milliseconds")
    total_microseconds = _same("dt", "total_microseconds")
    truncate = _same("dt", "truncate")
    offset_by = _same("dt", "offset_by")

    def total_nanoseconds(self) -> Any:
        return self.compliant._with_elementwise(lambda expr: expr.cast(pa.duration("ns")).cast(int))

    def timestamp(self, time_unit: str) -> Any:
        return self.compliant._with_elementwise(lambda expr: expr.dt.epoch(time_unit))

    def to_string(self, format: str) -> Any:
        return self.compliant._with_elementwise(lambda expr: expr.dt.strftime(format))

    def _in_utc(self, time_zone: str | None, convert: Callable[[Expr], Expr]) -> Any:
        if time_zone not in (None, "UTC"):
            raise NotImplementedError("in Swathe an instant's fields are in the session's time zone; use SET TimeZone")
        return self.compliant._with_elementwise(convert)

    def convert_time_zone(self, time_zone: str) -> Any:
        return self._in_utc(time_zone, lambda expr: expr.cast(pa.timestamp("us", "UTC")))

    def replace_time_zone(self, time_zone: str | None) -> Any:
        def relabelled(expr: Expr) -> Expr:
            clock = expr.cast(pa.timestamp("us"))
            return clock.dt.at_time_zone(time_zone) if time_zone else clock

        return self._in_utc(time_zone, relabelled)


class Lists(LazyExprNamespace[Any], ListNamespace[Any]):
    len = _same("list", "len")
    get = _same("list", "get")
    contains = _same("list", "contains")
    min = _same("list", "min")
    max = _same("list", "max")
    mean = _same("list", "mean")
    median = _same("list", "median")
    sort = _same("list", "sort")

    def unique(self, *, maintain_order: bool) -> Any:
        return self.compliant._with_elementwise(lambda expr: expr.list.unique())

    def sum(self) -> Any:
        text = "CASE WHEN $1 IS NOT NULL THEN coalesce(array_sum($1), 0) END"
        return self.compliant._with_elementwise(lambda expr: combined(text, expr))


class Maps(LazyExprNamespace[Any], MapNamespace[Any]):
    def get(self, key: object) -> Any:
        return self.compliant._with_elementwise(lambda expr: combined("map_extract($1, $2)[1]", expr, key))


class Structs(LazyExprNamespace[Any], StructNamespace[Any]):
    def field(self, name: str) -> Any:
        return self.compliant._with_elementwise(lambda expr: expr.struct.field(name)).alias(name)
