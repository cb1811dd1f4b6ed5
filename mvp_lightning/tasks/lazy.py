"""What the task kinds need of torch, imported on first use.

Importing torch takes seconds, and commands ask a kind about a file before they need a model.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "Backbone",
    "Branches",
    "F",
    "Module",
    "Tensor",
    "equations",
    "metrics",
    "ragged",
    "text_scores",
    "torch",
    "torchmetrics",
]

if TYPE_CHECKING:
    import torch
    import torch.nn.functional as F
    import torchmetrics
    from torch import Tensor
    from torch.nn import Module

    from mvp_lightning.backbone import ragged
    from mvp_lightning.backbone.backbone import Backbone
    from mvp_lightning.model import equations
    from mvp_lightning.model.method import Branches
    from mvp_lightning.tasks import metrics, text_scores
else:

    class _LazyImport:
        def __init__(self, name: str) -> None:
            self._name = name

        def __getattr__(self, attribute: str) -> Any:
            return getattr(import_module(self._name), attribute)

    class _Placeholder:
        """Python lets a class change its base, unless that is `object`."""

    class Module(_Placeholder):
        """A subclass of `torch.nn.Module` from its first instance on."""

        def __new__(cls, *args: Any, **kwargs: Any) -> "Module":
            Module.__bases__ = (torch.nn.Module,)
            return super().__new__(cls)

    Backbone = Branches = Tensor = Any
    torch, F, torchmetrics = map(_LazyImport, ("torch", "torch.nn.functional", "torchmetrics"))
    equations = _LazyImport("mvp_lightning.model.equations")
    metrics = _LazyImport("mvp_lightning.tasks.metrics")
    text_scores = _LazyImport("mvp_lightning.tasks.text_scores")
    ragged = _LazyImport("mvp_lightning.backbone.ragged")
