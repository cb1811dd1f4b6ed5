"""Lightning's own flags, under `mvp fit`."""

import json
import logging
import sys

import pytest
import torch

from mvp_lightning import MVPError, MVPModule, Predictor, cli, progress
from mvp_lightning.runs import placement
from tests.probes import callback
from tests.tiny import TEXTS, largest_gap

SGD = ["--optimizer=SGD", "--optimizer.momentum=0.9", "--optimizer.lr=0.4", "--trainer.max_epochs=2"]
SGD += ["--model.prompt_scale=1"]


def test_the_optimizer_and_the_scheduler_are_used_saved_and_resumed(fit, mvp, tmp_path):
    flags = ["sst2", *SGD, "--lr_scheduler=StepLR", "--lr_scheduler.step_size=1", "--lr_scheduler.gamma=0.5"]
    run = fit(*flags)
    groups = torch.load(run / "checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"]
    assert [(group["lr"], group["momentum"]) for group in groups] == [(0.1, 0.9)] * 3
    with pytest.raises(RuntimeError, match="crash"):
        fit(*flags, callback("Crash", step=7), run_dir=tmp_path)
    with pytest.raises(MVPError, match=r"momentum is 0\.9, not 0\.1"):
        fit(*flags, "--optimizer.momentum=0.1", "--ckpt_path=last", run_dir=tmp_path)
    mvp("fit", "--ckpt_path", tmp_path / "checkpoints/last.ckpt")
    assert largest_gap(*(Predictor.load(folder).predict(TEXTS) for folder in (run, tmp_path))) < 1e-6


def test_a_scheduler_can_watch_a_curve(fit):
    plateau = ["--lr_scheduler=ReduceLROnPlateau", "--lr_scheduler.patience=0", "--lr_scheduler.threshold=1"]
    run = fit("sst2", *SGD, *plateau)
    assert torch.load(run / "checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"][0]["lr"] < 0.05


def test_a_printed_config_trains_as_its_flags_do(fit, mvp, small, tmp_path):
    printed = mvp("fit", "--config=sst2", "--config=method/fast", *small, *SGD, "--print_config")
    (tmp_path / "printed.yaml").write_text(printed)
    mvp("fit", "--config", tmp_path / "printed.yaml", "--run_dir", tmp_path / "run")
    runs = fit("sst2", "method/fast", *SGD), tmp_path / "run"
    assert largest_gap(*(Predictor.load(run).predict(TEXTS) for run in runs)) == 0


def test_the_profiler_prints(fit, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "handlers", [caplog.handler])
    fit("sst2", "--trainer.profiler=simple")
    assert "run_training_batch" in caplog.text


def test_model_checkpoint_saves_beside_the_runs_own(fit, mvp, tmp_path):
    saver = {"class_path": "ModelCheckpoint", "init_args": {"monitor": "selection/loss", "filename": "best"}}
    run = fit("sst2", f"--trainer.callbacks={json.dumps([saver])}")
    [best] = run.rglob("best.ckpt")
    MVPModule.load_from_checkpoint(best).save_pack(tmp_path / "pack")
    assert largest_gap(*(Predictor.load(folder).predict(TEXTS) for folder in (run, tmp_path))) == 0
    assert json.loads(mvp("test", "--ckpt_path", best)) == json.loads((run / "metrics.json").read_text())["metrics"]
    assert (run / "checkpoints/last.ckpt").is_file()


def test_a_fast_dev_run_takes_a_step_and_writes_no_run(fit, tmp_path):
    fit(
        "sst2",
        "--trainer.fast_dev_run=true",
        callback("Gradients", path=str(tmp_path / "seen")),
        run_dir=tmp_path / "run",
    )
    assert len(torch.load(tmp_path / "seen")["steps"]) == 1
    assert not (tmp_path / "run").exists()


def test_a_log_shows_progress_in_every_long_phase(fit, caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("MVP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("mvp_lightning.data.tokenised.BATCH_ROWS", 10)
    monkeypatch.setattr(progress, "SECONDS", 0)
    with caplog.at_level(logging.INFO):
        fit("sst2", "method/fast", "--model.fit_head=true", "--data.selection_rows=20")
    phases = ["Tokenising train: 30 of 40", "head's fit: 32 of 40", "Training: 4 of 5", "selection rows: 2 of 3"]
    assert [phase for phase in [*phases, "reported splits: 4 of 5"] if phase not in caplog.text] == []


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_terminal_gets_a_bar_and_a_jobs_log_gets_lines(small, tmp_path, monkeypatch, capsys, caplog, is_terminal):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with caplog.at_level(logging.INFO):
        cli.run(["fit", "--config=sst2", *small, "--trainer.enable_progress_bar=null", f"--run_dir={tmp_path}"])
    assert ("\rEpoch 0" in capsys.readouterr().out, "Training: 1 of 5" in caplog.text) == (is_terminal, not is_terminal)


@pytest.mark.parametrize(("nodes", "per_node", "expected"), [(1, "8", (8, 1)), (2, "4(x2)", (4, 2)), (2, "5,3", None)])
def test_srun_with_a_number_of_tasks(nodes, per_node, expected, monkeypatch):
    for name, value in {"NTASKS": 8, "NNODES": nodes, "TASKS_PER_NODE": per_node, "JOB_NAME": "mvp"}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    if expected:
        [environment] = placement._cluster()
        environment.validate_settings(*expected)
        assert placement._launched() == expected
    else:
        with pytest.raises(MVPError, match="--ntasks-per-node"):
            placement._cluster()
