"""Seeded tables, and a comparison of results."""

import decimal
import math

import numpy as np
import pyarrow as pa


def make_trips(rows):
    random = np.random.default_rng(7)

    def holes():
        return random.random(rows) < 0.1

    notes = np.array(["", " late ", "Früh", "a.b", "x1 y22", "it's", "NO show no"])
    return pa.table(
        {
            "id": np.arange(rows),
            "zone": pa.array(random.integers(0, 9, rows), mask=holes()),
            "n": pa.array(random.integers(-20, 20, rows), mask=holes()),
            "fare": pa.array(random.normal(10, 8, rows).round(2), mask=holes()),
            "note": pa.array(random.choice(notes, rows), pa.string(), mask=holes()),
            "ts": pa.array(1_700_000_000_000_000 + random.integers(1, 10**10, rows).cumsum(), pa.timestamp("us")),
            "stops": pa.array([None if at % 11 == 0 else [at % 5, at % 3, 7][: at % 4] for at in range(rows)]),
        }
    )


TRIPS = make_trips(300)
ZONES = pa.table({"zone": [0, 1, 2, 2, 40, None], "note": ["a", "b", "c", "d", "e", "f"], "rate": [1.0, 2, 3, 4, 5, 6]})


class Near(float):
    """Equal to a number that differs only in its last digits."""

    def __eq__(self, other):
        return isinstance(other, float) and (
            math.isclose(self, other, abs_tol=1e-9) or repr(self) == repr(other) == "nan"
        )

    def __repr__(self):
        return f"{self + 0.0:.9g}"


def _plain(value):
    return Near(value) if isinstance(value, int | float | decimal.Decimal) and not isinstance(value, bool) else value


def rows(result):
    table = result if isinstance(result, pa.Table) else pa.table(result)
    return [tuple(map(_plain, row)) for row in zip(*(column.to_pylist() for column in table.columns), strict=True)]


def assert_same(ours, theirs, ordered=False):
    ours, theirs = rows(ours), rows(theirs)
    assert theirs, "the expected result is empty"
    assert ours == theirs if ordered else sorted(ours, key=repr) == sorted(theirs, key=repr)
