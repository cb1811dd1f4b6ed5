"""A task's metrics and loss over some rows, on all ranks."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torchmetrics import SumMetric

from mvp_lightning.evaluation.intervals import expected_warnings
from mvp_lightning.kinds import METRICS
from mvp_lightning.tasks.metric_classes import metric_name
from mvp_lightning.tasks.metrics import Fp32Metrics
from mvp_lightning.tasks.task import Task
from mvp_lightning.training.loaders import Batch


class Scores(nn.Module):
    """A kind that generates has metrics only where it `decodes`, and elsewhere only a loss.

    Metrics that were named by their class are for a whole split, not for the few rows of a training curve's point.
    """

    def __init__(self, task: Task, has_layers: bool = False, decodes: bool = False, is_split: bool = False) -> None:
        super().__init__()
        self._task = (task,)  # Not a part of this module.
        with expected_warnings():
            self.metrics = task.metrics()
            self.added = task.class_metrics() if is_split else Fp32Metrics({})
        self.loss, self.rows, self.layers = (SumMetric(nan_strategy="disable") for _ in range(3))
        for metric in (*self.metrics.values(), *self.added.values(), self.loss, self.rows, self.layers):
            metric.compute_with_cache = False  # A rank with no new rows would answer alone, and the others wait for it.
        self._has_layers = has_layers
        self._has_metrics, self._has_loss = (decodes, not decodes) if task.generates else (True, True)

    def update(self, outputs: Tensor, batch: Batch, layers: list[int] | None = None) -> dict[str, Tensor]:
        """Returns what the metrics took."""
        if not len(batch):  # The last batch can leave a rank with no rows.
            return {}
        [task] = self._task
        self.rows.update(torch.full((), len(batch), dtype=torch.float32, device=task.device))
        if self._has_loss:
            self.loss.update(task.loss(outputs, batch.examples).float().sum())
        if layers:
            self.layers.update(sum(layers))
        if not self._has_metrics:
            return {}
        found, wanted = task.compared(outputs, batch.examples)
        self.metrics.update(found, wanted)
        for metric in self.added.values():
            metric.update(task.probabilities(outputs) if task.has_scores else found, wanted)
        return {"found": found, "wanted": wanted}

    def compute(self) -> dict[str, float]:
        """All ranks call this together."""
        with expected_warnings():
            rows = int(self.rows.compute())
            [task] = self._task
            scores = task.scores(self.metrics) if self._has_metrics else {}
            scores |= {name: float(metric.compute().nan_to_num()) for name, metric in self.added.items()}
            return {
                **{name: scores[name] for name in map(metric_name, task.asked_metrics) if name in scores},
                **scores,
                **({"loss": float(self.loss.compute()) / max(rows, 1)} if self._has_loss else {}),
                **({"layers": float(self.layers.compute()) / max(rows, 1)} if self._has_layers else {}),
                "rows": rows,
            }


def selection_rank(scores: Mapping[str, float]) -> tuple[float, float]:
    """Higher is better: by the first metric, and then by the loss."""
    name = next((name for name in scores if name not in ("epoch", "loss", "rows")), "")
    return scores.get(name, 0) * (-1 if name in METRICS and METRICS[name].lower_is_better else 1), -scores.get(
        "loss", 0
    )
