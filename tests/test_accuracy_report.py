"""The accuracy benchmark says which leads are beyond the noise, and the docs repeat it."""

import re

import numpy as np

from benchmarks.own_files.report import report

ROWS = np.arange(800)


def right(*counts):
    """For each seed, so many of the first rows were answered rightly."""
    return np.array([count > ROWS for count in counts])


def lead(ours, theirs):
    """The lead and the ends of its interval."""
    last = report("", {"ours": {"set": ours}, "theirs": {"set": theirs}}).splitlines()[-1]
    return [float(number) for number in re.findall(r"[+-][\d.]+", last)[:3]]


def test_a_cell_is_the_mean_and_deviation_over_seeds():
    shown = report("", {"ours": {"first": right(400, 480, 560), "second": right(800, 800, 800)}})
    assert re.findall(r"[\d.]+ ± [\d.]+", shown) == ["60.0 ± 10.0", "100.0 ± 0.0", "80.0 ± 5.0"]


def test_what_both_get_wrong_adds_no_noise():
    assert lead(right(400, 600, 700), right(400, 600, 700)) == [0, 0, 0]


def test_a_lead_on_every_seed_has_the_sampling_error_of_its_rows():
    margin = 100 * 1.96 * (0.1 * 0.9 / len(ROWS)) ** 0.5
    np.testing.assert_allclose(
        lead(right(480, 480, 480), right(400, 400, 400)), [10, 10 - margin, 10 + margin], atol=0.3
    )


def test_the_same_lead_from_one_lucky_seed_is_within_the_noise():
    points, low, _ = lead(right(660, 390, 390), right(400, 400, 400))
    assert points == 10
    assert low < 0
