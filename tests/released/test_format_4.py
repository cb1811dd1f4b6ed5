"""Format 4, at commit 9c7cb9c. Never write these files again. Its backbone has four layers, and so three exits."""

import json
import shutil
from pathlib import Path

import pytest

from mvp_lightning import MVPModule, Predictor
from tests.tiny import largest_gap, results

FILES = Path(__file__).parent / "format_4"
BACKBONE, CHECKPOINT = FILES / "backbone", "checkpoints/last.ckpt"
EXPECTED = json.loads((FILES / "predictions.json").read_text())
MOVED = [f"--model.backbone={BACKBONE}", f"--data.train={FILES / 'reviews.csv'}"]


def predicted(run, **options):
    return Predictor.load(run, backbone=BACKBONE, **options).predict(EXPECTED["texts"])


@pytest.mark.parametrize("name", EXPECTED["predictions"])
def test_a_pack_predicts_as_it_did(name):
    assert largest_gap(predicted(FILES / "finished" / name), EXPECTED["predictions"][name]) < 1e-4


def test_a_config_repeats_its_run(mvp, tmp_path):
    mvp("fit", "--config", FILES / "finished/depths/config.yaml", *MOVED, "--run_dir", tmp_path)
    assert largest_gap(predicted(tmp_path), EXPECTED["predictions"]["depths"]) < 1e-3


def test_a_checkpoint_keeps_its_exits(mvp, tmp_path):
    run = FILES / "finished/staged"
    assert json.loads(mvp("test", "--ckpt_path", run / CHECKPOINT, *MOVED))["validation"] == pytest.approx(
        results(run)["metrics"]["validation"]
    )
    MVPModule.load_from_checkpoint(run / CHECKPOINT, backbone=str(BACKBONE)).save_pack(tmp_path / "pack")
    assert {row["layers"] for row in predicted(tmp_path / "pack", max_disagreement=1)} == {1}


def test_a_staged_run_resumes(mvp, tmp_path):
    run = shutil.copytree(FILES / "interrupted", tmp_path / "run")
    mvp("fit", "--ckpt_path", run / CHECKPOINT, *MOVED)
    assert results(run)["train"]["resumed_from_step"] == 7
    deepest = (predicted(own, max_disagreement=0) for own in (run, FILES / "finished/staged"))
    assert largest_gap(*deepest) < 1e-3
