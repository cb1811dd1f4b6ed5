"""The rows of a comparison: any runs, grouped by the settings that vary between them."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from statistics import mean
from typing import Any, NamedTuple, TypeVar

import yaml

from mvp_lightning import configs
from mvp_lightning.config.comparing import result_settings
from mvp_lightning.config.options import AUTO, DataOptions
from mvp_lightning.config.released import AS_RELEASED
from mvp_lightning.config.stacking import Stack
from mvp_lightning.errors import MVPError
from mvp_lightning.reports.cells import Cell, Cells
from mvp_lightning.sweeps.tuning import TUNED

REPEAT = "repeat"
"""Stands as a setting, to number runs that have the same settings and other data."""
_CLASS, _RATE = "model.method.name", "model.lr"
_OF_BENCHMARK = [
    f"data.{key}"
    for key in (
        *("name", *DataOptions.sources, "dialect_columns", "splits", "task", "metrics"),
        *("train", "validation", "sheet", "validation_sheet", "header", "encoding"),
        *("text", "text_pair", "label", "labels", "auto_template", "auto_decoder_template", "auto_label_words"),
    )
]
_CONDITIONS = ("protocol", "model.backbone", "data.", "trainer.max_", REPEAT)
"""A fair comparison holds these equal, so a difference in them is shown even between two methods."""
_Item = TypeVar("_Item")


class Entry(NamedTuple):
    """What a variant gave on one benchmark."""

    cell: Cell
    rates_tried: list[float]
    """Those that its rate was chosen from, if it is one of a search."""


@dataclass
class Variant:
    """A method with one choice of settings, on any number of benchmarks and seeds."""

    method: str
    settings: dict[str, Any]
    entries: dict[str, Entry]
    """By benchmark."""
    shown: list[str] = field(default_factory=list)
    """The keys that tell it from the others."""

    @property
    def differences(self) -> str:
        return spelt({key: self.settings.get(key) for key in self.shown})

    @property
    def label(self) -> str:
        return f"{self.method} {self.differences}".strip()


def variants_of(cells: Cells) -> list[Variant]:
    """Of the runs that scored a reported split."""
    entries = _at_best_rates(cell for cell in cells.everything if cell.is_scored)
    settings = [_settings(entry, cells) for entry in entries]
    _drop_the_benchmarks_own(entries, settings)
    _reopen_auto(entries, settings)
    found: dict[str, Variant] = {}
    repeats: Counter[str] = Counter()
    for entry, own in zip(entries, settings, strict=True):
        repeats[place := _key([entry.cell.benchmark, own])] += 1
        own |= {REPEAT: repeats[place]}
        found.setdefault(_key(own), Variant(_method(own), own, {})).entries[entry.cell.benchmark] = entry
    variants = list(found.values())
    usual = usual_conditions(variants)
    for peers in _grouped(variants, lambda variant: variant.method):
        options = [key for key in varied(peers) if key not in usual]
        for variant in peers:
            unusual = [key for key, value in usual.items() if variant.settings.get(key) != value]
            variant.shown = list(dict.fromkeys([*options, *_departures(variant), *unusual]))
    return sorted(variants, key=lambda one: (one.method, [_rank(one.settings.get(key)) for key in one.shown]))


def varied(variants: Sequence[Variant]) -> list[str]:
    return [key for key in _differing([variant.settings for variant in variants]) if key != _CLASS]


def usual_conditions(variants: Sequence[Variant]) -> dict[str, Any]:
    """The commonest value of each condition that varies."""
    keys = [key for key in varied(variants) if key.startswith(_CONDITIONS)]
    return {key: _commonest(one.settings.get(key) for one in variants for _ in one.entries) for key in keys}


def spelt(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{_short(key)}={_text(value)}" for key, value in settings.items())


def find(variants: Sequence[Variant], baseline: str) -> Variant:
    """By its label, or by any words that fit it alone: its method, and `KEY=VALUE`."""
    found = [variant for variant in variants if variant.label == baseline]
    saved = (configs.flatten(entry.cell.settings) for variant in variants for entry in variant.entries.values())
    keys = {REPEAT}.union(*saved)
    found = found or [variant for variant in variants if all(_fits(variant, word, keys) for word in baseline.split())]
    if len(found) != 1:
        labels = [repr(variant.label) for variant in found or variants]
        raise MVPError(
            f"--baseline {baseline!r} fits {len(found) or 'no'} rows. Name one by its method and settings: "
            f"{', '.join(labels[:8]) or 'no run scored a reported split'}{', ...' * (len(labels) > 8)}."
        )
    return found[0]


def _at_best_rates(cells: Iterable[Cell]) -> list[Entry]:
    """The runs of a search count once, at the rate that did best on the selection rows."""

    def search(cell: Cell) -> Any:
        return cell.identity | {_RATE: None} if _is_searched(cell) else id(cell)

    entries = []
    for rivals in _grouped(cells, search):
        rivals.sort(key=lambda cell: cell.rate)
        seeds = set.intersection(*({run.seed for run in cell.runs} for cell in rivals))
        ranks = [[run.selection_rank for run in cell.runs if run.seed in seeds or not seeds] for cell in rivals]
        means = [tuple(map(mean, zip(*own, strict=True))) for own in ranks]
        best = rivals[means.index(max(means))]
        entries.append(Entry(best, [cell.rate for cell in rivals] * _is_searched(best)))
    return entries


def _is_searched(cell: Cell) -> bool:
    return bool(cell.settings["tuning"] and cell.runs[0].results["selection"])


def _settings(entry: Entry, cells: Cells) -> dict[str, Any]:
    """A tuned setting has a value for each benchmark, and is still one choice."""
    settings = AS_RELEASED | result_settings(entry.cell.settings)
    settings["model.fit_head"] = bool(settings.get("model.fit_head"))
    if settings.pop("model.start_from_head"):
        settings["model.backbone"] = "fine-tuned"
    if entry.rates_tried:
        settings[_RATE] = "best"
    elif cells.winners.used_by(entry.cell.settings):
        settings |= dict.fromkeys(TUNED, "tuned")
    return {key: value for key, value in settings.items() if key not in ("seed_everything", "name", "tuning")}


def _drop_the_benchmarks_own(entries: Sequence[Entry], settings: Sequence[dict[str, Any]]) -> None:
    """What describes a benchmark stays only in the runs that depart from the others on it."""
    for group in _grouped(zip(entries, settings, strict=True), lambda pair: pair[0].cell.benchmark):
        for key in {key for _, own in group for key in own if ".".join(key.split(".")[:2]) in _OF_BENCHMARK}:
            usual = _commonest(own.get(key) for _, own in group)
            for _, own in group:
                if own.get(key) == usual:
                    own.pop(key, None)


def _reopen_auto(entries: Sequence[Entry], settings: Sequence[dict[str, Any]]) -> None:
    """An `auto` that became another value on each benchmark is still one choice."""

    def as_given(pair: tuple[Entry, dict[str, Any]]) -> dict[str, Any]:
        notes = pair[0].cell.settings.get(AUTO, {})
        return {key: value for key, value in pair[1].items() if key not in notes or notes[key] != value}

    for group in _grouped(zip(entries, settings, strict=True), as_given):
        if len({entry.cell.benchmark for entry, _ in group}) == len(group):
            reopened = dict.fromkeys(_differing([own for _, own in group]), AUTO)
            for _, own in group:
                own |= reopened


def _method(settings: Mapping[str, Any]) -> str:
    """The shipped config that agrees with it best, or the name of a user's class."""
    name = settings[_CLASS]

    def agreement(config: str) -> tuple[int, bool]:
        return sum(1 if settings.get(key) == value else -1 for key, value in _shipped()[config].items()), config == name

    return max((config for config in _shipped() if _shipped()[config][_CLASS] == name), key=agreement, default=name)


def _departures(variant: Variant) -> list[str]:
    """From the config that it is named after."""
    return [key for key, value in _shipped().get(variant.method, {}).items() if variant.settings.get(key) != value]


@cache
def _shipped() -> dict[str, dict[str, Any]]:
    """What each method's config fixes about the model, apart from its rate."""
    stacks = {path.stem: Stack(path) for path in sorted((configs.shipped("configs") / "method").glob("*.yaml"))}
    return {
        name: {
            key: value
            for key, value in (stack.merged() | stack.method()).items()
            if key.startswith("model.") and not key.startswith((_RATE, "model.auto_")) and value != AUTO
        }
        for name, stack in stacks.items()
    }


def _fits(variant: Variant, word: str, keys: Iterable[str]) -> bool:
    name, equals, text = word.partition("=")
    if not equals:
        return word == variant.method
    return any(variant.settings.get(key) in (text, _value(text)) for key in keys if name in (key, _short(key)))


def _value(text: str) -> Any:
    with suppress(ValueError):
        return float(text)  # YAML reads 1e-3 as text.
    with suppress(yaml.YAMLError):
        return yaml.safe_load(text)
    return text


def _differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for own in settings for key in own)
    return [key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)]


def _grouped(items: Iterable[_Item], by: Callable[[_Item], Any]) -> list[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[_key(by(item))].append(item)
    return list(groups.values())


def _commonest(values: Iterable[Any]) -> Any:
    return max(_grouped(values, lambda value: value), key=len)[0]


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _short(key: str) -> str:
    return key.removeprefix("model.method.") if key.startswith("model.method.") else key.split(".", 1)[-1]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _rank(value: Any) -> tuple[int, Any]:
    """Numbers, and lists of them, sort by value."""
    if isinstance(value, list):
        return 1, list(map(_rank, value))
    return (0, value) if isinstance(value, int | float) else (2, _text(value))
