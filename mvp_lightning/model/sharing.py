"""Lets the methods of several tasks train the same weights."""

from torch import nn

from mvp_lightning.errors import MVPError
from mvp_lightning.model.method import Method


def share_weights(source: Method, target: Method) -> None:
    """Put the very parameters of `source` into `target`, except for its `task_parts`. Both must be attached."""
    shared, own = _shared_weights(source), _shared_weights(target)
    for name in shared | own:
        if name not in shared or name not in own or shared[name].shape != own[name].shape:
            raise MVPError(
                f"The tasks cannot share {type(target).__name__}'s weight '{name}', which differs between them. "
                f"Add '{name.partition('.')[0]}' to the class's `task_parts`."
            )
        module, _, attribute = name.rpartition(".")
        setattr(target.get_submodule(module), attribute, shared[name])


def _shared_weights(method: Method) -> dict[str, nn.Parameter]:
    weights = method.named_parameters(remove_duplicate=False)
    return {name: weight for name, weight in weights if name.partition(".")[0] not in method.task_parts}
