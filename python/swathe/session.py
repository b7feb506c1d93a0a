"""A session, and the ways to start a frame or an array in it."""

from __future__ import annotations

import atexit
import datetime
import html
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from numpy.typing import DTypeLike

from swathe import _swathe
from swathe._values import Location, as_batch, as_names, as_options, as_table, as_text, importable
from swathe.array import Array, asarray, random
from swathe.array._arguments import Chunks, Integers
from swathe.changes import StoredTable
from swathe.errors import InvalidInputError
from swathe.frame import DataFrame
from swathe.models import Model
from swathe.user_functions import ScalarFunction

atexit.register(_swathe.close_all)


@dataclass(frozen=True)
class Metrics:
    """What a statement did. The fields are those of the command's `--metrics`."""

    rows: int
    files: int
    written_bytes: int
    shuffle_bytes: int
    spill_bytes: int
    retries: int
    tasks_redone: int
    gpu_operators: int
    fallbacks: list[str]
    stages: int


class Session:
    """Tables, settings, and the threads or workers that run queries. The keywords are the command's flags.

    It ends with `close`, at the end of a `with` block, once it and its frames have been dropped, or when Python exits.

    Args:
        data: A folder in which each file or folder is a table of that name.
        workers: Runs on a private cluster of this many processes.
        cluster: The URL of an existing cluster's scheduler.
        scheduler_file: The file in which a scheduler has written that URL.
        tls: A folder that `swathe certs` has made.
        device: `auto` uses a GPU if there is one and it pays.
        threads: Threads for each process.
        partitions: The partitions that work is divided into.
        memory_limit: The memory of each process's operators, such as `"2GB"`, past which they spill.
        gpu_memory_limit: The same on each GPU.
        gpu_strict: Makes any fallback to the CPU an error.
        set: A value for each `$name` in SQL.
        dashboard_port: Starts the dashboard now, on this port.
        progress: Whether a long statement shows a progress bar in a notebook or terminal.
    """

    def __init__(
        self,
        data: Location | None = None,
        *,
        workers: int | None = None,
        cluster: str | None = None,
        scheduler_file: Location | None = None,
        tls: Location | None = None,
        device: Literal["auto", "cpu", "gpu"] = "auto",
        threads: int | None = None,
        partitions: int | None = None,
        memory_limit: int | str | None = None,
        gpu_memory_limit: int | str | None = None,
        gpu_strict: bool = False,
        set: Mapping[str, object] | None = None,
        dashboard_port: int | None = None,
        progress: bool = True,
    ) -> None:
        given = {
            "data": data,
            "workers": workers,
            "cluster": cluster,
            "scheduler-file": scheduler_file,
            "tls": tls,
            "device": device,
            "threads": threads,
            "partitions": partitions,
            "memory-limit": memory_limit,
            "gpu-memory-limit": gpu_memory_limit,
            "dashboard-port": dashboard_port,
        }
        flags = [
            f"--{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
            for flag, value in given.items()
            if value is not None
        ]
        flags += [f"--set={name}={as_text(value)}" for name, value in (set or {}).items()] + [
            "--gpu-strict"
        ] * gpu_strict
        try:
            self._native = _swathe.Session(flags, progress)
        except InvalidInputError as error:
            message = re.sub(r"'--([a-z-]+)( <[^>]*>)?'", lambda flag: flag[1].replace("-", "_"), str(error))
            raise InvalidInputError(message) from None

    def close(self) -> None:
        """Cancels what is running, stops private workers and removes temporary files. Any later statement fails."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def workers(self) -> int:
        """How many workers there are now. It is 0 where queries run in this process."""
        return self._native.workers()

    @property
    def dashboard_url(self) -> str | None:
        """The dashboard's address. Asking starts it. An existing cluster's is known only through `scheduler_file`."""
        return self._native.dashboard_url()

    @property
    def metrics(self) -> Metrics:
        """What the statement that started last has done."""
        return Metrics(**self._native.metrics())

    def _place(self) -> str:
        return f"on {self.workers} worker{'s' * (self.workers != 1)}" if self.workers else "in this process"

    def __repr__(self) -> str:
        return f"<swathe.Session {self._place()}>"

    def _repr_html_(self) -> str:
        url = self.dashboard_url
        link = f' · <a href="{html.escape(url)}" target="_blank" rel="noopener">Dashboard</a>' if url else ""
        return f"<div><strong>Swathe</strong> {self._place()}{link}</div>"

    def sql(self, text: str, params: Sequence[object] | Mapping[str, object] = ()) -> DataFrame:
        """Plans one statement. A query becomes a lazy frame, and any other statement runs now.

        `params` is a list of values for `?` or `$1`, or a dict of values for `$name`. They are never read as SQL.
        """
        if isinstance(params, Mapping):
            return DataFrame(self._native.sql_with_names(text, list(params.items())))
        if isinstance(params, str | bytes):
            raise TypeError("params is a list or a dict, and not one string")
        return DataFrame(self._native.sql(text, list(params)))

    def execute(self, script: str) -> Metrics:
        """Runs each statement of `script`, drops any rows, and says what the last did."""
        self._native.execute(script)
        return self.metrics

    def table(self, name: str) -> DataFrame:
        """The table or view called `name`, which is read as in SQL."""
        return DataFrame(self._native.table(name))

    def table_names(self) -> list[str]:
        """The names of the tables and views."""
        return self._native.table_names()

    def register(self, name: str, rows: Any) -> None:
        """Gives a frame, or any table that `from_arrow` takes, a name in SQL."""
        self._native.register(name, (rows if isinstance(rows, DataFrame) else self.from_arrow(rows))._native)

    def register_function(self, function: ScalarFunction, name: str | None = None) -> None:
        """Lets SQL call a function from `udf`, by `name` or its own. Like any function's, that is read in any case."""
        if not isinstance(function, ScalarFunction):
            raise TypeError("register_function takes a function that swathe.udf has given its types")
        self._native.register_function(function._native((name or function.name).lower()))

    def cache_table(self, name: str) -> None:
        """Keeps a table in memory, as CACHE TABLE does."""
        self.table(name).cache()

    def uncache_table(self, name: str) -> None:
        """Frees a cached table."""
        self.table(name).uncache()

    def from_arrow(self, rows: Any) -> DataFrame:
        """A frame of a table of pyarrow, pandas, Polars or DuckDB, of any Arrow stream, or of a dict of columns.

        Arrow's buffers are shared, so they must not be changed afterwards. On a cluster, a large table is sent to the
        workers now. pandas' NaN becomes NULL, and its index becomes columns, unless it is row numbers with no name.
        """
        return DataFrame(self._native.read_table(importable(as_table(rows))))

    from_pandas = from_polars = from_dict = from_arrow

    def read_partitions(self, partitions: Iterable[Any]) -> DataFrame:
        """A frame with each of these tables as a partition. They have one schema."""
        return DataFrame(self._native.read_partitions([as_batch(partition) for partition in partitions]))

    def read_parquet(self, location: Location) -> DataFrame:
        """The table in a Parquet file, folder or glob, on a disk or at a URL. Hive folders become columns."""
        return DataFrame(self._native.read_parquet(location))

    def read_csv(
        self,
        location: Location,
        *,
        types: Mapping[str, str] | None = None,
        null_values: str | Iterable[str] = (),
        **options: object,
    ) -> DataFrame:
        """The same for CSV. What is not given is detected from the files.

        `types` has SQL's name for the types of some columns, as in `{"zip": "VARCHAR"}`. `options` are the others of
        SQL's `read_csv`, such as `delimiter`, `header`, `skip_rows`, `encoding`, `date_format` and `rejects`.
        """
        listed = [("null_values", text) for text in as_names(null_values)]
        typed = [(f"types.{name}", kind) for name, kind in (types or {}).items()]
        return DataFrame(self._native.read_csv(location, as_options(options) + listed + typed))

    def read_json(self, location: Location, *, rejects: Location | None = None) -> DataFrame:
        """The same for JSON: one array, or one object after another. With `rejects`, bad rows are stored there."""
        return DataFrame(self._native.read_json(location, rejects))

    def read_arrow(self, location: Location) -> DataFrame:
        """The same for Arrow IPC files or streams."""
        return DataFrame(self._native.read_arrow(location))

    def read_delta(self, location: Location, version: int | datetime.datetime | None = None) -> DataFrame:
        """A Delta table: the latest version, one by its number, or the one at a time. A time with no zone is in UTC."""
        if isinstance(version, datetime.datetime):
            return DataFrame(
                self._native.read_delta(location, None, version.replace(tzinfo=version.tzinfo or datetime.UTC))
            )
        return DataFrame(self._native.read_delta(location, version, None))

    def from_numpy(self, values: Any, chunks: Chunks = None, *, copy: bool = True) -> Array:
        """A lazy array of anything that NumPy makes one of, in blocks with the lengths `chunks` or of about 4 MB.

        With `copy=False` a contiguous array is shared, so it must not be changed afterwards. On a cluster, each
        statement sends the workers what it needs of the values, unless they are persisted.
        """
        return asarray(values, device=self, copy=copy, chunks=chunks)

    def read_zarr(self, location: Location, chunks: Chunks = None) -> Array:
        """The Zarr array, of format 2 or 3, in a folder or at a URL. By default its chunks are the blocks."""
        return asarray(Array(_swathe.Array.read_zarr(self._native, location), self), chunks=chunks)

    def read_npy(self, location: Location, chunks: Chunks = None) -> Array:
        """The array in a `.npy` file, on a disk or at a URL."""
        return asarray(Array(_swathe.Array.read_npy(self._native, location), self), chunks=chunks)

    def random(
        self,
        shape: Integers,
        distribution: Literal["uniform", "normal", "bits"] = "uniform",
        *,
        seed: int | None = None,
        dtype: DTypeLike | None = None,
        chunks: Chunks = None,
    ) -> Array:
        """A lazy array of floats from 0 up to 1, floats of the standard normal distribution, or any `uint64`.

        The same seed and shape give the same values, whatever the blocks and workers. With no seed, one is drawn now.
        """
        return random(shape, distribution, seed=seed, dtype=dtype, device=self, chunks=chunks)

    def read_model(self, location: Location) -> Model[DataFrame]:
        """The model that is stored at `location`."""
        self._native.booster(location)
        return Model(self._native, location, DataFrame)

    def stored_table(self, location: Location) -> StoredTable:
        """The table of Parquet or Delta at `location`, to change it."""
        return StoredTable(self._native.stored_table(location))
