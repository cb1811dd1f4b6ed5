"""The modules that only scoring needs. They take a quarter of a start-up, so each is imported at its first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["metric_classes", "metrics", "text_scores", "torchmetrics"]


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import torchmetrics

    from mvp_lightning.tasks import metric_classes, metrics, text_scores
else:
    torchmetrics = _Deferred("torchmetrics")
    metric_classes = _Deferred("mvp_lightning.tasks.metric_classes")
    metrics = _Deferred("mvp_lightning.tasks.metrics")
    text_scores = _Deferred("mvp_lightning.tasks.text_scores")
