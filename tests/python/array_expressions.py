"""Random expressions of arrays, each computed by NumPy and by Swathe from the same text."""

import random

import numpy as np
import swathe as sw

DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
DTYPES += ["float64", "float64", "int64", "complex64", "complex128"]
# These give the same bits as NumPy's.
EXACT_OF_ONE = ["negative", "isnan", "isinf", "isfinite", "logical_not", "real", "imag"]
EXACT_OF_ONE_REAL = ["abs", "floor", "ceil", "trunc", "sign", "square", "bitwise_invert", "signbit", "sqrt", "round"]
EXACT_OF_TWO = ["add", "subtract", "equal", "not_equal", "logical_and", "logical_or", "logical_xor"]
EXACT_OF_TWO_REAL = ["multiply", "divide", "floor_divide", "remainder", "less", "less_equal", "greater", "minimum"]
EXACT_OF_TWO_REAL += ["greater_equal", "maximum", "fmin", "fmax", "bitwise_and", "bitwise_or", "bitwise_xor"]
EXACT_OF_TWO_REAL += ["bitwise_left_shift", "bitwise_right_shift"]
ROUNDED_OF_ONE = ["exp", "sin", "cos", "sinh", "cosh", "abs", "square"]
ROUNDED_OF_ONE_REAL = ["expm1", "log", "log1p", "log2", "log10", "tan", "tanh", "asin", "acos", "atan", "asinh"]
ROUNDED_OF_ONE_REAL += ["acosh", "atanh"]


def random_map(rng, overlaps=False):
    ranks = rng.randint(1, 3)
    one = rng.choice([sw.Map.block(ranks), sw.Map.cyclic(ranks), sw.Map.block_cyclic(ranks, rng.randint(2, 4))])
    return one.overlap(rng.randint(0, 2), rng.randint(0, 2)) if overlaps else one


class Expression:
    """Grows by one line at a time. `ours` and `theirs` have the value of each name so far."""

    def __init__(self, session, seed):
        self.session, self.rng, self.lines = session, random.Random(seed), [f"# seed {seed}"]
        self.ours = {"np": np, "Map": sw.Map, "moved": lambda x, how, *given: getattr(x, how)(*given)}
        self.theirs = {"np": np, "Map": sw.Map, "moved": lambda x, *_: x}
        # The error that rounding may have put in each.
        self.errors = {}
        self.latest = self.leaf([self.length() for _ in range(self.rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))])

    def length(self):
        return self.rng.choice([0, 1, 1] + [self.rng.randint(2, 9) for _ in range(30)])

    def chunks(self, shape):
        return [self.rng.randint(max(length // 4, 1), max(length, 1)) for length in shape]

    def leaf(self, shape):
        dtype, numbers = np.dtype(self.rng.choice(DTYPES)), np.random.default_rng(self.rng.getrandbits(32))
        values = numbers.integers(0 if dtype.kind in "bu" else -6, 2 if dtype.kind == "b" else 7, shape)
        if dtype.kind in "fc":
            values = values / 2 + (1j * numbers.integers(-3, 4, shape) if dtype.kind == "c" else 0)
        if dtype.kind == "f" and self.rng.random() < 0.15:
            values = np.where(numbers.random(shape) < 0.1, numbers.choice([np.nan, np.inf, -np.inf], shape), values)
        name, chunks = f"x{len(self.lines)}", self.chunks(shape)
        self.theirs[name], self.errors[name] = np.asarray(values).astype(dtype), 0
        self.ours[name] = self.session.from_numpy(self.theirs[name], chunks)
        self.lines.append(f"{name} = {dtype} of {shape} in {chunks}")
        return name

    def beside(self, shape):
        """An operand that can be broadcast against `shape`: a number, an earlier result or a new array."""
        if self.rng.random() < 0.25:
            return self.rng.choice(["2", "3", "0", "1.5", "True"])
        earlier = [name for name, error in self.errors.items() if not error and self.theirs[name].shape == shape]
        if earlier and self.rng.random() < 0.4:
            return self.rng.choice(earlier)
        return self.leaf([self.rng.choice([n, n, 1]) for n in shape[self.rng.randint(0, len(shape) // 2) :]])

    def index(self, length):
        if length and self.rng.random() < 0.2:
            return str(self.rng.randrange(-length, length))
        start, stop = (self.rng.choice(["", "", self.rng.randint(-length - 1, length + 1)]) for _ in range(2))
        return f"{start}:{self.rng.choice(['', stop])}:{self.rng.choice([1, 1, 2, 3, -1, -2])}"

    def rearranged(self, x, shape):
        rng, axes = self.rng, range(len(shape))
        axis, indices = rng.choice(axes or [0]), [self.index(length) for length in shape]
        indices.insert(rng.randint(0, len(shape)), rng.choice(["None", "...", "..."]))
        lengths = rng.sample(shape, len(shape))
        lengths[:2] = rng.choice([lengths[:2], [np.prod(lengths[:2], dtype=int).item()]])
        taken = [rng.randrange(-length, length) for length in shape[axis : axis + 1] * 3 if length]
        return rng.choice(
            [
                lambda: f"{x}[{', '.join(indices)}]",
                lambda: f"{x}[{', '.join(indices)}]",
                lambda: f"np.transpose({x}, {rng.sample(axes, len(shape))})",
                lambda: f"np.reshape({x}, {lengths})",
                lambda: f"np.roll({x}, {rng.randint(-5, 5)}, {rng.choice([axis, None]) if shape else None})",
                lambda: f"np.take({x}, {taken}, axis={axis if shape else None})",
                lambda: f"np.broadcast_to({x}, {[2, *(3 if n == 1 else n for n in shape)]})",
                lambda: f"np.stack([{x}, {self.leaf(shape)}, {x}], axis={rng.randint(-1, len(shape))})",
                lambda: f"np.concat([{self.leaf([*shape[:axis], 3, *shape[axis + 1 :]])}, {x}], axis={axis})",
                lambda: f"moved({x}, 'rechunk', {self.chunks(shape)})",
                lambda: f"moved({x}, 'distribute', {', '.join(repr(random_map(rng)) for _ in shape)})" if shape else x,
                lambda: f"moved({x}, 'persist')",
            ]
        )()

    def computed(self, x, values):
        """A line that computes new values, and whether they may be rounded differently."""
        rng, shape = self.rng, values.shape
        axis = rng.choice([None, *range(-len(shape), len(shape))])
        axes = rng.choice([axis, tuple(rng.sample(range(len(shape)), rng.randint(0, len(shape))))])
        along = f"keepdims={rng.random() < 0.4}"
        other = self.beside(shape)
        is_real = values.dtype.kind != "c" and np.isrealobj(self.theirs.get(other, 0))
        of_one, of_two = EXACT_OF_ONE + EXACT_OF_ONE_REAL * is_real, EXACT_OF_TWO + EXACT_OF_TWO_REAL * is_real
        exact = [
            lambda: f"np.{rng.choice(of_one)}({x})",
            lambda: f"np.{rng.choice(of_two)}({x}, {other})",
            lambda: f"np.{rng.choice(of_two)}({other}, {x})",
            lambda: f"np.where({self.leaf(shape)}, {x}, {other})",
            lambda: f"np.{rng.choice(['any', 'all'] + ['min', 'max'] * is_real)}({x}, axis={axes}, {along})",
        ]
        exact += [lambda: f"np.{rng.choice(['argmin', 'argmax'])}({x}, axis={axis}, {along})"] * is_real
        exact += [lambda: f"{x}.astype('{rng.choice(['bool', 'float32', 'float64'])}')"] * is_real
        rounded = [
            lambda: f"np.{rng.choice(['sum', 'sum', 'nansum'])}({x}, axis={axes}, {along})",
            lambda: f"np.{rng.choice(['mean', 'var', 'std', 'nanmean'])}({x}, axis={axes}, {along})",
            lambda: f"{x} @ {self.leaf([*shape[-1:], *rng.choice([[], [self.length()]])])}",
            lambda: f"{self.leaf([self.length(), *shape[-2:][:1]])} @ {x}",
        ]
        # A transform spreads an infinity as NaNs, in a pattern that depends on the method.
        if np.isfinite(values).all():
            rounded += [
                lambda: f"np.fft.{rng.choice(['fft', 'ifft'])}({x}, axis={axis or 0})",
                lambda: f"np.{rng.choice(ROUNDED_OF_ONE + ROUNDED_OF_ONE_REAL * is_real)}({x})",
                lambda: f"{x} * {other}",
                lambda: f"np.{rng.choice(['hypot', 'logaddexp', 'pow'] if is_real else ['add'])}({x}, {other})",
            ]
        is_rounded = rng.random() < 0.4
        return rng.choice(rounded if is_rounded else exact)(), is_rounded

    def grow(self):
        x, error = self.latest, self.errors[self.latest]
        values = self.theirs[x]
        moves = error or self.rng.random() < 0.5
        line, is_rounded = (self.rearranged(x, values.shape), False) if moves else self.computed(x, values)
        try:
            expected = np.asarray(eval(line, self.theirs))
        except (TypeError, ValueError, IndexError, OverflowError):
            return
        has_infinite_parts = expected.dtype.kind == "c" and not np.isfinite(expected).all()
        if expected.ndim > 4 or expected.size > 4000 or expected.dtype == "float16" or has_infinite_parts:
            return
        if is_rounded and expected.dtype.kind in "fc":
            sizes = np.abs(np.append(values.astype(complex), expected))
            error = 200 * np.finfo(expected.dtype).eps * float(sizes.max(initial=1, where=np.isfinite(sizes)))
        self.latest = f"x{len(self.lines)}"
        self.lines.append(f"{self.latest} = {line}")
        self.theirs[self.latest], self.errors[self.latest] = expected, error
        self.ours[self.latest] = eval(line, self.ours)

    def check(self):
        ours, expected = self.ours[self.latest], self.theirs[self.latest]
        assert isinstance(ours, sw.Array) and (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        if error := self.errors[self.latest]:
            np.testing.assert_allclose(ours.to_numpy(), expected, rtol=0, atol=error, strict=True)
        else:
            np.testing.assert_array_equal(ours.to_numpy(), expected, strict=True)


def check_expression(session, seed):
    expression = Expression(session, seed)
    try:
        for _ in range(expression.rng.randint(1, 8)):
            expression.grow()
        expression.check()
    except Exception as error:
        error.add_note("\n".join(expression.lines))
        raise
