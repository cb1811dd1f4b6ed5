"""ROUGE, BLEU and chrF from their reference libraries, as counts for each row that add up over rows and ranks."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

import regex
import torch
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenizers import DefaultTokenizer, Tokenizer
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
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
"""The scripts that put no spaces between words. Each of their letters counts as a word."""
_UNSPACED_LETTER = regex.compile(rf"{_UNSPACED}\p{{M}}*")
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*|\p{So}")


class _AnyScript(Tokenizer):
    """Splits ASCII text as `rouge-score` does, and keeps the letters and emoji that its tokenizer would drop."""

    def __init__(self) -> None:
        self._english = DefaultTokenizer(use_stemmer=True)

    def tokenize(self, text: str) -> list[str]:
        words = _WORD.findall(_spaced(unicodedata.normalize("NFC", text.casefold())))
        return [self._english.tokenize(word)[0] if word.isascii() else word for word in words]


def _spaced(text: str) -> str:
    return _UNSPACED_LETTER.sub(r" \g<0> ", text)


@cache
def _corpus_metrics() -> dict[str, Any]:
    return {"bleu": BLEU(force=True), "chrf": CHRF()}  # `force` only silences a warning about tokenised texts.


def statistics(outputs: Sequence[str], targets: Sequence[str]) -> Tensor:
    """Return `(rows, 31)`: ROUGE's F-measures, and then the counts that sacreBLEU's own bootstrap resamples."""
    rouge, corpus = RougeScorer(_ROUGE, tokenizer=_AnyScript()), _corpus_metrics()
    scores = [[score.fmeasure for score in rouge.score(*pair).values()] for pair in zip(targets, outputs, strict=True)]
    bleu = corpus["bleu"]._extract_corpus_statistics(list(map(_spaced, outputs)), [list(map(_spaced, targets))])
    chrf = corpus["chrf"]._extract_corpus_statistics(outputs, [targets])
    return torch.cat([torch.tensor(part, dtype=torch.float32) for part in (scores, bleu, chrf)], 1)


class TextScore(Metric):
    """A score from 0 to 1. ROUGE is the mean over the rows, and the others are those of the whole corpus."""

    sums: Tensor
    rows: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.columns = name, _COLUMNS[name]
        self.add_state("sums", torch.zeros(self.columns.stop - self.columns.start), dist_reduce_fx="sum")
        self.add_state("rows", torch.zeros(()), dist_reduce_fx="sum")

    def update(self, preds: Tensor, targets: Tensor) -> None:
        self.sums += preds[:, self.columns].sum(0)
        self.rows += len(preds)

    def compute(self) -> Tensor:
        if self.name in _ROUGE:
            return self.sums[0] / self.rows.clamp(min=1)
        score = _corpus_metrics()[self.name]._compute_score_from_stats(self.sums.long().tolist()).score
        return self.sums.new_tensor(min(score / 100, 1))
