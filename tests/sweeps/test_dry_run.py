import json
import os
import shlex

import datasets
import pytest

from tests.sweeps.probes import finished, setting
from tests.tiny import reviews

DIALECT = {"benchmark": "sst2_aave", "model.on_standard_run": True}


def parts(output):
    return [line.split(" | ") for line in output.splitlines()[1:]]


def test_the_commands_make_the_sweeps_own_runs_with_the_rates_and_rows_shown(sweep, mvp, tmp_path):
    flags = ["--", "--data.train_rows=null"]
    sweep({"tuning": [True], "model.lr": [0.125], "trainer.max_epochs": [2]}, *flags)
    grid = {"case": [{"method": "mvp"}, {"method": "full"}, DIALECT, {"method": "zero_shot"}]}
    shown = parts(sweep(grid, "--dry_run", *flags))
    assert len(list((tmp_path / "out").iterdir())) == 1
    assert [training for _, training, _ in shown] == [
        "lr 0.125 (tuned), epochs 2, rows 180",
        "lr 2e-05 (not tuned), epochs 1, rows 180",
        "lr 0.002 (not tuned), epochs 1, rows 180",
        "no training",
    ]
    for _, _, command in shown:
        mvp(*shlex.split(command)[1:])
    assert "4 finished, 0 to run" in sweep(grid, "--dry_run", *flags)
    trained = {json.loads((run / "metrics.json").read_text())["train"]["rows"] for run in finished(tmp_path / "out")}
    assert trained == {0, 180}


def test_each_label_column_of_a_file_has_its_own_command(sweep, mvp, tmp_path):
    rows = [{"text": text, "mood": "ab"[y], "side": "cd"[at % 2]} for at, (text, y) in enumerate(reviews(24, 0))]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    grid = {"benchmark": ["custom"], "data.train": [str(file)], "data.label": [["mood", "side"]]}
    _, (_, training, command) = parts(sweep(grid, "--dry_run"))
    mvp(*shlex.split(command)[1:])
    (run,) = finished(tmp_path / "out")
    assert setting(run, "data.label") == "side"
    assert training.endswith(f"rows {json.loads((run / 'metrics.json').read_text())['train']['rows']}")
    assert "1 finished, 1 to run" in sweep(grid, "--dry_run")


def test_nothing_is_downloaded_to_count_the_rows(sweep, monkeypatch):
    del os.environ["MVP_DATA_DIR"]
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(datasets.load.HfApi, "hf_hub_download", lambda *_, **__: pytest.fail("The hub was asked."))
    ((_, training, _),) = parts(sweep({}, "--dry_run"))
    assert training.endswith("rows not known yet (at most 32)")


def test_the_commands_for_slurm_and_wandb(sweep, tmp_path):
    grid = {"case": [{"method": "full"}, DIALECT]}
    *_, sbatch = sweep(grid, "--dry_run", "--launcher=slurm", "--gpus_per_trial=4", "--", "--name=a b").splitlines()
    assert sbatch.startswith("sbatch --wait --array=1-2 --gpus-per-node=4 --cpus-per-task=16")
    assert shlex.split(sbatch)[-3:] == ["--budget=smoke", "--", "--name=a b"]
    commands = sweep(grid, "--dry_run", "--launcher=wandb", "--jobs=2").splitlines()[3:]
    assert [("wandb sweep" in line, "wandb agent" in line) for line in commands] == [
        (True, False),
        *[(False, True)] * 2,
    ] * 2
    assert not (tmp_path / "out").exists()
