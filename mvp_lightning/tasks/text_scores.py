"""ROUGE, BLEU and chrF from their reference libraries, as counts for each row that add up over rows and ranks."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenizers import DefaultTokenizer
from sacrebleu.metrics import BLEU, CHRF
from torch import Tensor
from torchmetrics import Metric

_ROUGE = ("rouge1", "rouge2", "rougeL")
_COLUMNS = {
    "rouge1": slice(0, 1),
    "rouge2": slice(1, 2),
    "rougeL": slice(2, 3),
    "bleu": slice(3, 13),
    "chrf": slice(13, 31),
}


@cache
def _corpus_metrics() -> dict[str, Any]:
    return {"bleu": BLEU(force=True), "chrf": CHRF()}  # `force` only silences a warning about tokenised texts.


def statistics(outputs: Sequence[str], targets: Sequence[str]) -> Tensor:
    """`(rows, 31)`: ROUGE's F-measures, and then the counts that sacreBLEU's own bootstrap resamples."""
    rouge = RougeScorer(_ROUGE, tokenizer=DefaultTokenizer(use_stemmer=True))
    scores = [[score.fmeasure for score in rouge.score(*pair).values()] for pair in zip(targets, outputs, strict=True)]
    counts = [metric._extract_corpus_statistics(outputs, [targets]) for metric in _corpus_metrics().values()]
    return torch.cat([torch.tensor(part, dtype=torch.float32) for part in (scores, *counts)], 1)


class TextScore(Metric):
    """From 0 to 1. ROUGE is the mean over the rows, and the others are those of the whole corpus."""

    sums: Tensor
    rows: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.columns = name, _COLUMNS[name]
        self.add_state("sums", torch.zeros(self.columns.stop - self.columns.start), dist_reduce_fx="sum")
        self.add_state("rows", torch.zeros(()), dist_reduce_fx="sum")

    def update(self, found: Tensor, wanted: Tensor) -> None:
        self.sums += found[:, self.columns].sum(0)
        self.rows += len(found)

    def compute(self) -> Tensor:
        if self.name in _ROUGE:
            return self.sums[0] / self.rows.clamp(min=1)
        score = _corpus_metrics()[self.name]._compute_score_from_stats(self.sums.long().tolist()).score
        return self.sums.new_tensor(min(score / 100, 1))
