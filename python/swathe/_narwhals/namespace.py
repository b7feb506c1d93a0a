"""Narwhals' functions of several expressions or frames, and its selectors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from narwhals._arrow.utils import narwhals_to_native_dtype
from narwhals._compliant import CompliantSelector, LazySelectorNamespace
from narwhals._compliant.namespace import AlignDiagonal
from narwhals._sql.namespace import SQLNamespace
from narwhals._utils import Implementation, Version

from swathe import _tree, functions
from swathe._narwhals.expr import NarwhalsExpr, aggregate
from swathe._narwhals.frame import LazyFrame
from swathe.expr import Expr, as_value, combined
from swathe.frame import DataFrame, concat
from swathe.session import Session

# What the functions that Narwhals asks for are here, where SQL has none of that name and meaning.
_OPERATIONS: dict[str, Callable[..., Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floordiv": operator.floordiv,
    "and": operator.and_,
    "log": Expr.log,
    "median": Expr.median,
    "sum": Expr.sum,
    "mean": Expr.mean,
    "count_distinct": Expr.count_distinct,
    "trim": functools.partial(functions.call, "btrim"),
}
_AGGREGATES = {"bool_and", "bool_or", "count", "max", "min", "mode", "product"}
_AGGREGATES |= {"stddev_pop", "stddev_samp", "var_pop", "var_samp"}
_WINDOW_FUNCTIONS = {"dense_rank", "lag", "rank", "row_number"}


@functools.cache
def _default_session() -> Session:
    return Session()


class Selector(CompliantSelector[Any, Any], NarwhalsExpr):  # type: ignore[misc]
    _window_function = None

    def _to_expr(self) -> NarwhalsExpr:
        names = {"evaluate_output_names": self._evaluate_output_names, "alias_output_names": self._alias_output_names}
        return NarwhalsExpr(self._call, **names, version=self._version)


class Selectors(LazySelectorNamespace[Any, Any]):
    @property
    def _selector(self) -> type[Selector]:
        return Selector


class Namespace(SQLNamespace[Any, Any, DataFrame, Any], AlignDiagonal[Any, Any]):
    _implementation = Implementation.UNKNOWN

    def __init__(self, *, version: Version) -> None:
        self._version = version

    @property
    def _expr(self) -> type[NarwhalsExpr]:
        return NarwhalsExpr

    @property
    def _lazyframe(self) -> type[LazyFrame]:
        return LazyFrame

    @property
    def selectors(self) -> Selectors:
        return Selectors.from_namespace(self)

    def scan_csv(
        self, source: Any, *, separator: str = ",", session: Session | None = None, **options: Any
    ) -> LazyFrame:
        return LazyFrame(
            (session or _default_session()).read_csv(source, delimiter=separator, **options), version=self._version
        )

    def scan_parquet(self, source: Any, *, session: Session | None = None, **options: Any) -> LazyFrame:
        return LazyFrame((session or _default_session()).read_parquet(source, **options), version=self._version)

    def _function(self, name: str, *args: object) -> Expr:
        if name in _OPERATIONS:
            return _OPERATIONS[name](*map(as_value, args))
        if name in _AGGREGATES or name in _WINDOW_FUNCTIONS:
            return aggregate(f"{name}({_tree.placeholders(len(args))})", *args)
        return functions.call(name, *args)

    def _lit(self, value: object) -> Expr:
        return as_value(value)

    def _when(self, condition: Expr, value: Expr, otherwise: Expr | None = None) -> Expr:
        return functions.when(condition).then(value).otherwise(otherwise)

    def _coalesce(self, *exprs: Expr) -> Expr:
        return functions.coalesce(*exprs)

    def _constant(self, name: str, native: Expr) -> NarwhalsExpr:
        return NarwhalsExpr(
            lambda _: [native], evaluate_output_names=lambda _: [name], alias_output_names=None, version=self._version
        )

    def _of_pair(self, a: NarwhalsExpr, b: NarwhalsExpr, compute: Callable[[Expr, Expr], Expr]) -> NarwhalsExpr:
        return a._with_callable(lambda expr, other: compute(expr, other), None, {"other": b})

    def lit(self, value: object, dtype: Any) -> NarwhalsExpr:
        if isinstance(value, dict) and not value:
            raise NotImplementedError("a struct must have a field")
        value = [*value] if isinstance(value, tuple) else value
        return self._constant("literal", functions.lit(value, dtype and narwhals_to_native_dtype(dtype, self._version)))

    def len(self) -> NarwhalsExpr:
        return self._constant("len", functions.len())

    def corr(self, a: NarwhalsExpr, b: NarwhalsExpr, *, method: str) -> NarwhalsExpr:
        if method != "pearson":
            raise NotImplementedError("Swathe has only Pearson's correlation")
        return self._of_pair(a, b, functions.corr)

    def cov(self, a: NarwhalsExpr, b: NarwhalsExpr, *, ddof: int) -> NarwhalsExpr:
        def covariance(a: Expr, b: Expr) -> Expr:
            pairs = aggregate("count($1 + $2)", a.cast(float), b)
            return combined(
                "CASE WHEN $2 > $3 THEN $1 * $2 / ($2 - $3) END", aggregate("covar_pop($1, $2)", a, b), pairs, ddof
            )

        return self._of_pair(a, b, covariance)

    def mean_horizontal(self, *exprs: NarwhalsExpr) -> NarwhalsExpr:
        def mean(values: Sequence[Expr]) -> Expr:
            total = functools.reduce(operator.add, (value.cast(float).fill_null(0) for value in values))
            count = functools.reduce(operator.add, (value.is_not_null().cast(int) for value in values))
            return combined("$1 / nullif($2, 0)", total, count)

        return NarwhalsExpr._from_elementwise_horizontal_op(mean, *exprs)

    def concat_str(self, *exprs: NarwhalsExpr, separator: str, ignore_nulls: bool) -> NarwhalsExpr:
        joined = functools.partial(functions.concat_str, separator=separator, ignore_nulls=ignore_nulls)
        return NarwhalsExpr._from_elementwise_horizontal_op(joined, *exprs)

    def struct(self, *exprs: NarwhalsExpr) -> NarwhalsExpr:
        def fields(frame: LazyFrame) -> Sequence[Expr]:
            return [functions.struct(frame._named(exprs))]

        first = exprs[0]
        return NarwhalsExpr(
            fields,
            evaluate_output_names=lambda frame: first._evaluate_aliases(frame)[:1],
            alias_output_names=None,
            version=self._version,
        )

    def concat(self, items: Iterable[LazyFrame], *, how: str) -> LazyFrame:
        frames: Sequence[LazyFrame] = [*items]
        if how == "diagonal":
            frames = self.align_diagonal(frames)
        elif any(frame.schema != frames[0].schema or frame.columns != frames[0].columns for frame in frames):
            raise TypeError("inputs should all have the same schema")
        return frames[0]._with_native(concat(frame.native for frame in frames))

    def list(self, *exprs: NarwhalsExpr) -> NarwhalsExpr:
        return NarwhalsExpr._from_elementwise_horizontal_op(lambda items: functions.call("make_array", *items), *exprs)
