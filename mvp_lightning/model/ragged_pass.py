"""The usual executor: Eq. 4 for a batch whose rows lie end to end, from the states that enter `Plan.entry`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from mvp_lightning.backbone.attention import Attention, can_spare
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.passes import Pass, Step, last_layer
from mvp_lightning.backbone.ragged import Padded, Ragged, send
from mvp_lightning.backbone.reading import Reading
from mvp_lightning.errors import MVPError
from mvp_lightning.model.plan import Branches, Encoded, Plan, Prompts
from mvp_lightning.model.text_pass import TextEncoding, blend
from mvp_lightning.tokens import Tokens


def upper_pass(backbone: Backbone, batch: Sequence[Tokens], plan: Plan, states: Tensor) -> Pass[Branches]:
    """Run the layers from `plan.entry` up, with the text once for each prompt, or once if there are none."""
    texts = Ragged([len(row.ids) for row in batch], backbone.device)
    embedding = texts.mean(states) if plan.has_embedding else None
    attention = Attention(texts)
    for layer in range(plan.entry, plan.joins_at):
        states = yield _step(plan, layer, states, attention)

    embeds = plan.pooling != "first"
    every_token, anchors = plan.every_token or embeds, backbone.anchors(batch)
    if plan.prompts:
        encoded = yield from _with_prompts(backbone, plan, plan.prompts, states, texts, anchors, every_token)
    elif plan.row_prompts:
        own = states.split(texts.counts)
        encoded = yield from _with_row_prompts(backbone, plan, own, plan.row_prompts(own), anchors, every_token)
    else:
        encoded = yield from _text_alone(backbone, plan, states, texts, anchors, every_token)
    if embeds and encoded.tokens is not None:
        below = texts.mean(states) if embedding is None else embedding
        encoded = encoded._replace(summary=blend(texts.pool(encoded.tokens, plan.pooling), below[:, None]))
    return replace(plan.read(encoded), embedding=embedding)


def _step(plan: Plan, layer: int, states: Tensor, attention: Attention) -> Step:
    """Return a layer's call, with the plan's edit and contexts."""
    if plan.contexts and (contexts := plan.contexts(layer, len(attention.rows.lengths))):
        attention = Attention(attention.rows, contexts)
    return Step(layer, plan.edit(layer, states) if plan.edit else states, attention)


def _final_states(backbone: Backbone, last: Step, wanted: Tensor) -> Pass[Tensor]:
    assert isinstance(last.attention, Attention)
    return last_layer(backbone, last.states, last.attention, wanted)


def _text_alone(
    backbone: Backbone, plan: Plan, states: Tensor, texts: Ragged, anchors: Tensor, every_token: bool
) -> Pass[Encoded]:
    attention, wanted = Attention(texts), texts.starts[:, None] + anchors
    for layer in range(plan.entry, backbone.depth - 1):
        states = yield _step(plan, layer, states, attention)
    last, tokens = _step(plan, backbone.depth - 1, states, attention), None
    if every_token:
        states = yield last
        final, tokens = states[send(wanted, backbone.device)], states[:, None]
    else:
        final = yield from _final_states(backbone, last, wanted)
    first, mask = final.chunk(2, 1)
    return Encoded(first, mask, first[:, :0], tokens)


def _with_prompts(
    backbone: Backbone, plan: Plan, bank: Prompts, text: Tensor, texts: Ragged, anchors: Tensor, every_token: bool
) -> Pass[Encoded]:
    device, size = backbone.device, len(anchors)
    prompts = bank.enter(text[send(texts.starts + anchors[:, 1], device)])
    order, branches = _sequences(texts, bank.lengths)
    prompt_at = (order >= len(text)).nonzero()[:, 0]
    states = torch.cat([text, prompts.flatten(0, 1)]).index_select(0, send(order, device))

    attention, shifted = Attention(branches), send(prompt_at, device)
    for layer in bank.layers:
        if bank.shifts(layer):
            states = states.index_add(0, shifted, bank.offset(layer).repeat(size, 1).to(states.dtype))
        step = _step(plan, layer, states, attention)
        if layer < backbone.depth - 1:
            states = yield step

    starts = branches.starts.view(size, -1)
    wanted = [starts + anchors[:, :1], starts + anchors[:, 1:], prompt_at.view(size, -1)]
    if every_token:
        places = torch.arange(int(texts.lengths.max()))
        wanted.append((starts[:, None] + places[:, None])[places < texts.lengths[:, None]])
    final = yield from _final_states(backbone, step, torch.cat([part.flatten() for part in wanted]))
    parts = final.split([part.numel() for part in wanted])
    first, mask, prompts, *tokens = (part.unflatten(0, at.shape) for part, at in zip(parts, wanted, strict=True))
    return Encoded(first, mask, prompts, tokens[0] if tokens else None)


def _with_row_prompts(
    backbone: Backbone,
    plan: Plan,
    texts: Sequence[Tensor],
    prompts: Sequence[Tensor],
    anchors: Tensor,
    every_token: bool,
) -> Pass[Encoded]:
    parts = [part for pair in zip(texts, prompts, strict=True) for part in pair]
    sizes = torch.tensor([len(part) for part in parts]).view(-1, 2)
    if not sizes.all():
        raise MVPError("`row_prompts` must give each row a prompt of at least one token.")
    rows, states = Ragged(sizes.sum(1), backbone.device), torch.cat(parts)
    attention = Attention(rows)
    for layer in range(plan.entry, backbone.depth - 1):
        states = yield _step(plan, layer, states, attention)

    is_prompt = torch.tensor([False, True]).repeat(len(texts)).repeat_interleave(sizes.flatten())
    wanted = [(rows.starts[:, None] + anchors).flatten(), is_prompt.nonzero()[:, 0]]
    if every_token:
        wanted.append((~is_prompt).nonzero()[:, 0])
    final = yield from _final_states(backbone, _step(plan, backbone.depth - 1, states, attention), torch.cat(wanted))
    anchored, prompt_states, *tokens = final[:, None].split([len(part) for part in wanted])
    first, mask = anchored.view(len(texts), 2, -1).chunk(2, 1)
    means = Ragged(sizes[:, 1], backbone.device).mean(prompt_states)
    return Encoded(first, mask, means, tokens[0] if tokens else None, texts)


def _sequences(texts: Ragged, prompt_lengths: list[int]) -> tuple[Tensor, Ragged]:
    """Return [H; V_i] for each text and prompt, as indices into all texts' tokens followed by all rows' prompts.

    Where the device can spare the padding, it stays for the whole pass, so that no layer has to add and remove it.
    """
    sizes = torch.tensor(prompt_lengths)
    n = texts.lengths[:, None, None]  # These tensors broadcast to (batch, K, longest).
    lengths = n + sizes[:, None]
    places = torch.arange(int(lengths.max()))
    prompt_starts = n.sum() + sizes.sum() * torch.arange(len(n))[:, None] + sizes.cumsum(0) - sizes
    order = torch.where(places < n, texts.starts[:, None, None], prompt_starts[..., None] - n) + places
    is_real = places < lengths
    if can_spare(is_real.numel() - int(lengths.sum()), texts.device):
        return order.where(is_real, 0).flatten(), Padded(lengths.flatten().tolist(), texts.device)
    return order[is_real], Ragged(lengths.flatten(), texts.device)


class PromptGroup(NamedTuple):
    """One task's prompts, and the texts of a batch that they read."""

    bank: Prompts
    rows: Tensor  # on the host


def prompt_pass(
    backbone: Backbone,
    batch: Sequence[Tokens],
    groups: Sequence[PromptGroup],
    mask_states: Tensor,
    projections: Sequence[Tensor],
    first: int = 0,
) -> Pass[list[Tensor]]:
    """Compute Eq. 4 for read-only prompts, which attend to encoded texts. All must enter at the same layer.

    `mask_states` and `projections` are as in `TextEncoding`, but the keys of the entry layer are at `first`. A text's
    pass that is joined with this one may still be adding to them.

    Each group gets its prompts' final states, `(its rows, its prompt tokens, dim)`.
    """
    device = backbone.device
    text = Ragged([len(row.ids) for row in batch], device)
    # The prompts of all groups of one text form one row, so that its keys and values are gathered once.
    lengths = torch.cat([torch.tensor(bank.lengths).repeat(len(rows)) for bank, rows in groups])
    text_of = torch.cat([rows.repeat_interleave(sum(bank.lengths)) for bank, rows in groups])
    prompt_of = torch.arange(len(lengths)).repeat_interleave(lengths)
    positions = text.lengths[text_of] + torch.arange(len(text_of)) - (lengths.cumsum(0) - lengths)[prompt_of]
    order = text_of.argsort(stable=True)
    prompts = Ragged(text_of.bincount(minlength=len(batch)), device, positions[order])
    padded = prompts.pad(send(prompt_of[order], device))
    own_prompt, by_text = padded[:, :, None] == padded[:, None], send(order, device)

    def gathered(parts: list[Tensor]) -> Tensor:
        return torch.cat([part.flatten(0, 1) for part in parts]).index_select(0, by_text)

    states = gathered([bank.enter(mask_states[send(rows, device)]) for bank, rows in groups])
    layers, attention = groups[0].bank.layers, Attention(prompts, within=own_prompt)
    offsets: dict[int, Tensor] = {}
    if shifted := [layer for layer in layers if any(bank.shifts(layer) for bank, _ in groups)]:
        stacked = [(torch.stack([bank.offset(layer) for layer in shifted], 1), len(rows)) for bank, rows in groups]
        of_tokens = gathered([own.expand(count, -1, -1, -1) for own, count in stacked])
        offsets.update(zip(shifted, of_tokens.unbind(1), strict=True))
    for at, layer in enumerate(layers):
        if layer in offsets:
            states = states + offsets[layer]
        states = yield Step(layer, states, Reading(attention, text, projections, first + 2 * at))
    shares = states.index_select(0, send(order.argsort(), device)).split([len(r) * sum(b.lengths) for b, r in groups])
    return [share.unflatten(0, (len(rows), -1)) for share, (_, rows) in zip(shares, groups, strict=True)]


def read_only_branches(plan: Plan, encoding: TextEncoding, prompts: Tensor | None, rows: Tensor | slice) -> Branches:
    """Return a read-only plan's branches, from its prompts' final states and from these `rows` of the encoded texts."""
    summary, masks = encoding.text_states[rows], encoding.mask_states[rows, None]
    depths = None if encoding.depths is None else encoding.depths[rows]
    branches = plan.read(Encoded(summary[:, None], masks, masks[:, :0] if prompts is None else prompts, depths=depths))
    exits = branches.exits if encoding.exits is None else encoding.exits[rows]
    return replace(branches, exits=exits, embedding=summary if plan.has_embedding else None)
