"""A pack's scores on labelled rows."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from mvp_lightning import atomic
from mvp_lightning.data.examples import layout_of
from mvp_lightning.errors import MVPError
from mvp_lightning.evaluation.samples import Samples
from mvp_lightning.evaluation.scorecard import Scorecard
from mvp_lightning.files.labels import LabelIndex, numbered
from mvp_lightning.kinds import Texts
from mvp_lightning.packs.batches import CHUNK_ROWS, Question
from mvp_lightning.packs.cuts import counting_cuts
from mvp_lightning.packs.pack import Pack
from mvp_lightning.packs.stages import Share
from mvp_lightning.tasks.precision import Coverage

log = logging.getLogger(__name__)
Labelled = tuple[int, Any, Any]
"""A row's line, its input and its label."""


class Evaluation:
    """`Predictor.evaluate` describes the arguments."""

    def __init__(self, pack: Pack, min_confidence: float, min_precision: float, out: str | Path | None) -> None:
        pack.manifest.require_abstention(min_precision, min_confidence)
        self.pack, self.least = pack, (min_confidence, min_precision)
        self.out = None if out is None else atomic.require_writable(out, "Name a new folder.")
        self._samples = Samples()
        self._scorecard, self._coverage, self._layers = Scorecard(pack.model.task), Coverage(), 0

    @counting_cuts()
    def run(self, rows: Iterable[Labelled], answer: Callable[[list[Question]], Iterator[Share]]) -> dict[str, float]:
        pack, task, index = self.pack, self.pack.model.task, LabelIndex(self.pack.manifest.labels)
        rows, count, skipped = iter(rows), 0, 0
        while chunk := list(islice(rows, CHUNK_ROWS)):
            read = ((line, pack.inputs.texts(row), label) for line, row, label in chunk)
            kept = [(line, *numbered(task.kind, texts, y, index)) for line, texts, y in read if task.has_text(texts)]
            examples = zip(pack.examples([texts for _, texts, _ in kept]), kept, strict=True)
            questions = [
                Question(pack, layout_of(pack.encoder).with_target(pack.encoder, row, y)) for row, (*_, y) in examples
            ]
            for share in answer(questions):
                self._add(share, [kept[place][:2] for place in share.places])
            count, skipped = count + len(kept), skipped + len(chunk) - len(kept)
        if skipped:
            log.warning("Skipped %d of %d rows, which have no text.", skipped, skipped + count)
        if not count:
            raise MVPError("There are no rows to score.")
        scores = {name: value for name, value in self._scorecard.scores().items() if name != "rows"}
        scores |= self._coverage.shares() if self._coverage.rows else {}
        scores |= {**({"layers": self._layers / count} if self._layers else {}), "rows": count}
        if self.out:
            with atomic.staged(self.out) as draft:
                draft.mkdir()
                self._scorecard.write(draft, len(pack.inputs.fields))
                self._samples.write(draft)
                atomic.write_json(draft / "metrics.json", {"metrics": scores, **self.results})
        return scores

    @cached_property
    def results(self) -> dict[str, Any]:
        """The scorecard's, after `run`. Their intervals may take a bootstrap."""
        return self._scorecard.results()

    def _add(self, share: Share, rows: Sequence[tuple[int, Texts]]) -> None:
        model, outputs = self.pack.model, share.answers.outputs
        found, wanted = model.task.compared(outputs, share.examples)
        self._scorecard.add(found, wanted, outputs, rows.__getitem__ if self.out else None)
        self._samples.add([line for line, _ in rows], model.task.samples(outputs, share.examples))
        self._layers += sum(share.answers.layers or ())
        if any(self.least):
            predictions = model.predictions(share.answers, share.examples, *self.least)
            for prediction, right in zip(predictions, model.task.named(wanted), strict=True):
                self._coverage.add(model.task.answered(prediction), right)
