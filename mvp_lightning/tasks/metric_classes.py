"""Metrics that a user names by their class in `--data.metrics`, such as `torchmetrics.AUROC`."""

import inspect
import warnings

import torch
from torchmetrics import Metric

from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.kinds import METRICS, NOT_METRICS, TaskKind, is_metric_class
from mvp_lightning.model.descriptions import find_class


def metric_name(asked: str) -> str:
    """Return the name that a metric's scores have. A class's is the last part of its path."""
    return asked.replace(":", ".").rpartition(".")[2]


def make_metric(path: str, kind: type[TaskKind], labels: int) -> Metric:
    """Make a metric. Its constructor gets those of `task`, `num_classes` and `num_labels` that it names."""
    cls = find_class("metric", path, {}, Metric)
    offered: dict[str, object] = {}
    if kind.has_labels:
        offered = {"task": "multiclass", "num_classes": labels}
        if kind.multi_label:
            offered = {"task": "multilabel", "num_labels": labels}
    named = {*inspect.signature(cls.__new__).parameters, *inspect.signature(cls.__init__).parameters}
    return cls(**{name: value for name, value in offered.items() if name in named})


def check_metric_classes(asked: list[str], kind: type[TaskKind], labels: int) -> None:
    """Try each class on a few made-up rows, so that one which does not fit the task fails before training."""
    names = [metric_name(one) for one in asked]
    for path in filter(is_metric_class, asked):
        name = metric_name(path)
        if name in METRICS or name in NOT_METRICS or names.count(name) > 1:
            raise MVPError(f"The metric '{path}' has the name of another score. Rename its class.")
        try:
            with warnings.catch_warnings(action="ignore"):
                metric = make_metric(path, kind, labels)
                metric.distributed_available_fn = lambda: False
                metric.update(*_made_up_rows(kind, labels))
                float(metric.compute())
        except MVPError:
            raise
        except Exception as error:  # A user's class may raise anything.
            raise MVPError(
                f"The metric '{path}' does not give one number for a {kind.kind} task ({first_line(error):.150}). "
                "To set its options, name a subclass that passes them."
            ) from error
        if path == asked[0] and metric.higher_is_better is False:
            raise MVPError(f"The first metric chooses the best epoch, by its highest value. Put {name} after another.")


def _made_up_rows(kind: type[TaskKind], labels: int) -> tuple[torch.Tensor, torch.Tensor]:
    if not kind.has_labels:
        return torch.tensor([1.0, 3.0, 2.0, 5.0]), torch.tensor([1.0, 2.0, 3.0, 4.0])
    right = torch.eye(labels).repeat(2, 1)
    return right.softmax(1), right.long() if kind.multi_label else right.argmax(1)
