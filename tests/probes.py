"""Classes that tests hand to `mvp fit` from outside the package."""

import json
import os
import signal
from pathlib import Path

import torch
from lightning import Callback
from torch import nn
from torchmetrics.classification import MulticlassF1Score

from mvp_lightning import MVP, Branches, Method, Penalty


class Spread(MVP):
    """One more loss term."""

    def __init__(self, weight: float = 0.5, **options):
        super().__init__(**options)
        self.weight = weight

    def penalties(self, branches, batch):
        entropy = -(branches.log_weights.exp() * branches.log_weights).sum(1)
        return super().penalties(branches, batch) | {"entropy": Penalty(self.weight, batch.mean(entropy))}


class Closed(MVP):
    def __init__(self):
        super().__init__()


class FourHeads(Method):
    """A gate over heads, with no prompts."""

    has_heads = True

    def attach(self, backbone):
        self.gate, self.heads = nn.Linear(backbone.dim, 4), nn.Linear(backbone.dim, 4 * self.outputs)

    def read(self, encoded):
        text, unread = encoded.summary[:, 0], torch.zeros_like(encoded.summary).expand(-1, 4, -1)
        return Branches(unread, unread, self.gate(text).log_softmax(-1), logits=self.heads(text).unflatten(1, (4, -1)))


class WeightedF1(MulticlassF1Score):
    def __init__(self, num_classes):
        super().__init__(num_classes, average="weighted")


class NormGate(nn.Module):
    def __init__(self, dim, prompts, sharpness: float = 1.0):
        super().__init__()
        self.scale, self.sharpness = nn.Parameter(torch.rand(prompts, dim)), sharpness

    def forward(self, pooled):
        return self.sharpness * (pooled * self.scale).norm(dim=-1)


class Crash(Callback):
    """Raises, or sends this process a signal, as a step begins."""

    def __init__(self, step: int, signal_name: str | None = None, rank: int = 0):
        self.step, self.signal_name, self.rank = step, signal_name, rank

    def on_train_batch_start(self, trainer, *_):
        if (trainer.global_step, trainer.global_rank) == (self.step, self.rank):
            if not self.signal_name:
                raise RuntimeError("crash")
            os.kill(os.getpid(), signal.Signals[self.signal_name])


class Gradients(Callback):
    """Saves each step's gradients, and the backbone as training leaves it."""

    def __init__(self, path: str):
        self.path, self.steps = path, []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.steps.append({name: w.grad.clone() for name, w in module.model.named_parameters() if w.requires_grad})

    def on_test_start(self, trainer, module):
        if trainer.is_global_zero:
            torch.save({"steps": self.steps, "weights": module.model.state_dict()}, Path(self.path))


class ScoringFormat(Callback):
    """Saves the number format of a linear layer's output while the reported splits are scored."""

    def __init__(self, path: str):
        self.path = path

    def on_test_start(self, trainer, module):
        layer = next(layer for layer in module.model.backbone.encoder.modules() if isinstance(layer, nn.Linear))
        layer.register_forward_hook(self._save)

    def _save(self, layer, inputs, output):
        Path(self.path).write_text(str(output.dtype))


def callback(name, **options):
    return "--trainer.callbacks=" + json.dumps([{"class_path": f"tests.probes.{name}", "init_args": options}])
