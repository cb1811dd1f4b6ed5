"""A pack on padded rows, with no shape that depends on the data: the form that can be traced."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from mvp_lightning.backbone.attention import Context, Scoring, fused
from mvp_lightning.errors import MVPError
from mvp_lightning.model.plan import Encoded, Plan, Prompts
from mvp_lightning.model.text_pass import Pooling, blend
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
    """The executor for ONNX. It maps rows padded on the right to their scores, or values, and their gate weights."""

    def __init__(self, model: TaskModel, mask_id: int | None) -> None:
        super().__init__()
        if model.backbone.stock:
            raise model.backbone.stock.family.refusal("An export to ONNX needs", "Export it to a folder")
        for method in (member.method for member in model.members):
            plan = method.plan()
            if plan.own_pass or plan.row_prompts:
                what = "a forward pass of its own" if plan.own_pass else "a prompt for each row"
                raise MVPError(
                    f"{type(method).__name__} has {what}, which cannot be exported to ONNX. Use --format folder."
                )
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
            plan = member.method.plan()
            for layer in range(len(entering) - 1, backbone.depth if plan.depths else plan.entry):
                entering.append(self._layer(layer, entering[-1], rows))
            if plan.depths:
                branches = plan.read(_at_depths(plan, entering, rows, summary_at, mask_at))
            else:
                branches = plan.read(self._encoded(plan, entering[plan.entry], rows, summary_at, mask_at))
            outputs.append(Output(member.task(backbone, branches, branches.log_weights, ()), branches))
        mixed, branches = self.model.joined(outputs)
        return self.model.task.exported(mixed), branches.log_weights.exp()

    def _encoded(self, plan: Plan, text: Tensor, rows: _Rows, summary_at: Tensor, mask_at: Tensor) -> Encoded:
        for layer in range(plan.entry, plan.joins_at):
            text = self._layer(layer, text, rows, plan)
        if plan.prompts:
            texts, prompts = self._with_prompts(plan, plan.prompts, text, rows, mask_at)
        else:
            texts, prompts = [text], text[:, :0]
            for layer in range(plan.entry, self.model.backbone.depth):
                texts = [self._layer(layer, texts[0], rows, plan)]
        summaries = [_summary(plan.pooling, final, text, rows, summary_at) for final in texts]
        masks = [_at(states, mask_at) for states in ([text] if plan.read_only else texts)]
        return Encoded(torch.stack(summaries, 1), torch.stack(masks, 1), prompts)

    def _with_prompts(
        self, plan: Plan, bank: Prompts, text: Tensor, rows: _Rows, mask_at: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """Return the text's final states in each sequence, and those of the prompts.

        Read-only prompts all follow the text in one sequence. Others have a sequence each.
        """
        length = text.shape[1]
        entering, texts, prompts = bank.enter(_at(text, mask_at)), [], []
        prompt_of = torch.tensor([k + 1 for k, size in enumerate(bank.lengths) for _ in range(size)])
        place = torch.tensor([at for size in bank.lengths for at in range(size)])
        edges = [0, len(place)] if plan.read_only else [sum(bank.lengths[:k]) for k in range(len(bank.lengths) + 1)]
        for own in map(slice, edges, edges[1:]):
            places = rows.mask.sum(1, keepdim=True) + place[own]
            owner = torch.cat([torch.zeros_like(rows.places[0]), prompt_of[own]])
            within = ((owner == 0) | (owner[:, None] == owner))[None] if plan.read_only else None
            joined = _Rows(torch.cat([rows.mask, places >= 0], 1), torch.cat([rows.places, places], 1), (), within)
            states = torch.cat([text, entering[:, own]], 1)
            for layer in bank.layers:
                if bank.shifts(layer):
                    states = states + torch.cat([torch.zeros_like(text[0]), bank.offset(layer)[own]])
                states = self._layer(layer, states, joined, plan)
            texts.append(states[:, :length])
            prompts.append(states[:, length:])
        return texts, torch.cat(prompts, 1)

    def _layer(self, index: int, states: Tensor, rows: _Rows, plan: Plan | None = None) -> Tensor:
        tokens = states.flatten(0, 1)
        if plan and plan.edit:
            tokens = plan.edit(index, tokens)
        if plan and plan.contexts:
            rows = replace(rows, contexts=plan.contexts(index, states.shape[0]))
        return self.model.backbone.layer(index, tokens, rows).unflatten(0, states.shape[:2])


def _at_depths(plan: Plan, states: list[Tensor], rows: _Rows, summary_at: Tensor, mask_at: Tensor) -> Encoded:
    """Carry out a plan with `depths`. `states` are those that enter each layer, and then the final ones."""
    poolings: list[Pooling] = [plan.pooling if layer == len(states) - 1 else "mean" for layer in plan.depths]
    depths = [_pooled(own, states[layer], rows, summary_at) for own, layer in zip(poolings, plan.depths, strict=True)]
    summary = _summary(plan.pooling, states[-1], states[plan.entry], rows, summary_at)[:, None]
    return Encoded(summary, _at(states[plan.entry], mask_at)[:, None], summary[:, :0], depths=torch.stack(depths, 1))


def _summary(pooling: Pooling, final: Tensor, entering: Tensor, rows: _Rows, summary_at: Tensor) -> Tensor:
    pooled = _pooled(pooling, final, rows, summary_at)
    return pooled if pooling == "first" else blend(pooled, _pooled("mean", entering, rows, summary_at))


def _pooled(pooling: Pooling, states: Tensor, rows: _Rows, summary_at: Tensor) -> Tensor:
    if pooling == "mean":
        return (states * (rows.mask / rows.mask.sum(1, keepdim=True))[..., None]).sum(1)
    places = {"first": summary_at, "cls": torch.zeros_like(summary_at), "last": rows.mask.sum(1) - 1}
    return _at(states, places[pooling])


def _at(states: Tensor, places: Tensor) -> Tensor:
    """Return the state of one token of each row."""
    return states.gather(1, places[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]
