"""Users' functions of NumPy's arrays, as functions of the rows that carry those."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from swathe import _swathe
from swathe._results import ResultError
from swathe.array._messages import SCHEMA, from_message, to_message
from swathe.array.parts import LocalPart
from swathe.errors import Error
from swathe.ranks import Rank
from swathe.user_functions import name_of, of_rows


def _returned(values: Any) -> pa.Table:
    try:
        return to_message(values)
    except Error as error:
        raise ResultError(f"it returned a {type(values).__name__}, and {error}") from None


class _Call:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.__name__ = function, name_of(function)


class _OnBlocks(_Call):
    def __init__(self, function: Callable[..., Any], with_start: bool, keywords: dict[str, Any]) -> None:
        super().__init__(function)
        self.with_start, self.keywords = with_start, keywords

    def __call__(self, message: pa.Table) -> pa.Table:
        blocks, places = zip(*from_message(message), strict=True)
        start = {"start": tuple(places[0]["start"])} if self.with_start else {}
        return _returned(self.function(*blocks, **start, **self.keywords))


class _OnRanks(_Call):
    def __call__(self, rank: Rank) -> pa.Table:
        parts = [LocalPart(rank, values, place) for values, place in from_message(rank.partition.rows)]
        result = self.function(*parts)
        result = parts[0].values if result is None else result
        return _returned(np.asanyarray(result)[parts[0].owned] if np.shape(result) == parts[0].shape else result)


def on_blocks(function: Callable[..., Any], with_start: bool, keywords: dict[str, Any]) -> _swathe.Function:
    return of_rows(_OnBlocks(function, with_start, keywords), "rows", SCHEMA)


def on_ranks(function: Callable[..., Any]) -> _swathe.Function:
    return of_rows(_OnRanks(function), "rank", SCHEMA)
