"""A function on its way to an interpreter: its pickle, and what that needs to be loaded."""

import importlib
import linecache
import os
import pickle
import socket
import sys
from dataclasses import dataclass
from typing import Any

from swathe._swathe import VERSION
from swathe.errors import InvalidInputError


class LoadError(Exception):
    """Why an interpreter cannot load a function."""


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
    # The lines of a notebook's cell are in no file, and a traceback should show them.
    sources: dict[str, list[str]]
    pickled: bytes

    @staticmethod
    def pack(name: str, function: Any, settings: dict[str, object]) -> bytes:
        import cloudpickle

        try:
            pickled = cloudpickle.dumps((function, settings))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InvalidInputError(f"the function '{name}' uses something that cannot be sent: {error}") from error
        file = getattr(getattr(function, "__code__", None), "co_filename", None)
        sources = {file: linecache.getlines(file)} if file and not os.path.exists(file) else {}
        envelope = Envelope(_versions(), _installation(), os.getcwd(), list(map(str, sys.path)), sources, pickled)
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

    def load(self, own_path: list[str]) -> tuple[Any, dict[str, Any]]:
        """Where the sender is this very Python, its modules are found as it finds them."""
        is_own = self.installation == _installation() and os.path.isdir(self.folder)
        sys.path[:] = self.path if is_own else own_path
        if is_own:
            os.chdir(self.folder)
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
