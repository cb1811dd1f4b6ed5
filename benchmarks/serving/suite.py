"""Makes the packs, takes the measurements, and words them."""

import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import torch
from transformers.utils import logging

from benchmarks.serving import offline, online
from benchmarks.turns import ratio, table
from benchmarks.workload import BATCH, Setup
from mvp_lightning import Predictor, from_config

PACKS = 20


def measure(setup: Setup) -> dict[str, Any]:
    logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch:
        packs, texts = _untrained_packs(setup.backbone, Path(scratch), setup.batches * BATCH)
        predictor = Predictor.load(*packs)
        predictor.predict(texts[:8])
        return {
            "shared": offline.shared_text(predictor, texts, setup.turns),
            "mixed": offline.mixed_batch(predictor, texts, setup.turns),
            "lora": offline.mixed_lora(setup.backbone, texts, setup.turns),
            "server": online.under_load(predictor, packs, texts, setup.turns),
        }


def _untrained_packs(backbone: str, folder: Path, rows: int) -> tuple[list[Path], list[str]]:
    """Of the fast recipe, each with random offsets of its own, and AG News texts."""
    model, data, _ = from_config("ag_news", "method/fast", {"model.backbone": backbone, "data.train_rows": 8})
    model.prepare(data)
    packs = [folder / f"task{at}" for at in range(PACKS)]
    for pack in packs:
        torch.nn.init.normal_(model.method.get_parameter("bank.offsets"), std=0.05)
        model.save_pack(pack, pack.name)
    split = data.splits.reported["test"].sample(rows, 0)
    return packs, [split.read(row)[0][0] for row in split.table]


def report(results: dict[str, Any], out: Path) -> str:
    shared, server, mixed = results["shared"], results["server"], offline.MIXED_PACKS

    def rates(found: dict[str, list[float]], ours: str, base: str) -> str:
        return f"{ratio(found[ours], found[base])}, at {median(found[ours]):.1f} rows a second"

    rows = [
        (f"{PACKS} packs on the same texts, against {PACKS} passes", rates(shared, "together", "apart")),
        ("Largest difference from a pack's score alone", f"{shared['gap']:.0e}"),
        (f"Rows for {mixed} packs in a batch, against one pack", rates(results["mixed"], "mixed", "one")),
        (f"peft: rows for {mixed} LoRAs in a batch, against one LoRA", rates(results["lora"], "mixed", "one")),
        (f"{online.CLIENTS} clients on loopback, against offline", rates(server, "online", "offline")),
        ("Their wait, p50 and p99", f"{server['p50']:.2f} s and {server['p99']:.2f} s"),
        (f"Largest difference from offline, in {server['requests']} answers", f"{server['gap']:.0e}"),
    ]
    return table(["At the default precision", "Measured"], rows)
