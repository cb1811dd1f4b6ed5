"""What release 0.1 wrote. Never write these files again: a change of format needs a migration, and a new folder."""

import json
import shutil
from pathlib import Path

import pytest

from mvp_lightning import Predictor
from tests.reports.reading import rows
from tests.tiny import largest_gap

FILES = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FILES / "predictions.json").read_text())


def gap(pack, method):
    predictions = Predictor.load(pack, backbone=FILES / "backbone").predict(EXPECTED["texts"])
    return largest_gap(predictions, EXPECTED["predictions"][method])


@pytest.mark.parametrize("method", EXPECTED["predictions"])
def test_a_pack_predicts_as_it_did(method):
    assert gap(FILES / "finished" / method / "pack", method) < 1e-4


def test_a_checkpoint_resumes(mvp, tmp_path):
    run = shutil.copytree(FILES / "interrupted", tmp_path / "run")
    moved = ["--model.backbone", FILES / "backbone", "--data.folder", FILES / "data"]
    mvp("fit", "--ckpt_path", run / "checkpoints/last.ckpt", *moved)
    assert json.loads((run / "metrics.json").read_text())["train"]["resumed_from_step"] == 1
    assert gap(run, "fast") < 1e-3


def test_run_directories_are_reported(mvp, tmp_path):
    mvp("report", FILES / "finished", "--out", tmp_path)
    assert {row["Method"]: (row["Accuracy"], row["Selection"]) for row in rows(tmp_path / "runs.csv")} == {
        **dict.fromkeys(["adapter", "classifier", "mvp", "prefix", "prompt"], ("75.0", "50.0")),
        **dict.fromkeys(["bitfit", "full", "fast"], ("25.0", "50.0")),
        "lora": ("12.5", "0.0"),
    }
    assert {row["row"]: float(row["accuracy"]) for row in rows(tmp_path / "table3.csv") if row["accuracy"]} == {
        **dict.fromkeys(["Classifier only", "Adapter, small", "Prefix", "MVP"], 75),
        **dict.fromkeys(["Full fine-tuning", "MVP, fast recipe"], 25),
        "LoRA": 12.5,
    }
