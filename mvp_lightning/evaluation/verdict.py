"""Whether a classifier is of any use: better than always answering the commonest label, or collapsed to one label."""

from typing import Any

import numpy as np
import torch

from mvp_lightning.data.tokenised import Rows
from mvp_lightning.evaluation.intervals import share_interval
from mvp_lightning.evaluation.scorecard import Scorecard
from mvp_lightning.tasks.task_model import TaskModel

COLLAPSE_ROWS, COLLAPSE_BATCH = 256, 8
"""The training rows that must all get one label for a model to count as collapsed, and how many are run at once."""
VERDICTS = {
    "better": "better than always answering the commonest label",
    "unclear": "not shown to be better than always answering the commonest label: too few rows tell them apart",
    "no_better": "no better than always answering the commonest label",
    "collapsed": "collapsed to one label, so no better than always answering the commonest label",
}
"""The values of `verdict` in `metrics.json`, each in words."""


def against_majority(scorecard: Scorecard, commonest: int) -> dict[str, Any]:
    """Compare a classifier with always answering the commonest label, by a sign test on the rows that differ."""
    preds, targets = scorecard.compared
    right, by_majority = preds == targets, targets == commonest
    wins, losses = int((right & ~by_majority).sum()), int((by_majority & ~right).sum())
    if wins <= losses:
        verdict = "no_better"
    else:
        low, _ = share_interval(wins / (wins + losses), (wins + losses) / scorecard.copies)
        verdict = "better" if low > 0.5 else "unclear"
    majority = {"label": scorecard.task.labels[commonest], "accuracy": float(by_majority.float().mean())}
    return {"majority": majority, "verdict": verdict}


@torch.no_grad()
def collapsed_label(model: TaskModel, rows: Rows) -> str | None:
    """The label that a classifier gives to all of a sample of its training rows, or `None` if it gives several."""
    if not model.task.single_label or len(np.unique(rows.labels)) < 2:
        return None
    # Each row's rank within its class, so that every class comes early.
    order = np.random.default_rng(0).permutation(len(rows))
    order = order[rows.labels[order].argsort(kind="stable")]
    ranks = np.arange(len(rows)) - np.searchsorted(rows.labels[order], rows.labels[order])
    sample, given = order[ranks.argsort(kind="stable")][:COLLAPSE_ROWS], set[int]()
    model.eval()
    for at in range(0, len(sample), COLLAPSE_BATCH):
        given.update(model(rows.take(sample[at : at + COLLAPSE_BATCH])).mixed.argmax(1).tolist())
        if len(given) > 1:
            return None
    return model.task.labels[given.pop()]
