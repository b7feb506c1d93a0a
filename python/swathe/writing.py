"""The methods that write a frame. Each commits all of its rows or none."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from swathe._base import FrameBase
from swathe._values import Location, Names, as_names, as_options
from swathe.errors import InvalidInputError
from swathe.expr import IntoKey, as_keys

Mode: TypeAlias = Literal["error", "overwrite", "append", "overwrite_partitions"]


class WriteSummary(NamedTuple):
    """What a write made."""

    rows: int
    files: int
    bytes: int


class Writing(FrameBase):
    """A part of `DataFrame`."""

    def write_parquet(
        self,
        target: Location,
        *,
        mode: Mode = "error",
        partition_by: Names = (),
        bucket_by: Names = (),
        buckets: int | None = None,
        sort_by: IntoKey | Iterable[IntoKey] = (),
        compression: str | None = None,
        target_file_size: int | str | None = None,
    ) -> WriteSummary:
        """Writes a Parquet table, or one file if `target` ends in `.parquet`. The options are those of COPY.

        By default it fails if `target` exists. `partition_by` makes hive folders. With `bucket_by` and `buckets`, a
        join or grouping by those columns needs no shuffle. `sort_by` sorts each file.
        """
        options = {"mode": mode, "compression": compression, "target_file_size": target_file_size}
        return self._write_table(target, False, partition_by, bucket_by, buckets, sort_by, options)

    def write_delta(
        self,
        target: Location,
        *,
        mode: Mode = "error",
        partition_by: Names = (),
        bucket_by: Names = (),
        buckets: int | None = None,
        sort_by: IntoKey | Iterable[IntoKey] = (),
        compression: str | None = None,
        target_file_size: int | str | None = None,
    ) -> WriteSummary:
        """Writes a Delta table, with the options of `write_parquet`."""
        options = {"mode": mode, "compression": compression, "target_file_size": target_file_size}
        return self._write_table(target, True, partition_by, bucket_by, buckets, sort_by, options)

    def _write_table(
        self,
        target: Location,
        is_delta: bool,
        partition_by: Names,
        bucket_by: Names,
        buckets: int | None,
        sort_by: IntoKey | Iterable[IntoKey],
        options: dict[str, str | int | None],
    ) -> WriteSummary:
        keys = as_names(bucket_by)
        if bool(keys) != (buckets is not None):
            raise InvalidInputError("bucket_by and buckets go together")
        order = [key._native() for key in as_keys([sort_by])]
        layout = as_names(partition_by), None if buckets is None else (keys, buckets), order
        return WriteSummary(*self._native.write_table(target, is_delta, layout, as_options(options)))

    def write_csv(
        self, target: Location, *, mode: Mode = "error", partition_by: Names = (), **options: object
    ) -> WriteSummary:
        """Writes CSV: a folder if `target` ends in `/`, and else one file, which `.gz` or `.zst` compresses.

        `options` are those of COPY, such as `delimiter`, `header`, `null` and `escape_formulas`.
        """
        return WriteSummary(
            *self._native.write_text(target, False, as_names(partition_by), as_options({"mode": mode, **options}))
        )

    def write_json(
        self, target: Location, *, mode: Mode = "error", partition_by: Names = (), **options: object
    ) -> WriteSummary:
        """Writes JSON as `write_csv` does CSV: one array in a `.json` file, and else one object on each line."""
        return WriteSummary(
            *self._native.write_text(target, True, as_names(partition_by), as_options({"mode": mode, **options}))
        )
