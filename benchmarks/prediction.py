"""Prediction on AG News, beside the engines that a user who cares for speed would choose."""

import json
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from transformers.utils import logging

from benchmarks.own_files import sets
from benchmarks.stock import Peers, Predict
from benchmarks.turns import in_turns, ratio, summary, table
from benchmarks.workload import BATCH, DEVICE, Setup, best_seconds, clock, trained
from mvp_lightning import Predictor
from mvp_lightning.backbone import kernels
from mvp_lightning.backbone.products import has_onednn

TRAIN_ROWS, SELECTION_ROWS, SCORED_ROWS = 4000, 2000, 2000
TRANSFORMERS, OPENVINO, OPENVINO_INT8 = "transformers", "OpenVINO", "OpenVINO, int8"
RECIPES = {"staged": {}, "depths": {"model.method.max_disagreement": 0.01}}
"""Both can stop early. At full depth, a staged pack is one of the fast recipe."""
PACKS: dict[str, tuple[str, dict[str, Any]]] = {
    "`fast`": ("staged", {"max_disagreement": 0}),
    "`fast`, int8": ("staged", {"max_disagreement": 0, "int8": True}),
    "`staged`": ("staged", {}),
    "`staged`, int8": ("staged", {"int8": True}),
    "`depths`": ("depths", {"max_disagreement": 0}),
    "`depths`, stopping early, int8": ("depths", {"int8": True}),
}
"""Each contender's recipe, and the arguments of `Predictor.load`."""
ONE_ROW_AT_A_TIME = (TRANSFORMERS, OPENVINO, "`fast`", "`depths`")


def peers(setup: Setup) -> dict[str, Predict]:
    train = sets.rows_of("ag_news", "train")[:TRAIN_ROWS]
    made = Peers(setup.backbone, list(train.text), list(train.label), setup.out / "peers")
    found = {TRANSFORMERS: made.transformers()}
    if DEVICE.type == "cpu":
        found[OPENVINO] = made.openvino()
    if _has_int8(setup):
        found |= {OPENVINO_INT8: made.openvino(int8=True), "ONNX Runtime, int8": made.onnx_runtime_int8()}
    return found


def packs(setup: Setup) -> dict[str, Predictor]:
    rows = {"data.train_rows": TRAIN_ROWS, "data.selection_rows": SELECTION_ROWS, "data.splits": []}
    for name, settings in RECIPES.items():
        trained(setup.out / name, "ag_news", f"method/{name}", {"model.backbone": setup.backbone} | rows | settings)
    return {
        name: Predictor.load(setup.out / recipe, **options)
        for name, (recipe, options) in PACKS.items()
        if _has_int8(setup) or "int8" not in options
    }


def _has_int8(setup: Setup) -> bool:
    return has_onednn(DEVICE) and "int8" not in setup.skip


def _labels(predictor: Predictor, texts: Sequence[str]) -> list[str]:
    return [row["label"] for row in predictor.predict(texts)]


def measure(setup: Setup) -> dict[str, Any]:
    """The packs and the peers' models are made once, and kept in `setup.out`."""
    logging.set_verbosity_error()
    ours, theirs, test = packs(setup), peers(setup), sets.rows_of("ag_news", "test")[:SCORED_ROWS]
    texts, labels = list(test.text), list(test.label)
    scores = {name: {"accuracy": mean(map(str.__eq__, predict(texts), labels))} for name, predict in theirs.items()}
    scores |= {name: predictor.evaluate(texts, labels) for name, predictor in ours.items()}
    predicts = theirs | {name: partial(_labels, predictor) for name, predictor in ours.items()}
    timed, single = (
        texts[: setup.batches * BATCH],
        {name: predicts[name] for name in ONE_ROW_AT_A_TIME if name in predicts},
    )
    return {
        "has_kernels": kernels.are_loaded(),
        "scores": scores,
        "batches": _rates(predicts, [timed], setup.turns),
        "single": _rates(single, [[text] for text in timed[: len(timed) // 8]], 3 * setup.turns),
        "first_answer": [_seconds_to_first_answer(setup.out / "depths", texts) for _ in range(setup.turns)],
    }


def _rates(predicts: dict[str, Predict], calls: list[list[str]], turns: int) -> dict[str, list[float]]:
    """Rows a second, with tokenising. A first turn is not counted, since each engine compiles for new shapes."""

    def rate(predict: Predict) -> float:
        return sum(map(len, calls)) / best_seconds(lambda: list(map(predict, calls)), 1)

    rates = in_turns({name: partial(rate, predict) for name, predict in predicts.items()}, turns + 1)
    return {name: own[1:] for name, own in rates.items()}


def _seconds_to_first_answer(run_dir: Path, texts: list[str]) -> float:
    (file := run_dir.with_name("texts.jsonl")).write_text("\n".join(json.dumps({"text": text}) for text in texts))
    command = [sys.executable, "-u", "-m", "mvp_lightning", "predict", f"--pack={run_dir}", f"--input={file}"]
    start = clock()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        json.loads(process.stdout.readline())
        seconds = clock() - start
        process.kill()
    return seconds


def report(results: dict[str, Any], out: Path) -> str:
    tables = []
    for title, part in {"In batches": "batches", "One row at a time": "single"}.items():
        rates, rows = results[part], []
        rivals = [peer for peer in (OPENVINO, OPENVINO_INT8) if peer in rates] or [TRANSFORMERS]
        for name, own in rates.items():
            scores, leads = results["scores"][name], [ratio(own, rates[peer]) for peer in rivals]
            layers = f"{scores['layers']:.1f}" if "layers" in scores else "All"
            rows.append([name, summary(own), *leads, layers, f"{100 * scores['accuracy']:.1f}"])
        against = [f"Against {peer}" for peer in rivals]
        tables.append(table([title, "Rows a second", *against, "Mean layers", "Accuracy"], rows))
    notes = [
        f"`mvp predict` gives its first answer after {summary(results['first_answer'], unit=' s')}.",
        f"The CPU kernels were {'' if results['has_kernels'] else 'not '}in use.",
    ]
    return "\n\n".join([*tables, " ".join(notes)])
