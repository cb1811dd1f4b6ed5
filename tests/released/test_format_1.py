"""What release 0.1 wrote. Never write these files again: a change of format needs a migration, and a new folder."""

import json
import shutil
from pathlib import Path

import pytest

from mvp_lightning import Predictor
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
    assert mvp("report", FILES / "finished", "--out", tmp_path).startswith(f"{len(EXPECTED['predictions'])} runs")
