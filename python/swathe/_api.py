"""The names that `swathe` has."""

from swathe._swathe import VERSION as __version__
from swathe.changes import Merge, StoredTable
from swathe.errors import *  # noqa: F403
from swathe.errors import __all__ as _errors
from swathe.expr import Expr, SortKey
from swathe.frame import DataFrame, GroupBy, concat
from swathe.functions import *  # noqa: F403
from swathe.functions import __all__ as _functions
from swathe.layouts import Layout, Map, Partitioning
from swathe.models import Model
from swathe.ranks import Block, Partition, Rank
from swathe.session import Metrics, Session
from swathe.user_functions import ScalarFunction, udf
from swathe.writing import WriteSummary

__all__ = [
    "Block",
    "DataFrame",
    "Expr",
    "GroupBy",
    "Layout",
    "Map",
    "Merge",
    "Metrics",
    "Model",
    "Partition",
    "Partitioning",
    "Rank",
    "ScalarFunction",
    "Session",
    "SortKey",
    "StoredTable",
    "WriteSummary",
    "__version__",
    "concat",
    "udf",
]
__all__ += _errors
__all__ += _functions
