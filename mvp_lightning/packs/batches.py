"""Gathers rows for any number of packs into shared batches, for the scheduler.

An early exit is a step between layers: a text leaves its batch once every pack that asks about it has a safe answer.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from mvp_lightning.backbone.attention import is_cpu
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.passes import run
from mvp_lightning.data.examples import Example, Layout, examples_of, layout_of
from mvp_lightning.decoding import Decoding
from mvp_lightning.kinds import Prediction, Texts
from mvp_lightning.model.scheduler import run_jobs
from mvp_lightning.model.text_pass import TextPass
from mvp_lightning.packs.evidence import Evidence, token_weights, weighed_words
from mvp_lightning.packs.pack import Pack
from mvp_lightning.tasks.exits import Exits, confidence, for_decoding
from mvp_lightning.tasks.generation_model import GenerationModel
from mvp_lightning.tasks.task_model import Answers, Output

USUAL_ROWS, CPU_TOKENS = 32, 1536
"""The default size of a batch. A CPU's is in tokens: enough to fill its products, and few enough for its cache."""
Text = TypeVar("Text")


class Request(NamedTuple):
    """One row for one pack."""

    pack: Pack
    texts: Texts
    key: Any = None
    """Anything by which the caller knows the row again, since results come in another order."""
    target: Any = None
    """The right answer, for a row that is to be scored."""


class BatchResult(NamedTuple):
    """One pack's results for its rows of one batch."""

    pack: Pack
    requests: list[Request]
    examples: list[Example]
    answers: Answers
    output: Output | None = None
    """The model's output at full depth, with its branches. Rows that stopped early have none."""
    evidence: list[Evidence] | None = None
    """For each row, if it was asked for."""

    def each_output(self) -> list[Tensor]:
        """Return the outputs of each branch alone."""
        assert self.output
        with inferring(self.pack.model.backbone, torch.float32):
            return self.pack.model.each_branch(self.output, self.examples)

    def each_branch(self) -> list[list[Prediction]]:
        """Return, for each row, the prediction of each branch alone."""
        decoded = [self.pack.model.task.decode(outputs, self.examples) for outputs in self.each_output()]
        return [list(row) for row in zip(*decoded, strict=True)]


@dataclass(eq=False, slots=True)
class _Tokenised:
    request: Request
    example: Example


class Batches:
    """Answers one chunk of requests, whose packs are all on one backbone.

    Args:
        requests: They are tokenised at once, and sorted by length.
        size: The number of sequences in a batch, or `None` for the device's usual amount of work. Requests that share
            a text's pass count once.
        max_disagreement: As in `Predictor.load`.
        decoding: For packs that generate.
        explain: Give each row's evidence. Every pack must be able to, and no row stops early.
    """

    def __init__(
        self,
        requests: Sequence[Request],
        size: int | None,
        max_disagreement: float | None,
        decoding: Decoding,
        explain: bool = False,
    ) -> None:
        self._explain, self._max_disagreement = explain, max_disagreement
        self._rows, self._decoding = _tokenised(requests), decoding
        self._packs = list(dict.fromkeys(request.pack for request in requests))
        self._dtype, self._size = self._packs[0].dtype, size or USUAL_ROWS
        self._counts_tokens = size is None and is_cpu(self._packs[0].model.backbone.device)
        thresholds = {pack: pack.model.exits.threshold(max_disagreement) for pack in self._packs if pack.model.exits}
        self._thresholds = {pack: threshold for pack, threshold in thresholds.items() if threshold < math.inf}

    def __iter__(self) -> Iterator[BatchResult]:
        if self._explain:
            for batch in self._batches(self._rows):
                yield from self._explained(batch)
            return
        # Read-only packs without exits share their texts with staged ones, and take those texts to the top.
        in_stages = [pack for pack in self._packs if self._thresholds and _only_reads(pack)]
        generated, staged, whole = list[_Tokenised](), list[_Tokenised](), list[_Tokenised]()
        for row in self._rows:
            if row.request.pack.generates:
                generated.append(row)
            elif row.request.pack in in_stages and len(row.example.sequences) == 1:
                staged.append(row)
            else:
                whole.append(row)
        for batch in self._batches(whole):
            yield from self._at_full_depth(batch)
        if staged:
            yield from self._in_stages(staged, in_stages)
        yield from self._generated(generated)

    def _batches(self, rows: Iterable[_Tokenised]) -> Iterator[list[_Tokenised]]:
        for groups in self._divided(_by_text(rows), list):
            yield list(chain.from_iterable(groups))

    def _divided(self, texts: Sequence[Text], rows_of: Callable[[Text], list[_Tokenised]]) -> list[list[Text]]:
        """Divide texts into batches, in order. All but the last are full. Tokens include those of prompts."""
        batches: list[list[Text]] = []
        limit, filled = CPU_TOKENS if self._counts_tokens else self._size, math.inf
        for text in texts:
            rows = rows_of(text)
            amount = len(rows[0].example.sequences)
            if self._counts_tokens:
                amount = rows[0].example.length + amount * sum(row.request.pack.prompt_tokens for row in rows)
            if filled + amount > limit:
                batches.append([])
                filled = 0
            batches[-1].append(text)
            filled += amount
        return batches

    def _at_full_depth(self, batch: Sequence[_Tokenised], texts: TextPass | None = None) -> list[BatchResult]:
        by_pack, backbone = _by_pack(batch), batch[0].request.pack.model.backbone
        examples = {pack: [row.example for row in rows] for pack, rows in by_pack.items()}
        jobs = [job for pack, own in examples.items() for job in pack.model.jobs(own)]
        results = []
        with inferring(backbone, self._dtype):
            branches = iter(run_jobs(backbone, jobs, texts=texts))
            for pack, rows in by_pack.items():
                output = pack.model.output(islice(branches, len(pack.model.members)), examples[pack])
                results.append(_result(rows, pack.model.at_full_depth(output, self._max_disagreement), output))
        return results

    def _explained(self, batch: Sequence[_Tokenised]) -> Iterator[BatchResult]:
        backbone = batch[0].request.pack.model.backbone
        sequences = list({own.key: own for row in batch for own in row.example.sequences}.values())
        views = [pack.method.plan().view for pack in _by_pack(batch)]
        with inferring(backbone, self._dtype):
            texts = TextPass.start(backbone, sequences, views, 0, backbone.embed(sequences)[0], keeps_tokens=True)
        for result in self._at_full_depth(batch, texts):
            assert result.output
            with inferring(backbone, torch.float32):
                weights = token_weights(result.pack.model, result.output, result.examples, texts)
            rows = zip(result.requests, weights, strict=True)
            yield result._replace(evidence=[weighed_words(row.pack.encoder, row.texts[0], own) for row, own in rows])

    def _generated(self, rows: Sequence[_Tokenised]) -> Iterator[BatchResult]:
        """Each pack has batches of its own, in which a beam counts as a row."""
        for pack, own in _by_pack(sorted(rows, key=lambda row: -row.example.length)).items():
            model, decoding = cast(GenerationModel, pack.model), self._decoding.over(pack.manifest.decoding)
            size = max(self._size // (decoding.num_beams or 1), 1)
            for start in range(0, len(own), size):
                batch = own[start : start + size]
                with inferring(model.backbone, self._dtype):
                    output = model.generate([row.example for row in batch], decoding)
                yield _result(batch, model.at_full_depth(output), output)

    def _in_stages(self, rows: Sequence[_Tokenised], packs: Sequence[Pack]) -> Iterator[BatchResult]:
        """Texts wait between exits until a batch of them has gathered, so the upper layers get full batches too."""
        backbone, groups = packs[0].model.backbone, _by_text(rows)
        views = [member.method.plan().view for pack in packs for member in pack.model.members]
        exits = sorted({layer for pack in self._thresholds for layer in pack.model.depths[:-1]})
        queues: list[list[_Waiting]] = [[] for _ in range(len(exits) + 1)]
        for new in (batches := self._divided(groups, list)):
            sequences = [group[0].example.sequences[0] for group in new]
            with inferring(backbone, self._dtype):
                embedded = TextPass.start(backbone, sequences, views, 0, backbone.embed(sequences)[0])
                queues[0] += map(_Waiting, embedded.split(), new)
            for stage, queue in enumerate(queues):
                due = self._divided(queue, lambda waiting: waiting.rows)
                queue[:] = due.pop() if due and new is not batches[-1] else []
                for batch in due:
                    with inferring(backbone, self._dtype):
                        texts = TextPass.gather([waiting.text for waiting in batch])
                        if stage < len(exits):
                            results, going_on = self._to_exit(batch, texts, exits[stage])
                            queues[stage + 1] += going_on
                        else:
                            results = self._at_full_depth([row for waiting in batch for row in waiting.rows], texts)
                    yield from results

    def _to_exit(
        self, batch: Sequence["_Waiting"], texts: TextPass, layer: int
    ) -> tuple[list[BatchResult], list["_Waiting"]]:
        """Take texts through `layer` layers. Return the answers that are safe there, and the texts that go on."""
        run(texts.backbone, texts.climb(layer))
        text_of = {row: at for at, waiting in enumerate(batch) for row in waiting.rows}
        results, answered = [], set[_Tokenised]()
        for pack, rows in _by_pack(text_of).items():
            if pack in self._thresholds and layer in pack.model.depths:
                features = pack.model.method.exit_features(texts, [own for own in pack.model.depths if own <= layer])
                safe, answers = _safe_answers(pack, features[[text_of[row] for row in rows]], self._thresholds[pack])
                if safe:
                    results.append(_result([rows[at] for at in safe], answers))
                    answered.update(rows[at] for at in safe)
        unanswered = ([row for row in waiting.rows if row not in answered] for waiting in batch)
        return results, [waiting for waiting in map(_Waiting, texts.split(), unanswered) if waiting.rows]


class _Waiting(NamedTuple):
    """One text between two exits, and the requests about it that have no answer yet."""

    text: TextPass
    rows: list[_Tokenised]


@contextmanager
def inferring(backbone: Backbone, dtype: torch.dtype) -> Iterator[None]:
    with torch.inference_mode(), torch.autocast(backbone.device.type, dtype, dtype != torch.float32):
        yield


def _tokenised(requests: Sequence[Request]) -> list[_Tokenised]:
    """Packs that are given the same plain texts, and read them alike, share the tokenising."""
    texts: dict[Pack, list[Texts]] = defaultdict(list)
    for request in requests:
        texts[request.pack].append(request.texts)
    known, examples = dict[Hashable, list[Example]](), dict[Pack, Iterator[Example]]()
    for pack, own in texts.items():
        key = (pack.encoder.key, *own) if layout_of(pack.encoder) is Layout else pack
        if key not in known:
            known[key] = examples_of(pack.encoder, own)
        examples[pack] = iter(known[key])
    rows = []
    for request in requests:
        example, encoder = next(examples[request.pack]), request.pack.encoder
        if request.target is not None:
            example = layout_of(encoder).with_target(encoder, example, request.target)
        rows.append(_Tokenised(request, example))
    return rows


def _only_reads(pack: Pack) -> bool:
    """Return whether all that a pack mixes are read-only prompts, so that it can join a text's pass at any layer."""
    return not pack.generates and all(member.method.frozen_text for member in pack.model.members)


def _safe_answers(pack: Pack, features: Tensor, threshold: float) -> tuple[list[int], Answers]:
    """Return which rows may stop at the last exit that `features` are for, and their answers."""
    exits, task = cast(Exits, pack.model.exits), pack.model.task
    outputs, layer = exits.every_output(task, features)[:, -1], exits.layers[features.shape[1] - 1]
    safe = (confidence(outputs) >= threshold).nonzero()[:, 0].tolist()
    gates: list[list[float]] = [[] for _ in safe]
    embeddings = exits.embeddings(features[safe, -1])
    return safe, Answers(for_decoding(task, outputs[safe]), gates, [layer] * len(safe), embeddings)


def _result(rows: Sequence[_Tokenised], answers: Answers, output: Output | None = None) -> BatchResult:
    requests = [row.request for row in rows]
    return BatchResult(requests[0].pack, requests, [row.example for row in rows], answers, output)


def _by_pack(rows: Iterable[_Tokenised]) -> dict[Pack, list[_Tokenised]]:
    by_pack: dict[Pack, list[_Tokenised]] = defaultdict(list)
    for row in rows:
        by_pack[row.request.pack].append(row)
    return by_pack


def _by_text(rows: Iterable[_Tokenised]) -> list[list[_Tokenised]]:
    """Group the rows that share a pass over their text, with the longest text first."""
    groups: dict[Hashable, list[_Tokenised]] = defaultdict(list)
    copies = Counter[Hashable]()
    for row in rows:
        pack, text = row.request.pack, tuple(sequence.key for sequence in row.example.sequences)
        copies[pack, text] += 1  # A thousand copies of one text must not become one row.
        groups[(text, copies[pack, text]) if pack.shares_text else row].append(row)
    return sorted(groups.values(), key=lambda group: -group[0].example.length)
