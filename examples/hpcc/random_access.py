"""RandomAccess: XORs 4 * `size` random words into a table of `size` words, each at the index that its low bits give.

A rank sends its updates in batches of 65,536, where HPC Challenge's rules allow 1,024.
"""

import numpy as np
import swathe as sw
import swathe.array as xp
from challenge import report, start, timed

RANKS, BATCH = 2, 1 << 16


def update(table: sw.LocalPart) -> None:
    [length], first, words = table.array_shape, table.indices[0][0], np.random.SFC64(table.rank)
    for left in range(4 * length // table.size, 0, -BATCH):
        batch = words.random_raw(min(left, BATCH))
        owners = table.rank_of(batch % length)
        for own in table.all_to_all([batch.compress(owners == rank) for rank in range(table.size)]):
            np.bitwise_xor.at(table.values, (own % length).astype(np.int64) - first, own)


session, size = start(__doc__, 1 << 16)
initial = xp.arange(size, dtype="uint64", device=session).distribute(sw.Map.block(RANKS)).persist()
updated, seconds = timed(initial.spmd(update).persist)

# The same updates undo themselves. A word is left alone with a probability of 1 in e ** 4.
is_right = (updated.spmd(update) == initial).all() & ((updated != initial).mean() > 0.97)
report(bool(is_right), 4 * size / seconds / 1e9, "GUP/s")
