"""The process in which users' functions run, one call at a time, until its socket closes."""

import contextlib
import os
import sys
import time
import traceback
from typing import Any

import pyarrow as pa

from swathe._pickling import Envelope, LoadError
from swathe._results import ResultError, column_result, table_result
from swathe._wire import Wire
from swathe.ranks import Partition, Rank

KEPT_FUNCTIONS = 16


def _own_modules() -> dict[str, int]:
    """The files of imported modules that are not installed packages, with the times at which they were last edited."""
    times = {}
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and not file.startswith((sys.prefix + os.sep, sys.base_prefix + os.sep)):
            with contextlib.suppress(OSError):
                times[file] = os.stat(file).st_mtime_ns
    return times


class Interpreter:
    def __init__(self) -> None:
        self.wire = Wire()
        self.functions: dict[int, tuple[Any, dict[str, Any]]] = {}
        # Where modules have been looked for, and those that were found there.
        self.searched: tuple[str, list[str]] | None = None
        self.imported: dict[str, int | None] = {}

    def is_stale(self, envelope: Envelope) -> bool:
        """Whether importing a module now could give other code than this process has."""
        has_moved = bool(self.functions or self.imported) and self.searched != envelope.search_path()
        return has_moved or not self.imported.items() <= _own_modules().items()

    def note_imports(self, started: int) -> None:
        """A file edited since the call `started` may have been imported before that, so its time is unknown."""
        for file, edited in _own_modules().items():
            self.imported.setdefault(file, edited if edited < started else None)

    def function(self, key: int) -> tuple[Any, dict[str, Any]]:
        if key not in self.functions:
            envelope = Envelope.unpack(self.wire.ask("pickle")[1][0][0][0].as_py())
            if self.is_stale(envelope):
                self.wire.ask("restart")
            self.searched = envelope.search_path()
            self.functions[key] = envelope.load()
            if len(self.functions) > KEPT_FUNCTIONS:
                del self.functions[next(iter(self.functions))]
        return self.functions[key]

    def call(self, key: int, place: dict[str, Any], rows: pa.Table) -> pa.Table:
        function, settings = self.function(key)
        schema, takes = settings["schema"], settings["takes"]
        if takes == "columns":
            columns = (
                column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in rows.columns
            )
            return column_result(function(*columns), schema)
        partition = Partition(self.wire, rows, place)
        if takes == "rank":
            result = function(Rank(self.wire, partition))
            return table_result(schema.empty_table() if result is None else result, schema)
        results, start = [], 0
        for length in place["groups"] or [rows.num_rows]:
            own = rows.slice(start, length)
            results.append(table_result(function(own, partition) if takes == "partition" else function(own), schema))
            start += length
        return pa.concat_tables(results).combine_chunks() if len(results) > 1 else results[0]

    def answer(self) -> None:
        message, [rows] = self.wire.receive()
        started, modules, is_new = time.time_ns(), len(sys.modules), message["function"] not in self.functions
        try:
            request, tables, fields = "done", [self.call(message["function"], message["place"], rows)], {}
        except BaseException as error:
            request, tables, fields = "failed", [], {"message": _described(error)}
        # Once the caller has its answer it may edit a module, so the modules' times are taken first.
        if is_new or len(sys.modules) != modules:
            self.note_imports(started)
        self.wire.send(request, tables, **fields)


def _described(error: BaseException) -> str:
    if isinstance(error, LoadError | ResultError):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
    text = f"{type(error).__name__}: {error}\n\n{''.join(report.format()).rstrip()}"
    return text.encode(errors="backslashreplace").decode()


if __name__ == "__main__":
    interpreter = Interpreter()
    interpreter.wire.send("ready")
    while True:
        interpreter.answer()
