"""Narwhals' expressions. Its base class for SQL engines has most of them, in terms of the few here."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

from narwhals._arrow.utils import narwhals_to_native_dtype
from narwhals._compliant.window import WindowInputs
from narwhals._sql.expr import SQLExpr
from narwhals._utils import Implementation, Version, no_default

from swathe import _tree
from swathe._narwhals.accessors import DateTimes, Lists, Maps, Strings, Structs
from swathe._tree import Key, Role, Window
from swathe.expr import Expr, as_expr, as_value, column, combined


def aggregate(text: str, *operands: object) -> Expr:
    return Expr(_tree.aggregate(text, *(as_value(operand)._node for operand in operands)), None)


def _extreme_row(function: str, value: Expr, order_by: Sequence[str]) -> Expr:
    """The value in the first or last row by `order_by`, in which NULL is the least."""
    keys = [Key(column(name)._node, nulls_first=True) for name in order_by]
    call = aggregate(f"{function}($1 {_tree.order_clause(keys, 2)})", value, *map(column, order_by))

    def in_window(window: Window, value: _tree.Node, *_: _tree.Node) -> _tree.Node:
        return Window(window.partition_by, keys).call(f"{function}($1)", [value], (None, None))

    return Expr(replace(call._node, in_window=in_window), None)


class NarwhalsExpr(SQLExpr[Any, Any]):
    _implementation = Implementation.UNKNOWN

    def __init__(
        self,
        call: Callable[[Any], Sequence[Expr]],
        window_function: Any = None,
        *,
        evaluate_output_names: Callable[[Any], Sequence[str]],
        alias_output_names: Any,
        version: Version,
        implementation: Implementation = Implementation.UNKNOWN,
    ) -> None:
        self._call, self._window_function, self._version = call, window_function, version
        self._evaluate_output_names, self._alias_output_names = evaluate_output_names, alias_output_names
        self._opt_metadata = None

    def __narwhals_namespace__(self) -> Any:
        from swathe._narwhals import __narwhals_namespace__

        return __narwhals_namespace__(self._version)

    @classmethod
    def from_column_names(cls, evaluate_column_names: Callable[[Any], Sequence[str]], /, *, context: Any) -> Self:
        def columns(frame: Any) -> list[Expr]:
            names = evaluate_column_names(frame)
            if error := frame._check_columns_exist(names):
                raise error
            return [column(name) for name in names]

        return cls(
            columns, evaluate_output_names=evaluate_column_names, alias_output_names=None, version=context._version
        )

    @classmethod
    def from_column_indices(cls, *column_indices: int, context: Any) -> Self:
        return cls.from_column_names(cls._eval_names_indices(column_indices), context=context)

    @classmethod
    def _alias_native(cls, expr: Expr, name: str, /) -> Expr:
        return expr.alias(name)

    def _count_star(self) -> Expr:
        return aggregate("count(*)")

    def _first(self, expr: Expr, *order_by: str) -> Expr:
        return _extreme_row("first_value", expr, order_by)

    def _last(self, expr: Expr, *order_by: str) -> Expr:
        return _extreme_row("last_value", expr, order_by)

    def _any_value(self, expr: Expr, *, ignore_nulls: bool) -> Expr:
        return aggregate("any_value($1)" if ignore_nulls else "first_value($1)", expr)

    def _singleton_list(self, expr: Expr) -> Expr:
        return combined("[$1]", expr)

    def _list_first(self, expr: Expr) -> Expr:
        return expr.list.first()

    def _window_expression(
        self,
        expr: Expr,
        partition_by: Sequence[str | Expr] = (),
        order_by: Sequence[str | Expr] = (),
        rows_start: int | None = None,
        rows_end: int | None = None,
        *,
        descending: Sequence[bool] | None = None,
        nulls_last: Sequence[bool] | None = None,
    ) -> Expr:
        unset = [False] * len(order_by)
        keys = zip(order_by, descending or unset, nulls_last or unset, strict=True)
        rows = None if rows_start is None and rows_end is None else (rows_start, rows_end)
        window = Window(
            [as_expr(key)._node for key in partition_by],
            [Key(as_expr(key)._node, down, not last) for key, down, last in keys],
            rows,
        )
        return expr._with(expr._node.over(window, Role.AGGREGATE | Role.WINDOW))

    def broadcast(self) -> Self:
        return self.over([], [])

    def __invert__(self) -> Self:
        return self._with_elementwise(operator.invert)

    def __neg__(self) -> Self:
        return self._with_elementwise(operator.neg)

    def __mod__(self, other: Self) -> Self:
        return self._with_binary(lambda expr, other: expr % combined("nullif($1, 0)", other), other)

    def __rmod__(self, other: Self) -> Self:
        return self._with_binary(lambda expr, other: other % combined("nullif($1, 0)", expr), other).alias("literal")

    def len(self) -> Self:
        return self._with_callable(lambda _: self._count_star())

    def null_count(self) -> Self:
        return self._with_callable(Expr.null_count)

    def _moment(self, standardised: str) -> Self:
        """`moments` has the count at 1, and the sums of deviations to the powers 2, 3 and 4 at 3, 4 and 5."""
        text = f"CASE WHEN $1[1] > 0 THEN CASE WHEN $1[3] > 0 THEN {standardised} ELSE CAST('NaN' AS DOUBLE) END END"
        return self._with_callable(lambda expr: combined(text, aggregate("moments($1)", expr)))

    def skew(self) -> Self:
        return self._moment("sqrt($1[1]) * $1[4] / pow($1[3], 1.5)")

    def kurtosis(self) -> Self:
        return self._moment("$1[1] * $1[5] / pow($1[3], 2) - 3")

    def quantile(self, quantile: float, interpolation: str) -> Self:
        if interpolation != "linear":
            raise NotImplementedError("Swathe's quantiles have only linear interpolation")
        return self._with_callable(lambda expr: expr.quantile(quantile))

    def is_nan(self) -> Self:
        return self._with_elementwise(Expr.is_nan)

    def is_finite(self) -> Self:
        return self._with_elementwise(Expr.is_finite)

    def is_in(self, other: Sequence[Any]) -> Self:
        return self._with_elementwise(lambda expr: expr.is_in(other))

    def cast(self, dtype: Any) -> Self:
        target = narwhals_to_native_dtype(dtype, self._version)
        return self._with_elementwise(lambda expr: expr.cast(target))

    def fill_null(self, value: Self | None, strategy: str | None, limit: int | None) -> Self:
        if value is not None:
            return self._with_elementwise(lambda expr, value: expr.fill_null(value), {"value": value})
        function, rows = ("last_value", (limit and -limit, 0)) if strategy == "forward" else ("first_value", (0, limit))

        def filled(frame: Any, window: WindowInputs[Any]) -> list[Expr]:
            calls = [aggregate(f"{function}($1) IGNORE NULLS", expr) for expr in self(frame)]
            return [self._window_expression(call, window.partition_by, window.order_by, *rows) for call in calls]

        return self._with_window_function(filled)

    def replace_strict(self, default: Any, old: Sequence[Any], new: Sequence[Any], *, return_dtype: Any) -> Self:
        def replaced(expr: Expr, default: Expr | None = None) -> Expr:
            cases = "".join(f"WHEN $1 IS NOT DISTINCT FROM ${2 * at + 3} THEN ${2 * at + 4} " for at in range(len(old)))
            pairs = [value for pair in zip(old, new, strict=True) for value in pair]
            if default is None:
                default = combined(
                    "CASE WHEN $1 IS NOT NULL THEN error($2) END",
                    expr,
                    "replace_strict did not replace all non-null values",
                )
            return combined(f"CASE {cases}ELSE $2 END", expr, default, *pairs) if pairs else default

        result = self._with_elementwise(replaced, None if default is no_default else {"default": default})
        return result if return_dtype is None else result.cast(return_dtype)

    @property
    def dt(self) -> DateTimes:
        return DateTimes(self)

    @property
    def map(self) -> Maps:
        return Maps(self)

    @property
    def struct(self) -> Structs:
        return Structs(self)

    @property
    def list(self) -> Lists:
        return Lists(self)

    @property
    def str(self) -> Strings:
        return Strings(self)
