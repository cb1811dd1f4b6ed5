"""What the task kinds need beyond the metrics of torchmetrics."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection


class Ratio(Metric):
    """The quotient of two sums. `count` gives a batch's part of each, from the model's answers and the right ones."""

    numerator: Tensor
    denominator: Tensor

    def __init__(self, count: Callable[[Any, Any], tuple[Any, Any]]) -> None:
        super().__init__()
        self.count = count
        for name in ("numerator", "denominator"):
            self.add_state(name, torch.zeros(()), dist_reduce_fx="sum")

    def update(self, preds: Any, targets: Any) -> None:
        numerator, denominator = self.count(preds, targets)
        self.numerator += numerator
        self.denominator += denominator

    def compute(self) -> Tensor:
        return self.numerator / self.denominator.clamp(min=1)


def f1_cases(given: Tensor, present: Tensor, average: str = "micro") -> float:
    """The cases that an F1 rests on, from how often each label was given and how often it is there.

    A macro F1 is as uncertain as if every label had the harmonic mean of the labels' cases.
    """
    cases = (given + present).flatten() / 2
    cases = cases[cases > 0]
    return float(cases.sum() if average == "micro" or not len(cases) else len(cases) ** 2 / (1 / cases).sum())


class Fp32Metrics(MetricCollection):
    """Metrics that follow their module to a device, but not to a dtype: a count in bf16 stops growing at 256."""

    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        super().__init__({name: metric.to(torch.float32) for name, metric in metrics.items()}, compute_groups=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(lambda state: state.to(fn(state).device), recurse)
