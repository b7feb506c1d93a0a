"""The methods that run a frame and hand over its rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from swathe import _preview, _swathe
from swathe._base import FrameBase

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from swathe.array import Array

PREVIEW_ROWS = 10


class Results(FrameBase):
    """A part of `DataFrame`."""

    def to_arrow(self) -> pa.Table:
        """Runs the query, and returns all its rows."""
        return self._native.collect()

    collect = to_arrow

    def to_pandas(self, **options: Any) -> pd.DataFrame:
        """The same as a pandas frame. `options` are those of `pyarrow.Table.to_pandas`."""
        return self.to_arrow().to_pandas(**options)

    def to_polars(self) -> pl.DataFrame:
        """The same as a Polars frame."""
        import polars as pl

        return pl.DataFrame(self.to_arrow())

    def to_array(self) -> Array:
        """Runs the query, and gives a lazy matrix of its rows, which stay where they were computed.

        Its type is the one that holds all the columns. A NULL becomes NaN among floats, and is an error elsewhere.
        """
        from swathe.array._array import Array, Device

        return Array(_swathe.Array.from_frame(self._native), Device(_swathe.Session.of(self._native)))

    def to_dicts(self) -> list[dict[str, Any]]:
        """The same as a dict for each row."""
        rows: list[dict[str, Any]] = self.to_arrow().to_pylist()
        return rows

    def stream(self) -> pa.RecordBatchReader:
        """The rows as they are computed.

        The query starts at the first read, and is cancelled when the reader is dropped.
        """

        def batches() -> Iterator[pa.RecordBatch]:
            running = self._native.stream()
            while (batch := running.next_batch()) is not None:
                yield batch

        return pa.RecordBatchReader.from_batches(self.schema, batches())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.stream().__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def count(self) -> int:
        """Runs the query, and counts its rows."""
        return self._native.count()

    def explain(self) -> str:
        """How the query would run: its stages, shuffles and devices."""
        return self._native.explain()

    def _first_rows(self, rows: int) -> pa.Table:
        return self._native.slice(0, rows + 1).collect()

    def show(self, rows: int = 20) -> None:
        """Prints the first rows."""
        print(_preview.as_text(self._first_rows(rows), rows))

    def _repr_html_(self) -> str | None:
        return _preview.as_html(self._first_rows(PREVIEW_ROWS), PREVIEW_ROWS) if self.columns else None

    def __repr__(self) -> str:
        return f"<swathe.DataFrame {', '.join(f'{field.name!r}: {field.type}' for field in self.schema)}>"
