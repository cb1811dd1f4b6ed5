"""How far a score may be from that on fresh rows."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchmetrics import Metric

from mvp_lightning.tasks.precision import wilson
from mvp_lightning.tasks.task import MetricSpec

CONFIDENCE, DEVIATIONS, RESAMPLES = 0.95, 1.96, 200
MAX_RESAMPLED_ROWS = 20_000
_EXPECTED_WARNINGS = (
    r"The ``compute`` method of metric"  # A rank with no rows still takes part in the sum.
    r"|Metric `SpearmanCorrcoef` will save all"  # Two numbers a row.
    r"|The variance of predictions or target is close to zero"  # In a short window of the curves.
)


@contextmanager
def expected_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _EXPECTED_WARNINGS)
        yield


def on_this_rank(metric: Metric) -> Metric:
    """Keep a metric from waiting for the other ranks, since only rank 0 has the rows."""
    metric.distributed_available_fn = lambda: False
    return metric


def share_interval(share: float, rows: float) -> list[float]:
    """Wilson's interval for a share of so many rows."""
    low, high = wilson(min(share, 1) * rows, rows, DEVIATIONS)
    return [max(min(low, share), 0), min(max(high, share), 1)]


def interval(
    spec: MetricSpec, labels: int, score: float, preds: Tensor, targets: Tensor, copies: float = 1
) -> list[float]:
    """A bootstrap interval for a score.

    For a share it is Wilson's, on as many cases as would give the bootstrap's variance and no more than were scored.
    Rows with the same text are right or wrong together, so `copies` of them count as one.
    """
    if spec.counts_rows:
        return share_interval(score, len(preds) / copies)
    keys = torch.cat([rows.reshape(len(rows), -1).double() for rows in (preds, targets)], 1)
    order = torch.from_numpy(np.lexsort(keys.numpy().T))  # So that the order of the batches changes nothing.
    size = min(len(preds), MAX_RESAMPLED_ROWS)
    scores = resampled_scores(spec, labels, preds[order], targets[order], RESAMPLES, size)
    if size < len(preds):  # The spread falls with the square root of the rows.
        scores = score + (scores - scores.mean()) * (size / len(preds)) ** 0.5
    if not spec.is_share:
        ends = np.quantile(scores, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        return (score + (ends - score) * copies**0.5).tolist()
    spread, variance = score * (1 - score), float(scores.var())
    cases = spec.cases(labels, preds, targets) if spec.cases else len(preds)
    if min(spread, variance) > 1e-12:
        cases = min(cases, spread / variance) if spec.cases else spread / variance
    return share_interval(score, cases / copies)


def resampled_scores(
    spec: MetricSpec, labels: int, preds: Tensor, targets: Tensor, times: int, size: int | None = None
) -> NDArray[np.float64]:
    """Score bootstrap resamples. They follow from the number of rows alone, so two runs on the same rows are paired."""
    generator, scores = np.random.default_rng(rows := len(preds)), []
    with expected_warnings():
        metric = on_this_rank(spec.make(labels))
        for _ in range(times):
            chosen = torch.from_numpy(generator.integers(rows, size=size or rows))
            metric.update(preds[chosen], targets[chosen])
            scores.append(float(metric.compute().nan_to_num()))
            metric.reset()
    return np.array(scores)
