"""A paired bootstrap of the difference between the scores of two sets of runs."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mvp_lightning.errors import MVPError
from mvp_lightning.evaluation.intervals import CONFIDENCE, resampled_scores
from mvp_lightning.kinds import METRICS
from mvp_lightning.reports.runs import scale
from mvp_lightning.runs.answers import read_answers
from mvp_lightning.runs.records import Record
from mvp_lightning.runs.run_dir import RunDir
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
    return None if all(run.path and RunDir(run.path).answers.is_file() for run in runs) else NO_ANSWERS


class Bootstrap:
    """Scores each run once on the resamples, however many others it is compared with."""

    def __init__(self) -> None:
        self._scores = cache(_resampled_scores)

    def interval(
        self, ours: Sequence[Record], theirs: Sequence[Record], split: str, metric: str
    ) -> tuple[float, float]:
        """Percentiles of ours less theirs. Both get the same rows in a resample, and each draws its own seeds."""
        generator, means = np.random.default_rng(0), []
        for runs in (ours, theirs):
            scores = np.stack([self._of(run, split, metric) for run in sorted(runs, key=lambda run: run.seed)])
            means.append(np.take_along_axis(scores, generator.integers(len(scores), size=scores.shape), 0).mean(0))
        low, high = scale(metric) * np.quantile(means[0] - means[1], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        return float(low), float(high)

    def _of(self, run: Record, split: str, metric: str) -> NDArray[np.float64]:
        data, rows = run.settings["data"], run.results["metrics"][split]["rows"]
        return self._scores(RunDir(str(run.path)).answers, split, rows, data["task"], len(data["labels"]), metric)


def _resampled_scores(file: Path, split: str, rows: int, kind: str, labels: int, name: str) -> NDArray[np.float64]:
    found, wanted = read_answers(file, split)
    if not len(found) == len(wanted) == rows:
        raise MVPError(f"{file} has {len(found)} answers, and its run scored {rows} rows. Restore it, or delete it.")
    return resampled_scores(TASKS[kind].known_metrics[name], labels, found, wanted, RESAMPLES)
