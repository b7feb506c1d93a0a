"""Lazy arrays that are computed block by block, under the names of the Array API standard.

A `Session` starts them, with `from_numpy`, `read_zarr`, `read_npy` and `random`. NumPy's own functions work on them
too. Nothing runs until one is collected, persisted or written. `docs/arrays.md` is the guide.
"""

from math import e, inf, nan, pi  # noqa: F401

from swathe.array import _numpy, fft, linalg  # noqa: F401
from swathe.array._array import Array as Array
from swathe.array._array import map_blocks as map_blocks
from swathe.array._array import map_overlap as map_overlap
from swathe.array._array import spmd as spmd
from swathe.array.creation import *  # noqa: F403
from swathe.array.dtypes import *  # noqa: F403
from swathe.array.elementwise import *  # noqa: F403
from swathe.array.linalg import matmul as matmul
from swathe.array.linalg import matrix_transpose as matrix_transpose
from swathe.array.linalg import tensordot as tensordot
from swathe.array.linalg import vecdot as vecdot
from swathe.array.manipulation import *  # noqa: F403
from swathe.array.parts import LocalPart as LocalPart
from swathe.array.reductions import *  # noqa: F403

newaxis = None
