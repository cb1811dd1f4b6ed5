"""A pack on padded rows, with no shape that depends on the data: the form that can be traced."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mvp_lightning.backbone.attention import Context, Scoring, fused
from mvp_lightning.errors import MVPError
from mvp_lightning.model.baselines import Prompt
from mvp_lightning.model.method import Branches, Method
from mvp_lightning.model.mvp import MVP
from mvp_lightning.model.text_pass import blend
from mvp_lightning.tasks.task_model import Output, TaskModel


@dataclass
class _Rows:
    mask: Tensor  # (batch, length)
    places: Tensor  # (batch, length)
    contexts: Any = ()
    within: Tensor | None = None

    @property
    def positions(self) -> Tensor:
        return self.places.flatten()

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        query, keys, values = (tensor.unflatten(0, self.mask.shape) for tensor in (query, keys, values))
        parts = [Context(keys, values, self.mask, self.places), *self.contexts]
        return fused(query.transpose(1, 2), parts, self.within, scoring).transpose(1, 2).flatten(0, 1)


class PaddedModel(nn.Module):
    """From rows padded on the right to their scores, or values, and their gate weights."""

    def __init__(self, model: TaskModel, mask_id: int | None) -> None:
        super().__init__()
        for method in (member.method for member in model.members):
            if all(method.overrides(known, "forward", "steps", "upper_steps") for known in (Method, MVP, Prompt)):
                name = type(method).__name__
                raise MVPError(f"{name} has a forward pass of its own, which cannot be exported to ONNX.")
        self.model, self.mask_id = model, -1 if mask_id is None else mask_id

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Any:
        backbone, real = self.model.backbone, attention_mask > 0
        types = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        entering = [backbone.family.embed(backbone.encoder, input_ids, types)]
        rows = _Rows(real, torch.ones_like(input_ids).cumsum(1) - 1)
        summary_at = (attention_mask.sum(1) - 1) * -backbone.family.summary_at
        mask_at = summary_at if backbone.family.causal else (input_ids == self.mask_id).long().argmax(1)
        outputs = []
        for member in self.model.members:
            method = member.method
            entry = method.bank.layers.start if isinstance(method, MVP) else method.frozen_layers
            for layer in range(len(entering) - 1, entry):
                entering.append(self._layer(layer, entering[-1], rows))
            upper = self._prompted if isinstance(method, MVP) else self._plain
            branches = upper(method, entering[entry], rows, summary_at, mask_at)  # type: ignore[arg-type]
            outputs.append(Output(member.task(backbone, branches, branches.log_weights, ()), branches))
        mixed, branches = self.model.joined(outputs)
        return self.model.task.exported(mixed), branches.log_weights.exp()

    def _plain(self, method: Method, text: Tensor, rows: _Rows, summary_at: Tensor, mask_at: Tensor) -> Branches:
        states = text
        for layer in range(method.frozen_layers, self.model.backbone.depth):
            states = method.edit(layer, states.flatten(0, 1)).unflatten(0, states.shape[:2])
            states = self._layer(layer, states, _Rows(rows.mask, rows.places, method.contexts(layer, text.shape[0])))
        return Branches.single(_pooled(method, states, text, rows, summary_at), _at(states, mask_at))

    def _prompted(self, method: MVP, text: Tensor, rows: _Rows, summary_at: Tensor, mask_at: Tensor) -> Branches:
        """One sequence of the text and all the prompts if they are read-only, and otherwise one for each prompt."""
        bank, length = method.bank, text.shape[1]
        entering, texts, prompts = bank.enter(_at(text, mask_at)), [], []
        prompt_of = torch.tensor([k + 1 for k, size in enumerate(bank.lengths) for _ in range(size)])
        place = torch.tensor([at for size in bank.lengths for at in range(size)])
        edges = [0, len(place)] if method.read_only else [sum(bank.lengths[:k]) for k in range(len(bank.lengths) + 1)]
        for own in map(slice, edges, edges[1:]):
            places = rows.mask.sum(1, keepdim=True) + place[own]
            owner = torch.cat([torch.zeros_like(rows.places[0]), prompt_of[own]])
            within = ((owner == 0) | (owner[:, None] == owner))[None] if method.read_only else None
            joined = _Rows(torch.cat([rows.mask, places >= 0], 1), torch.cat([rows.places, places], 1), (), within)
            states = torch.cat([text, entering[:, own]], 1)
            for layer in bank.layers:
                if bank.shifts(layer):
                    states = states + torch.cat([torch.zeros_like(text[0]), bank.offset(layer)[own]])
                states = self._layer(layer, states, joined)
            texts.append(states[:, :length])
            prompts.append(states[:, length:])
        if isinstance(method, Prompt):
            answer = prompts[0][:, -1] if self.model.backbone.family.causal else _at(texts[0], mask_at)
            return Branches.single(_at(texts[0], summary_at) + prompts[0].mean(1), answer)
        pooled = [_pooled(method, final, text, rows, summary_at) for final in texts]
        return method.branches(torch.stack(pooled, 1), torch.cat(prompts, 1))

    def _layer(self, index: int, states: Tensor, rows: _Rows) -> Tensor:
        return self.model.backbone.layer(index, states.flatten(0, 1), rows).unflatten(0, states.shape[:2])


def _pooled(method: Method, final: Tensor, entering: Tensor, rows: _Rows, summary_at: Tensor) -> Tensor:
    if (pooling := method.pooling) == "first":
        return _at(final, summary_at)
    shares = (rows.mask / rows.mask.sum(1, keepdim=True))[..., None]
    token = torch.zeros_like(summary_at) if pooling == "cls" else rows.mask.sum(1) - 1
    return blend((final * shares).sum(1) if pooling == "mean" else _at(final, token), (entering * shares).sum(1))


def _at(states: Tensor, places: Tensor) -> Tensor:
    """One token of each row."""
    return states.gather(1, places[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]
