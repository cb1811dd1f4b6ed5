"""The layers below all that a method trains. They depend on the text alone, so they can be shared and cached."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mvp_lightning.backbone.attention import Attention
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.passes import Pass, Step, run
from mvp_lightning.backbone.ragged import Ragged
from mvp_lightning.tokens import Tokens


class Request(NamedTuple):
    """Asks for a batch's states, `(tokens, dim)`, as they enter a layer."""

    batch: Sequence[Tokens]
    layer: int


def encode_lower(backbone: Backbone, batch: Sequence[Tokens], layer: int) -> Tensor:
    with backbone.frozen():
        return run(backbone, lower_pass(backbone, batch, layer))


def lower_pass(backbone: Backbone, batch: Sequence[Tokens], layer: int) -> Pass[Tensor]:
    states, rows = backbone.embed(batch)
    return (yield from _climb(states, rows, range(layer)))


def shared_lower_pass(backbone: Backbone, requests: Sequence[Request]) -> Pass[list[Tensor]]:
    """Each distinct text goes through each layer once, and only as far as some request needs it."""
    texts = {row.key: row for request in requests for row in request.batch}
    embedded, rows = backbone.embed(list(texts.values()))
    states, reached = dict(zip(texts, embedded.split(rows.counts), strict=True)), 0
    answers = {}
    for layer in sorted({request.layer for request in requests}):
        needed = {row.key: len(row.ids) for request in requests if request.layer >= layer for row in request.batch}
        lengths = list(needed.values())
        below = torch.cat([states[key] for key in needed])
        above = yield from _climb(below, Ragged(lengths, backbone.device), range(reached, layer))
        states, reached = dict(zip(needed, above.split(lengths), strict=True)), layer
        for index, request in enumerate(requests):
            if request.layer == layer:
                answers[index] = torch.cat([states[row.key] for row in request.batch])
    return [answers[index] for index in range(len(requests))]


def _climb(states: Tensor, rows: Ragged, layers: range) -> Pass[Tensor]:
    attention = Attention(rows)
    for layer in layers:
        states = yield Step(layer, states, attention)
    return states
