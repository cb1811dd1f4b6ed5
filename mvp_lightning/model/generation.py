"""The executor for generation, which carries out a plan through hooks on the stock model.

The gate weighs a row's prompts once, and Eq. 6 mixes each next token.
Prompts follow the source. Where they enter at a layer of an encoder-decoder's decoder, they follow its start token.
Each branch has its own copy of the rows, so a tensor's rows are `(K * batch, ...)`, the first branch's first.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessor, LogitsProcessorList, TopPLogitsWarper
from transformers.modeling_outputs import BaseModelOutput

from mvp_lightning.backbone.adaptation import Adaptation
from mvp_lightning.backbone.language_model import LanguageModel
from mvp_lightning.backbone.lower_layers import encode_lower
from mvp_lightning.backbone.precision import at_least_fp32
from mvp_lightning.backbone.ragged import Ragged, send
from mvp_lightning.decoding import Decoding, raise_if_cancelled
from mvp_lightning.model import equations
from mvp_lightning.model.plan import Branches, Encoded, Plan
from mvp_lightning.model.scheduler import TextCache
from mvp_lightning.tokens import Tokens


class Generated(NamedTuple):
    text: str
    finished: bool
    """False if the limit on new tokens ended it."""


def log_likelihoods(
    backbone: LanguageModel,
    plan: Plan,
    sources: Sequence[Tokens],
    targets: Sequence[list[int]],
    cache: TextCache | None = None,
) -> tuple[Tensor, Branches]:
    """Return, for each row, the mean log-probability of its target's tokens."""
    branched, device = _Branched(backbone, plan, sources, cache), backbone.device
    wanted = pad_sequence(list(map(torch.tensor, targets)), True, -1).repeat(branched.count, 1)
    ids = torch.cat([branched.opening.ids, wanted[:, :-1].clamp(min=0)], 1)
    mask = F.pad(branched.opening.mask, (0, wanted.shape[1] - 1), value=1)  # No token sees the padding after it.
    predicts = F.pad(wanted >= 0, (ids.shape[1] - wanted.shape[1], 0))
    branched.read_at = send(predicts.flatten().nonzero()[:, 0], device)
    inputs = branched.inputs(ids, mask)
    if backbone.family.causal:
        inputs["position_ids"] = send((mask.cumsum(1) - 1).clamp(0, backbone.family.positions - 1), device)
    with branched.applied():
        logits = backbone.model(**inputs, use_cache=False).logits.squeeze(0)
    with torch.autocast(device.type, enabled=False):
        each = -F.cross_entropy(at_least_fp32(logits), send(wanted[wanted >= 0], device), reduction="none")
        lengths = torch.tensor(list(map(len, targets)))
        weights = branched.branches.log_weights[send(torch.repeat_interleave(lengths), device)]
        mixed = equations.mix(each.view(branched.count, -1).T, weights)
    return Ragged(lengths, device).mean(mixed), branched.branches


@torch.no_grad()
def generate(
    backbone: LanguageModel, plan: Plan, sources: Sequence[Tokens], decoding: Decoding, cache: TextCache | None = None
) -> tuple[list[Generated], Branches]:
    """Write a text for each source. All branches get the mixed distribution, so they take the same steps."""
    branched, most = _Branched(backbone, plan, sources, cache), decoding.max_new_tokens or 0
    inputs = branched.inputs(branched.opening.ids, branched.opening.mask)
    with branched.applied():
        sequences = backbone.model.generate(
            **inputs,
            max_new_tokens=most,
            num_beams=decoding.num_beams or 1,
            logits_processor=sampler(decoding, sources, backbone.device),
            use_cache=True,
        )
    free = most - (backbone.model.generation_config.forced_eos_token_id is not None)
    texts = []
    for ids in sequences[: len(sources), branched.opening.ids.shape[1] :].tolist():
        end = next((at for at, token in enumerate(ids) if token in backbone.end_tokens), most)
        texts.append(Generated(str(backbone.tokenizer.decode(ids[:end], skip_special_tokens=True)).strip(), end < free))
    return texts, branched.branches


def has_frozen_encoder(backbone: LanguageModel, plan: Plan) -> bool:
    """Return whether the source's states depend on the source alone, so that they can be cached."""
    return plan.shares_text and 0 < backbone.decoder_start <= plan.entry and not backbone.is_trained


class _GumbelNoise(LogitsProcessor):
    """The largest logit after this noise is a draw from their softmax, so a greedy search then samples.

    Each row has its own generator. transformers' sampling has one for the batch, so rows would affect each other.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """Each branch has a copy of the rows, and all get the same noise."""
        draws = [scores.new_empty(scores.shape[1]).exponential_(generator=own) for own in self.generators]
        return scores - torch.stack(draws).log().repeat(len(scores) // len(draws), 1)


def sampler(decoding: Decoding, batch: Sequence[Tokens], device: torch.device) -> LogitsProcessorList:
    if not (temperature := decoding.temperature):
        return LogitsProcessorList()

    def tempered(input_ids: Tensor, scores: Tensor) -> Tensor:
        """The largest score is subtracted first, or a temperature near 0 would overflow."""
        return (scores - scores.amax(1, keepdim=True)) / max(temperature, torch.finfo(scores.dtype).tiny)

    seeds = [xxhash.xxh3_64_intdigest(repr((decoding.seed or 0, row.ids)).encode()) for row in batch]
    nucleus = [TopPLogitsWarper(decoding.top_p)] if decoding.top_p else []
    return LogitsProcessorList([tempered, *nucleus, _GumbelNoise(seeds, device)])


class _Rows(NamedTuple):
    """A batch's token ids, padded, on the host."""

    ids: Tensor
    mask: Tensor
    prompt_tokens: Tensor
    """For each place, which of all the prompts' tokens is there, or -1."""

    @classmethod
    def of(cls, rows: Sequence[list[int]], lengths: Sequence[int], side: str) -> "_Rows":
        """Each row once for each prompt, with copies of its last token to keep the prompt's places."""
        ids, tokens = [], []
        for length, first in zip(lengths, accumulate(lengths, initial=0), strict=False):
            ids += [torch.tensor(row + row[-1:] * length) for row in rows]
            tokens += [torch.tensor([-1] * len(row) + list(range(first, first + length))) for row in rows]
        mask = pad_sequence(list(map(torch.ones_like, ids)), True, 0, side)
        # `generate` wants a decoder's rows to begin with its start token, so that is their padding.
        return cls(pad_sequence(ids, True, rows[0][0], side), mask, pad_sequence(tokens, True, -1, side))


class _Branched(Adaptation):
    """A method's edits, prefixes and prompts, for one batch."""

    branches: Branches
    """There once the prompts have been through their layers."""
    read_at: Tensor | None = None
    """In training, the places that predict a target's token."""

    def __init__(self, backbone: LanguageModel, plan: Plan, batch: Sequence[Tokens], cache: TextCache | None) -> None:
        self.backbone, self.plan, self.batch, self.cache = backbone, plan, batch, cache
        lengths = plan.lengths or [0]
        self.count = len(lengths)
        self.layers = plan.prompts.layers if plan.prompts else range(0)
        self.in_encoder = bool(self.layers) and self.layers.start < backbone.decoder_start
        self.below = range(0 if self.in_encoder else backbone.decoder_start, self.layers.start)
        """The layers in which the prompts' places are kept, and not yet filled."""

        sources, no_prompts = [row.ids or [backbone.end_token] for row in batch], [0] * self.count
        starts = [[backbone.model.generation_config.decoder_start_token_id]] * len(batch)
        openings = sources if backbone.family.causal else starts
        self.sources = _Rows.of(sources, lengths if self.in_encoder else no_prompts, "right")
        self.opening = _Rows.of(openings, no_prompts if self.in_encoder else lengths, "left")
        """What the decoder goes on from."""

        tokens = send((self.sources if self.in_encoder else self.opening).prompt_tokens, backbone.device)
        self.is_prompt = tokens >= 0
        self.places = tokens[..., None] == torch.arange(sum(lengths), device=backbone.device)
        """`(rows, places, prompt tokens)`. It is true where a prompt's token has its place."""
        self.is_first_pass, self.length = True, 0
        if not plan.prompts:
            nothing = torch.zeros(len(batch), 0, device=backbone.device)
            self.branches = Branches.single(nothing, nothing)

    def inputs(self, ids: Tensor, mask: Tensor) -> dict[str, Any]:
        """The stock model's arguments, given its decoder's. This runs any encoder."""
        ids, mask = (send(tensor, self.backbone.device) for tensor in (ids, mask))
        if self.backbone.family.causal:
            return {"input_ids": ids, "attention_mask": mask}
        source_mask = send(self.sources.mask, self.backbone.device)
        return {
            "decoder_input_ids": ids,
            "decoder_attention_mask": mask,
            "attention_mask": source_mask,
            "encoder_outputs": BaseModelOutput(self._encoded(source_mask)),
        }

    def _encoded(self, mask: Tensor) -> Any:
        backbone = self.backbone
        if has_frozen_encoder(backbone, self.plan):
            states = (self.cache.lower if self.cache else encode_lower)(backbone, self.batch, backbone.decoder_start)
            return Ragged([len(row.ids) for row in self.batch], backbone.device).pad(states).repeat(self.count, 1, 1)
        with self.applied():
            states = backbone.encoder(send(self.sources.ids, backbone.device), mask).last_hidden_state
        if self.in_encoder:
            self._weigh(states)
        return states

    def edit(self, layer: int, states: Tensor) -> Tensor:
        bank = self.plan.prompts
        if self.plan.edit:
            states = self.plan.edit(layer, states.flatten(0, 1)).view_as(states)
        self.length += states.shape[1] * (layer == self.below.start)
        if not (bank and self.is_first_pass and layer in self.layers):
            return states
        places = _spread(self.places, *states.shape[:2])
        is_prompt, prompt_token = places.any(2, keepdim=True), places.int().argmax(2)
        if layer > self.layers.start:
            return states + is_prompt * bank.offset(layer)[prompt_token] if bank.shifts(layer) else states
        rows = torch.arange(len(states), device=states.device)
        prompts = bank.enter(states[rows, is_prompt[..., 0].int().argmax(1) - 1])
        return torch.where(is_prompt, prompts[rows[:, None], prompt_token].to(states.dtype), states)

    def attended(self, layer: int, keys: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if layer in self.below:  # A sliding window's cache has only the last keys.
            mask = mask & ~_spread(self.is_prompt, len(keys), self.length)[:, None, None, -keys.shape[2] :]
        for context in self.plan.contexts(layer, len(keys)) if self.plan.contexts else ():
            keys, values = (
                torch.cat([own, more.unflatten(2, (own.shape[1], -1)).transpose(1, 2).to(own.dtype)], 2)
                for own, more in ((keys, context.keys), (values, context.values))
            )
            mask = torch.cat([mask, context.mask[:, None, None].expand(-1, 1, mask.shape[2], -1)], 3)
        return keys, values, mask

    def read(self, states: Tensor) -> Tensor:
        if self.is_first_pass:
            self._weigh(states[:: len(states) // len(self.places), : self.places.shape[1]])
        return states if self.read_at is None else states.flatten(0, 1).index_select(0, self.read_at)[None]

    def mix(self, logits: Tensor) -> Tensor:
        raise_if_cancelled()  # This hook runs once for each new token.
        if self.count == 1 or self.read_at is not None:
            return logits
        each = at_least_fp32(logits[:, -1]).log_softmax(-1).unflatten(0, (self.count, -1)).transpose(0, 1)
        log_weights = self.branches.log_weights.repeat_interleave(len(each) // len(self.batch), 0)
        return equations.mix(each, log_weights).repeat(self.count, 1)[:, None]

    def _weigh(self, final: Tensor) -> None:
        """Apply Eq. 8 to 10 to the final states of the rows that hold the prompts."""
        self.is_first_pass = False
        if self.plan.prompts:
            prompts = (self.places.to(final.dtype).mT @ final).unflatten(0, (self.count, -1)).sum(0)
            unread = torch.zeros_like(prompts[:, :1])  # No head reads the text.
            self.branches = self.plan.read(Encoded(unread, unread, prompts))


def _spread(marks: Tensor, rows: int, length: int) -> Tensor:
    """Extend marks to `(rows, length, ...)`, with a row for each beam, and no mark at the later tokens."""
    padding = (0, 0) * (marks.ndim - 2) + (0, length - marks.shape[1])
    return F.pad(marks, padding).repeat_interleave(rows // len(marks), 0)
