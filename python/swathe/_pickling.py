"""A function on its way to an interpreter: its pickle, and what that needs to be loaded."""

import importlib
import io
import linecache
import marshal
import os
import pickle
import socket
import sys
import types
from dataclasses import dataclass
from typing import Any

import cloudpickle

from swathe._swathe import VERSION
from swathe.errors import InvalidInputError


class LoadError(Exception):
    """Why an interpreter cannot load a function."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle drops the file names of code, and a traceback needs them."""

    def __init__(self, output: io.BytesIO) -> None:
        super().__init__(output)
        self.files: set[str] = set()

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, types.CodeType):
            return super().reducer_override(value)
        self.files.add(value.co_filename)
        return marshal.loads, (marshal.dumps(value),)


def _versions() -> str:
    return f"Python {sys.version_info.major}.{sys.version_info.minor} with Swathe {VERSION}"


def _installation() -> tuple[str, str]:
    return socket.gethostname(), sys.prefix


@dataclass(frozen=True)
class Envelope:
    """It holds only built-in types, so that any version can read it and say that it is another."""

    versions: str
    installation: tuple[str, str]
    folder: str
    path: list[str]
    # A traceback should show its lines, though they are in a notebook's cell or on another machine.
    sources: dict[str, list[str]]
    pickled: bytes

    @staticmethod
    def pack(name: str, function: Any, settings: dict[str, object]) -> bytes:
        pickled = io.BytesIO()
        pickler = _Pickler(pickled)
        try:
            pickler.dump((function, settings))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InvalidInputError(f"the function '{name}' uses something that cannot be sent: {error}") from error
        sources = {file: linecache.getlines(file) for file in pickler.files}
        envelope = Envelope(
            _versions(), _installation(), os.getcwd(), list(map(str, sys.path)), sources, pickled.getvalue()
        )
        return pickle.dumps(vars(envelope), protocol=4)

    @staticmethod
    def unpack(packed: bytes) -> "Envelope":
        fields = pickle.loads(packed)
        if fields["versions"] != _versions():
            raise LoadError(
                f"it comes from {fields['versions']}, and {sys.executable} on {socket.gethostname()} is "
                f"{_versions()}; use the same versions on every machine"
            )
        return Envelope(**fields)

    def search_path(self) -> tuple[str, list[str]] | None:
        """The sender's folder and `sys.path`, if it is this very Python. Modules are then found as it finds them."""
        return (self.folder, self.path) if self.installation == _installation() and os.path.isdir(self.folder) else None

    def load(self) -> tuple[Any, dict[str, Any]]:
        if found := self.search_path():
            os.chdir(found[0])
            sys.path[:] = found[1]
        importlib.invalidate_caches()
        for file, lines in self.sources.items():
            linecache.cache[file] = (0, None, lines, file)
        try:
            loaded: tuple[Any, dict[str, Any]] = pickle.loads(self.pickled)
        except ModuleNotFoundError as error:
            raise LoadError(
                f"it needs the module '{error.name}', which {sys.executable} on {socket.gethostname()} lacks; install "
                "it there, or send it along with cloudpickle.register_pickle_by_value"
            ) from None
        return loaded
