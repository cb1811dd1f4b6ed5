"""Prediction against stock transformers. Where a row stops depends on what was learnt, so staged packs are trained."""

import tempfile
from collections.abc import Iterator
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

from transformers.utils import logging

from benchmarks import stock
from benchmarks.own_files import sets
from benchmarks.turns import in_turns, ratio, summary, table
from benchmarks.workload import BATCH, DEVICE, Setup, best_seconds, trained
from mvp_lightning import Predictor, from_config
from mvp_lightning.backbone import onednn
from mvp_lightning.backbone.products import has_onednn
from mvp_lightning.runs.records import data_options

BENCHMARKS = {"ag_news": (4000, 1), "sst2": (8000, 3)}
"""With their training rows, and how many samples of those. SST-2 has few rows to score, so one pack says little."""
SCORED_ROWS = 2000
STOCK, FULL_DEPTH, STAGED, INT8 = "Stock transformers", "Fast recipe", "Staged recipe", "Staged recipe, int8"
BOLDER, CONTROL = "Staged recipe, at 0.02", "Transformers with oneDNN"
UNTRAINED = {"Steered recipe": "steered", "The paper's recipe": "mvp"}


class Case(NamedTuple):
    name: str
    run_dir: Path
    texts: list[str]
    labels: list[str]
    benchmark: str | None


def trained_cases(setup: Setup) -> Iterator[Case]:
    for name, (rows, samples) in BENCHMARKS.items():
        settings = {"model.backbone": setup.backbone, "data.train_rows": rows, "data.splits": []}
        split = sets.rows_of(name, data_options(name).splits[0])[:SCORED_ROWS]
        for seed in range(samples):
            own, sample = f"{name}_{seed}" if seed else name, {"data.selection_rows": 2000, "data.sample_seed": seed}
            run_dir = trained(setup.out / "packs" / own, name, "method/staged", settings | sample)
            yield Case(own, run_dir, list(split.text), list(split.label), None if seed else name)
    for name in sets.NAMES:
        if not ((folder := setup.out / "own_files" / name) / "test.csv").is_file():
            sets.write_set(name, folder)
        files = {"data.train": str(folder / "2000.csv"), "data.validation": str(folder / "dev.csv")}
        columns = {"data.text": "text", "data.label": "label"}
        run_dir = trained(setup.out / "packs" / f"custom_{name}", "custom", "method/staged", files | columns)
        yield Case(f"`custom`: {name}", run_dir, *sets.read(folder / "test.csv"), None)


def packs_of(case: Case, setup: Setup) -> dict[str, Predictor]:
    """At full depth, a staged pack is its recipe without stages."""
    packs = {FULL_DEPTH: Predictor.load(case.run_dir, max_disagreement=0), STAGED: Predictor.load(case.run_dir)}
    packs[BOLDER] = Predictor.load(case.run_dir, max_disagreement=0.02)
    if has_onednn(DEVICE) and "int8" not in setup.skip:
        packs[INT8] = Predictor.load(case.run_dir, int8=True)
    return packs


def scores(case: Case, packs: dict[str, Predictor]) -> dict[str, dict[str, float]]:
    found = {name: predictor.predict(case.texts) for name, predictor in packs.items()}
    deepest = [row["label"] for row in found[FULL_DEPTH]]

    def agreement(rows: list[Any], labels: list[str]) -> float:
        return 100 * mean(row["label"] == label for row, label in zip(rows, labels, strict=True))

    return {
        name: {"accuracy": agreement(rows, case.labels), "differ": 100 - agreement(rows, deepest)}
        | {"layers": mean(row["layers"] for row in rows), "rows": len(rows)}
        for name, rows in found.items()
    }


def measure(setup: Setup) -> dict[str, Any]:
    logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch:
        return {"cases": {case.name: _race(case, setup, Path(scratch)) for case in trained_cases(setup)}}


def _race(case: Case, setup: Setup, scratch: Path) -> dict[str, Any]:
    packs, texts = packs_of(case, setup), case.texts[: setup.batches * BATCH]
    backbone = packs[STAGED].pack().manifest.backbone.name
    contenders: dict[str, Any] = {STOCK: stock.in_transformers(backbone)}
    if onednn.is_faster(DEVICE):
        contenders[CONTROL] = stock.in_transformers(backbone, with_onednn=True)
    if case.benchmark and DEVICE.type == "cpu":
        contenders["ONNX Runtime"] = stock.in_onnx_runtime(backbone, scratch / "stock.onnx")
    contenders |= {name: predictor.predict for name, predictor in packs.items() if case.benchmark or name != FULL_DEPTH}
    for name, method in UNTRAINED.items() if case.benchmark else ():
        if method in setup.skip:
            continue
        settings = {"model.backbone": backbone, "data.train_rows": 8}
        module, data, _ = from_config(case.name, f"method/{method}", settings)
        module.prepare(data)
        module.save_pack(folder := scratch / case.name / method)
        contenders[name] = Predictor.load(folder).predict
    for predict in contenders.values():
        predict(texts[:BATCH])
    timers = {name: partial(best_seconds, partial(predict, texts), 1) for name, predict in contenders.items()}
    return {"rows": len(texts), "seconds": in_turns(timers, setup.turns), "scores": scores(case, packs)}


def report(results: dict[str, Any], out: Path) -> str:
    tables, cases = [], results["cases"]
    peers = [peer for peer in (STOCK, CONTROL) if all(peer in case["seconds"] for case in cases.values())]
    for name, case in cases.items():
        seconds, rows = case["seconds"], []
        for contender in seconds | case["scores"]:
            own, score = seconds.get(contender), case["scores"].get(contender)
            speed = summary(case["rows"] / each for each in own) if own else ""
            leads = [ratio(seconds[peer], own) if own else "" for peer in peers]
            scored = [f"{score[key]:.1f}" if score else "" for key in ("layers", "differ", "accuracy")]
            rows.append([contender, speed, *leads, *scored])
        against = [f"Against: {peer}" for peer in peers]
        header = [name, "Rows a second", *against, "Mean layers", "Answers that differ, %", "Accuracy"]
        tables.append(table(header, rows))
    own_files = [case["seconds"] for name, case in cases.items() if name.startswith("`custom`")]
    means = [
        [peer, f"{mean(median(map(truediv, seconds[peer], seconds[STAGED])) for seconds in own_files):.2f}x"]
        for peer in peers
    ]
    return "\n\n".join([*tables, table(["Staged on `custom`, against", "Mean speed-up"], means)])
