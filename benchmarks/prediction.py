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
FULL_DEPTH = "A pack at full depth"
PACKS: dict[str, dict[str, Any]] = {
    f"{FULL_DEPTH}, fp32": {"max_disagreement": 0, "fp32": True},
    FULL_DEPTH: {"max_disagreement": 0},
    f"{FULL_DEPTH}, int8": {"max_disagreement": 0, "int8": True},
    "A pack that stops early": {},
    "A pack that stops early, int8": {"int8": True},
}
"""The arguments of `Predictor.load`. They are all one staged pack, which at full depth is the fast recipe."""


def contenders(setup: Setup) -> tuple[Path, dict[str, Predict]]:
    """Returns the pack's run too. It and the peers' models are made once, and kept."""
    rows = {"data.train_rows": TRAIN_ROWS, "data.selection_rows": SELECTION_ROWS, "data.splits": []}
    run_dir = trained(setup.out / "pack", "ag_news", "method/staged", {"model.backbone": setup.backbone} | rows)
    train = sets.rows_of("ag_news", "train")[:TRAIN_ROWS]
    peers = Peers(setup.backbone, list(train.text), list(train.label), setup.out / "peers")
    found, has_int8 = {TRANSFORMERS: peers.transformers()}, has_onednn(DEVICE) and "int8" not in setup.skip
    if DEVICE.type == "cpu":
        found[OPENVINO] = peers.openvino()
    if has_int8:
        found |= {OPENVINO_INT8: peers.openvino(int8=True), "ONNX Runtime, int8": peers.onnx_runtime_int8()}
    for name, options in PACKS.items():
        if has_int8 or "int8" not in options:
            found[name] = partial(_labels, Predictor.load(run_dir, **options))
    return run_dir, found


def _labels(predictor: Predictor, texts: Sequence[str]) -> list[str]:
    return [row["label"] for row in predictor.predict(texts)]


def measure(setup: Setup) -> dict[str, Any]:
    logging.set_verbosity_error()
    (run_dir, predicts), test = contenders(setup), sets.rows_of("ag_news", "test")[:SCORED_ROWS]
    texts, labels = list(test.text), list(test.label)
    accuracy = {name: 100 * mean(map(str.__eq__, predict(texts), labels)) for name, predict in predicts.items()}
    timed = texts[: setup.batches * BATCH]
    single = {name: predicts[name] for name in (TRANSFORMERS, OPENVINO, FULL_DEPTH) if name in predicts}
    return {
        "has_kernels": bool(kernels.LIBRARY),
        "accuracy": accuracy,
        "layers": Predictor.load(run_dir).evaluate(texts, labels)["layers"],
        "batches": _rates(predicts, [timed], setup.turns),
        "single": _rates(single, [[text] for text in timed[: len(timed) // 4]], setup.turns),
        "first_answer": [_seconds_to_first_answer(run_dir, texts) for _ in range(setup.turns)],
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
        rates = results[part]
        peers = [peer for peer in (OPENVINO, OPENVINO_INT8) if peer in rates] or [TRANSFORMERS]
        rows = [
            [name, summary(own), *(ratio(own, rates[peer]) for peer in peers), f"{results['accuracy'][name]:.1f}"]
            for name, own in rates.items()
        ]
        tables.append(table([title, "Rows a second", *(f"Against {peer}" for peer in peers), "Accuracy"], rows))
    notes = [
        f"A row that may stop early takes {results['layers']:.1f} layers on average.",
        f"`mvp predict` gives its first answer after {summary(results['first_answer'], unit=' s')}.",
        f"The CPU kernels were {'' if results['has_kernels'] else 'not '}in use.",
    ]
    return "\n\n".join([*tables, " ".join(notes)])
