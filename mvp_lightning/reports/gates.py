"""What a pack's gate does with some rows: the measurements behind Table 7."""

import re
from collections.abc import Iterator
from statistics import mean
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
from mvp_lightning.reports.rows import Rows
from mvp_lightning.tasks.classification import Classification
from mvp_lightning.tasks.task_model import Output

ANALYSIS = "analysis.json"
BINS = 200
MIN_SPREAD = 0.05
"""A gate whose weights deviate less than this over rows is in effect a fixed average."""


def words_and_flesch(texts: Texts) -> tuple[int, float | None]:
    parts = (part for text in texts for part in re.split(r"(?<=[.!?])\s+", text))
    sentences = list(filter(None, (re.findall(r"\w+(?:['-]\w+)*", part) for part in parts)))
    # The library's counter takes the "e" of "the" and "he" for a silent one, and gives them no syllable.
    syllables = [max(1, LANGDATA["en"]["syllables"](word)) for sentence in sentences for word in sentence]
    return len(syllables), FleschReadingEase(sum(syllables), len(syllables), len(sentences)) if syllables else None


def at_full_depth(predictor: Predictor, rows: Rows) -> Iterator[BatchResult]:
    """Run the predictor's one pack. A request's key is its row's place and its label's number, or -1 for no label."""
    pack = predictor.pack()
    index = LabelIndex(pack.manifest.labels)
    keyed = ((texts, (at, -1 if label is None else index(label))) for at, (texts, label) in enumerate(rows))
    return predictor.run((Request(pack, texts, key) for texts, key in keyed), stop_early=False)


def analyse(predictor: Predictor, rows: Rows) -> dict[str, Any]:
    pack = predictor.pack()
    gates, guesses, labels, styles = [], [], [], []
    for result in at_full_depth(predictor, rows):
        mixed, branches = cast(Output, result.output)
        pairs = list(zip(pack.model.members, branches.members or [branches], strict=True))
        alone = torch.cat([cast(Classification, one.task).each_branch(one.backbone, own) for one, own in pairs], 1)
        gates.append(branches.log_weights.exp().cpu())
        guesses.append(torch.cat([alone, mixed[:, None]], 1).argmax(-1).cpu())
        labels += [request.key[1] for request in result.requests]
        styles += [words_and_flesch(request.texts) for request in result.requests]
    if not labels:
        raise MVPError("There are no rows to analyse.")

    sizes = [own.log_weights.shape[1] for _, own in pairs]
    lengths = [
        length
        for (one, _), size in zip(pairs, sizes, strict=True)
        for length in getattr(one.method, "lengths", [None] * size)
    ]
    weights, truth = torch.cat(gates), torch.tensor(labels)
    right = (torch.cat(guesses) == truth[:, None])[truth >= 0]
    *each, together = right.double().mean(0).tolist() if len(right) else [None] * right.shape[1]
    if any(one.method.plan().row_prompts for one, _ in pairs):  # Only the favoured prompt of each row has run.
        each = [None] * len(each)
    favourites, prompts = weights.argmax(1).tolist(), []
    for prompt, (length, weight) in enumerate(zip(lengths, weights.T, strict=True)):
        favouring = [style for style, favourite in zip(styles, favourites, strict=True) if favourite == prompt]
        scores = [score for _, score in favouring if score is not None]
        prompts.append(
            {
                "length": length,
                "rows": len(favouring),
                "words": float(mean(words for words, _ in favouring)) if favouring else None,
                "flesch": mean(scores) if scores else None,
                "accuracy_alone": each[prompt],
                "weight_mean": float(weight.mean()),
                "weight_deviation": float(weight.std(correction=0)),
                "histogram": weight.clamp(0, 1).histc(BINS, 0, 1).long().tolist(),
            }
        )
    hardly_varies = float(weights.std(0, correction=0).max()) < MIN_SPREAD
    analysis = {"rows": len(labels), "accuracy": together, "hardly_varies": hardly_varies, "prompts": prompts}
    if names := [member.name for member in pack.manifest.members]:
        owners = (name for name, size in zip(names, sizes, strict=True) for _ in range(size))
        analysis["prompts"] = [prompt | {"pack": name} for prompt, name in zip(prompts, owners, strict=True)]
        analysis["packs"] = _shares(names, torch.stack([own.sum(1) for own in weights.split(sizes, 1)], 1))
    return analysis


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
