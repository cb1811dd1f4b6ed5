"""The rows of a comparison: runs grouped by their method, their budget and their overrides."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import yaml

from mvp_lightning.errors import MVPError
from mvp_lightning.reports.runs import CONDITIONS, EPOCHS, RATE, as_key, as_text, short_key, spell

REPEAT = "repeat"
"""Stands as a setting, to number runs that have the same settings, and other data or another source of a plugin."""
_CONDITIONS = (*CONDITIONS, REPEAT)
_DESCRIBE_THE_BENCHMARK = {
    f"data.{key}"
    for key in (
        *("name", "hub", "folder", "dialect", "dialect_hub", "dialect_columns", "splits", "task", "metrics"),
        *("train", "validation", "sheet", "validation_sheet", "header", "encoding"),
        *("text", "text_pair", "label", "labels", "auto_template", "auto_decoder_template", "auto_label_words"),
    )
}
_MAX_LISTED = 8


@dataclass(eq=False)
class Variant:
    """A method with one choice of settings, on any number of benchmarks and seeds."""

    method: str
    runs: pd.DataFrame
    overrides: list[str]
    """The keys of the settings in which it departs from its recipe."""
    shown: list[str] = field(default_factory=list)
    """The keys of the settings that tell it from the other variants."""
    name: str | None = None
    """What the user calls it."""

    def value(self, key: str) -> Any:
        """The value of a setting. If its benchmarks have several, they are joined with slashes."""
        values = {as_text(settings.get(key)): settings.get(key) for settings in self.runs.settings}
        return next(iter(values.values())) if len(values) == 1 else "/".join(sorted(values))

    @property
    def differences(self) -> str:
        return spell({key: self.value(key) for key in self.shown})

    @property
    def description(self) -> str:
        return f"{self.method} {self.differences}".strip()

    @property
    def label(self) -> str:
        return self.name or self.description


def variants_of(runs: pd.DataFrame, names: Sequence[Sequence[str]] = ()) -> list[Variant]:
    """The variants among the runs that scored a reported split.

    `names` holds pairs of the words that fit a variant and its name. Those variants come first, in that order.
    """
    variants = _group(_as_choices(_at_best_rates(runs[runs.scored]))) if runs.scored.any() else []
    usual, keys = usual_conditions(variants), varied(variants)
    for variant in variants:
        departures = [key for key in keys if key in variant.overrides and key not in usual]
        variant.shown = departures + [key for key, value in usual.items() if variant.value(key) != value]
    variants.sort(key=lambda one: (one.method, [(key, _sort_key(one.value(key))) for key in one.shown]))
    _take_run_names(variants)
    named = {find(variants, words, "--name"): name for words, name in names}
    for variant, name in named.items():
        variant.name = name
    if repeated := [label for label, count in Counter(one.name for one in variants).items() if label and count > 1]:
        raise MVPError(f"Two rows are named {repeated[0]!r}. Give each its own --name.")
    return [*named, *(variant for variant in variants if variant not in named)]


def varied(variants: Sequence[Variant]) -> list[str]:
    """The keys of the overrides and conditions whose values are not the same in all variants."""
    keys = dict.fromkeys([*(key for variant in variants for key in variant.overrides), *_CONDITIONS])
    return [key for key in keys if len({as_key(variant.value(key)) for variant in variants}) > 1]


def shared_overrides(variants: Sequence[Variant]) -> dict[str, Any]:
    """The overrides whose values are the same in all variants, and which therefore no row shows."""
    differing = varied(variants)
    return {key: variant.value(key) for variant in variants for key in variant.overrides if key not in differing}


def usual_conditions(variants: Sequence[Variant]) -> dict[str, Any]:
    """The commonest value of each condition that varies."""
    each_cell = [variant for variant in variants for _ in set(variant.runs.cell)]
    keys = [key for key in varied(variants) if key in _CONDITIONS]
    return {key: _commonest(variant.value(key) for variant in each_cell) for key in keys}


def find(variants: Sequence[Variant], words: str, flag: str) -> Variant:
    """The variant with this label, or the only one that fits all the words: its method, and `KEY=VALUE`."""
    matches = [variant for variant in variants if words in (variant.name, variant.description)]
    matches = matches or [variant for variant in variants if all(_fits(variant, word) for word in words.split())]
    if len(matches) == 1:
        return matches[0]
    labels = [repr(variant.label) for variant in matches or variants]
    listed = ", ".join(labels if len(labels) <= _MAX_LISTED else [*labels[:_MAX_LISTED], "..."])
    raise MVPError(
        f"{flag} {words!r} fits {len(matches) or 'no'} rows. Name one by its method and settings: "
        f"{listed or 'no run scored a reported split'}."
    )


def _at_best_rates(runs: pd.DataFrame) -> pd.DataFrame:
    """Keeps, of `tuning` runs that differ only in their rate, those that did best on the selection rows.

    The column `rates_tried` has the rates that each was chosen from.
    """
    is_searched = runs.tuning & runs.record.map(lambda record: bool(record.results["selection"]))
    parts = [runs[~is_searched].assign(rates_tried=[()] * int((~is_searched).sum()))]
    searched = runs[is_searched]
    rest = searched.overrides.map(lambda overrides: as_key(overrides | {RATE: None}))
    for _, rivals in searched.groupby(["benchmark", "method", "budget", "data", rest]):
        at_every_rate = rivals.groupby("seed").rate.transform("nunique") == rivals.rate.nunique()
        judged = rivals[at_every_rate] if at_every_rate.any() else rivals
        ranks = pd.DataFrame([record.selection_rank for record in judged.record], index=judged.rate)
        best = rivals[rivals.rate == ranks.groupby("rate").mean().sort_values([0, 1], ascending=False).index[0]]
        parts.append(best.assign(rates_tried=[tuple(sorted(set(rivals.rate)))] * len(best)))
    return pd.concat([part for part in parts if len(part)]).sort_index()


def _as_choices(runs: pd.DataFrame) -> pd.DataFrame:
    """Rewrites the overrides so that one choice reads the same on every benchmark.

    A tuned rate has a value for each benchmark, and is still one choice. What describes a benchmark, such as a
    user's file and its columns, stays only in the runs that depart from the others on it.
    """
    overrides, settings = {}, {}
    had_a_choice = set(runs.method[runs.rates_tried.map(len) > 1])  # In a search, each row has a rate of its own.
    for _, on_benchmark in runs.groupby("benchmark"):
        keys = {key for own in on_benchmark.overrides for key in own if _describes_the_benchmark(key)}
        usual = {key: _commonest(own.get(key) for own in on_benchmark.settings) for key in sorted(keys)}
        for run in on_benchmark.itertuples():
            changed = {key: value for key, value in run.overrides.items() if key not in usual}
            changed |= {key: run.settings.get(key) for key, value in usual.items() if run.settings.get(key) != value}
            if run.rates_tried and run.method in had_a_choice:
                changed[RATE] = "best"
            elif run.tuned:
                changed |= {RATE: "tuned", EPOCHS: "tuned"}
            overrides[run.Index], settings[run.Index] = changed, run.settings | changed
    return runs.assign(overrides=runs.index.map(overrides.get), settings=runs.index.map(settings.get))


def _describes_the_benchmark(key: str) -> bool:
    return ".".join(key.split(".")[:2]) in _DESCRIBE_THE_BENCHMARK


def _group(runs: pd.DataFrame) -> list[Variant]:
    choice = ["method", "budget", "variant"]
    runs = runs.assign(variant=runs.overrides.map(as_key))
    repeats = runs.groupby(["benchmark", *choice]).cell.rank(method="dense").astype(int)
    settings = [own | {REPEAT: repeat} for own, repeat in zip(runs.settings, repeats, strict=True)]
    groups = runs.assign(repeat=repeats, settings=settings).groupby([*choice, REPEAT], sort=False)
    return [Variant(method, own, list(own.overrides.iloc[0])) for (method, *_), own in groups]


def _take_run_names(variants: Sequence[Variant]) -> None:
    """A variant takes the `name` of its runs, if they all have it and no other variant's run does."""
    names = [{record.identity.overrides.get("name") for record in variant.runs.record} for variant in variants]
    uses = Counter(name for own in names for name in own)
    for variant, (name, *others) in zip(variants, names, strict=True):
        if not others and uses[name] == 1:
            variant.name = name


def _fits(variant: Variant, word: str) -> bool:
    name, equals, text = word.partition("=")
    if not equals:
        return word == variant.method
    keys = [key for key in variant.runs.settings.iloc[0] if name in (key, short_key(key))]
    return any(variant.value(key) in (text, _parse(text)) for key in keys)


def _parse(text: str) -> Any:
    with suppress(ValueError):
        return float(text)  # YAML reads 1e-3 as text.
    with suppress(yaml.YAMLError):
        return yaml.safe_load(text)
    return text


def _commonest(values: Iterable[Any]) -> Any:
    keyed = [(as_key(value), value) for value in values]
    by_key: Mapping[str, Any] = dict(keyed)
    return by_key[Counter(key for key, _ in keyed).most_common(1)[0][0]]


def _sort_key(value: Any) -> tuple[int, Any]:
    """Numbers, and lists of them, sort by value."""
    if isinstance(value, list):
        return 1, list(map(_sort_key, value))
    return (0, value) if isinstance(value, int | float) else (2, as_text(value))
