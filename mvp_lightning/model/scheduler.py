"""Runs any list of jobs on one backbone: one model, the members of a mixture, or many packs.

A pass has two parts. The lower depends on the text alone, so it runs once for all jobs, or comes from the text cache.
The upper is the method's own.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.lower_layers import Request, encode_lower, lower_pass, shared_lower_pass
from mvp_lightning.backbone.passes import Pass, joined, run
from mvp_lightning.backbone.ragged import Ragged, send
from mvp_lightning.model.plan import Branches, Plan
from mvp_lightning.model.ragged_pass import PromptGroup, prompt_pass, read_only_branches, upper_pass
from mvp_lightning.model.text_pass import TextEncoding, TextPass, TextView, encode_text, mean_states, text_pass
from mvp_lightning.tokens import Tokens


class Job(NamedTuple):
    """One method's plan, and the rows to run it on."""

    plan: Plan
    batch: Sequence[Tokens]


class TextCache(Protocol):
    """Gives the part of a pass that depends on the text alone, with no gradients and no dropout."""

    def __call__(self, backbone: Backbone, batch: Sequence[Tokens], view: TextView) -> TextEncoding:
        """Return what read-only prompts need of the texts."""

    def lower(self, backbone: Backbone, batch: Sequence[Tokens], layer: int) -> Tensor:
        """Return the states that enter a layer, `(tokens, dim)`."""


def run_jobs(
    backbone: Backbone, jobs: Sequence[Job], cache: TextCache | None = None, texts: TextPass | None = None
) -> list[Branches]:
    """Return each job's branches.

    In prediction, all jobs share each call of a layer. In training they share only the lower part, since a frozen
    member of a mixture would otherwise pay for gradients that it does not need.

    Args:
        backbone: The one that all the jobs' methods are attached to.
        jobs: Their batches may differ.
        cache: Where to look up the lower part. Without it, that part is computed.
        texts: The pass over the texts so far, if an early exit has begun it. All jobs must then be read-only.
    """
    if texts:
        return run(backbone, _read_only_pass(backbone, jobs, texts))
    if cache is None and not (torch.is_grad_enabled() or backbone.training):
        return run(backbone, _joint_pass(backbone, jobs))
    known: dict[Hashable, Any] = {}
    return [run(backbone, job_pass(backbone, job, cache, known)) for job in jobs]


def job_pass(
    backbone: Backbone, job: Job, cache: TextCache | None = None, known: dict[Hashable, Any] | None = None
) -> Pass[Branches]:
    """Run one job alone. `known` keeps its lower part for later jobs on the same batch."""
    plan, batch = job
    if plan.own_pass:
        return (yield from plan.own_pass(backbone, batch))
    # The weights are checked too: a method that unfroze some unannounced would fill the cache for all runs.
    if plan.shares_text and not backbone.is_trained:
        known, key = {} if known is None else known, (id(batch), plan.view if plan.read_only else plan.entry)
        if key not in known:
            known[key] = _frozen_part(backbone, job, cache)
        lower = known[key]
    elif plan.read_only:
        lower = yield from text_pass(backbone, batch, plan.view)
    else:
        lower = yield from lower_pass(backbone, batch, plan.entry)
    if not plan.read_only:
        return (yield from upper_pass(backbone, batch, plan, lower))
    if not plan.prompts:
        return read_only_branches(plan, lower, None, slice(None))
    group = PromptGroup(plan.prompts, torch.arange(len(batch)))
    [prompts] = yield from prompt_pass(backbone, batch, [group], lower.mask_states, lower.projections)
    return read_only_branches(plan, lower, prompts, slice(None))


def frozen_embeddings(backbone: Backbone, job: Job, cache: TextCache | None = None) -> Tensor:
    """Return `(batch, exits + 1, dim)`: each text's embedding at each exit, and then `Branches.embedding`."""
    lower = _frozen_part(backbone, job, cache)
    if isinstance(lower, Tensor):
        return Ragged([len(row.ids) for row in job.batch], backbone.device).mean(lower)[:, None]
    at_exits = [] if lower.exits is None else mean_states(lower.exits).unbind(1)
    return torch.stack([states.float() for states in (*at_exits, lower.text_states)], 1)


def _frozen_part(backbone: Backbone, job: Job, cache: TextCache | None) -> TextEncoding | Tensor:
    plan, batch = job
    if plan.read_only:
        return (cache or encode_text)(backbone, batch, plan.view)
    return (cache.lower if cache else encode_lower)(backbone, batch, plan.entry)


def _joint_pass(backbone: Backbone, jobs: Sequence[Job]) -> Pass[list[Branches]]:
    """Run all jobs as one pass, so that each layer is called once for all that wait for it."""
    sharing = [at for at, job in enumerate(jobs) if job.plan.shares_text]
    apart = [at for at, job in enumerate(jobs) if not job.plan.shares_text]
    passes: list[Pass[Any]] = [job_pass(backbone, jobs[at]) for at in apart]
    *own, shared = yield from joined([*passes, _shared_pass(backbone, [jobs[at] for at in sharing])])
    return _in_order([*apart, *sharing], [*own, *shared])


def _shared_pass(backbone: Backbone, jobs: Sequence[Job]) -> Pass[list[Branches]]:
    """Take each distinct text through the frozen layers once. Above them, read-only prompts still share it."""
    if not jobs:
        return []
    reading = {at: job for at, job in enumerate(jobs) if job.plan.read_only}
    changing = {at: job for at, job in enumerate(jobs) if not job.plan.read_only}
    requests = [Request(batch, plan.entry) for plan, batch in changing.values()]
    texts = list({row.key: row for _, batch in reading.values() for row in batch}.values())
    views = [plan.view for plan, _ in reading.values()]
    if reading:
        requests.append(Request(texts, min(view.start for view in views)))
    states = yield from shared_lower_pass(backbone, requests)

    passes: list[Pass[Any]] = [
        upper_pass(backbone, batch, plan, own) for (plan, batch), own in zip(changing.values(), states, strict=False)
    ]
    if not reading:
        return (yield from joined(passes))
    so_far = TextPass.start(backbone, texts, views, requests[-1].layer, states[-1])
    *changed, read = yield from joined([*passes, _read_only_pass(backbone, list(reading.values()), so_far)])
    return _in_order([*changing, *reading], [*changed, *read])


def _read_only_pass(backbone: Backbone, jobs: Sequence[Job], texts: TextPass) -> Pass[list[Branches]]:
    """Finish the pass over the texts. The prompts go through each layer with them, so its weights are read once."""
    row_of = {row.key: at for at, row in enumerate(texts.batch)}
    rows = [torch.tensor([row_of[row.key] for row in batch]) for _, batch in jobs]
    by_entry: dict[int, dict[int, PromptGroup]] = defaultdict(dict)
    for at, (plan, _) in enumerate(jobs):
        if plan.prompts:
            by_entry[plan.entry][at] = PromptGroup(plan.prompts, rows[at])
    yield from texts.climb(max(by_entry, default=0))
    passes: list[Pass[Any]] = [
        prompt_pass(backbone, texts.batch, list(groups.values()), texts.masks[at], texts.projections, texts.keys_at(at))
        for at, groups in by_entry.items()
    ]
    encodings, *finals = yield from joined([texts.finish(), *passes])
    prompts = dict(zip(chain(*by_entry.values()), chain(*finals), strict=True))
    return [
        read_only_branches(plan, encodings[plan.view], prompts.get(at), send(rows[at], backbone.device))
        for at, (plan, _) in enumerate(jobs)
    ]


def _in_order(places: Sequence[int], branches: Sequence[Branches]) -> list[Branches]:
    by_place = dict(zip(places, branches, strict=True))
    return [by_place[at] for at in range(len(places))]
