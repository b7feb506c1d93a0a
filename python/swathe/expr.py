"""Expressions over a frame's columns."""

from __future__ import annotations

import datetime
import functools
import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn, TypeAlias

from swathe import _ordered, _swathe, _tree
from swathe._tree import Key, Node, Role, Selection, Window
from swathe._values import IntoType, Names, as_type, flattened
from swathe.errors import InvalidInputError, NotFoundError
from swathe.namespaces import DateTimeMethods, ListMethods, NameMethods, StringMethods, StructMethods

# A piece of SQL takes at most 65,535 values.
_LISTED = 60_000
# In the name of an expression for several columns, it stands for the name of each.
_EACH = "\0"
# An expression, or the name of a column.
IntoExpr: TypeAlias = "Expr | str"
IntoKey: TypeAlias = "SortKey | Expr | str"


@dataclass(frozen=True, eq=False)
class SortKey:
    """An expression with a direction, from `Expr.asc` or `Expr.desc`."""

    expr: Expr
    descending: bool
    nulls_last: bool

    def _key(self) -> Key:
        return Key(self.expr._node, self.descending, not self.nulls_last)

    def _native(self) -> tuple[_swathe.Expr, bool, bool]:
        return self.expr._node.native(), self.descending, not self.nulls_last


class Expr:
    """A computation over columns, from `swathe.col`, `swathe.lit` and their operators.

    The operators are Python's: `/` divides exactly, `//` and `%` round down, and `&`, `|` and `~` stand for and, or and
    not. All else is as in SQL: an operand that is NULL gives NULL, and overflow is an error. A result is named for its
    leftmost column, unless it has an `alias`.
    """

    # With this, a NumPy number on the left leaves the operator to this class.
    __array_ufunc__ = None

    def __init__(self, node: Node, name: str | None, *, is_aliased: bool = False) -> None:
        self._node, self._name, self._is_aliased = node, name, is_aliased

    def __repr__(self) -> str:
        return f"<swathe.Expr {self._output_name.replace(_EACH, '*')!r}>"

    def __bool__(self) -> NoReturn:
        raise TypeError("an expression has no truth value; use &, | and ~, with brackets around each comparison")

    @property
    def _output_name(self) -> str:
        return "literal" if self._name is None else self._name

    def _named(self, native: _swathe.Expr) -> _swathe.Expr:
        is_plain = self._node.role == Role.COLUMN and not self._is_aliased
        return native if is_plain else native.alias(self._output_name)

    def _with(self, node: Node) -> Expr:
        return Expr(node, self._name, is_aliased=self._is_aliased)

    def _sql(self, text: str, *others: object) -> Expr:
        return combined(text, self, *others)

    def _aggregate(self, text: str, *others: object) -> Expr:
        return self._with(_tree.aggregate(text, self._node, *(as_value(other)._node for other in others)))

    def _rolling(
        self, statistic: str, size: int | datetime.timedelta, by: IntoExpr | None, least: int | None, center: bool
    ) -> Expr:
        time = None if by is None else as_expr(by)._node
        return self._with(_ordered.rolling(statistic, self._node, size, time, least, center))

    def __add__(self, other: object) -> Expr:
        return combined("_add($1, $2)", self, other)

    def __radd__(self, other: object) -> Expr:
        return combined("_add($1, $2)", other, self)

    def __sub__(self, other: object) -> Expr:
        return combined("$1 - $2", self, other)

    def __rsub__(self, other: object) -> Expr:
        return combined("$1 - $2", other, self)

    def __mul__(self, other: object) -> Expr:
        return combined("$1 * $2", self, other)

    def __rmul__(self, other: object) -> Expr:
        return combined("$1 * $2", other, self)

    def __truediv__(self, other: object) -> Expr:
        return combined("_divide($1, $2)", self, other)

    def __rtruediv__(self, other: object) -> Expr:
        return combined("_divide($1, $2)", other, self)

    def __floordiv__(self, other: object) -> Expr:
        return combined("_quotient($1, $2)", self, other)

    def __rfloordiv__(self, other: object) -> Expr:
        return combined("_quotient($1, $2)", other, self)

    def __mod__(self, other: object) -> Expr:
        return combined("_remainder($1, $2)", self, other)

    def __rmod__(self, other: object) -> Expr:
        return combined("_remainder($1, $2)", other, self)

    def __pow__(self, other: object) -> Expr:
        return combined("pow($1, $2)", self, other)

    def __rpow__(self, other: object) -> Expr:
        return combined("pow($1, $2)", other, self)

    def __and__(self, other: object) -> Expr:
        return combined("_and($1, $2)", self, other)

    def __rand__(self, other: object) -> Expr:
        return combined("_and($1, $2)", other, self)

    def __or__(self, other: object) -> Expr:
        return combined("_or($1, $2)", self, other)

    def __ror__(self, other: object) -> Expr:
        return combined("_or($1, $2)", other, self)

    def __xor__(self, other: object) -> Expr:
        return combined("_xor($1, $2)", self, other)

    def __rxor__(self, other: object) -> Expr:
        return combined("_xor($1, $2)", other, self)

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return self._sql("$1 = $2", other)

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return self._sql("$1 <> $2", other)

    def __lt__(self, other: object) -> Expr:
        return self._sql("$1 < $2", other)

    def __le__(self, other: object) -> Expr:
        return self._sql("$1 <= $2", other)

    def __gt__(self, other: object) -> Expr:
        return self._sql("$1 > $2", other)

    def __ge__(self, other: object) -> Expr:
        return self._sql("$1 >= $2", other)

    def __neg__(self) -> Expr:
        return self._sql("- $1")

    def __invert__(self) -> Expr:
        return self._sql("NOT $1")

    def __abs__(self) -> Expr:
        return self._sql("abs($1)")

    def alias(self, name: str) -> Expr:
        """The same values under another name."""
        return Expr(self._node, name, is_aliased=True)

    def exclude(self, *names: Names) -> Expr:
        """Leaves these out of `swathe.all()`, or of the columns of `swathe.col`."""
        if not (columns := self._node.selects):
            raise InvalidInputError("exclude comes directly after all(), or col() with several names")
        more: list[str] = flattened(names)
        return self._with(_tree.selection(replace(columns, excluded=(*columns.excluded, *more))))

    def cast(self, dtype: IntoType, *, strict: bool = True) -> Expr:
        """Converts to a pyarrow type. A value that cannot be converted is an error, or NULL if not `strict`."""
        target = as_type(dtype)
        return self._with(Node(lambda value: value.cast(target, strict), [self._node]))

    def asc(self, *, nulls_last: bool = True) -> SortKey:
        """A key that sorts upwards. As in SQL, NULL is the greatest value."""
        return SortKey(self, False, nulls_last)

    def desc(self, *, nulls_last: bool = False) -> SortKey:
        """A key that sorts downwards. As in SQL, NULL is the greatest value."""
        return SortKey(self, True, nulls_last)

    def over(
        self,
        *partition_by: IntoExpr | Iterable[IntoExpr],
        order_by: IntoKey | Iterable[IntoKey] = (),
        descending: bool = False,
    ) -> Expr:
        """Computes each aggregate, rank and ordered operation in this expression within the row's group.

        As in SQL, an aggregate with `order_by` is a running one. Ordered operations without it follow the frame's
        order. The order of the result's rows is not fixed.
        """
        roles = Role.AGGREGATE | Role.ORDERED | Role.WINDOW
        if not self._node.roles & roles:
            raise InvalidInputError("over takes an aggregate, a rank or an ordered operation")
        keys = [key._key() for key in as_keys([order_by], descending)]
        return self._with(self._node.over(Window([key._node for key in as_exprs(partition_by)], keys), roles))

    def is_null(self) -> Expr:
        """Whether the value is NULL. NaN is not."""
        return self._sql("$1 IS NULL")

    def is_not_null(self) -> Expr:
        """Whether there is a value."""
        return self._sql("$1 IS NOT NULL")

    def is_nan(self) -> Expr:
        """Whether the number is NaN."""
        return self._sql("isnan($1)")

    def is_finite(self) -> Expr:
        """Whether the number is neither NaN nor infinite."""
        return self._sql("isfinite($1)")

    def is_infinite(self) -> Expr:
        """Whether the number is an infinity."""
        return self._sql("isinf($1)")

    def eq_missing(self, other: object) -> Expr:
        """Like `==`, except that NULL equals NULL and nothing else."""
        return self._sql("$1 IS NOT DISTINCT FROM $2", other)

    def is_in(self, values: Iterable[object]) -> Expr:
        """Whether the value is one of `values`. None among them matches nothing."""
        if isinstance(values, str | bytes):
            raise TypeError("is_in takes a list of values, and not one string")
        items = [
            item for item in (item.as_py() if hasattr(item, "as_py") else item for item in values) if item is not None
        ]
        if not items:
            return self._sql("CASE WHEN $1 IS NOT NULL THEN false END")
        parts = (items[start : start + _LISTED] for start in range(0, len(items), _LISTED))
        return functools.reduce(
            operator.or_, (self._sql(f"$1 IN ({_tree.placeholders(len(part), 2)})", *part) for part in parts)
        )

    def is_between(
        self, lower: object, upper: object, closed: Literal["both", "left", "right", "none"] = "both"
    ) -> Expr:
        """Whether the value is in a range. `closed` says which of its ends are."""
        if closed not in ("both", "left", "right", "none"):
            raise InvalidInputError(f"closed is {closed!r}, and must be both, left, right or none")
        above = self >= lower if closed in ("both", "left") else self > lower
        return above & (self <= upper if closed in ("both", "right") else self < upper)

    def replace(self, mapping: Mapping[Any, object]) -> Expr:
        """Replaces each value that is a key of `mapping`, and keeps the others."""
        cases = "".join(f"WHEN $1 IS NOT DISTINCT FROM ${2 * at + 2} THEN ${2 * at + 3} " for at in range(len(mapping)))
        return (
            self._sql(f"CASE {cases}ELSE $1 END", *(value for pair in mapping.items() for value in pair))
            if mapping
            else self
        )

    def clip(self, lower: object = None, upper: object = None) -> Expr:
        """Moves a value that is outside the bounds to the nearer one."""
        return self._sql("CASE WHEN $1 < $2 THEN $2 WHEN $1 > $3 THEN $3 ELSE $1 END", lower, upper)

    def fill_null(self, value: object) -> Expr:
        """Puts `value` in place of NULL."""
        return self._sql("coalesce($1, $2)", value)

    def fill_nan(self, value: object) -> Expr:
        """Puts `value` in place of NaN."""
        return self._sql("CASE WHEN isnan($1) THEN $2 ELSE $1 END", value)

    def round(self, decimals: int = 0) -> Expr:
        """Rounds to `decimals` places, and halves away from zero."""
        return self._sql("round($1, $2)", decimals)

    def pow(self, exponent: object) -> Expr:
        """Raises to a power."""
        return self._sql("pow($1, $2)", exponent)

    def log(self, base: float | None = None) -> Expr:
        """The logarithm, which is the natural one by default."""
        return self._sql("ln($1)") if base is None else self._sql("ln($1) / ln($2)", float(base))

    def abs(self) -> Expr:
        """The absolute value."""
        return self._sql("abs($1)")

    def sign(self) -> Expr:
        """-1, 0 or 1."""
        return self._sql("sign($1)")

    def floor(self) -> Expr:
        """Rounds down."""
        return self._sql("floor($1)")

    def ceil(self) -> Expr:
        """Rounds up."""
        return self._sql("ceil($1)")

    def sqrt(self) -> Expr:
        """The square root."""
        return self._sql("sqrt($1)")

    def exp(self) -> Expr:
        """e to this power."""
        return self._sql("exp($1)")

    def log10(self) -> Expr:
        """The logarithm to base 10."""
        return self._sql("log10($1)")

    def log1p(self) -> Expr:
        """The natural logarithm of one more than the value."""
        return self._sql("log1p($1)")

    def sin(self) -> Expr:
        """The sine of an angle in radians."""
        return self._sql("sin($1)")

    def cos(self) -> Expr:
        """The cosine of an angle in radians."""
        return self._sql("cos($1)")

    def tan(self) -> Expr:
        """The tangent of an angle in radians."""
        return self._sql("tan($1)")

    def sum(self) -> Expr:
        """The sum. As in SQL, that of no values is NULL."""
        return self._aggregate("sum(_number($1))")

    def mean(self) -> Expr:
        """The mean."""
        return self._aggregate("avg(_number($1))")

    def min(self) -> Expr:
        """The least value."""
        return self._aggregate("min($1)")

    def max(self) -> Expr:
        """The greatest value."""
        return self._aggregate("max($1)")

    def median(self) -> Expr:
        """The median, as a float."""
        return self._aggregate("median(CAST($1 AS DOUBLE))")

    def product(self) -> Expr:
        """The product, as a float."""
        return self._aggregate("product($1)")

    def count(self) -> Expr:
        """How many values are not NULL."""
        return self._aggregate("count($1)")

    def null_count(self) -> Expr:
        """How many values are NULL."""
        return self._aggregate("count(CASE WHEN $1 IS NULL THEN 1 END)")

    def count_distinct(self) -> Expr:
        """How many different values there are, apart from NULL."""
        return self._aggregate("count(DISTINCT $1)")

    def approx_n_unique(self) -> Expr:
        """An estimate of `count_distinct`."""
        return self._aggregate("approx_count_distinct($1)")

    def any(self) -> Expr:
        """Whether any value is true."""
        return self._aggregate("bool_or($1)")

    def all(self) -> Expr:
        """Whether all values are true."""
        return self._aggregate("bool_and($1)")

    def implode(self) -> Expr:
        """A list of the values, in no fixed order."""
        return self._aggregate("array_agg($1)")

    def len(self) -> Expr:
        """How many rows there are."""
        return self._with(_tree.aggregate("count(*)"))

    def n_unique(self) -> Expr:
        """How many different values there are, with NULL as one of them."""
        return combined("$1 + least($2, 1)", self.count_distinct(), self.null_count())

    def quantile(self, share: float) -> Expr:
        """The exact quantile at `share` from 0 to 1, interpolated as by NumPy."""
        return self._aggregate("quantile_cont(CAST($1 AS DOUBLE), $2)", float(share))

    def std(self, ddof: Literal[0, 1] = 1) -> Expr:
        """The standard deviation of a sample, or with `ddof=0` of a population."""
        return self._aggregate(f"stddev_{_sample_or_population(ddof)}($1)")

    def var(self, ddof: Literal[0, 1] = 1) -> Expr:
        """The variance of a sample, or with `ddof=0` of a population."""
        return self._aggregate(f"var_{_sample_or_population(ddof)}($1)")

    def first(self) -> Expr:
        """The first value in the frame's order, even if it is NULL."""
        return self._with(_ordered.at_end("first_value", self._node))

    def last(self) -> Expr:
        """The last value in the frame's order, even if it is NULL."""
        return self._with(_ordered.at_end("last_value", self._node))

    def rank(
        self, method: Literal["average", "min", "max", "dense", "ordinal"] = "average", *, descending: bool = False
    ) -> Expr:
        """The value's rank, from 1. `method` says what equal values get. NULL has none."""
        return self._with(_ordered.rank(self._node, method, descending))

    def cum_sum(self) -> Expr:
        """The sum up to this row. It is NULL where the row is, and goes on after it."""
        return self._with(_ordered.ordered("cum_sum", self._node))

    def cum_min(self) -> Expr:
        """The least value up to this row. NULLs are treated as in `cum_sum`."""
        return self._with(_ordered.ordered("cum_min", self._node))

    def cum_max(self) -> Expr:
        """The greatest value up to this row. NULLs are treated as in `cum_sum`."""
        return self._with(_ordered.ordered("cum_max", self._node))

    def fill_forward(self) -> Expr:
        """The value, or for a NULL the nearest earlier value."""
        return self._with(_ordered.ordered("fill_forward", self._node))

    def fill_backward(self) -> Expr:
        """The value, or for a NULL the nearest later value."""
        return self._with(_ordered.ordered("fill_backward", self._node))

    def shift(self, n: int = 1) -> Expr:
        """The value `n` rows earlier, or later if `n` is negative."""
        return self._with(_ordered.ordered("shift", self._node, n))

    def diff(self, n: int = 1) -> Expr:
        """The value minus the one that `shift(n)` gives."""
        return self._with(_ordered.ordered("diff", self._node, n))

    def rolling_mean(
        self,
        window_size: int | datetime.timedelta,
        *,
        by: IntoExpr | None = None,
        min_samples: int | None = None,
        center: bool = False,
    ) -> Expr:
        """The mean of the `window_size` rows that end at this one, or that have it at their `center`.

        A timedelta is a span of the ascending times in `by`. The result is NULL where the window has fewer than
        `min_samples` values, which by default is all of its rows, or one for a span.
        """
        return self._rolling("mean", window_size, by, min_samples, center)

    def rolling_count(
        self,
        window_size: int | datetime.timedelta,
        *,
        by: IntoExpr | None = None,
        min_samples: int | None = None,
        center: bool = False,
    ) -> Expr:
        """How many values a window has. See `rolling_mean`."""
        return self._rolling("count", window_size, by, min_samples, center)

    def rolling_sum(
        self,
        window_size: int | datetime.timedelta,
        *,
        by: IntoExpr | None = None,
        min_samples: int | None = None,
        center: bool = False,
    ) -> Expr:
        """The sum of a window, as a float. See `rolling_mean`."""
        return self._rolling("sum", window_size, by, min_samples, center)

    def rolling_min(
        self,
        window_size: int | datetime.timedelta,
        *,
        by: IntoExpr | None = None,
        min_samples: int | None = None,
        center: bool = False,
    ) -> Expr:
        """The least value of a window, as a float. See `rolling_mean`."""
        return self._rolling("min", window_size, by, min_samples, center)

    def rolling_max(
        self,
        window_size: int | datetime.timedelta,
        *,
        by: IntoExpr | None = None,
        min_samples: int | None = None,
        center: bool = False,
    ) -> Expr:
        """The greatest value of a window, as a float. See `rolling_mean`."""
        return self._rolling("max", window_size, by, min_samples, center)

    def rolling_std(
        self,
        window_size: int | datetime.timedelta,
        *,
        by: IntoExpr | None = None,
        min_samples: int | None = None,
        center: bool = False,
    ) -> Expr:
        """The sample standard deviation of a window. See `rolling_mean`."""
        return self._rolling("std", window_size, by, min_samples, center)

    @property
    def dt(self) -> DateTimeMethods:
        """The methods for dates, times and durations."""
        return DateTimeMethods(self)

    @property
    def list(self) -> ListMethods:
        """The methods for lists."""
        return ListMethods(self)

    @property
    def name(self) -> NameMethods:
        """The methods that change the result's name."""
        return NameMethods(self)

    @property
    def struct(self) -> StructMethods:
        """The methods for structs."""
        return StructMethods(self)

    @property
    def str(self) -> StringMethods:
        """The methods for text."""
        return StringMethods(self)


def _sample_or_population(ddof: int) -> str:
    if ddof not in (0, 1):
        raise InvalidInputError(f"ddof is {ddof}, and must be 0 or 1")
    return "samp" if ddof else "pop"


def column(name: str, *, is_exact: bool = False) -> Expr:
    return Expr(_tree.column(name, is_exact), name)


def columns(selection: Selection) -> Expr:
    return Expr(_tree.selection(selection), _EACH)


def _no_frame() -> NoReturn:
    raise InvalidInputError("all() belongs in select, with_columns, filter, group_by or agg; name the columns here")


def _each_column(expr: Expr, names: Callable[[], Sequence[str]], keys: Container[str]) -> list[Expr]:
    """An expression for each column that `expr` selects."""
    if not expr._node.selections:
        return [expr]
    selection, *others = expr._node.selections
    if others:
        raise InvalidInputError("one expression cannot combine two different selections of columns")
    is_all = selection.names is None
    chosen = names() if selection.names is None else selection.names
    for name in set(selection.excluded) - set(chosen):
        raise NotFoundError(f"there is no column {name!r} to exclude; the columns are {list(chosen)}")
    return [
        Expr(
            expr._node.for_column(_tree.column(name, is_exact=is_all)),
            expr._output_name.replace(_EACH, name),
            is_aliased=expr._is_aliased,
        )
        for name in chosen
        if name not in selection.excluded and not (is_all and name in keys)
    ]


def as_value(value: object) -> Expr:
    """A string is a value."""
    return value if isinstance(value, Expr) else Expr(_tree.literal(value), None)


def as_expr(value: object) -> Expr:
    """A string is the name of a column."""
    return column(value) if isinstance(value, str) else as_value(value)


def as_exprs(
    values: Iterable[object],
    named: Mapping[str, object] | None = None,
    names: Callable[[], Sequence[str]] = _no_frame,
    keys: Container[str] = (),
) -> list[Expr]:
    """Each is for one column. `all()` stands for the columns that `names` gives, apart from `keys`."""
    given = [
        columns(Selection()) if isinstance(value, str) and value == "*" else as_expr(value)
        for value in flattened(values)
    ]
    aliased = [as_expr(value).alias(name) for name, value in (named or {}).items()]
    return [one for expr in given + aliased for one in _each_column(expr, names, keys)]


def as_keys(
    keys: Iterable[object], descending: bool | Sequence[bool] = False, nulls_last: bool | None = None
) -> list[SortKey]:
    given = flattened(keys)
    directions = [descending] * len(given) if isinstance(descending, bool) else descending
    if len(directions) != len(given):
        raise InvalidInputError(f"there are {len(given)} keys, and descending has {len(directions)} values")
    made = [
        key if isinstance(key, SortKey) else SortKey(as_expr(key), descends, not descends)
        for key, descends in zip(given, directions, strict=True)
    ]
    return made if nulls_last is None else [replace(key, nulls_last=nulls_last) for key in made]


def combined(text: str, *operands: object) -> Expr:
    """The SQL `text` of `operands`, named for the first that has a name."""
    exprs = [as_value(operand) for operand in operands]
    name = next((expr._name for expr in exprs if expr._name is not None), None)
    return Expr(_tree.sql(text, *(expr._node for expr in exprs)), name)
