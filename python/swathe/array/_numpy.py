"""Makes NumPy's functions give lazy arrays when they are given any."""

import numpy as np

from swathe.array import creation, dtypes, elementwise, fft, linalg, manipulation, reductions
from swathe.array._array import NUMPY_FUNCTIONS

# NumPy has each of the standard's names, as that of the same function as its own older name.
for _module, _theirs in [
    *((module, np) for module in (creation, dtypes, elementwise, linalg, manipulation, reductions)),
    (linalg, np.linalg),
    (fft, np.fft),
]:
    NUMPY_FUNCTIONS.update(
        {getattr(_theirs, name): getattr(_module, name) for name in _module.__all__ if hasattr(_theirs, name)}
    )

NUMPY_FUNCTIONS.update(
    {
        np.amax: reductions.max,
        np.amin: reductions.min,
        np.around: elementwise.round,
        np.clip: lambda x, a_min=None, a_max=None, *, min=None, max=None: elementwise.clip(
            x, min if a_min is None else a_min, max if a_max is None else a_max
        ),
        np.rint: elementwise.round,
        np.ndim: lambda x: x.ndim,
        np.shape: lambda x: x.shape,
        np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
        # This one's diagonal is that of the first two axes.
        np.trace: lambda x, offset=0: linalg.trace(manipulation.moveaxis(x, (0, 1), (-2, -1)), offset=offset),
    }
)
