"""A paired bootstrap of the difference between the scores of two sets of runs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mvp_lightning.evaluation.intervals import CONFIDENCE, resampled_scores
from mvp_lightning.kinds import METRICS
from mvp_lightning.reports.runs import scale
from mvp_lightning.reports.scored_rows import ACCURACY, answers_of, correct_rows, has_answers
from mvp_lightning.runs.records import Record
from mvp_lightning.tasks.catalog import TASKS

RESAMPLES = 1000
NO_ANSWERS, OTHER_ROWS, OWN_METRIC = "no answers", "other rows", "own metric"


def obstacle(ours: Sequence[Record], theirs: Sequence[Record], split: str, metric: str) -> str | None:
    """The reason why the difference between these runs can have no interval, if there is one."""
    runs = [*ours, *theirs]
    if metric not in METRICS:
        return OWN_METRIC
    if len({run.results["metrics"][split]["rows"] for run in runs}) > 1:
        return OTHER_ROWS
    if len({run.results["splits"][split].get("source") for run in runs} - {None}) > 1:
        return OTHER_ROWS
    return None if all(has_answers(run, split, metric) for run in runs) else NO_ANSWERS


def percentiles(samples: NDArray[np.float64]) -> tuple[float, float]:
    """The ends of the interval that these bootstrap samples give."""
    low, high = np.quantile(samples, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


class Bootstrap:
    """Scores each run once on the resamples, however many others it is compared with."""

    def __init__(self) -> None:
        self._scores: dict[tuple[int, str, str], tuple[Record, NDArray[np.float64]]] = {}

    def interval(
        self, ours: Sequence[Record], theirs: Sequence[Record], split: str, metric: str
    ) -> tuple[float, float]:
        """Percentiles of ours less theirs."""
        our_scores, their_scores = self.scores(ours, theirs, split, metric)
        return percentiles(our_scores - their_scores)

    def scores(self, ours: Sequence[Record], theirs: Sequence[Record], split: str, metric: str) -> NDArray[np.float64]:
        """Each side's mean over seeds, `(2, resamples)`. Both get the same rows, and each draws its own seeds."""
        generator, means = np.random.default_rng(0), []
        for runs in (ours, theirs):
            scores = np.stack([self._of(run, split, metric) for run in sorted(runs, key=lambda run: run.seed)])
            means.append(np.take_along_axis(scores, generator.integers(len(scores), size=scores.shape), 0).mean(0))
        return scale(metric) * np.stack(means)

    def _of(self, run: Record, split: str, metric: str) -> NDArray[np.float64]:
        if (key := (id(run), split, metric)) not in self._scores:
            self._scores[key] = run, _resampled_scores(run, split, metric)  # Holding the run keeps its id unique.
        return self._scores[key][1]


def _resampled_scores(run: Record, split: str, metric: str) -> NDArray[np.float64]:
    """The resamples follow from the number of rows alone, so two runs on the same rows are paired."""
    if metric == ACCURACY:
        correct = correct_rows(run, split)
        generator = np.random.default_rng(rows := len(correct))
        return np.array([correct[generator.integers(rows, size=rows)].mean() for _ in range(RESAMPLES)])
    data = run.settings["data"]
    spec = TASKS[data["task"]].known_metrics[metric]
    return resampled_scores(spec, len(data["labels"]), *answers_of(run, split), RESAMPLES)
