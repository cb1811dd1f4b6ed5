"""Prediction from one pack, or from many on one backbone."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from threading import Lock
from typing import Any

from mvp_lightning.decoding import AS_TRAINED, Decoding
from mvp_lightning.errors import MVPError
from mvp_lightning.kinds import Prediction
from mvp_lightning.packs.batches import CHUNK_ROWS, Question
from mvp_lightning.packs.cuts import counting_cuts
from mvp_lightning.packs.generating import generate, require_decoding
from mvp_lightning.packs.loading import Host
from mvp_lightning.packs.manifest import Manifest
from mvp_lightning.packs.outputs import no_prediction
from mvp_lightning.packs.pack import Pack
from mvp_lightning.packs.picking import pick
from mvp_lightning.packs.places import Place
from mvp_lightning.packs.stages import Share, answer_in_stages

_MISSING = object()


class Predictor:
    """Labels rows. A row is a string, a pair of strings, or a mapping of the fields that the pack was trained on."""

    def __init__(self, host: Host, max_disagreement: float | None = None) -> None:
        self._host, self._changing = host, Lock()
        self.max_disagreement = max_disagreement
        """As `load` describes it. It may be changed at any time."""

    @classmethod
    def load(
        cls,
        *packs: Place,
        backbone: str | Path | None = None,
        plugins: Collection[str] = (),
        device: str | None = None,
        mixed_precision: bool = False,
        max_disagreement: float | None = None,
        int8: bool = False,
        dialect: str | Path | None = None,
    ) -> "Predictor":
        """Load packs, and their backbone once.

        Args:
            packs: Pack folders, run directories, exports or hub names. A mapping gives them new names.
            backbone: Where the backbone is now, if it has moved. Its weights must be the same.
            plugins: Modules with your own methods, gates or model families.
            device: Default: CUDA if there is one.
            mixed_precision: Use bf16 or fp16 where the device has it: faster, and exact to about two digits.
            max_disagreement: For staged packs, the share of answers that may differ from those at full depth.
                At 0 no row stops early. Default: each pack's own.
            int8: Multiply in 8-bit integers, on an x86 CPU with AVX2: faster, and a few labels change.
            dialect: A dialect pack, to go in front of all the packs.
        """
        _require_share(max_disagreement)
        return cls(Host(packs, backbone, plugins, device, mixed_precision, int8, dialect), max_disagreement)

    @property
    def tasks(self) -> list[str]:
        """The packs' names."""
        return list(self._host.packs)

    def add(self, *packs: Place) -> list[str]:
        """Put more packs on the loaded backbone, all or none, and return their names. Other threads may predict."""
        with self._changing:
            return self._host.add(packs)

    def remove(self, task: str) -> None:
        """Predictions that are under way still finish."""
        with self._changing:
            gone = self._pack(task)
            self._host.packs = {name: pack for name, pack in self._host.packs.items() if pack is not gone}

    def predict(
        self,
        inputs: Iterable[Any],
        task: str | Sequence[str] | None = None,
        batch_size: int = 32,
        min_confidence: float = 0.0,
        min_precision: float = 0.0,
        **decoding: Any,
    ) -> list[Prediction]:
        """One prediction a row, in order: its `label`, each label's `scores`, and each prompt's `gate` weight.

        `task` names one pack, or a pack for each row. Without it every pack answers, and if there are several,
        a row's result maps each pack's name to its prediction. Where no score reaches `min_confidence`, the label
        is `None`. Other task kinds have their own keys in place of `label` and `scores`. A staged pack adds the
        `layers` that the row went through. A row that is blank or missing gets the label `None`, and no scores.

        `min_precision` gives each label only at scores that reached that precision on the run's held-out rows. A
        `custom` classifier says whether a text is `unfamiliar`. A text that was too long to read whole has `cut`,
        and one of which the backbone's tokenizer loses much has `unreadable`.

        A generation pack gives a `text`, and whether that `finished` within the limit. `decoding` may set its
        `max_new_tokens` and `num_beams`, or sample with a `temperature`, `top_p` and `seed`.
        """
        how = Decoding.of(decoding)
        rows, packs, least = list(_rows(inputs)), self._host.packs, (min_confidence, min_precision)
        if task is None and len(packs) > 1:
            asked = [(pack, row) for row in rows for pack in packs.values()]
            found = iter(self._predict(asked, batch_size, least, how, CHUNK_ROWS * len(packs)))
            return [dict(zip(packs, islice(found, len(packs)), strict=True)) for _ in rows]
        chosen = (
            [self._pack(task)] * len(rows) if task is None or isinstance(task, str) else list(map(self._pack, task))
        )
        if len(chosen) != len(rows):
            raise MVPError(f"There are {len(rows)} rows but {len(chosen)} task names. Give one name, or one a row.")
        return self._predict(list(zip(chosen, rows, strict=True)), batch_size, least, how, CHUNK_ROWS * len(packs))

    def evaluate(
        self,
        inputs: Iterable[Any],
        labels: Iterable[Any],
        task: str | None = None,
        batch_size: int = 32,
        min_confidence: float = 0.0,
        min_precision: float = 0.0,
        out: str | Path | None = None,
        **decoding: Any,
    ) -> dict[str, float]:
        """The task's metrics, a staged pack's mean `layers`, and the `rows`. A label is a name or a number from 0.

        Rows with no text are left out. `min_confidence` and `min_precision` add the `coverage`, which is the share of
        the rows that get an answer, and the `precision` of those answers. `out` is a new folder for the intervals,
        and for a classifier's scores by class, confusion matrix and mistakes. `decoding` is as in `predict`.
        """
        from mvp_lightning.packs.evaluation import Evaluation  # Prediction needs no torchmetrics.

        rows = ((line, *row) for line, row in enumerate(labelled_rows(inputs, labels), 1))
        require_decoding([pack := self._pack(task)], how := Decoding.of(decoding))
        evaluation = Evaluation(pack, min_confidence, min_precision, out)
        return evaluation.run(rows, partial(self._answer, batch_size=batch_size, decoding=how))

    def pick(self, inputs: Iterable[Any], count: int, task: str | None = None, batch_size: int = 32) -> list[int]:
        """The places of the rows most worth labelling, the best first: uncertain, and unlike each other."""
        (pack := self._pack(task)).manifest.require_pickable(count)
        return pick(pack, _rows(inputs), count, batch_size, self._host.dtype)

    @counting_cuts()
    def _predict(
        self,
        asked: Sequence[tuple[Pack, Any]],
        batch_size: int,
        least: tuple[float, float],
        decoding: Decoding,
        chunk_size: int,
    ) -> list[Prediction]:
        for pack in (packs := list(dict.fromkeys(pack for pack, _ in asked))):
            pack.manifest.require_abstention(least[1])
        require_decoding(packs, decoding)
        texts = [pack.inputs.texts(row) for pack, row in asked]  # All first, so that a bad one fails early.
        usable = [at for at, (pack, _) in enumerate(asked) if pack.inputs.has_text(texts[at])]
        predictions: dict[int, Prediction] = {}
        for start in range(0, len(usable), chunk_size):
            chunk = [(at, asked[at][0]) for at in usable[start : start + chunk_size]]
            examples = {
                pack: iter(pack.examples([texts[at] for at, other in chunk if other is pack]))
                for pack in dict.fromkeys(pack for _, pack in chunk)
            }
            for share in self._answer(
                [Question(pack, next(examples[pack])) for _, pack in chunk], batch_size, decoding
            ):
                decoded = share.pack.model.predictions(share.answers, share.examples, *least)
                for place, prediction in zip(share.places, decoded, strict=True):
                    predictions[usable[start + place]] = prediction
        return [predictions.get(at) or no_prediction(pack.manifest) for at, (pack, _) in enumerate(asked)]

    def _answer(
        self, questions: Sequence[Question], batch_size: int, decoding: Decoding = AS_TRAINED
    ) -> Iterator[Share]:
        _require_share(self.max_disagreement)
        yield from answer_in_stages(questions, batch_size, self._host.dtype, self.max_disagreement)
        yield from generate(questions, batch_size, self._host.dtype, decoding)

    def _manifests(self) -> dict[str, Manifest]:
        return {name: pack.manifest for name, pack in self._host.packs.items()}

    def _pack(self, name: str | None) -> Pack:
        packs = self._host.packs
        if name is None and len(packs) == 1:
            return next(iter(packs.values()))
        if name is None or name not in packs:
            raise MVPError(f"There is no task named {name!r:.80}. The packs are: {', '.join(packs) or 'none'}.")
        return packs[name]


def labelled_rows(inputs: Iterable[Any], labels: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for row, label in zip_longest(_rows(inputs), labels, fillvalue=_MISSING):
        if row is _MISSING or label is _MISSING:
            raise MVPError("There must be one label for each row.")
        yield row, label


def _require_share(max_disagreement: float | None) -> None:
    if not 0 <= (max_disagreement or 0) <= 1:
        raise MVPError(f"max_disagreement is a share from 0 to 1, not {max_disagreement}.")


def _rows(inputs: Any) -> Iterable[Any]:
    if isinstance(inputs, str | Mapping):
        raise MVPError("Pass a list of rows, even for a single one: predict([text]).")
    return inputs.to_dict("records") if hasattr(inputs, "iterrows") else inputs
