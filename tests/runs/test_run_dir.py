"""A run writes only into a folder of its own, says what it is there, and is never passed off as another."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pytest

import mvp_lightning
from mvp_lightning import MVPError, __version__
from tests.probes import callback
from tests.tiny import QUIET, contents, reviews

BRIEF, LAST = "--trainer.max_steps=2", "--ckpt_path=last"
GATE = """
from torch import nn
from gate_settings import SCALE

class Gate(nn.Module):
    def __init__(self, dim, prompts):
        super().__init__()
        self.score = nn.Linear(dim, 1)

    def forward(self, pooled):
        return SCALE * self.score(pooled)[..., 0]
"""


def table(seed=0):
    return pd.DataFrame([(text, ["bad", "good"][mood]) for text, mood in reviews(40, seed)], columns=["text", "label"])


def identity(run):
    return json.loads((run / "identity.json").read_text())


@pytest.mark.parametrize("name", ["mistakes.csv", "samples.csv", "config.yaml", "notes.txt"])
def test_a_users_folder_is_not_a_run_directory(own, tmp_path, name):
    table().to_csv(tmp_path / name, index=False)
    before = contents(tmp_path)
    for run_dir in (tmp_path, tmp_path / "absent" / ".."):
        with pytest.raises(MVPError, match="Choose a new --run_dir"):
            own(tmp_path / name if name.endswith(".csv") else table(), BRIEF, run_dir=run_dir)
    assert contents(tmp_path) == before


def test_a_file_that_was_put_into_an_unfinished_run_is_not_replaced(own, tmp_path):
    with pytest.raises(RuntimeError, match="crash"):
        own(table(), callback("Crash", step=0), run_dir=tmp_path)
    table().to_csv(tmp_path / "mistakes.csv", index=False)
    with pytest.raises(MVPError, match="could replace the input"):
        own(tmp_path / "mistakes.csv", BRIEF, run_dir=tmp_path)


def test_a_finished_run_is_known_by_the_contents_of_its_file(own, tmp_path):
    table().to_csv(file := tmp_path / "rows.csv", index=False)
    run, _ = own(file, BRIEF)
    written, stamp = contents(run), file.stat()
    (tmp_path / "moved").mkdir()
    own(shutil.copy(file, tmp_path / "moved"), BRIEF, LAST, run_dir=run)
    table(seed=1).to_csv(file, index=False)
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns - 10**9))
    with pytest.raises(MVPError, match=r"other (train )?rows"):
        own(file, BRIEF, LAST, run_dir=run)
    assert contents(run) == written


@pytest.mark.parametrize("keeps_checkpoint", [True, False])
def test_a_finished_run_is_not_returned_for_another_dataframe(backbone_dir, tmp_path, keeps_checkpoint):
    def fit(rows):
        settings = QUIET | {"ckpt_path": "last", "trainer.max_steps": 2}
        return mvp_lightning.fit(rows, backbone=backbone_dir, run_dir=tmp_path, settings=settings)

    first = fit(table()).predict(["great"])
    if not keeps_checkpoint:
        shutil.rmtree(tmp_path / "checkpoints")
    assert fit(table()).predict(["great"]) == first
    with pytest.raises(MVPError, match=r"other (train )?rows"):
        fit(table(seed=1))
    assert "PL_GLOBAL_SEED" not in os.environ


def test_a_finished_run_is_not_returned_for_a_command_that_has_lost_a_flag(fit, tmp_path):
    fit("sst2", "--model.lr=0.1", run_dir=tmp_path)
    with pytest.raises(MVPError, match=r"model\.lr is 0\.1, not 0\.002"):
        fit("sst2", LAST, run_dir=tmp_path)


def test_a_run_says_what_it_is_however_it_was_spelt(fit, mvp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    run = fit("sst2", "method/single_50", "--seed_everything=4", "--model.lr=2e-3", "--data.max_length=128")
    found = identity(run)
    assert [found[key] for key in ("benchmark", "method", "budget", "seed")] == ["sst2", "mvp", None, 4]
    of_the_test = {"model.backbone", "data.train_rows", "data.batch_size", "trainer.max_epochs", "trainer.precision"}
    assert {key: value for key, value in found["overrides"].items() if key not in of_the_test} == {
        "model.method.lengths": [50]
    }
    commit = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()
    assert (found["version"], found["commit"]) == (__version__, commit)
    mvp("fit", "--config", run / "config.yaml", "--run_dir=again")
    assert identity(tmp_path / "again") == found


def test_a_sweep_runs_a_trial_again_when_a_module_that_its_plugin_imports_has_changed(
    mvp, small, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "own_gate.py").write_text(GATE)
    (tmp_path / "gate_settings.py").write_text("SCALE = 1\n")
    point = {"benchmark": {"value": "sst2"}, "model.method.gate": {"value": "own_gate.Gate"}}
    (tmp_path / "sweep.yaml").write_text(json.dumps({"method": "grid", "parameters": point}))

    def planned():
        return mvp("sweep", "sweep.yaml", "--out=runs", "--dry_run", "--", *small)

    mvp("fit", "-c", "sst2", "--model.method.gate=own_gate.Gate", *small, "--run_dir=runs/by_hand")
    assert "1 finished, 0 to run" in planned()
    (tmp_path / "gate_settings.py").write_text("SCALE = 2\n")
    assert "0 finished, 1 to run" in planned()
    with pytest.raises(MVPError, match="'gate_settings' has changed"):
        mvp("fit", "-c", "sst2", "--model.method.gate=own_gate.Gate", *small, "--run_dir=runs/by_hand", LAST)


def test_ctrl_c_is_a_keyboard_interrupt(fit):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts by ignoring it.
    with pytest.raises(KeyboardInterrupt):
        fit("sst2", callback("Crash", step=1, signal_name="SIGINT"))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_scoring_needs_trained_weights(mvp, small):
    with pytest.raises(MVPError, match="--ckpt_path"):
        mvp("test", "-c", "sst2", *small)
