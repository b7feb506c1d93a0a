"""The Narwhals plug-in, which Narwhals finds by its entry point.

Narwhals loads every plug-in to ask about any object that it does not know, so this module imports nothing more until
then.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from narwhals._utils import Version

    from swathe._narwhals.namespace import Namespace

NATIVE_PACKAGE = "swathe"


def __narwhals_namespace__(version: Version) -> Namespace:
    from swathe._narwhals.namespace import Namespace

    return Namespace(version=version)


def is_native(native_object: object) -> bool:
    from swathe.frame import DataFrame

    return isinstance(native_object, DataFrame)
