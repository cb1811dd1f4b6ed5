"""Notices changes to a layer, which a faster form of that layer would skip."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn
from torch.nn.modules import module

_GLOBAL_HOOKS = [f"_global_{direction}_{when}hooks" for direction in ("forward", "backward") for when in ("pre_", "")]


class AsLoaded:
    """The modules of a layer, each with its children and its `forward`, before any method was attached."""

    def __init__(self, layer: nn.Module) -> None:
        self._parts = [(part, dict(part._modules), _function(part.forward)) for part in layer.modules()]

    def is_unchanged(self, is_ours: Callable[[nn.Module], bool]) -> bool:
        """Whether no module has been added, hooked or patched. `is_ours` says which patches do not count."""
        for part, children, forward in self._parts:
            if part._forward_hooks or part._forward_pre_hooks or part._backward_hooks or part._backward_pre_hooks:
                return False
            is_patched = _function(part.forward) != forward and not is_ours(part)
            if is_patched or part._modules != children:
                return False
        return not any(getattr(module, name) for name in _GLOBAL_HOOKS)


def _function(forward: Any) -> Any:
    """Returns the function behind a bound method or a partial."""
    return forward.func if isinstance(forward, partial) else getattr(forward, "__func__", forward)
