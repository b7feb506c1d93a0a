"""HPL: solves a dense system of `size` random equations, by LU factorisation with partial pivoting."""

import math
import sys

from challenge import report, start, timed
from swathe.array.linalg import norm, solve

session, size = start(__doc__, 300)
a = (session.random((size, size), seed=1) - 0.5).persist()
b = (session.random(size, seed=2) - 0.5).persist()
x, seconds = timed(solve(a, b).persist)

scale = sys.float_info.epsilon / 2 * (norm(a, math.inf) * norm(x, math.inf) + norm(b, math.inf)) * size
residual = float(norm(a @ x - b, math.inf) / scale)
report(residual < 16, (2 / 3 * size**3 + 3 / 2 * size**2) / seconds / 1e9, "Gflop/s")
