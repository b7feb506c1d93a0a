"""Discrete Fourier transforms. `n` and `s` cut the axes, or pad them with zeros. `norm` is as in NumPy."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from swathe.array._arguments import Integers, as_axes
from swathe.array._array import Array, IntoDevice, as_array
from swathe.array.creation import arange, zeros
from swathe.array.elementwise import where
from swathe.array.manipulation import along, concat, roll
from swathe.errors import InvalidInputError

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "ifft", "ifft2", "ifftn", "ifftshift", "irfft", "irfftn", "rfft",
    "rfftfreq", "rfftn",
]  # fmt: skip

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Several: TypeAlias = Sequence[int] | None


def _with_length(x: Array, n: int | None, axis: int) -> Array:
    [axis] = as_axes(axis, x.ndim)
    if n is not None and n < 1:
        raise InvalidInputError(f"a Fourier transform needs at least one value, and not {n}")
    if n is None or n == x.shape[axis]:
        return x
    if n < x.shape[axis]:
        return along(x, axis, slice(n))
    return concat([x, zeros([*x.shape[:axis], n - x.shape[axis], *x.shape[axis + 1 :]], x.dtype)], axis)


def _transform(x: Any, n: int | None, axis: int, norm: Norm, is_inverse: bool) -> Array:
    powers = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
    if norm not in powers:
        raise InvalidInputError(f"norm is {norm!r}, and must be backward, ortho or forward")
    values = _with_length(as_array(x), n, axis)
    values = values._with(values._native.fft(axis, is_inverse))
    return values * values.shape[axis] ** (powers[norm] * (1.0 if is_inverse else -1.0)) if powers[norm] else values


def fft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The transform along `axis`."""
    return _transform(x, n, axis, norm, is_inverse=False)


def ifft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The inverse of `fft`."""
    return _transform(x, n, axis, norm, is_inverse=True)


def rfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The transform of real numbers, without its negative frequencies."""
    if as_array(x).dtype.kind == "c":
        raise InvalidInputError("rfft takes real numbers; use fft")
    spectrum = fft(x, n, axis, norm)
    return along(spectrum, axis, slice(spectrum.shape[axis] // 2 + 1))


def irfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The inverse of `rfft`. By default the result has an even length."""
    x = as_array(x)
    n = 2 * (x.shape[as_axes(axis, x.ndim)[0]] - 1) if n is None else n
    half = _with_length(x, n // 2 + 1, axis)
    return ifft(concat([half, along(half, axis, slice(max(n - 1, 0) // 2, 0, -1)).conj()], axis), n, axis, norm).real


def _steps(x: Any, s: Several, axes: Several) -> list[tuple[int | None, int]]:
    axes = range(-len(s) if s is not None else -as_array(x).ndim, 0) if axes is None else axes
    lengths = [None] * len(axes) if s is None else [None if length == -1 else length for length in s]
    return list(zip(lengths, axes, strict=True))


def _each(transform: Callable[..., Array], x: Any, steps: list[tuple[int | None, int]], norm: Norm) -> Array:
    for n, axis in reversed(steps):
        x = transform(x, n, axis, norm)
    return as_array(x)


def fftn(x: Any, /, s: Several = None, axes: Several = None, norm: Norm = None) -> Array:
    """The transform along `axes`, or all."""
    return _each(fft, x, _steps(x, s, axes), norm)


def ifftn(x: Any, /, s: Several = None, axes: Several = None, norm: Norm = None) -> Array:
    """The inverse of `fftn`."""
    return _each(ifft, x, _steps(x, s, axes), norm)


def fft2(x: Any, /, s: Several = None, axes: Several = (-2, -1), norm: Norm = None) -> Array:
    """The transform along the last two axes."""
    return fftn(x, s, axes, norm)


def ifft2(x: Any, /, s: Several = None, axes: Several = (-2, -1), norm: Norm = None) -> Array:
    """The inverse of `fft2`."""
    return ifftn(x, s, axes, norm)


def rfftn(x: Any, /, s: Several = None, axes: Several = None, norm: Norm = None) -> Array:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    *others, last = _steps(x, s, axes)
    return _each(fft, rfft(x, *last, norm), others, norm)


def irfftn(x: Any, /, s: Several = None, axes: Several = None, norm: Norm = None) -> Array:
    """The inverse of `rfftn`."""
    *others, (n, axis) = _steps(x, s, axes)
    n = as_array(x).shape[axis] if s is not None and n is None else n
    return irfft(_each(ifft, x, others, norm), n, axis, norm)


def fftfreq(n: int, /, d: float = 1.0, *, device: IntoDevice | None = None) -> Array:
    """The frequency of each element of an `fft` of `n` samples that are `d` apart."""
    cycles = arange(n, device=device)
    return where(cycles < (n + 1) // 2, cycles, cycles - n) * (1 / (n * d))


def rfftfreq(n: int, /, d: float = 1.0, *, device: IntoDevice | None = None) -> Array:
    """The same for `rfft`."""
    return arange(n // 2 + 1, device=device) * (1 / (n * d))


def _shifted(x: Array, axes: Integers | None, direction: int) -> Array:
    shifted = range(x.ndim) if axes is None else as_axes(axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in shifted], shifted)


def fftshift(x: Any, /, axes: Integers | None = None) -> Array:
    """Moves frequency 0 to the middle of `axes`, or of all."""
    return _shifted(as_array(x), axes, 1)


def ifftshift(x: Any, /, axes: Integers | None = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(as_array(x), axes, -1)
