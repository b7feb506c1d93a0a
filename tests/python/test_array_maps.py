"""Arrays that are divided among ranks, against pPython's formulas."""

import itertools
import random
import subprocess
import sys

import numpy as np
import pytest
import swathe as sw
import swathe.array as xp
from array_expressions import random_map
from processes import ROOT

SHAPES = [(23,), (7, 10), (5, 4, 7), (4, 3, 5, 6)]
KINDS = [sw.Map.block, sw.Map.cyclic, lambda ranks: sw.Map.block_cyclic(ranks, 2)]
GRIDS = [[(3,), (4,)], [(2, 2), (1, 3)], [(2, 1, 2), (1, 3, 1)], [(2, 1, 1, 2), (1, 2, 2, 1)]]


def owners_along(one, length):
    if one.block_rows:
        return np.arange(length) // one.block_rows % one.ranks
    return np.repeat(range(one.ranks), [length // one.ranks + (rank < length % one.ranks) for rank in range(one.ranks)])


def owners(maps, shape):
    return np.ravel_multi_index(np.ix_(*map(owners_along, maps, shape)), [one.ranks for one in maps])


def positions(shape):
    return np.arange(np.prod(shape)).reshape(shape)


@pytest.mark.parametrize(("shape", "grids"), list(zip(SHAPES, GRIDS, strict=True)))
def test_every_kind_of_map_becomes_every_other(session, shape, grids):
    def maps(first, grid):
        """The kinds take turns along the axes, so each axis has every pair."""
        return [KINDS[(first + axis) % 3](ranks) for axis, ranks in enumerate(grid)]

    for old, new in itertools.product(range(3), repeat=2):
        old, new = maps(old, grids[0]), maps(new, grids[1])
        moved = session.from_numpy(positions(shape), 3).distribute(*old).persist().distribute(*new)
        marked = moved.spmd(lambda part: part.values * 100 + part.rank).distribute(*old)
        assert marked.maps == tuple(old)
        np.testing.assert_array_equal(marked.to_numpy(), positions(shape) * 100 + owners(new, shape))


@pytest.mark.parametrize("seed", range(12))
def test_a_rank_sees_its_indices_and_refreshes_its_overlap(session, seed):
    rng = random.Random(seed)
    shape = [rng.randint(1, 9) for _ in range(seed % 4 + 1)]
    choices = ([random_map(rng, overlaps=True) for _ in shape] for _ in itertools.count())
    maps = next(maps for maps in choices if np.prod([one.ranks for one in maps]) <= 6)
    whole, ranks = positions(shape), owners(maps, shape)
    along = [owners_along(one, length) for one, length in zip(maps, shape, strict=True)]

    def check(part):
        for one, owner, at, indices in zip(maps, along, part.coordinates, part.indices, strict=True):
            near = {i + step for i in np.flatnonzero(owner == at) for step in range(-one.before, one.after + 1)}
            assert list(indices) == sorted(near & set(range(len(owner))))
        seen = np.ix_(*part.indices)
        assert np.array_equal(part.values, whole[seen]) and np.array_equal(part.rank_of(*seen), ranks[seen])
        part.values[...] = part.values * 100 + part.rank
        part.refresh_overlap()
        assert np.array_equal(part.values, (whole * 100 + ranks)[seen])

    marked = session.from_numpy(whole).distribute(*maps).spmd(check)
    np.testing.assert_array_equal(marked.to_numpy(), whole * 100 + ranks)


def test_ranks_exchange_arrays(session):
    def talk(own, other):
        own.send((own.rank + 1) % 3, [own.rank])
        received = [
            own.recv((own.rank - 1) % 3)[0],
            own.broadcast(2, np.array(own.rank * 7)),
            len(own.gather(1, own.values)),
            sum(own.all_to_all([own.rank * to for to in range(3)])),
            own.all_reduce(own.rank + 1),
        ]
        own.barrier()
        return other.values + received

    zeros = xp.zeros((3, 5), int, device=session).distribute(sw.Map.block(3), sw.Map.block(1))
    expected = [[2, 14, 0, 0, 6], [0, 14, 3, 3, 6], [1, 14, 0, 6, 6]]
    np.testing.assert_array_equal(zeros.spmd(talk, positions((3, 5))).to_numpy(), expected + positions((3, 5)))
    with pytest.raises(sw.UserFunctionError, match="rank 1.*shape"):
        zeros.spmd(lambda part: part.values[0] if part.rank == 1 else None).to_numpy()
    with pytest.raises(sw.InvalidInputError, match="distribute"):
        xp.zeros(3).spmd(talk)


def test_ranks_in_different_exchanges_are_an_error(session):
    def disagree(part):
        if part.rank == 0:
            part.refresh_overlap()
        else:
            part.all_to_all([[7], [7]])

    overlapping = xp.zeros(4, int, device=session).distribute(sw.Map.block(2).overlap(1, 1))
    with pytest.raises(sw.UserFunctionError, match="refresh_overlap.*all_to_all|all_to_all.*refresh_overlap"):
        overlapping.spmd(disagree).to_numpy()


@pytest.mark.parametrize("workers", [[], ["--workers", "2"]])
@pytest.mark.parametrize("name", ["stream", "random_access", "fft", "hpl"])
def test_the_hpc_challenge_examples_verify_themselves(name, workers):
    ran = subprocess.run([sys.executable, ROOT / f"examples/hpcc/{name}.py", *workers], capture_output=True, text=True)
    assert ran.returncode == 0 and "verified" in ran.stdout, ran.stderr
