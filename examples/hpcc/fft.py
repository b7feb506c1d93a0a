"""FFT: the Fourier transform of one vector of `size` complex numbers."""

import math
import sys

import swathe.array as xp
from challenge import report, start, timed

session, size = start(__doc__, 1 << 18)
signal = (session.random(size, seed=1) + 1j * session.random(size, seed=2)).persist()
spectrum, seconds = timed(xp.fft.fft(signal).persist)

# HPC Challenge's test is of the inverse. One frequency is also compared with its definition.
error = abs(xp.fft.ifft(spectrum) - signal).max() / (sys.float_info.epsilon * math.log(size))
third = (signal * xp.exp(-2j * math.pi * 3 / size * xp.arange(size))).sum()
report(bool((error < 16) & xp.isclose(spectrum[3], third)), 5 * size * math.log2(size) / seconds / 1e9, "Gflop/s")
