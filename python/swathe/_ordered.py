"""Operations that follow the order of rows. Each has a form of its own for a whole frame, and a window for `over`."""

import datetime
from dataclasses import replace

from swathe._tree import Key, Node, Role, Window, literal, position, sql, window_only
from swathe.errors import InvalidInputError, UnsupportedError

_ROLLING = {"count": "count", "sum": "sum", "mean": "avg", "min": "min", "max": "max", "std": "stddev_samp"}


def ordered(operation: str, value: Node, rows: int = 0) -> Node:
    def in_window(window: Window, value: Node) -> Node:
        window = window.ordered()
        if operation.startswith("cum_"):
            running = window.call(f"{operation.removeprefix('cum_')}($1)", [value], (None, 0))
            return sql("CASE WHEN $1 IS NOT NULL THEN $2 END", value, running)
        if operation == "fill_forward":
            return window.call("last_value($1) IGNORE NULLS", [value], (None, 0))
        if operation == "fill_backward":
            return window.call("first_value($1) IGNORE NULLS", [value], (0, None))
        shifted = window.call(f"{'lag' if rows >= 0 else 'lead'}($1, $2)", [value, literal(abs(rows))])
        return sql("$1 - $2", value, shifted) if operation == "diff" else shifted

    return Node(lambda value: value.ordered(operation, rows), [value], Role.ORDERED, in_window)


def rolling(
    statistic: str, value: Node, size: int | datetime.timedelta, by: Node | None, least: int | None, center: bool
) -> Node:
    if isinstance(size, datetime.timedelta) != (by is not None):
        raise InvalidInputError("a rolling window is a number of rows, or a timedelta with a column of times in `by`")

    def in_window(window: Window, value: Node, *_: Node) -> Node:
        if isinstance(size, datetime.timedelta):
            raise UnsupportedError("a rolling window of time with over; write it in SQL, with RANGE")
        window, after = window.ordered(), (size - 1) // 2 if center else 0
        rows = (after + 1 - size, after)
        number = value if statistic == "count" else sql("CAST($1 AS DOUBLE)", value)
        count, result = (window.call(f"{name}($1)", [number], rows) for name in ("count", _ROLLING[statistic]))
        return sql("CASE WHEN $1 >= $2 THEN $3 END", count, literal(size if least is None else least), result)

    if isinstance(size, datetime.timedelta) and by is not None:
        return Node(
            lambda value, time: value.rolling(statistic, 0, (time, size), least, center),
            [value, by],
            Role.ORDERED,
            in_window,
        )
    if not isinstance(size, int) or size < 1:
        raise InvalidInputError(f"a rolling window has at least one row, and not {size}")
    return Node(lambda value: value.rolling(statistic, size, None, least, center), [value], Role.ORDERED, in_window)


def at_end(function: str, value: Node) -> Node:
    """`first_value` or `last_value` of a group, in the frame's order."""

    def in_window(window: Window, value: Node, _: Node) -> Node:
        return window.ordered().call(f"{function}($1)", [value], (None, None))

    return replace(sql(f"{function}($1 ORDER BY $2)", value, position()), role=Role.AGGREGATE, in_window=in_window)


def rank(value: Node, method: str, descending: bool) -> Node:
    functions = {"average": "rank", "min": "rank", "max": "rank", "dense": "dense_rank", "ordinal": "row_number"}
    if method not in functions:
        raise InvalidInputError(f"method is {method!r}, and must be one of {', '.join(functions)}")

    def in_window(window: Window, value: Node) -> Node:
        tie_breaks = window.ordered().order_by if method == "ordinal" else []
        place = Window(window.partition_by, [Key(value, descending), *tie_breaks]).call(f"{functions[method]}()", [])
        if method in ("average", "max"):
            ties = Window([*window.partition_by, value]).call("count(*)", [])
            place = sql("$1 + $2 - 1" if method == "max" else "$1 + ($2 - 1) / 2.0", place, ties)
        return sql("CASE WHEN $1 IS NOT NULL THEN $2 END", value, place)

    return window_only(in_window, value)
