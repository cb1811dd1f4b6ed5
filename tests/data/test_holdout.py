import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning.data.holdout import hold_out


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 60)), min_size=1, max_size=200), st.integers(0, 9))
def test_duplicates_stay_together_and_each_class_keeps_half(rows, seed):
    classes, groups = np.array(rows).T
    held = np.isin(np.arange(len(rows)), hold_out(classes, groups, seed))
    assert not set(groups[held]) & set(groups[~held])
    assert (2 * np.bincount(classes[held], minlength=6) <= np.bincount(classes, minlength=6)).all()


def test_each_class_gives_its_share_and_a_rare_one_a_row():
    classes = np.repeat([0, 1, 2, 3], [800, 80, 2, 1])
    assert np.bincount(classes[hold_out(classes, np.arange(883), 0)], minlength=4).tolist() == [100, 10, 1, 0]


def test_a_large_file_gives_two_thousand_rows():
    assert len(hold_out(np.arange(40_000) % 2, np.arange(40_000), 0)) == 2000
