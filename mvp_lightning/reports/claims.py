"""The claims that the runs of docs/results.md test, and a verdict on each from a 95% interval."""

import math
from collections.abc import Mapping
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mvp_lightning.errors import MVPError
from mvp_lightning.evaluation.intervals import DEVIATIONS
from mvp_lightning.reports import bootstrap, paper
from mvp_lightning.reports.paper_tables import average
from mvp_lightning.reports.scored_rows import ACCURACY
from mvp_lightning.reports.studies import FIGURE_2, TABLE_3, TABLE_5, TABLE_6, TABLE_7, Study, in_words
from mvp_lightning.runs.tuning import is_at_chance

HELD, NOT_HELD, UNDECIDED = "Held", "Not held", "Too small to tell"
RIVAL_FAILED = "None: the rival did not learn"


class Finding(NamedTuple):
    """A row of the table of claims."""

    claim: str
    benchmarks: str
    difference: str
    verdict: str

    @classmethod
    def of(cls, claim: str, on: str, difference: float, low: float, high: float, margin: float = 0.0) -> "Finding":
        """The claim is that the difference is above `-margin`. It is decided if the whole interval is on one side."""
        verdict = HELD if low > -margin else NOT_HELD if high < -margin else UNDECIDED
        return cls(claim, on, f"{difference:+.1f} ({low:+.1f} to {high:+.1f})", verdict)


class AccuracyClaim(NamedTuple):
    """One row of a study is more accurate than another, on average over the benchmarks that have both."""

    text: str
    study: Study
    row: str
    rival: str
    share: float = 1.0
    """The share of the rival's accuracy that the row is to reach."""
    margin: float = 0.0
    """The points by which it may trail."""

    def finding(self, runs: pd.DataFrame) -> Finding | None:
        ours, theirs = runs[runs.row == self.row], runs[runs.row == self.rival]
        names = [name for name in self.study.benchmarks if name in set(ours.column) & set(theirs.column)]
        if not names:
            return None
        ours, theirs = ours[ours.column.isin(names)], theirs[theirs.column.isin(names)]
        samples = [self._samples(ours[ours.column == name], theirs[theirs.column == name], name) for name in names]
        difference = average(ours).mean - self.share * average(theirs).mean
        on = "All five" if names == paper.FIVE else in_words([paper.BENCHMARKS[name] for name in names])
        found = Finding.of(self.text, on, difference, *bootstrap.percentiles(np.mean(samples, axis=0)), self.margin)
        beats_a_guess = found.verdict == HELD and any(map(is_at_chance, theirs.record))
        return found._replace(verdict=RIVAL_FAILED) if beats_a_guess else found

    def _samples(self, ours: pd.DataFrame, theirs: pd.DataFrame, benchmark: str) -> np.ndarray:
        """Bootstrap samples of the difference on one benchmark, whose splits count as one."""
        sides, samples = (list(ours.record), list(theirs.record)), []
        for split in paper.splits_of(benchmark):
            if obstacle := bootstrap.obstacle(*sides, split, ACCURACY):
                raise MVPError(f"'{self.row}' and '{self.rival}' cannot be paired on {benchmark}: {obstacle}.")
            our_scores, their_scores = bootstrap.Bootstrap().scores(*sides, split, ACCURACY)
            samples.append(our_scores - self.share * their_scores)
        return np.mean(samples, axis=0)


class GateClaim(NamedTuple):
    """The rows that favour one prompt have more of some measure than those that favour the other.

    A gate divides the rows differently with each seed, so the interval spans those of all the seeds.
    """

    text: str
    row: str
    measure: str
    larger: int
    """The length of the prompt whose rows are to have more."""
    study: Study = TABLE_7

    def finding(self, runs: pd.DataFrame) -> Finding | None:
        analyses = [record.analysis for record in runs[runs.row == self.row].record] if len(runs) else []
        if not analyses:
            return None
        on = in_words([paper.BENCHMARKS[name] for name in self.study.benchmarks])
        if all(analysis["hardly_varies"] for analysis in analyses):
            return Finding(self.text, on, "The gate hardly varies", NOT_HELD)
        if any(prompt[self.measure] is None for analysis in analyses for prompt in analysis["prompts"]):
            return Finding(self.text, on, "One prompt takes every example in some seed", NOT_HELD)
        seeds = list(map(self._difference, analyses))
        low = min(difference - error for difference, error in seeds)
        high = max(difference + error for difference, error in seeds)
        return Finding.of(self.text, on, mean(difference for difference, _ in seeds), low, high)

    def _difference(self, analysis: Mapping[str, Any]) -> tuple[float, float]:
        """One seed's difference between the two prompts' means, and half the width of its interval."""
        less, more = sorted(analysis["prompts"], key=lambda prompt: prompt["length"] == self.larger)
        variance = sum(prompt[f"{self.measure}_deviation"] ** 2 / prompt["rows"] for prompt in (less, more))
        return more[self.measure] - less[self.measure], DEVIATIONS * math.sqrt(variance)


Claim = AccuracyClaim | GateClaim
PAPERS: list[Claim] = [
    AccuracyClaim("MVP has 97.6% of full fine-tuning's accuracy", TABLE_3, "MVP", "Full fine-tuning", share=0.976),
    AccuracyClaim("MVP beats the classifier alone", TABLE_3, "MVP", "Classifier only"),
    AccuracyClaim("MVP beats the small adapter", TABLE_3, "MVP", "Adapter, small"),
    AccuracyClaim("MVP beats the small prefix", TABLE_3, "MVP", "Prefix, small"),
    AccuracyClaim("MVP beats the larger prefix", TABLE_3, "MVP", "Prefix"),
    AccuracyClaim("MVP beats one prompt of 50", TABLE_3, "MVP", "One prompt of 50"),
    AccuracyClaim("MVP beats one prompt of 100", TABLE_3, "MVP", "One prompt of 100"),
    AccuracyClaim("A prompt of 50 beats one of 5", FIGURE_2, "50", "5"),
    AccuracyClaim("A prompt of 50 beats one of 120", FIGURE_2, "50", "120"),
    AccuracyClaim("Two prompts beat one", TABLE_5, "K = 2", "K = 1"),
    AccuracyClaim("Two prompts beat four", TABLE_5, "K = 2", "K = 4"),
    AccuracyClaim("Lengths 50 and 25 beat one prompt of 100", TABLE_6, "{50, 25}", "{100}"),
    AccuracyClaim("Lengths 50 and 25 beat 50 and 50", TABLE_6, "{50, 25}", "{50, 50}"),
    GateClaim("The long prompt's examples have more words, with Eq. 13 as written", "As written", "words", 50),
    GateClaim("The long prompt's examples have more words, with Eq. 13 normalised", "Normalised", "words", 50),
    GateClaim("The short prompt's examples are easier to read, with Eq. 13 as written", "As written", "flesch", 25),
    GateClaim("The short prompt's examples are easier to read, with Eq. 13 normalised", "Normalised", "flesch", 25),
]
_STEERED, _FAST, _HEAD, _LORA = "Steered recipe", "MVP, fast recipe", "Fitted head", "LoRA with the template"
OURS: list[Claim] = [
    AccuracyClaim("The steered recipe is within a point of LoRA with the template", TABLE_3, _STEERED, _LORA, margin=1),
    AccuracyClaim("The steered recipe beats the fitted head", TABLE_3, _STEERED, _HEAD),
    AccuracyClaim("The fast recipe beats the fitted head", TABLE_3, _FAST, _HEAD),
]
"""What this project expects of its own recipes."""
