"""STREAM: the memory bandwidth of four loops over vectors of `size` floats. The rate is that of the triad."""

import math

import swathe.array as xp
from challenge import report, start, timed

TRIALS, SCALAR = 10, 3.0

session, size = start(__doc__, 100_000)
first = session.random(size, seed=1)
a, best = first.persist(), math.inf
for _ in range(TRIALS):
    c = (a + 0).persist()
    b = (SCALAR * c).persist()
    c = (a + b).persist()
    del a
    a, seconds = timed((b + SCALAR * c).persist)
    best = min(best, seconds)

# A trial multiplies a by s + s (1 + s).
expected = first * (SCALAR * (2 + SCALAR)) ** TRIALS
report(bool(xp.allclose(a, expected, rtol=1e-13, atol=0)), 3 * a.nbytes / best / 1e9, "GB/s")
