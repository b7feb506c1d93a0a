"""An interpreter's socket to the process that started it. `functions/python` in `swathe-partition` has the protocol."""

import json
import os
import socket
from collections.abc import Sequence
from typing import Any

import pyarrow as pa


class Wire:
    closed = False

    def __init__(self) -> None:
        """Takes the socket from standard input, where a function must not find it."""
        self._socket = socket.socket(fileno=os.dup(0))
        self._output = self._socket.makefile("wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def read(self, size: int) -> pa.Buffer:
        """pyarrow reads its streams through this, and keeps the buffers."""
        buffer = pa.allocate_buffer(size)
        rest = memoryview(buffer)
        while rest:
            received = self._socket.recv_into(rest, 0, socket.MSG_WAITALL)
            if received == 0:
                os._exit(0)
            rest = rest[received:]
        return buffer

    def receive(self) -> tuple[dict[str, Any], list[pa.Table]]:
        header = json.loads(self.read(int.from_bytes(self.read(4), "little")).to_pybytes())
        return header, [pa.ipc.open_stream(pa.PythonFile(self, "r")).read_all() for _ in range(header["tables"])]

    def send(self, request: str, tables: Sequence[pa.Table] = (), **fields: object) -> None:
        header = json.dumps({"request": request, "tables": len(tables), **fields}).encode()
        self._output.write(len(header).to_bytes(4, "little") + header)
        for table in tables:
            with pa.ipc.new_stream(self._output, table.schema) as writer:
                writer.write_table(table)
        self._output.flush()

    def ask(
        self, request: str, tables: Sequence[pa.Table] = (), **fields: object
    ) -> tuple[dict[str, Any], list[pa.Table]]:
        self.send(request, tables, **fields)
        return self.receive()
