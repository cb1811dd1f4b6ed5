"""Format 2: task kinds, and runs on a user's file. Never write these files again. The backbone is format 1's."""

import json
import shutil
from pathlib import Path

import pytest

from mvp_lightning import Predictor
from tests.reports.reading import rows
from tests.tiny import largest_gap

FILES, BACKBONE = Path(__file__).parent / "format_2", Path(__file__).parent / "format_1/backbone"
EXPECTED = json.loads((FILES / "predictions.json").read_text())


def gap(run, name, gained=()):
    """A run that is finished by this release has gained keys."""
    found = Predictor.load(run, backbone=BACKBONE).predict(EXPECTED[name]["rows"])
    return largest_gap(
        [{key: row[key] for key in row if key not in gained} for row in found], EXPECTED[name]["predictions"]
    )


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pack_predicts_as_it_did(name):
    assert gap(FILES / "finished" / name, name) < 1e-4


def test_a_checkpoint_resumes(mvp, tmp_path):
    run = shutil.copytree(FILES / "interrupted", tmp_path / "run")
    moved = ["--model.backbone", BACKBONE, "--data.train", FILES / "reviews.csv"]
    mvp("fit", "--ckpt_path", run / "checkpoints/last.ckpt", *moved)
    assert json.loads((run / "metrics.json").read_text())["train"]["resumed_from_step"] == 1
    assert gap(run, "custom", ["unfamiliar"]) < 1e-3


def test_run_directories_are_reported(mvp, tmp_path):
    mvp("report", FILES / "finished", "--out", tmp_path)
    runs = [row for row in rows(tmp_path / "runs.csv") if row["Split"] == "validation"]
    assert {row["Benchmark"]: (row["Accuracy"], row["Other metrics"]) for row in runs} == {
        "codah": ("0.0", ""),
        "go_emotions": ("", "f1_micro 65.6, f1_macro 7.0"),
        "reviews/mood": ("66.7", "f1_macro 66.7"),
        "squad": ("", "f1 61.2, exact_match 45.0"),
        "stsb": ("", "pearson -31.5, spearman -25.9"),
        "wnut_17": ("", "f1 52.4"),
    }


def test_a_run_that_had_saved_nothing_starts_again_in_its_directory(mvp, tmp_path):
    shutil.copy(FILES / "interrupted/config.yaml", tmp_path)
    moved = ["--model.backbone", BACKBONE, "--data.train", FILES / "reviews.csv"]
    mvp("fit", "--config", tmp_path / "config.yaml", *moved, "--trainer.callbacks=null", "--run_dir", tmp_path)
    assert gap(tmp_path, "custom", ["unfamiliar"]) < 1e-3
