"""Functions of each element. Operands are broadcast together, and a chain of them is computed in one pass."""

from collections.abc import Callable
from typing import Any

from swathe import _swathe
from swathe.array._array import Array, applied, as_array, combined

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil", "clip", "conj", "copysign", "cos",
    "cosh", "divide", "equal", "exp", "expm1", "floor", "floor_divide", "fmax", "fmin", "greater", "greater_equal",
    "hypot", "imag", "isclose", "isfinite", "isinf", "isnan", "less", "less_equal", "log", "log10", "log1p", "log2",
    "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "multiply",
    "negative", "not_equal", "positive", "pow", "real", "reciprocal", "remainder", "round", "sign", "signbit", "sin",
    "sinh", "sqrt", "square", "subtract", "tan", "tanh", "trunc", "where",
]  # fmt: skip


def _of_one(name: str) -> Callable[[Any], Array]:
    def function(x: Any, /) -> Array:
        return applied(name, x)

    function.__name__, function.__doc__ = name, f"NumPy's `{name}` of each element."
    return function


def _of_two(name: str) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        return applied(name, x1, x2)

    function.__name__, function.__doc__ = name, f"NumPy's `{name}` of each pair of elements."
    return function


abs = _of_one("abs")
acos = _of_one("acos")
acosh = _of_one("acosh")
asin = _of_one("asin")
asinh = _of_one("asinh")
atan = _of_one("atan")
atanh = _of_one("atanh")
bitwise_invert = _of_one("bitwise_invert")
ceil = _of_one("ceil")
conj = _of_one("conj")
cos = _of_one("cos")
cosh = _of_one("cosh")
exp = _of_one("exp")
expm1 = _of_one("expm1")
floor = _of_one("floor")
imag = _of_one("imag")
isfinite = _of_one("isfinite")
isinf = _of_one("isinf")
isnan = _of_one("isnan")
log = _of_one("log")
log10 = _of_one("log10")
log1p = _of_one("log1p")
log2 = _of_one("log2")
logical_not = _of_one("logical_not")
negative = _of_one("negative")
real = _of_one("real")
sign = _of_one("sign")
signbit = _of_one("signbit")
sin = _of_one("sin")
sinh = _of_one("sinh")
sqrt = _of_one("sqrt")
square = _of_one("square")
tan = _of_one("tan")
tanh = _of_one("tanh")
trunc = _of_one("trunc")

add = _of_two("add")
atan2 = _of_two("atan2")
bitwise_and = _of_two("bitwise_and")
bitwise_left_shift = _of_two("bitwise_left_shift")
bitwise_or = _of_two("bitwise_or")
bitwise_right_shift = _of_two("bitwise_right_shift")
bitwise_xor = _of_two("bitwise_xor")
copysign = _of_two("copysign")
divide = _of_two("divide")
equal = _of_two("equal")
floor_divide = _of_two("floor_divide")
fmax = _of_two("fmax")
fmin = _of_two("fmin")
greater = _of_two("greater")
greater_equal = _of_two("greater_equal")
hypot = _of_two("hypot")
less = _of_two("less")
less_equal = _of_two("less_equal")
logaddexp = _of_two("logaddexp")
logical_and = _of_two("logical_and")
logical_or = _of_two("logical_or")
logical_xor = _of_two("logical_xor")
maximum = _of_two("maximum")
minimum = _of_two("minimum")
multiply = _of_two("multiply")
not_equal = _of_two("not_equal")
pow = _of_two("pow")
remainder = _of_two("remainder")
subtract = _of_two("subtract")


def where(condition: Any, x1: Any, x2: Any, /) -> Array:
    """`x1` where `condition` holds, and `x2` elsewhere."""
    return combined(_swathe.Array.choose, condition, x1, x2)


def positive(x: Any, /) -> Array:
    """The same values."""
    return as_array(x)


def reciprocal(x: Any, /) -> Array:
    """1 divided by each element. As in NumPy, that of an integer is an integer."""
    x = as_array(x)
    return 1 / x if x.dtype.kind in "fc" else where(abs(x) == 1, x, 0)


def round(x: Any, /, decimals: int = 0) -> Array:
    """The nearest numbers with `decimals` digits after the point. A tie goes to the even one."""
    x, scale = as_array(x), 10.0 ** max(decimals, -decimals)
    if decimals < 0:
        return (applied("round", x / scale) * scale).astype(x.dtype)
    return applied("round", x * scale) / scale if decimals and x.dtype.kind in "fc" else applied("round", x)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Array:
    """Each element, or the bound that it is beyond."""
    x = as_array(x) if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    """Whether `a` is within `atol + rtol * abs(b)` of `b`."""
    b = multiply(b, 1.0)
    close: Array = (abs(a - b) <= atol + rtol * abs(b)) & isfinite(b) | (a == b)
    return close | isnan(a) & isnan(b) if equal_nan else close
