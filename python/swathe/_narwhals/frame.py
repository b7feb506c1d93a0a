"""Narwhals' lazy frame."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, Self

import narwhals as nw
from narwhals._arrow.utils import native_to_narwhals_dtype
from narwhals._sql.dataframe import SQLLazyFrame
from narwhals._sql.group_by import SQLGroupBy
from narwhals._utils import Implementation, Version, check_column_names_are_unique, generate_temporary_column_name

from swathe import functions
from swathe._narwhals import __narwhals_namespace__, is_native
from swathe._values import as_names
from swathe.expr import Expr, column
from swathe.frame import DataFrame, concat


class LazyFrame(SQLLazyFrame[Any, DataFrame, Any]):
    _implementation = Implementation.UNKNOWN
    _is_native: Any = staticmethod(is_native)

    def __init__(self, native: DataFrame, *, version: Version) -> None:
        self._native_frame, self._version = native, version

    @classmethod
    def from_native(cls, data: DataFrame, /, *, context: Any) -> Self:
        return cls(data, version=context._version)

    def to_narwhals(self) -> Any:
        return self._version.lazyframe(self, level="lazy")

    def __narwhals_lazyframe__(self) -> Self:
        return self

    def __narwhals_namespace__(self) -> Any:
        return __narwhals_namespace__(self._version)

    def __native_namespace__(self) -> ModuleType:
        return importlib.import_module("swathe")

    def _with_native(self, df: DataFrame) -> Self:
        return type(self)(df, version=self._version)

    def _with_version(self, version: Version) -> Self:
        return type(self)(self.native, version=version)

    @functools.cached_property
    def columns(self) -> list[str]:
        return self.native.columns

    @property
    def schema(self) -> dict[str, Any]:
        return {field.name: native_to_narwhals_dtype(field.type, self._version) for field in self.native.schema}

    def collect_schema(self) -> dict[str, Any]:
        return self.schema

    def _iter_columns(self) -> Iterator[Expr]:
        return map(column, self.columns)

    def _existing(self, names: Iterable[str]) -> list[str]:
        if error := self._check_columns_exist(names := as_names(names)):
            raise error
        return names

    def _named(self, exprs: Iterable[Any]) -> list[Expr]:
        pairs = [pair for expr in exprs for pair in zip(expr(self), expr._evaluate_aliases(self), strict=True)]
        check_column_names_are_unique([name for _, name in pairs])
        return [value.alias(name) for value, name in pairs]

    def _spare_name(self) -> str:
        return generate_temporary_column_name(8, self.columns)

    def collect(self, backend: Any, **_: Any) -> Any:
        converters = {
            None: DataFrame.to_arrow,
            Implementation.PYARROW: DataFrame.to_arrow,
            Implementation.PANDAS: DataFrame.to_pandas,
            Implementation.POLARS: DataFrame.to_polars,
        }
        if backend not in converters:
            raise ValueError(f"Unsupported `backend` value: {backend}")
        return nw.from_native(converters[backend](self.native))._compliant_frame._with_version(self._version)

    def sink_parquet(self, file: Any) -> None:
        self.native.write_parquet(file, mode="overwrite")

    def simple_select(self, *column_names: str) -> Self:
        return self._with_native(self.native.select(self._existing(column_names)))

    def select(self, *exprs: Any) -> Self:
        return self._with_native(self.native.select(self._named(exprs)))

    def aggregate(self, *exprs: Any) -> Self:
        count = functions.len().alias(self._spare_name())
        return self._with_native(self.native.select(*self._named(exprs), count).drop(count._output_name))

    def with_columns(self, *exprs: Any) -> Self:
        return self._with_native(self.native.with_columns(self._named(exprs)))

    def with_row_index(self, name: str, order_by: Sequence[str]) -> Self:
        if not order_by:
            raise TypeError("a lazy frame's with_row_index needs `order_by`")
        index = functions.row_number().over(order_by=self._keys(order_by)) - 1
        return self._with_native(self.native.select(index.alias(name), *self.columns))

    def drop(self, columns: Sequence[str], *, strict: bool) -> Self:
        return self._with_native(
            self.native.drop(self._existing(name for name in columns if strict or name in self.columns))
        )

    def rename(self, mapping: Mapping[str, str]) -> Self:
        check_column_names_are_unique([mapping.get(name, name) for name in self.columns])
        return self._with_native(self.native.rename({old: new for old, new in mapping.items() if old in self.columns}))

    def _filter(self, predicate: Any) -> Self:
        return self._with_native(self.native.filter(self._evaluate_single_output_expr(predicate)))

    def drop_nulls(self, subset: Sequence[str] | None) -> Self:
        return self._with_native(self.native.drop_null(self._existing(self.columns if subset is None else subset)))

    def head(self, n: int) -> Self:
        return self._with_native(self.native.limit(n))

    def _keys(self, names: Iterable[str], *, reverse: bool = False) -> list[Any]:
        """To Narwhals, NULL is the least value."""
        return [
            column(name).desc(nulls_last=True) if reverse else column(name).asc(nulls_last=False)
            for name in self._existing(names)
        ]

    def sort(self, *by: str, descending: bool | Sequence[bool], nulls_last: bool) -> Self:
        return self._with_native(self.native.sort(self._existing(by), descending=descending, nulls_last=nulls_last))

    def top_k(self, k: int, *, by: Iterable[str], reverse: bool | Sequence[bool]) -> Self:
        descending = not reverse if isinstance(reverse, bool) else [not one for one in reverse]
        return self.sort(*by, descending=descending, nulls_last=True).head(k)

    def unique(self, subset: Sequence[str] | None, *, keep: str, order_by: Sequence[str] | None) -> Self:
        keys = self._existing(subset or self.columns)
        if keep == "none":
            return self._with_native(self.native.filter(functions.len().over(keys) == 1))
        if keep == "any" and not order_by:
            return self._with_native(self.native.drop_duplicates(keys))
        place = functions.row_number().over(keys, order_by=self._keys(order_by or (), reverse=keep == "last"))
        return self._with_native(self.native.filter(place == 1))

    def group_by(self, keys: Sequence[Any], *, drop_null_keys: bool) -> GroupBy:
        return GroupBy(self, keys, drop_null_keys=drop_null_keys)

    def join(
        self, other: Self, *, how: Any, left_on: Sequence[str] | None, right_on: Sequence[str] | None, suffix: str
    ) -> Self:
        if how != "full":
            return self._with_native(
                self.native.join(other.native, how=how, left_on=left_on, right_on=right_on, suffix=suffix)
            )
        # A full join keeps the keys of both sides.
        names = {name: name + suffix * (name in self.columns) for name in other.columns}
        check_column_names_are_unique([*self.columns, *names.values()])
        pairs = zip(left_on or (), right_on or (), strict=True)
        equal = [column(ours) == column(names[theirs]) for ours, theirs in pairs]
        return self._with_native(self.native.join_on(other.native.rename(names), equal, how="full"))

    def join_asof(
        self,
        other: Self,
        *,
        left_on: str,
        right_on: str,
        by_left: Sequence[str] | None,
        by_right: Sequence[str] | None,
        strategy: Any,
        suffix: str,
    ) -> Self:
        keys = [*zip(by_left or (), by_right or (), strict=True), (left_on, right_on)]
        dropped = {*(by_right or ()), *([right_on] if right_on == left_on else [])}
        added = [
            column(name).alias(name + suffix * (name in self.columns)) for name in other.columns if name not in dropped
        ]
        right = other.native.select(*(column(theirs).alias(ours) for ours, theirs in keys), *added)
        return self._with_native(self.native.join_asof(right, left_on, by=by_left or (), strategy=strategy))

    def explode(self, columns: Sequence[str], *, empty_as_null: bool = True, keep_nulls: bool = True) -> Self:
        name = self._validate_explode_columns(columns)
        is_kept = (
            functions.when(column(name).is_null())
            .then(keep_nulls)
            .otherwise((column(name).list.len() > 0) | empty_as_null)
        )
        return self._with_native(self.native.filter(is_kept).explode(name))

    def unpivot(
        self, on: Sequence[str] | None, index: Sequence[str] | None, variable_name: str, value_name: str
    ) -> Self:
        kept = self._existing(index or ())
        folded = self._existing([name for name in self.columns if name not in kept] if on is None else on)
        parts = (
            self.native.select(*kept, functions.lit(name).alias(variable_name), column(name).alias(value_name))
            for name in folded
        )
        return self._with_native(concat(parts))


class GroupBy(SQLGroupBy[Any, Any, Any]):
    def __init__(self, frame: LazyFrame, keys: Sequence[Any], /, *, drop_null_keys: bool) -> None:
        frame, self._keys, self._output_key_names = self._parse_keys(frame, keys)
        self._compliant_frame = frame.drop_nulls(self._keys) if drop_null_keys else frame

    def agg(self, *exprs: Any) -> Any:
        groups = self.compliant.native.group_by(self._keys).agg(self._evaluate_exprs(exprs))
        return self.compliant._with_native(groups.rename(dict(zip(self._keys, self._output_key_names, strict=True))))
