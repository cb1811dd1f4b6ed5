"""Prediction in which a text leaves its batch once every pack that asks about it has a safe answer."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, cast

import torch
from torch import Tensor

from mvp_lightning.backbone.passes import run
from mvp_lightning.data.examples import Example
from mvp_lightning.model.scheduler import run_jobs
from mvp_lightning.model.text_pass import TextPass, mean_states
from mvp_lightning.packs.batches import Question, answer, by_pack, by_text, inferring, jobs_of
from mvp_lightning.packs.pack import Pack
from mvp_lightning.tasks.exits import Exits, confidence, for_decoding
from mvp_lightning.tasks.task_model import Answers


class Share(NamedTuple):
    """One pack's answers to some of its questions."""

    pack: Pack
    places: list[int]
    examples: list[Example]
    answers: Answers


class _Text(NamedTuple):
    so_far: TextPass
    open: list[int]
    """The questions about it that have no answer yet."""


def answer_in_stages(
    questions: Sequence[Question], batch_size: int, dtype: torch.dtype, max_disagreement: float | None = None
) -> Iterator[Share]:
    """`batches.answer`, for staged packs too. Other read-only packs share their texts, and take those to the top.

    It leaves out the packs that generate.
    """
    exits = {pack: pack.model.exits for pack, _ in questions if pack.model.exits}
    thresholds = {pack: least for pack in exits if (least := exits[pack].threshold(max_disagreement)) < math.inf}
    staged, others = list[int](), list[int]()
    for place, (pack, example) in enumerate(questions):
        if pack.generates:
            continue
        is_read_only = all(member.method.frozen_text for member in pack.model.members)
        (staged if thresholds and is_read_only and len(example.sequences) == 1 else others).append(place)
    for pack, places, examples, output in answer([questions[place] for place in others], batch_size, dtype):
        yield Share(pack, [others[place] for place in places], examples, pack.model.at_full_depth(output))
    if staged:
        yield from _Stages(questions, staged, thresholds, dtype).answer(batch_size)


class _Stages:
    """Texts wait between stages until a batch of them has gathered, so the upper layers get full batches too."""

    def __init__(
        self, questions: Sequence[Question], places: list[int], thresholds: dict[Pack, float], dtype: torch.dtype
    ) -> None:
        self.questions, self.places, self.thresholds, self.dtype = questions, places, thresholds, dtype
        packs = dict.fromkeys(questions[place].pack for place in places)
        self.backbone = next(iter(packs)).model.backbone
        self.views = [member.method.plan().view for pack in packs for member in pack.model.members]
        self.tops = sorted({layer for pack in thresholds for layer in pack.model.depths[:-1]})

    def answer(self, batch_size: int) -> Iterator[Share]:
        groups = by_text(self.questions, self.places)
        waiting: list[list[_Text]] = [[] for _ in range(len(self.tops) + 1)]
        for start in range(0, len(groups), batch_size):
            waiting[0] += self._embedded(groups[start : start + batch_size])
            least = batch_size if start + batch_size < len(groups) else 1
            for stage, texts in enumerate(waiting):
                while len(texts) >= least:
                    batch, texts[:batch_size] = texts[:batch_size], []
                    if stage < len(self.tops):
                        shares, going_on = self._climb(batch, self.tops[stage])
                        waiting[stage + 1] += going_on
                    else:
                        shares = self._finish(batch)
                    yield from shares

    def _embedded(self, groups: list[list[int]]) -> list[_Text]:
        batch = [self.questions[group[0]].example.sequences[0] for group in groups]
        with inferring(self.backbone, self.dtype):
            texts = TextPass.start(self.backbone, batch, self.views, 0, self.backbone.embed(batch)[0])
            return list(map(_Text, texts.split(), groups))

    def _climb(self, batch: list[_Text], layer: int) -> tuple[list[Share], list[_Text]]:
        """The answers that are safe after `layer` layers, and the texts that go on."""
        shares, row_of = [], {place: row for row, text in enumerate(batch) for place in text.open}
        with inferring(self.backbone, self.dtype):
            texts = TextPass.gather([text.so_far for text in batch])
            run(self.backbone, texts.climb(layer))
            for pack, places in by_pack(self.questions, row_of).items():
                if pack in self.thresholds and layer in pack.model.depths[:-1]:
                    features = texts.exit_features(layer)[[row_of[place] for place in places]]
                    shares += self._stopped(pack, places, features, layer)
            answered = {place for share in shares for place in share.places}
            still_open = ([place for place in text.open if place not in answered] for text in batch)
            return shares, [text for text in map(_Text, texts.split(), still_open) if text.open]

    def _stopped(self, pack: Pack, places: list[int], features: Tensor, layer: int) -> list[Share]:
        exits, task = cast(Exits, pack.model.exits), pack.model.task
        outputs = exits.outputs(task, exits.layers.index(layer), features)
        rows = (confidence(outputs) >= self.thresholds[pack]).nonzero()[:, 0].tolist()
        embeddings = mean_states(features[rows])
        answers = Answers(for_decoding(task, outputs[rows]), [[] for _ in rows], [layer] * len(rows), embeddings)
        stopped = [places[row] for row in rows]
        return [Share(pack, stopped, self._examples(stopped), answers)] if rows else []

    def _finish(self, batch: list[_Text]) -> list[Share]:
        shares = by_pack(self.questions, (place for text in batch for place in text.open))
        examples = {pack: self._examples(places) for pack, places in shares.items()}
        jobs = jobs_of(examples)
        with inferring(self.backbone, self.dtype):
            texts = TextPass.gather([text.so_far for text in batch])
            branches = iter(run_jobs(self.backbone, jobs, texts=texts))
            return [
                Share(
                    pack,
                    shares[pack],
                    own,
                    pack.model.at_full_depth(pack.model.output(islice(branches, len(pack.model.members)), own)),
                )
                for pack, own in examples.items()
            ]

    def _examples(self, places: list[int]) -> list[Example]:
        return [self.questions[place].example for place in places]
