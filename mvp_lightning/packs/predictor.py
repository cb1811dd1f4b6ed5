"""Prediction from one pack, or from many."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path
from threading import Lock
from typing import Any

from mvp_lightning.decoding import AS_TRAINED, Decoding
from mvp_lightning.errors import MVPError
from mvp_lightning.kinds import Prediction
from mvp_lightning.packs.backbones import Model
from mvp_lightning.packs.batches import Batches, BatchResult, Request
from mvp_lightning.packs.cuts import Counts, counting_cuts
from mvp_lightning.packs.loading import LoadedPacks
from mvp_lightning.packs.outputs import located, no_prediction
from mvp_lightning.packs.pack import Pack, require_decoding
from mvp_lightning.packs.picking import pick
from mvp_lightning.packs.places import Place

CHUNK_ROWS = 2048
"""For each pack, the rows that are tokenised and sorted by length at once."""
_MISSING = object()


class Predictor:
    """Labels rows. A row is a string, a pair of strings, or a mapping of the fields that the pack was trained on."""

    def __init__(self, loaded: LoadedPacks, max_disagreement: float | None = None) -> None:
        self.loaded, self._changing = loaded, Lock()
        self.max_disagreement = max_disagreement
        """As `load` describes it. It may be changed at any time."""
        self.on_batch: Callable[[int], object] | None = None
        """Is called with the number of answers in each batch, as a progress bar's `update` can be."""

    @classmethod
    def load(
        cls,
        *packs: Place,
        backbone: Model | None = None,
        plugins: Collection[str] = (),
        device: str | None = None,
        mixed_precision: bool = False,
        max_disagreement: float | None = None,
        int8: bool = False,
        dialect: str | Path | None = None,
        fp32: bool = False,
    ) -> "Predictor":
        """Load packs, and each of their backbones once.

        Matrix products use bf16 or fp16 where the device has it natively and it is known to keep the answers.

        Args:
            packs: Pack folders, run directories, exports or hub names. A mapping gives them new names.
            backbone: Where the backbone is now, if it has moved, or the loaded model. Its weights must be the same.
            plugins: Modules with your own methods, gates or model families.
            device: Default: CUDA if there is one.
            mixed_precision: Use bf16 or fp16 where the device has it, even where that changes more answers.
            max_disagreement: For packs with exits, the share of answers that may differ from those at full depth.
                At 0 no row stops early. Default: each pack's own.
            int8: Multiply in 8-bit integers, on an x86 CPU with AVX2: faster, and a few labels change.
            dialect: A dialect pack, to go in front of all the packs. Default: that of an export, if it has one.
            fp32: Compute in fp32 on any device: slower, and exact.
        """
        _require_share(max_disagreement)
        loaded = LoadedPacks(packs, backbone, plugins, device, mixed_precision, int8, dialect, fp32)
        return cls(loaded, max_disagreement)

    @property
    def tasks(self) -> list[str]:
        """The packs' names."""
        return list(self.packs)

    @property
    def packs(self) -> Mapping[str, Pack]:
        """The packs by name. `add` and `remove` replace this mapping, and never change it."""
        return self.loaded.packs

    def pack(self, task: str | None = None) -> Pack:
        """Return the pack of that name, or with no name, the only one."""
        packs = self.packs
        if task is None and len(packs) == 1:
            return next(iter(packs.values()))
        if task is None or task not in packs:
            raise MVPError(f"There is no task named {task!r:.80}. The packs are: {', '.join(packs) or 'none'}.")
        return packs[task]

    def add(self, *packs: Place) -> list[str]:
        """Load more packs, all or none, and return their names. Other threads may predict."""
        with self._changing:
            return self.loaded.add(packs)

    def remove(self, task: str) -> None:
        """Predictions that are under way still finish."""
        with self._changing:
            self.loaded.remove(self.pack(task))

    def predict(
        self,
        inputs: Iterable[Any],
        task: str | Sequence[str] | None = None,
        batch_size: int | None = None,
        min_confidence: float = 0.0,
        min_precision: float = 0.0,
        branches: bool = False,
        explain: bool = False,
        **decoding: Any,
    ) -> list[Prediction]:
        """Return one prediction a row, in order: its `label`, each label's `scores`, and each prompt's `gate` weight.

        `task` names one pack, or a pack for each row. Without it every pack answers, and if there are several,
        a row's result maps each pack's name to its prediction. Where no score reaches `min_confidence`, the label
        is `None`. Other task kinds have their own keys in place of `label` and `scores`. A staged pack adds the
        `layers` that the row went through. A row that is blank or missing gets the label `None`, and no scores.

        `min_precision` gives each label only at scores that reached that precision on the run's held-out rows. A
        `custom` classifier says whether a text is `unfamiliar`. A text that was too long to read whole has `cut`,
        and one of which the backbone's tokenizer loses much has `unreadable`.

        `branches` adds what each branch would answer alone, in the order of `gate`. No row then stops early.

        `explain` adds `evidence`: the text's words, each with its `text`, `start`, `end` and `weight`, from the most in
        favour of the answer to the most against it. No row then stops early.

        A generation pack gives a `text`, and whether that `finished` within the limit. `decoding` may set its
        `max_new_tokens` and `num_beams`, or sample with a `temperature`, `top_p` and `seed`.
        """
        how = Decoding.of(decoding)
        rows, packs = list(_rows(inputs)), self.packs
        to_all = task is None and len(packs) > 1
        if to_all:
            asked = [(pack, row) for row in rows for pack in packs.values()]
        elif task is None or isinstance(task, str):
            asked = list(zip(repeat(self.pack(task)), rows))
        elif len(names := list(task)) == len(rows):
            asked = list(zip(map(self.pack, names), rows, strict=True))
        else:
            raise MVPError(f"There are {len(rows)} rows but {len(names)} task names. Give one name, or one a row.")

        used = list(dict.fromkeys(pack for pack, _ in asked))
        for pack in used:
            pack.manifest.require_abstention(min_precision)
            pack.manifest.require_branches(branches)
            if explain:
                pack.require_evidence()
        require_decoding(used, how)
        # All rows are read first, so that a bad one fails early.
        requests = [Request(pack, pack.inputs.texts(row), at) for at, (pack, row) in enumerate(asked)]
        answered: dict[int, Prediction] = {}
        usable = (request for request in requests if request.pack.inputs.has_text(request.texts))
        for result in self.run(usable, batch_size, how, not branches, explain):
            decoded = result.pack.model.predictions(result.answers, result.examples, min_confidence, min_precision)
            if branches:
                decoded = [row | {"branches": own} for row, own in zip(decoded, result.each_branch(), strict=True)]
            for request, prediction, words in zip(result.requests, decoded, result.evidence or (), strict=False):
                prediction["evidence"] = located(words, result.pack.inputs.as_given(asked[request.key][1]))
            answered.update(zip((request.key for request in result.requests), decoded, strict=True))
        blank = partial(no_prediction, explain=explain, max_disagreement=self.max_disagreement)
        predictions = (answered.get(at) or blank(pack.manifest) for at, (pack, _) in enumerate(asked))
        if to_all:
            return [dict(zip(packs, islice(predictions, len(packs)), strict=True)) for _ in rows]
        return list(predictions)

    def evaluate(
        self,
        inputs: Iterable[Any],
        labels: Iterable[Any],
        task: str | None = None,
        batch_size: int | None = None,
        min_confidence: float = 0.0,
        min_precision: float = 0.0,
        out: str | Path | None = None,
        **decoding: Any,
    ) -> dict[str, float]:
        """The task's metrics, a staged pack's mean `layers`, and the `rows`. A label is a name or a number from 0.

        Rows with no text are left out. `min_confidence` and `min_precision` add the `coverage`, which is the share of
        the rows that get an answer, and the `precision` of those answers. `out` is a new folder for the intervals,
        a classifier's or tagger's scores by label and mistakes, and a confusion matrix. `decoding` is as in `predict`.
        """
        from mvp_lightning.packs.evaluation import Evaluation  # Prediction needs no torchmetrics.

        rows = ((line, *row) for line, row in enumerate(labelled_rows(inputs, labels), 1))
        pack, how = self.pack(task), Decoding.of(decoding)
        require_decoding([pack], how)
        evaluation = Evaluation(pack, min_confidence, min_precision, out)
        return evaluation.run(rows, partial(self.run, batch_size=batch_size, decoding=how))

    def pick(
        self, inputs: Iterable[Any], count: int, task: str | None = None, batch_size: int | None = None
    ) -> list[int]:
        """Return the places of the rows most worth labelling, the best first: uncertain, and unlike each other."""
        pack = self.pack(task)
        pack.manifest.require_pickable(count)
        requests = (Request(pack, pack.inputs.texts(row), at) for at, row in enumerate(_rows(inputs)))
        usable = (request for request in requests if pack.inputs.has_text(request.texts))
        return pick(self.run(usable, batch_size, stop_early=False), count)

    def run(
        self,
        requests: Iterable[Request],
        batch_size: int | None = None,
        decoding: Decoding = AS_TRAINED,
        stop_early: bool = True,
        explain: bool = False,
    ) -> Iterator[BatchResult]:
        """Yield the models' outputs a batch at a time, in no fixed order. Every other way to use a pack builds on this.

        Args:
            requests: They are read a chunk at a time, so there may be any number. Each must have some text.
            batch_size: The number of sequences that go through the backbone at once. Default: 32, or on a CPU as many
                as have 1,536 tokens.
            decoding: For packs that generate.
            stop_early: If false, staged packs take every row to full depth, so that every result has its `output`.
            explain: Give each result its `evidence`, at full depth. Every pack must pass `require_evidence`.
        """
        if batch_size is not None and batch_size < 1:
            raise MVPError(f"The batch size must be at least 1, not {batch_size}.")
        max_disagreement = self.max_disagreement if stop_early else 0.0
        _require_share(max_disagreement)
        remaining, cuts = iter(requests), Counts()
        while chunk := list(islice(remaining, CHUNK_ROWS * max(len(self.packs), 1))):
            batches = (Batches(own, batch_size, max_disagreement, decoding, explain) for own in _by_backbone(chunk))
            for result in chain.from_iterable(batches):
                manifest = result.pack.manifest
                limit = manifest.max_length * result.pack.encoder.windows
                cuts.update((manifest.name, limit, example.cut) for example in result.examples)
                if self.on_batch:
                    self.on_batch(len(result.requests))
                yield result
        with counting_cuts() as counts:
            counts.update(cuts)


def labelled_rows(inputs: Iterable[Any], labels: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for row, label in zip_longest(_rows(inputs), labels, fillvalue=_MISSING):
        if row is _MISSING or label is _MISSING:
            raise MVPError("There must be one label for each row.")
        yield row, label


def _by_backbone(requests: Iterable[Request]) -> Iterable[list[Request]]:
    groups = defaultdict(list)
    for request in requests:
        groups[request.pack.model.backbone].append(request)
    return groups.values()


def _require_share(max_disagreement: float | None) -> None:
    if not 0 <= (max_disagreement or 0) <= 1:
        raise MVPError(f"max_disagreement is a share from 0 to 1, not {max_disagreement}.")


def _rows(inputs: Any) -> Iterable[Any]:
    if isinstance(inputs, str | Mapping):
        raise MVPError("Pass a list of rows, even for a single one: predict([text]).")
    return inputs.to_dict("records") if hasattr(inputs, "iterrows") else inputs
