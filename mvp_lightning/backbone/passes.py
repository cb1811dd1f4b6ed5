"""A pass through the backbone as a generator of steps, so that the passes of many tasks can share each layer's call.

A pass yields a `Step` where it would call a layer, and is sent that layer's output.
"""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from mvp_lightning.backbone.attention import Attends, Attention, Context, KeysOnly, SideBySide, can_spare
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.ragged import Padded, send

Result = TypeVar("Result")


class Step(NamedTuple):
    """The arguments of `Backbone.layer`."""

    layer: int
    states: Tensor
    attention: Attends
    keep: list[Tensor] | None = None


Pass = Generator[Step, Tensor, Result]


def run(backbone: Backbone, steps: Pass[Result]) -> Result:
    output: Any = None
    while True:
        try:
            step = steps.send(output)
        except StopIteration as end:
            return end.value
        output = backbone.layer(*step)


def joined(passes: Sequence[Pass[Any]]) -> Pass[list[Any]]:
    """Joins passes into one. The lowest layer that any waits for runs next, on the tokens of all that wait for it."""
    results: list[Any] = [None] * len(passes)
    waiting: dict[int, Step] = {}
    outputs: dict[int, Any] = dict.fromkeys(range(len(passes)))
    while True:
        for index, output in outputs.items():
            try:
                waiting[index] = passes[index].send(output)
            except StopIteration as end:
                results[index] = end.value
        if not waiting:
            return results
        turn = min(map(_turn, waiting.values()))
        due = {index: waiting.pop(index) for index in sorted(waiting) if _turn(waiting[index]) == turn}
        outputs = dict(zip(due, (yield from _take(list(due.values()))), strict=True))


def last_layer(backbone: Backbone, states: Tensor, attention: Attention, tokens: Tensor) -> Pass[Tensor]:
    """The final states of the tokens that `tokens` indexes. Where it pays, the others only give keys and values."""
    layer, device = backbone.depth - 1, backbone.device
    chosen = torch.zeros(len(states), dtype=torch.bool).index_fill_(0, tokens.flatten(), True)
    unread = len(states) - int(chosen.sum())
    if unread and not (backbone.stock or isinstance(attention.rows, Padded) or can_spare(unread, device)):
        (others, other_rows), (states, rows) = (attention.rows.select(states, part) for part in (~chosen, chosen))
        projections: list[Tensor] = []
        yield Step(layer, others, KeysOnly(other_rows.positions), projections)
        attention = Attention(rows, [Context.of(projections[0], projections[1], other_rows), *attention.contexts])
        tokens = (chosen.cumsum(0) - 1)[tokens]
    final = yield Step(layer, states, attention)
    return final.index_select(0, send(tokens.flatten(), device)).unflatten(0, tokens.shape)


def _turn(step: Step) -> tuple[int, bool]:
    return step.layer, not isinstance(step.attention, KeysOnly)


def _take(steps: list[Step]) -> Pass[Sequence[Tensor]]:
    if len(steps) == 1:
        return [(yield steps[0])]
    layer, states = steps[0].layer, torch.cat([step.states for step in steps])
    sizes, projections = [step.states.shape[0] for step in steps], list[Tensor]()
    attention = SideBySide([step.attention for step in steps], sizes, [step.keep for step in steps])
    if not isinstance(steps[0].attention, KeysOnly):
        return (yield Step(layer, states, attention)).split_with_sizes(sizes)
    # It stays a `KeysOnly`, so that this pass can be joined with others in turn.
    output = yield Step(layer, states, KeysOnly(attention.positions), projections)
    for step, *own in zip(steps, *(tensor.split(sizes) for tensor in projections), strict=True):
        if step.keep is not None:
            step.keep.extend(own)
    return output.split(sizes)
