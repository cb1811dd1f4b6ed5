"""A gate is built as `Gate(dim, prompts, **options)`. It maps `(batch, K, dim)` to scores, `(batch, K)`."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mvp_lightning.errors import MVPError
from mvp_lightning.model import equations
from mvp_lightning.model.descriptions import Description, description_of, find_class, options_of

GateFactory = Callable[[int, int], nn.Module]
Gate = GateFactory | str | Mapping[str, Any]
"""A class, a `functools.partial` of one, a short name or import path, or a description."""


class AttentionGate(nn.Module):
    """The paper's gate.

    Args:
        width: Size of u_i. A square W_V alone would have ten times the prompts' weights.
        start_norm: About the norm that u_g starts with. At 0 the gate starts as a plain average.
    """

    def __init__(self, dim: int, prompts: int, width: int = 16, start_norm: float = 1.0) -> None:
        super().__init__()
        if width < 1:
            raise MVPError(f"--model.method.gate.width must be at least 1, not {width}.")
        if not 0 <= start_norm < math.inf:
            raise MVPError(f"--model.method.gate.start_norm must be finite, and at least 0, not {start_norm}.")
        self.project = nn.Linear(dim, width)  # W_V and b_V
        self.query = nn.Parameter(start_norm * torch.randn(width) / width**0.5)  # u_g

    def forward(self, pooled: Tensor) -> Tensor:
        return equations.score(pooled, self.project, self.query)


class AverageGate(nn.Module):
    """Equal weights for all prompts: the control for the paper's gate."""

    def __init__(self, dim: int, prompts: int) -> None:
        super().__init__()

    def forward(self, pooled: Tensor) -> Tensor:
        return pooled.new_zeros(pooled.shape[:2])


GATES: dict[str, type[nn.Module]] = {"attention": AttentionGate, "average": AverageGate}


def gate_class(name: str) -> type[nn.Module]:
    return find_class("gate", name, GATES, nn.Module)


def gate_factory(gate: Gate) -> GateFactory:
    if isinstance(gate, str):
        return gate_class(gate)
    if isinstance(gate, Mapping):
        options = dict(gate)
        return partial(gate_class(options.pop("name", "attention")), **options)
    if isinstance(gate, nn.Module) or not callable(gate):
        raise MVPError(
            f"`gate` takes a gate's class or its name, not an instance of {type(gate).__name__}, since its size "
            "depends on the backbone. For options, pass functools.partial(YourGate, option=value)."
        )
    return gate


def describe_gate(gate: Gate) -> Description:
    factory = partial(gate_factory(gate))  # A partial of a partial is flattened.
    if not (isinstance(cls := factory.func, type) and issubclass(cls, nn.Module)) or factory.args:
        raise MVPError(
            f"A pack cannot save the gate {getattr(cls, '__name__', type(cls).__name__)}. "
            "Pass a subclass of nn.Module, or functools.partial(YourGate, option=value)."
        )
    return description_of(cls, options_of(cls, (), factory.keywords, skip=2), GATES)
