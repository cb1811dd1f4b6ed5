import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning.data.batching import passes_per_step, shares, shuffled_batches


@given(rows=st.integers(1, 80), size=st.integers(1, 20), micro=st.integers(1, 20), ranks=st.integers(1, 5))
def test_every_row_comes_once_and_every_rank_takes_every_pass(rows, size, micro, ranks):
    passes, seen = passes_per_step(size, micro, ranks), []
    for batch in shuffled_batches(np.arange(rows) % 7 + 3, size, seed=0, epoch=0):
        for same_pass in zip(*(shares(batch, passes, rank, ranks) for rank in range(ranks)), strict=True):
            assert {share.pass_rows for share in same_pass} == {sum(len(share.rows) for share in same_pass)}
            assert max(len(share.rows) for share in same_pass) <= micro
            seen += [row for share in same_pass for row in share.rows]
    assert sorted(seen) == list(range(rows))


def test_batches_are_of_similar_length_and_new_in_each_epoch():
    lengths = np.arange(10, 330)  # No ties, so a plain sort would always give the same batches.
    first, again, second = (shuffled_batches(lengths, 16, seed=0, epoch=epoch) for epoch in (0, 0, 1))
    assert sum(lengths[batch].max() * 16 for batch in first) < 1.2 * lengths.sum()
    assert all(map(np.array_equal, first, again))
    assert len({frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}) <= 2
    means = [lengths[batch].mean() for batch in first]
    assert sorted(means) != means != sorted(means, reverse=True)
