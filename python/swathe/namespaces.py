"""The methods of `Expr.str`, `.dt`, `.list`, `.struct` and `.name`. A string that is an argument here is a value."""

from __future__ import annotations

import datetime
import re
from typing import TYPE_CHECKING, Literal

from swathe.errors import InvalidInputError

if TYPE_CHECKING:
    from swathe.expr import Expr

_UNITS = {
    "ns": "nanosecond",
    "us": "microsecond",
    "ms": "millisecond",
    "s": "second",
    "m": "minute",
    "h": "hour",
    "d": "day",
    "w": "week",
    "mo": "month",
    "q": "quarter",
    "y": "year",
}
_WHITESPACE = " \t\n\r\v\f"


class _Methods:
    def __init__(self, expr: Expr) -> None:
        self._expr = expr


class StringMethods(_Methods):
    """Methods for text. Positions count characters from 0, and patterns are regular expressions."""

    def len_chars(self) -> Expr:
        """The number of characters."""
        return self._expr._sql("length($1)")

    def len_bytes(self) -> Expr:
        """The number of bytes in UTF-8."""
        return self._expr._sql("octet_length($1)")

    def to_lowercase(self) -> Expr:
        """In lower case."""
        return self._expr._sql("lower($1)")

    def to_uppercase(self) -> Expr:
        """In upper case."""
        return self._expr._sql("upper($1)")

    def to_titlecase(self) -> Expr:
        """With each word's first letter in upper case, and the others in lower case."""
        return self._expr._sql("initcap($1)")

    def reverse(self) -> Expr:
        """The characters from last to first."""
        return self._expr._sql("reverse($1)")

    def contains(self, pattern: str | Expr, *, literal: bool = False) -> Expr:
        """Whether `pattern` matches anywhere. With `literal`, it is plain text."""
        return self._expr._sql("contains($1, $2)" if literal else "regexp_matches($1, $2)", pattern)

    def starts_with(self, prefix: str | Expr) -> Expr:
        """Whether the text starts with `prefix`."""
        return self._expr._sql("starts_with($1, $2)", prefix)

    def ends_with(self, suffix: str | Expr) -> Expr:
        """Whether the text ends with `suffix`."""
        return self._expr._sql("ends_with($1, $2)", suffix)

    def strip_chars(self, characters: str | None = None) -> Expr:
        """Removes these characters, or else white space, from both ends."""
        return self._expr._sql("btrim($1, $2)", _WHITESPACE if characters is None else characters)

    def strip_chars_start(self, characters: str | None = None) -> Expr:
        """Removes these characters, or else white space, from the start."""
        return self._expr._sql("ltrim($1, $2)", _WHITESPACE if characters is None else characters)

    def strip_chars_end(self, characters: str | None = None) -> Expr:
        """Removes these characters, or else white space, from the end."""
        return self._expr._sql("rtrim($1, $2)", _WHITESPACE if characters is None else characters)

    def replace(self, pattern: str | Expr, value: str | Expr, *, literal: bool = False) -> Expr:
        """Replaces the first match. Unless `literal`, `\\1` in `value` is the match's first group."""
        if not literal:
            return self._expr._sql("regexp_replace($1, $2, $3)", pattern, value)
        replaced = "left($1, strpos($1, $2) - 1) || $3 || substr($1, strpos($1, $2) + length($2))"
        return self._expr._sql(f"CASE WHEN strpos($1, $2) = 0 THEN $1 ELSE {replaced} END", pattern, value)

    def slice(self, offset: int, length: int | None = None) -> Expr:
        """`length` characters from `offset`, or all that follow. A negative offset counts from the end."""
        start = "$2 + 1" if offset >= 0 else "length($1) + $2 + 1"
        if length is None:
            return self._expr._sql(f"substr($1, {start})", offset)
        return self._expr._sql(f"substr($1, {start}, $3)", offset, length)

    def replace_all(self, pattern: str | Expr, value: str | Expr, *, literal: bool = False) -> Expr:
        """Replaces every match, as `replace` does the first."""
        return self._expr._sql("replace($1, $2, $3)" if literal else "regexp_replace($1, $2, $3, 'g')", pattern, value)

    def extract(self, pattern: str, group_index: int = 1) -> Expr:
        """A group of the first match, where 0 is all of it. It is NULL if nothing matches."""
        return self._expr._sql(
            "CASE WHEN regexp_matches($1, $2) THEN regexp_extract($1, $2, $3) END", pattern, group_index
        )

    def extract_all(self, pattern: str) -> Expr:
        """A list of all matches."""
        return self._expr._sql("regexp_extract_all($1, $2)", pattern)

    def split(self, by: str | Expr) -> Expr:
        """A list of the parts between the plain text `by`."""
        return self._expr._sql("string_split($1, $2)", by)

    def pad_start(self, length: int, fill_char: str = " ") -> Expr:
        """Fills shorter text to `length` from the left."""
        return self._expr._sql("CASE WHEN length($1) < $2 THEN lpad($1, $2, $3) ELSE $1 END", length, fill_char)

    def pad_end(self, length: int, fill_char: str = " ") -> Expr:
        """Fills shorter text to `length` from the right."""
        return self._expr._sql("CASE WHEN length($1) < $2 THEN rpad($1, $2, $3) ELSE $1 END", length, fill_char)

    def json_path_match(self, path: str) -> Expr:
        """The text at a path such as `$.user.name` in JSON."""
        return self._expr._sql("json_extract_string($1, $2)", path)

    def to_datetime(self, format: str | None = None, *, strict: bool = True) -> Expr:
        """Reads a timestamp in ISO 8601, or by a format of strftime's.

        Other text is an error, or NULL if not `strict`.
        """
        if format is None:
            return self._expr.cast(datetime.datetime, strict=strict)
        return self._expr._sql("strptime($1, $2)" if strict else "try_strptime($1, $2)", format)

    def to_date(self, format: str | None = None, *, strict: bool = True) -> Expr:
        """Reads a date, as `to_datetime` does a timestamp."""
        return self.to_datetime(format, strict=strict).cast(datetime.date)


class DateTimeMethods(_Methods):
    """Methods for dates, timestamps and durations. An instant's fields are those in the session's time zone."""

    def year(self) -> Expr:
        """The year."""
        return self._expr._sql("year($1)")

    def quarter(self) -> Expr:
        """The quarter, from 1 to 4."""
        return self._expr._sql("quarter($1)")

    def month(self) -> Expr:
        """The month, from 1 to 12."""
        return self._expr._sql("month($1)")

    def week(self) -> Expr:
        """The ISO week, from 1 to 53."""
        return self._expr._sql("week($1)")

    def day(self) -> Expr:
        """The day of the month."""
        return self._expr._sql("day($1)")

    def weekday(self) -> Expr:
        """From 1 for Monday to 7 for Sunday."""
        return self._expr._sql("isodow($1)")

    def ordinal_day(self) -> Expr:
        """The day of the year, from 1."""
        return self._expr._sql("dayofyear($1)")

    def hour(self) -> Expr:
        """The hour."""
        return self._expr._sql("hour($1)")

    def minute(self) -> Expr:
        """The minute."""
        return self._expr._sql("minute($1)")

    def second(self) -> Expr:
        """The whole seconds."""
        return self._expr._sql("second($1)")

    def millisecond(self) -> Expr:
        """The milliseconds within the second."""
        return self._expr._sql("millisecond($1) % 1000")

    def microsecond(self) -> Expr:
        """The microseconds within the second."""
        return self._expr._sql("microsecond($1) % 1000000")

    def nanosecond(self) -> Expr:
        """The nanoseconds within the second."""
        return self._expr._sql("_remainder(epoch_ns($1), 1000000000)")

    def date(self) -> Expr:
        """The date."""
        return self._expr._sql("CAST($1 AS DATE)")

    def time(self) -> Expr:
        """The time of day."""
        return self._expr._sql("CAST($1 AS TIME)")

    def total_days(self) -> Expr:
        """A duration in whole days."""
        return self._total(86_400_000_000)

    def total_hours(self) -> Expr:
        """A duration in whole hours."""
        return self._total(3_600_000_000)

    def total_minutes(self) -> Expr:
        """A duration in whole minutes."""
        return self._total(60_000_000)

    def total_seconds(self) -> Expr:
        """A duration in whole seconds."""
        return self._total(1_000_000)

    def total_milliseconds(self) -> Expr:
        """A duration in whole milliseconds."""
        return self._total(1_000)

    def total_microseconds(self) -> Expr:
        """A duration in whole microseconds."""
        return self._total(1)

    def _total(self, microseconds: int) -> Expr:
        return self._expr.cast(datetime.timedelta).cast(int)._sql("$1 / $2", microseconds)

    def epoch(self, time_unit: Literal["s", "ms", "us", "ns"] = "us") -> Expr:
        """The whole units since 1970."""
        forms = {"s": "unix_seconds($1)", "ms": "epoch_ms($1)", "us": "epoch_us($1)", "ns": "epoch_ns($1)"}
        if time_unit not in forms:
            raise InvalidInputError(f"time_unit is {time_unit!r}, and must be s, ms, us or ns")
        return self._expr._sql(forms[time_unit])

    def truncate(self, every: str) -> Expr:
        """The start of the period that the time is in. `every` is such as `15m`, `1h`, `1d`, `1w`, `1mo` or `1y`."""
        count, unit = _period(every)
        if count < 1:
            raise InvalidInputError(f"{every!r} is not a positive period")
        if count == 1 and unit != "nanosecond":
            return self._expr._sql("_truncate($2, $1)", unit)
        origin = "1969-12-29" if unit == "week" else "1970-01-01"
        return self._expr._sql(f"_bin({_interval(count, unit)}, $1, TIMESTAMP '{origin}')")

    def offset_by(self, by: str) -> Expr:
        """Moves the time by a period, which is written as for `truncate` and may be negative."""
        return self._expr._sql(f"$1 + {_interval(*_period(by))}")

    def strftime(self, format: str) -> Expr:
        """The time as text, by a format such as `%Y-%m`."""
        return self._expr._sql("strftime($1, $2)", format)

    def at_time_zone(self, time_zone: str) -> Expr:
        """SQL's `AT TIME ZONE`: an instant becomes the time on the clock there, and a time on the clock an instant."""
        return self._expr._sql("timezone($2, $1)", time_zone)


def _period(text: str) -> tuple[int, str]:
    found = re.fullmatch(r"(-?[0-9]+)([a-z]+)", text)
    if not found or found[2] not in _UNITS:
        raise InvalidInputError(f"{text!r} is not a period; give a whole number and one of {', '.join(_UNITS)}")
    return int(found[1]), _UNITS[found[2]]


def _interval(count: int, unit: str) -> str:
    return f"INTERVAL '{count * 3} month'" if unit == "quarter" else f"INTERVAL '{count} {unit}'"


class ListMethods(_Methods):
    """Methods for lists. Positions count from 0."""

    def len(self) -> Expr:
        """The number of items."""
        return self._expr._sql("len($1)")

    def get(self, index: int) -> Expr:
        """The item at `index`, which counts from the end if it is negative. It is NULL if there is none."""
        return self._expr._sql("array_element($1, $2)", index + 1 if index >= 0 else index)

    def first(self) -> Expr:
        """The first item."""
        return self.get(0)

    def last(self) -> Expr:
        """The last item."""
        return self.get(-1)

    def contains(self, item: object) -> Expr:
        """Whether `item` is in the list."""
        if item is None:
            return self._expr._sql("len($1) > list_count($1)")
        return self._expr._sql("array_has($1, $2)", item)

    def join(self, separator: str) -> Expr:
        """The items that are not NULL as one text."""
        return self._expr._sql("array_to_string($1, $2)", separator)

    def slice(self, offset: int, length: int) -> Expr:
        """`length` items from `offset`."""
        return self._expr._sql("slice($1, $2, $3)", offset + 1 if offset >= 0 else offset, length)

    def sort(self, *, descending: bool = False, nulls_last: bool = False) -> Expr:
        """The items in order."""
        return self._expr._sql(
            "array_sort($1, $2, $3)", "DESC" if descending else "ASC", "NULLS LAST" if nulls_last else "NULLS FIRST"
        )

    def reverse(self) -> Expr:
        """The items from last to first."""
        return self._expr._sql("array_reverse($1)")

    def unique(self) -> Expr:
        """Each item once."""
        return self._expr._sql("array_distinct($1)")

    def drop_nulls(self) -> Expr:
        """The items that are not NULL."""
        return self._expr._sql("array_compact($1)")

    def min(self) -> Expr:
        """The least item."""
        return self._expr._sql("array_min($1)")

    def max(self) -> Expr:
        """The greatest item."""
        return self._expr._sql("array_max($1)")

    def sum(self) -> Expr:
        """The sum, as a float."""
        return self._expr._sql("array_sum($1)")

    def mean(self) -> Expr:
        """The mean."""
        return self._expr._sql("array_avg($1)")

    def median(self) -> Expr:
        """The median."""
        return self._expr._sql("list_median($1)")


class NameMethods(_Methods):
    """Methods that change a result's name, or that of each where there are several columns."""

    def prefix(self, text: str) -> Expr:
        """Puts `text` before the name."""
        return self._expr.alias(text + self._expr._output_name)

    def suffix(self, text: str) -> Expr:
        """Puts `text` after the name."""
        return self._expr.alias(self._expr._output_name + text)


class StructMethods(_Methods):
    """Methods for structs."""

    def field(self, name: str) -> Expr:
        """The field called exactly `name`."""
        return self._expr._sql("get_field($1, $2)", name).alias(name)
