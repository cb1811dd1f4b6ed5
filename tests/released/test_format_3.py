"""Format 3, at commit f3a6aff. Never write these files again. The backbone and the rows are format 1's."""

import json
import shutil
from pathlib import Path

import lightning as L
import pytest

from mvp_lightning import MVPModule, Predictor, from_config
from tests.tiny import largest_gap

FILES, OLDEST = Path(__file__).parent / "format_3", Path(__file__).parent / "format_1"
EXPECTED = json.loads((FILES / "predictions.json").read_text())
MOVED = {"model.backbone": str(OLDEST / "backbone"), "data.folder": str(OLDEST / "data")}
FLAGS = [f"--{key}={value}" for key, value in MOVED.items()]
CHECKPOINT = "checkpoints/last.ckpt"


def gap(run, name="mvp"):
    found = Predictor.load(run, backbone=OLDEST / "backbone").predict(EXPECTED["texts"])
    return largest_gap(found, EXPECTED["predictions"][name])


@pytest.mark.parametrize("name", EXPECTED["predictions"])
def test_a_pack_predicts_as_it_did(name):
    assert gap(FILES / "finished" / name, name) < 1e-4


@pytest.mark.parametrize("name", ["mvp", "steered"])
def test_a_config_repeats_its_run(name, mvp, tmp_path):
    mvp("fit", "--config", FILES / "finished" / name / "config.yaml", *FLAGS, "--run_dir", tmp_path)
    assert gap(tmp_path, name) < 1e-3


@pytest.mark.parametrize("by", ["checkpoint", "the same command"])
def test_a_run_resumes(by, mvp, tmp_path):
    run = shutil.copytree(FILES / "interrupted", tmp_path / "run")
    flags = (
        ["--ckpt_path", run / CHECKPOINT]
        if by == "checkpoint"
        else [*EXPECTED["flags"], "--run_dir", run, "--ckpt_path=last"]
    )
    mvp("fit", *flags, *FLAGS)
    assert json.loads((run / "metrics.json").read_text())["train"]["resumed_from_step"] == 2
    assert gap(run) < 1e-3


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_stock_trainer_resumes_it_with_the_prompts_at_their_old_rate(is_loaded):
    path = FILES / "interrupted" / CHECKPOINT
    module, data, _ = from_config("sst2", MOVED | {"data.train_rows": 24, "data.batch_size": 8})
    module = MVPModule.load_from_checkpoint(path, backbone=MOVED["model.backbone"]) if is_loaded else module
    trainer = L.Trainer(accelerator="cpu", max_epochs=2, logger=False, enable_checkpointing=False)
    trainer.fit(module, data, ckpt_path=path)
    assert (trainer.global_step, module.options.prompt_scale) == (6, 1)


def test_a_stock_trainers_checkpoint_is_scored(mvp):
    assert "validation" in mvp("test", "--ckpt_path", FILES / "stock.ckpt", *FLAGS)
