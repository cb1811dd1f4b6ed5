"""What a pack's gate does with some rows: the measurements behind Table 7."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import nlargest
from operator import itemgetter
from statistics import mean, pstdev
from typing import Any, cast

import torch
from readability import FleschReadingEase
from readability.langdata import LANGDATA
from torch import Tensor

from mvp_lightning.errors import MVPError
from mvp_lightning.files.labels import LabelIndex
from mvp_lightning.kinds import Texts
from mvp_lightning.packs.batches import BatchResult, Request
from mvp_lightning.packs.predictor import Predictor
from mvp_lightning.reports.nearest_words import nearest_words
from mvp_lightning.reports.rows import Rows
from mvp_lightning.tasks.task_model import Output

ANALYSIS = "analysis.json"
BINS, EXAMPLES = 200, 3
MIN_SPREAD = 0.05
"""A gate whose weights deviate less than this over rows is in effect a fixed average."""


def words_and_flesch(texts: Texts) -> tuple[int, float | None]:
    parts = (part for text in texts for part in re.split(r"(?<=[.!?])\s+", text))
    sentences = list(filter(None, (re.findall(r"\w+(?:['-]\w+)*", part) for part in parts)))
    # The library's counter takes the "e" of "the" and "he" for a silent one, and gives them no syllable.
    syllables = [max(1, LANGDATA["en"]["syllables"](word)) for sentence in sentences for word in sentence]
    return len(syllables), FleschReadingEase(sum(syllables), len(syllables), len(sentences)) if syllables else None


def at_full_depth(predictor: Predictor, rows: Rows, task: str | None = None) -> Iterator[BatchResult]:
    """Run one of the predictor's packs. A request's key is its row's place and its label's number, or -1 for none."""
    pack = predictor.pack(task)
    index, has_labels = LabelIndex(pack.manifest.labels), pack.model.task.single_label
    numbered = ((texts, index(label) if has_labels and label is not None else -1) for texts, label in rows)
    keyed = ((texts, (at, label)) for at, (texts, label) in enumerate(numbered))
    return predictor.run((Request(pack, texts, key) for texts, key in keyed), stop_early=False)


def analyse(predictor: Predictor, rows: Rows, task: str | None = None, quotes: bool = False) -> dict[str, Any]:
    """Measure what each prompt is given. With `quotes`, each also has its `examples` and any `nearest_words`."""
    pack = predictor.pack(task)
    model, examples = pack.model, _Examples()
    gates, guesses, labels, has_one_pass = [], [], [], True
    styles: list[tuple[int, float | None]] = []
    for result in at_full_depth(predictor, rows, task):
        mixed, branches = cast(Output, result.output)
        if branches.log_weights.shape[1] < 2:
            raise MVPError(
                f"The pack {pack.folder} has no gate. Only a method with two or more prompts or edits has one, "
                "as --model.method mvp trains."
            )
        sizes = [own.log_weights.shape[1] for own in branches.members or [branches]]
        gates.append(branches.log_weights.exp().cpu())
        if model.task.single_label:
            alone = result.each_output()
            has_one_pass &= all(torch.allclose(alone[0], other) for other in alone)
            guesses.append(torch.stack([*alone, mixed], 1).argmax(-1).cpu())
        texts = [(" ".join(one.texts),) if model.task.per_token else one.texts for one in result.requests]
        examples.add(gates[-1], texts)
        labels += [request.key[1] for request in result.requests]
        styles += map(words_and_flesch, texts)
    if not labels:
        raise MVPError("There are no rows to analyse.")

    weights, truth = torch.cat(gates), torch.tensor(labels)
    each, together = [None] * weights.shape[1], None
    if (truth >= 0).any():
        *accuracies, together = (torch.cat(guesses) == truth[:, None])[truth >= 0].double().mean(0).tolist()
        if not (has_one_pass or any(member.method.plan().row_prompts for member in model.members)):
            each = accuracies
    members = list(zip(model.members, sizes, strict=True))
    lengths = [length for one, size in members for length in _one_each(getattr(one.method, "lengths", []), size)]
    favourites, prompts = weights.argmax(1).tolist(), []
    for prompt, (length, weight) in enumerate(zip(lengths, weights.T, strict=True)):
        favouring = [style for style, favourite in zip(styles, favourites, strict=True) if favourite == prompt]
        scores = [score for _, score in favouring if score is not None]
        prompts.append(
            {
                "length": length,
                "rows": len(favouring),
                "words": float(mean(words for words, _ in favouring)) if favouring else None,
                "words_deviation": pstdev(words for words, _ in favouring) if favouring else None,
                "flesch": mean(scores) if scores else None,
                "flesch_deviation": pstdev(scores) if scores else None,
                "accuracy_alone": each[prompt],
                "weight_mean": float(weight.mean()),
                "weight_deviation": float(weight.std(correction=0)),
                "histogram": weight.clamp(0, 1).histc(BINS, 0, 1).long().tolist(),
            }
        )
    if quotes:
        words = [own for one, size in members for own in _one_each(nearest_words(one.backbone, one.method), size)]
        for at, (found, weight) in enumerate(zip(prompts, weights.T, strict=True)):
            varies = weight.max() > weight.min()
            found |= {"examples": examples.of(at) if varies else [], "nearest_words": words[at]}
    hardly_varies = float(weights.std(0, correction=0).max()) < MIN_SPREAD
    analysis = {"rows": len(labels), "accuracy": together, "hardly_varies": hardly_varies, "prompts": prompts}
    if names := [member.name for member in pack.manifest.members]:
        owners = (name for name, size in zip(names, sizes, strict=True) for _ in range(size))
        analysis["prompts"] = [prompt | {"pack": name} for prompt, name in zip(prompts, owners, strict=True)]
        analysis["packs"] = _shares(names, torch.stack([own.sum(1) for own in weights.split(sizes, 1)], 1))
    return analysis


class _Examples:
    """Keeps for each prompt the different texts that gave it most weight."""

    def __init__(self) -> None:
        self._best: dict[int, dict[Texts, float]] = defaultdict(dict)

    def add(self, weights: Tensor, texts: Sequence[Texts]) -> None:
        for prompt, own in enumerate(weights.T.tolist()):
            rows = self._best[prompt] | dict(zip(texts, own, strict=True))
            self._best[prompt] = dict(nlargest(EXAMPLES, rows.items(), key=itemgetter(1)))

    def of(self, prompt: int) -> list[dict[str, Any]]:
        return [{"texts": list(texts), "weight": weight} for texts, weight in self._best[prompt].items()]


def _one_each(values: Sequence[Any], branches: int) -> Sequence[Any]:
    """Return facts about a method's prompts if there is one for each of its branches, and otherwise none."""
    return values if len(values) == branches else [None] * branches


def _shares(names: list[str], weights: Tensor) -> list[dict[str, Any]]:
    """How much each member of a mixture is used, from `(rows, members)`."""
    return [
        {
            "name": name,
            "rows": int((weights.argmax(1) == at).sum()),
            "weight_mean": float(weights[:, at].mean()),
            "weight_deviation": float(weights[:, at].std(correction=0)),
        }
        for at, name in enumerate(names)
    ]
