"""Arrays' operations, against NumPy."""

import copy  # noqa: F401
import os
import warnings

import numpy as np
import pytest
import swathe as sw
import swathe.array as xp
from array_expressions import check_expression

# `FIRST:LAST` tries other expressions.
SEEDS = range(*map(int, os.environ.get("SWATHE_ARRAY_SEEDS", "0:400").split(":")))
NUMBERS = np.random.default_rng(1)
A, B, V = NUMBERS.normal(size=(7, 6)), NUMBERS.normal(size=(6, 6)), NUMBERS.normal(size=6)
T, N = NUMBERS.normal(size=(4, 5, 6)), np.where(A > 0.5, np.nan, A)
K, Z = NUMBERS.integers(-50, 50, (7, 6)), A + 1j * A[::-1]


def close(ours, expected, rtol=1e-10):
    assert isinstance(ours, sw.Array)
    np.testing.assert_allclose(ours.to_numpy(), np.asarray(expected), rtol=rtol, atol=rtol, strict=True)


def test_random_expressions_agree_with_numpy(session):
    with warnings.catch_warnings(action="ignore"):
        for seed in SEEDS[:: 4 if session.workers else 1]:
            check_expression(session, seed)


def extremes(dtype):
    if "int" in dtype:
        limits = np.iinfo(dtype)
        return np.array([n for n in [limits.min, -3, -1, 0, 1, 2, 8, 64, limits.max] if n >= limits.min], dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 1e-10, 0.5, 1, 2.5, 100, limits.max, np.inf, np.nan]
    return np.array([*sizes, *(-float(size) for size in sizes)], dtype)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtypes", ["int32 int8", "int64 uint64", "uint64 uint8", "float32 float32", "float64 int64"])
def test_extreme_values_give_numpys_results(local, dtypes):
    left, right = map(extremes, dtypes.split())
    # NumPy's reciprocal of the integer 0 depends on the processor.
    for name in set(xp.elementwise.__all__) - {"reciprocal"}:
        if isinstance(function := getattr(np, name), np.ufunc):
            operands = [left[:, None], right][: function.nin]
            try:
                expected = function(*operands)
            except (TypeError, ValueError):
                with pytest.raises(sw.Error):
                    function(*map(local.from_numpy, operands)).to_numpy()
                continue
            ours = function(*map(local.from_numpy, operands)).to_numpy()
            if expected.dtype.kind == "f":
                tolerance = 16 * np.finfo(expected.dtype).eps
                np.testing.assert_allclose(ours, expected, tolerance, err_msg=name, strict=True)
            else:
                np.testing.assert_array_equal(ours, expected, name, strict=True)


CALLS = """
(a - a.mean(axis=0)).T @ a
a.T @ a; a @ a.T; z.T @ z; z.conj().T @ z; k.T @ k; (k > 0).T @ (k > 9); v @ v; t @ b; t.mT @ t
-a + abs(a) ** 0.5 - 2**a; k // 7 + k % -7 + 100 // k; ~k << 2 ^ k >> 1; (a > 0) & (0 >= k) | (a != a)
z / (z + 1); z**2; np.sqrt(z); np.log(z); np.sign(z); np.conj(z); np.atan2(a, v); np.copysign(a, v)
a.prod(0); k.prod(1); z.prod(); a.var(0, ddof=1); z.std(); k.sum(dtype="int8"); np.count_nonzero(k > 0, axis=1)
np.nanmean(n, 0); np.nanvar(n, 1); np.nanstd(n); np.nanmin(n, 0); np.nanmax(n, 1); n.argmax(1); n.min(0)
np.clip(a, -0.5, 0.5); np.clip(k, None, 3); np.round(a, 2); np.round(k, -1); np.reciprocal(a); np.isclose(a, v, atol=1)
a[[5, 0, 1, 2, -1]]; a[:, [True, False] * 3]; t[1, :, [0, 2]]; t[..., None, ::-2]; a[np.int32(2)]; a[[]]; a[9:]
np.flip(t, (0, 2)); np.moveaxis(t, 0, -1); np.swapaxes(t, 0, 1); np.squeeze(t[:1]); np.expand_dims(a, (0, 2))
np.vstack([a, v]); np.hstack([a, k]); np.concat([a, t], None); np.diff(t, 2, 1); np.ravel(t.T); t.reshape(-1, 8)
np.tile(v, (2, 3)); np.tile(a, 2); np.tile(a, (0, 1)); np.repeat(a, 2); np.repeat(t, [0, 3, 1, 1, 2], -2)
np.tril(a, 1); np.triu(t, -1); np.zeros_like(k); np.full_like(a, 2.5); np.meshgrid(v, a[:, 0])[1]; np.unstack(t)[2]
np.dot(t, b); np.tensordot(t, t, ([0, 2], [0, 2])); np.vecdot(z, a); np.outer(v, a); np.trace(a, 1); np.trace(t)
np.linalg.solve(b, v); np.linalg.solve(b, z.T); np.linalg.solve(k[:6], k.T); np.linalg.inv(b)
np.linalg.norm(z); np.linalg.norm(a, 1); np.linalg.norm(a, np.inf); np.linalg.norm(t, 3, 1); np.linalg.norm(k, 0, 0)
np.fft.fft2(z); np.fft.ifftn(t); np.fft.fft(a, 11, 0, "ortho"); np.fft.ifft(a, 4, norm="forward"); np.fft.rfft(a, 7, 0)
np.fft.irfft(z); np.fft.irfft(z, 9, 0); np.fft.rfftn(t); np.fft.irfftn(z); np.fft.fftshift(t); np.fft.ifftshift(a, 0)
a.dot(b); a.flatten(); a.copy(); a.clip(0, 1); a.round(1); t[:1].squeeze(); t.swapaxes(0, 2); copy.deepcopy(a)
np.allclose(a, a + 1e-12); np.array_equal(n, n); np.array_equal(n, n, equal_nan=True); A + a; a @ B
"""


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("line", CALLS.strip().splitlines())
def test_numpys_functions_give_lazy_arrays(session, line):
    theirs = dict(a=A, b=B, v=V, t=T, n=N, k=K, z=Z)
    ours = {name: session.from_numpy(values, [3, 4, 2][: values.ndim]) for name, values in theirs.items()}
    for call in line.split("; "):
        print(call)
        close(eval(call, globals() | ours), eval(call, globals() | theirs))


MADE = """
arange(9); arange(9, -4, -3); arange(0.1, 1, 0.07); arange(0); linspace(-1, 2, 7); linspace(0, 9, 4, dtype=int)
linspace(0, 1, 5, endpoint=False); eye(3, 5, k=1); ones((2, 3), 'int8'); zeros(()); full((2, 2), 1j); asarray([[1, 2]])
fft.fftfreq(7, 0.1); fft.rfftfreq(8)
"""


@pytest.mark.parametrize("call", MADE.strip().replace("\n", "; ").split("; "))
def test_arrays_are_made_as_in_numpy(call):
    close(eval(f"xp.{call}"), eval(f"np.{call}"))


def test_long_transforms_and_large_systems(session):
    signal = NUMBERS.normal(size=3 * 2**16) + 1j
    close(xp.fft.fft(session.from_numpy(signal, 50_000)), np.fft.fft(signal), 1e-9)
    columns = signal.real.repeat(2).reshape(-1, 2)
    close(xp.fft.ifft(session.from_numpy(columns), axis=0), np.fft.ifft(columns, axis=0))
    # The diagonal is zero, so there is no answer without pivoting.
    matrix, sides = NUMBERS.normal(size=(150, 150)) * (1 - np.eye(150)), NUMBERS.normal(size=(150, 40))
    close(xp.linalg.solve(session.from_numpy(matrix, (40, 70)), sides), np.linalg.solve(matrix, sides), 1e-8)
    with pytest.raises(sw.ArithmeticFaultError, match="singular"):
        xp.linalg.solve(xp.ones((3, 3), device=session), np.ones(3)).to_numpy()
    tall = NUMBERS.normal(size=(9000, 5))
    close(session.from_numpy(tall, (700, 2)).T @ tall, tall.T @ tall)


def test_sums_keep_their_precision(local):
    assert xp.ones(20_000_000, "float32", device=local).sum().item() == 20_000_000
    close(local.from_numpy(1e9 + A, 2).var(0), (1e9 + A).var(0), 1e-6)


def test_random_values_depend_only_on_the_seed_and_shape(local, on_workers):
    values = local.random((300, 200), seed=7).to_numpy()
    close(on_workers.random((300, 200), seed=7, chunks=(70, 33))[::-3, 5:], values[::-3, 5:], 0)
    other, normal = local.random((300, 200), seed=8).to_numpy(), local.random(60_000, "normal", seed=7).to_numpy()
    # Each bound is five standard errors of 60,000 values.
    assert values.min() >= 0 and values.max() < 1 and abs(values.mean() - 0.5) < 0.006
    assert abs(np.corrcoef(values.ravel(), other.ravel())[0, 1]) < 0.021
    assert abs(normal.mean()) < 0.021 and abs(normal.std() - 1) < 0.015 and abs((normal > 1).mean() - 0.1587) < 0.008


def test_long_chains_of_steps(local):
    ours, theirs = local.from_numpy(V, 4), V
    for step in range(3000):
        ours, theirs = (x[::-1] * 0.5 + 1 if step % 50 else (x + np.roll(x, 1) + x.mean()) / 3 for x in (ours, theirs))
    close(ours, theirs)


def test_chunks_are_given_as_in_dask(local):
    x = local.from_numpy(A, (3, -1))
    assert x.chunks == local.from_numpy(A, x.chunks).chunks == ((3, 3, 1), (6,))
    assert x.rechunk(4).chunks == ((4, 3), (4, 2)) and x.rechunk("auto").chunks == ((7,), (6,))


def test_values_are_copied_in_and_out(local):
    values = np.arange(6.0)
    x = local.from_numpy(values).persist()
    values[0] = x.to_numpy()[1] = -1
    close(x, np.arange(6.0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("a + a.T", sw.InvalidInputError, r"\(7, 6\) and \(6, 7\)"),
        ("a @ a", sw.InvalidInputError, "cannot be multiplied"),
        ("np.concat([a, a.T])", sw.InvalidInputError, r"\(6, 7\)"),
        ("np.stack([a, a[1:]])", sw.InvalidInputError, r"\(6, 6\)"),
        ("np.linalg.solve(a, a)", sw.InvalidInputError, "square"),
        ("a.reshape(5, -1)", sw.InvalidInputError, r"\(7, 6\)"),
        ("a.sum(2)", sw.InvalidInputError, "axis 2"),
        ("a[:0].max(0)", sw.InvalidInputError, "no "),
        ("a.rechunk((0, 1))", sw.InvalidInputError, "positive"),
        ("a.rechunk(((1, 6), 6))", sw.InvalidInputError, "positive"),
        ("a.map_blocks(lambda block, a=a: block - a)", sw.InvalidInputError, "as an argument"),
        ("a.distribute(sw.Map.block(2))", sw.InvalidInputError, "map"),
        ("a[None, None, None]", sw.LimitExceededError, "dimensions"),
        ("xp.ones((2**40, 2**40))", sw.LimitExceededError, "elements"),
        ("xp.ones((2**20, 2**20), chunks=2**14).to_numpy()", sw.OutOfMemoryError, "more than this machine"),
        ("a.astype('int8') + 300", sw.Error, "300"),
        ("a.astype('float16')", sw.UnsupportedError, "float16"),
        ("xp.asarray(np.ma.masked_less([1, 2], 2))", sw.InvalidInputError, "mask"),
        ("a[a > 0]", sw.UnsupportedError, "where"),
        ("a[7]", IndexError, "length 7"),
        ("bool(a)", sw.InvalidInputError, "not one value"),
        ("np.sort(a)", TypeError, "no sort"),
        ("np.add(a, 1, out=A)", TypeError, "new array"),
    ],
)
def test_mistakes_are_errors_before_anything_runs(local, call, error, message):
    a = local.from_numpy(A).map_blocks(lambda block: 1 / 0)
    with pytest.raises(error, match=message):
        eval(call, globals() | {"a": a})


def test_frames_become_arrays_and_back(session):
    frame = session.sql("SELECT value AS n, nullif(value, 3) / 2e0 AS half FROM range(30000)").sort("n")
    expected = np.arange(30000)[:, None] / [1, 2]
    expected[3, 1] = np.nan
    matrix = frame.to_array()
    close(matrix, expected)
    rows = (matrix.rechunk((7000, 1))[::-1] * 2).to_frame(["a", "b"])
    np.testing.assert_array_equal(rows.to_pandas().to_numpy(), expected[::-1] * 2)
    assert rows.filter(sw.col("a") < 10).count() == 5
    one, other = (session.from_numpy(values).to_frame("n") for values in ([1, 2], [2, 3]))
    assert one.union(other).sort("n").to_dicts() == [{"n": n} for n in (1, 2, 2, 3)]
    assert one.join(other, "n").to_dicts() == [{"n": 2}] and one.join(one, "n").count() == 2
    ids = "SELECT CAST({} AS {}) AS id, 0.5e0 AS x"
    assert session.sql(ids.format(-(2**53), "BIGINT")).to_array().to_numpy().tolist() == [[-(2**53), 0.5]]
    for too_long in ids.format(-(2**53) - 1, "BIGINT"), ids.format(2**53 + 1, "BIGINT UNSIGNED"):
        with pytest.raises(sw.ConversionError, match="column id"):
            session.sql(too_long).to_array().to_numpy()
    with pytest.raises(sw.Error, match="NULL"):
        session.sql("SELECT nullif(value, 3) AS n FROM range(5)").to_array().to_numpy()
    with pytest.raises(sw.Error, match="name"):
        session.sql("SELECT 'a' AS name").to_array()


def test_functions_get_blocks_and_their_places(session):
    x, rows = session.from_numpy(A, (3, 4)), session.from_numpy(V, 5)
    close(x.map_blocks(np.add, rows), A + V)
    corners = x.map_blocks(lambda block, start: np.full(block.shape, sum(start)), dtype=int, with_start=True)
    close(corners[1:, ::2], (np.arange(7)[:, None] // 3 * 3 + np.arange(6) // 4 * 4)[1:, ::2])
    close(x.map_blocks(np.round, decimals=1), A.round(1))
    close(x.map_blocks(lambda block: np.full(block.shape, -(2**53))), np.full(A.shape, -(2.0**53)))
    with pytest.raises(sw.UserFunctionError, match="give int64"):
        x.map_blocks(lambda block: np.full(block.shape, 2**53 + 1)).to_numpy()
    for function, message in [(lambda b: b[0], "shape"), (lambda b: b * 1j, "complex"), (lambda b: 1 / 0, "Zero")]:
        with pytest.raises(sw.UserFunctionError, match=message):
            x.map_blocks(function).to_numpy()


@pytest.mark.parametrize(
    ("boundary", "mode"), [("periodic", "wrap"), ("reflect", "symmetric"), ("nearest", "edge"), (0, "constant")]
)
def test_an_overlap_reaches_past_blocks_and_ends(session, boundary, mode):
    def stencil(block):
        return np.roll(block, 3, 0) + np.roll(block, (-1, -1), (0, 1))

    ours = session.from_numpy(A, (2, 4)).map_overlap(stencil, depth={0: (3, 1), 1: 1}, boundary=boundary)
    close(ours, stencil(np.pad(A, [(3, 1), (1, 1)], mode))[3:-1, 1:-1])
    close(session.from_numpy(V, 2).map_overlap(np.gradient, depth=1), np.gradient(V))
