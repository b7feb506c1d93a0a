"""Swathe: dataframes and SQL over partitioned Arrow tables, on CPUs, GPUs and clusters.

Start from a `Session`. Its frames are lazy: nothing runs until one is collected, streamed, shown or written.
"""

from typing import TYPE_CHECKING, Any

# The `swathe` command and its workers import this package too, and have no use for pyarrow.
if TYPE_CHECKING:
    from swathe._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        import importlib

        if not name.startswith("_") or name in ("__all__", "__version__"):
            api = importlib.import_module("swathe._api")
            globals().update({public: getattr(api, public) for public in api.__all__}, __all__=api.__all__)
        if name not in globals():
            raise AttributeError(f"module 'swathe' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))


def __narwhals_namespace__(version: Any) -> Any:
    """Lets `narwhals.scan_parquet` and the like take this module as their backend."""
    from swathe import _narwhals

    return _narwhals.__narwhals_namespace__(version)
