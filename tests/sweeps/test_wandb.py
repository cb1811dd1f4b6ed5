import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from mvp_lightning import configs
from tests.sweeps.probes import finished, setting
from tests.sweeps.wandb_stand_in import SWEEP_ID, OfflineRun, StandIn

ROOT = Path(__file__).parents[2]


@pytest.fixture
def server(monkeypatch, tmp_path, data_dir):
    with StandIn() as stand_in:
        os.environ.update(
            WANDB_BASE_URL=stand_in.url,
            WANDB_API_KEY="0" * 40,
            WANDB_MODE="offline",
            WANDB_ENTITY="team",
            WANDB_PROJECT="project",
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            PYTHONPATH=str(ROOT),
        )
        monkeypatch.chdir(tmp_path)
        yield stand_in


def test_a_pre_empted_ddp_trial_resumes_into_one_run(server, tmp_path):
    sweep = configs.read_yaml(configs.find("k", "sweeps"))
    stop = [{"class_path": "tests.probes.Crash", "init_args": {"step": 0, "signal_name": "SIGTERM"}}]
    fixed = {"budget": "smoke", "benchmark": "sst2", "model.method.lengths": [5, 2], "model.lr": 1e-4}
    fixed |= {"trainer.devices": 2, "trainer.accelerator": "cpu", "trainer.callbacks": stop}
    sweep["parameters"] |= {name: {"value": value} for name, value in fixed.items()}
    Path("sweep.yaml").write_text(yaml.safe_dump(sweep))
    server.attempts = 2
    subprocess.run(["wandb", "sweep", "sweep.yaml"], check=True, timeout=100)
    subprocess.run(["wandb", "agent", f"team/project/{SWEEP_ID}"], check=True, timeout=500)

    run = tmp_path / "runs" / SWEEP_ID / "trial0"
    results = json.loads((run / "metrics.json").read_text())
    assert (results["train"]["resumed_from_step"], results["hardware"]["ranks"]) == (1, 2)
    first, second = map(OfflineRun, sorted(tmp_path.glob("**/offline-run-*")))
    assert any(record.HasField("preempting") for record in first.records)
    assert {(attempt.start.run_id, attempt.start.sweep_id) for attempt in (first, second)} == {("trial0", SWEEP_ID)}
    assert (second.config["model.lr"], second.config["model.method.lengths"]) == (1e-4, [5, 2])
    assert second.config["trainer.max_epochs"] == 1
    assert second.last["validation/accuracy"] == results["metrics"]["validation"]["accuracy"]
    assert {"train/loss", "gate/mean_1", "selection/accuracy"} <= set(second.last)
    assert sum(second.last["validation/gate_weights_0"]["values"]) == 32
    assert sum(first.history[0]["gate/weights_0"]["values"]) == setting(run, "data.batch_size")  # Of both ranks.
    assert second.summary["results"] == results
    [artifact] = second.models
    assert {"pack.json", "weights.safetensors"} <= {entry.path for entry in artifact.manifest.contents}


@pytest.mark.slow
def test_the_wandb_launcher_fills_the_same_folder_as_the_local_one(server, mvp, tmp_path):
    Path("grid.yaml").write_text("{method: grid, parameters: {benchmark: {value: sst2}, method: {values: [fast]}}}")
    args = ["sweep", "grid.yaml", "--budget=smoke", "--out", tmp_path / "out put"]
    flags = ["--", "--trainer.val_check_interval=1.0"]  # Once an epoch, where 1 is once a step.
    subprocess.run(["mvp", *args, "--launcher=wandb", *flags], check=True, timeout=500)
    (run,) = finished(tmp_path / "out put")
    assert len(list(run.glob("wandb/offline-run-*"))) == 1
    assert repr(setting(run, "trainer.val_check_interval")) == "1.0"
    assert "val_check_interval" not in server.config
    assert "1 finished, 0 to run" in mvp(*args, *flags)
