"""What the parts of `DataFrame` share."""

from __future__ import annotations

from typing import Self

import pyarrow as pa

from swathe import _swathe


class FrameBase:
    def __init__(self, native: _swathe.Frame) -> None:
        self._native = native

    def _with(self, native: _swathe.Frame) -> Self:
        return type(self)(native)

    @property
    def schema(self) -> pa.Schema:
        """The names and types of the columns."""
        return self._native.schema()

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        names: list[str] = self.schema.names
        return names
