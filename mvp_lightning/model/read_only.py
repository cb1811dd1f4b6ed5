"""Read-only prompts: they attend to the text, and the text never attends to them.

So the text is encoded once for all K prompts, without gradients, and what they read of it can be kept.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mvp_lightning.model.attention import Attention, Context
from mvp_lightning.model.backbone import Backbone
from mvp_lightning.model.prompts import PromptBank
from mvp_lightning.model.ragged import Ragged, send
from mvp_lightning.tokens import Tokens


class Reading(NamedTuple):
    """All that prompts and head need of a batch of texts."""

    mask_states: Tensor  # (batch, dim), on entering the prompts' first layer
    first_states: Tensor  # (batch, dim), after the last layer
    projections: list[Tensor]  # keys, values, keys, ... of the prompts' layers, each (tokens, dim)


Reader = Callable[[Backbone, Sequence[Tokens], int], Reading]


@torch.no_grad()
def read_text(backbone: Backbone, batch: Sequence[Tokens], entry: int) -> Reading:
    """Encode the text alone. Dropout stays off, since a reading is used many times."""
    training = backbone.training
    backbone.eval()
    states, rows = backbone.embed(batch)
    for layer in range(entry):
        states = backbone.layer(layer, states, Attention(rows))
    mask_states = states[send(rows.starts + torch.tensor([row.mask_at for row in batch]), backbone.device)]
    projections: list[Tensor] = []
    for layer in range(entry, backbone.depth - 1):
        states = backbone.layer(layer, states, Attention(rows), keep=projections)
    projections += backbone.last_keys_and_values(states)

    # The first token's own key and value are in the context already.
    nothing = torch.zeros(1, 1, dtype=torch.bool, device=backbone.device)
    alone = Ragged([1] * len(batch), backbone.device)
    attention = Attention(alone, [Context.of(projections[-2], projections[-1], rows)], within=nothing)
    first_states = backbone.layer(-1, states[send(rows.starts, backbone.device)], attention)
    backbone.train(training)
    return Reading(mask_states, first_states, projections)


def run_prompts(backbone: Backbone, batch: Sequence[Tokens], reading: Reading, bank: PromptBank) -> Tensor:
    """Eq. 4 for the prompts alone. Returns their final states, `(batch, prompt tokens, dim)`."""
    text = Ragged([len(row.ids) for row in batch], backbone.device)
    prompts = Ragged([sum(bank.lengths)] * len(batch), backbone.device)
    own_prompt = send(torch.block_diag(*(torch.ones(n, n, dtype=torch.bool) for n in bank.lengths)), backbone.device)
    states = bank.enter(reading.mask_states)
    for layer, keys, values in zip(bank.layers, reading.projections[::2], reading.projections[1::2], strict=True):
        if (offset := bank.offset(layer)) is not None:
            states = states + offset
        attention = Attention(prompts, [Context.of(keys, values, text)], within=own_prompt)
        states = prompts.pad(backbone.layer(layer, prompts.unpad(states), attention))
    return states
