"""A pack's scores on labelled rows."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from mvp_lightning import atomic
from mvp_lightning.data.holdout import text_hash
from mvp_lightning.errors import MVPError
from mvp_lightning.evaluation.samples import Samples
from mvp_lightning.evaluation.scorecard import Scorecard
from mvp_lightning.files.labels import LabelIndex, numbered
from mvp_lightning.packs.batches import BatchResult, Request
from mvp_lightning.packs.learned import learned_by
from mvp_lightning.packs.pack import Pack
from mvp_lightning.tasks.precision import Coverage

log = logging.getLogger(__name__)
Labelled = tuple[int, Any, Any]
"""A row's line, its input and its label."""


class Evaluation:
    """`Predictor.evaluate` describes the arguments."""

    def __init__(self, pack: Pack, min_confidence: float, min_precision: float, out: str | Path | None) -> None:
        pack.manifest.require_abstention(min_precision, min_confidence)
        self.pack, self.thresholds = pack, (min_confidence, min_precision)
        self.out = None if out is None else atomic.require_writable(out, "Name a new folder.")
        self._samples = Samples()
        self._learned, self._learned_rows = set(learned_by([pack.folder]).trained.tolist()), 0
        self._scorecard, self._coverage, self._layers = Scorecard(pack.model.task), Coverage(), Counter[int]()

    def run(
        self, rows: Iterable[Labelled], answer: Callable[[Iterable[Request]], Iterator[BatchResult]]
    ) -> dict[str, float]:
        """Score the rows. `answer` is `Predictor.run`, with its options."""
        pack, task, index = self.pack, self.pack.model.task, LabelIndex(self.pack.manifest.labels)
        count, skipped = 0, 0

        def requests() -> Iterator[Request]:
            nonlocal skipped
            for line, row, label in rows:
                if task.has_text(texts := pack.inputs.texts(row)):
                    texts, target = numbered(task.kind, texts, label, index)
                    yield Request(pack, texts, line, target)
                else:
                    skipped += 1

        for result in answer(requests()):
            self._add(result)
            count += len(result.requests)
        if skipped:
            log.warning("Skipped %d of %d rows, which have no text.", skipped, skipped + count)
        if self._learned_rows:
            log.warning("The pack was trained on %d of these %d rows. New rows score lower.", self._learned_rows, count)
        if not count:
            raise MVPError("There are no rows to score.")
        scores = {name: value for name, value in self._scorecard.scores().items() if name != "rows"}
        scores |= self._coverage.shares() if self._coverage.rows else {}
        scores |= {"layers": sum(self._layers.elements()) / count} if self._layers else {}
        scores["rows"] = count
        if self.out:
            with atomic.staged(self.out) as draft:
                draft.mkdir()
                self._scorecard.write(draft, len(pack.inputs.fields))
                self._samples.write(draft)
                atomic.write_json(draft / "metrics.json", {"metrics": scores, **self.results})
        return scores

    @cached_property
    def results(self) -> dict[str, Any]:
        """The detailed scores, after `run`. Their intervals may take a bootstrap."""
        return self._scorecard.results()

    def _add(self, result: BatchResult) -> None:
        rows = [(request.key, request.texts) for request in result.requests]
        model, outputs = self.pack.model, result.answers.outputs
        preds, targets = model.task.compared(outputs, result.examples)
        hashes = [text_hash(texts) for _, texts in rows]
        self._learned_rows += sum(text in self._learned for text in hashes)
        self._scorecard.add(preds, targets, outputs, hashes, rows.__getitem__ if self.out else None)
        entities = enumerate(model.task.entities(outputs, result.examples))
        self._scorecard.add_entities(entities, rows.__getitem__ if self.out else None)
        self._samples.add([line for line, _ in rows], model.task.samples(outputs, result.examples))
        self._layers.update(result.answers.layers)
        if any(self.thresholds):
            predictions = model.predictions(result.answers, result.examples, *self.thresholds)
            for prediction, right in zip(predictions, model.task.named(targets), strict=True):
                self._coverage.add(model.task.answered(prediction), right)
