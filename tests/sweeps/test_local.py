"""Workers that share a folder, and the processes of their trials."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from mvp_lightning import MVPError, configs
from mvp_lightning.sweeps import processes
from mvp_lightning.sweeps.local import CLAIM
from mvp_lightning.sweeps.sweep import Sweep
from tests.sweeps.probes import callback, finished, setting, until
from tests.tiny import results

ROOT = Path(__file__).parents[2]
DIALECT = {"benchmark": "sst2_aave", "model.on_standard_run": True}


def attempts(out):
    return sorted(len(list(run.glob("logs/*"))) for run in out.glob("sst2*"))


def test_a_worker_leaves_a_claimed_backbone_and_its_dialect_trials_to_the_worker_that_has_it(sweep, tmp_path):
    grid, out = {"case": [{"method": "full"}, DIALECT, {"method": "classifier"}]}, tmp_path / "out"
    sweep(grid, "--dry_run")
    backbone, _, other = Sweep([str(tmp_path / "grid.yaml")], out, budget="smoke").trials()
    backbone.run_dir.reserve()
    with FileLock(backbone.run_dir.path / CLAIM):
        assert "Other workers will finish 2" in sweep(grid, "--worker=a")
    assert list(finished(out)) == [other.run_dir.path]
    sweep(grid, "--worker=a")
    assert len(finished(out)) == 3


def test_a_failed_trial_is_tried_once_in_each_submission(sweep, tmp_path):
    for flags, tries in [(["--worker=a"], 1), (["--worker=a"], 1), (["--worker=b"], 2), ([], 3)]:
        with pytest.raises(MVPError, match="no longer finite"):
            sweep({"model.lr": [1e30]}, *flags)
        assert attempts(tmp_path / "out") == [tries]


@pytest.mark.slow
def test_slurm_jobs_split_one_grid(sweep, tmp_path):
    """A stand-in for sbatch runs the shipped script twice at once."""
    (sbatch := tmp_path / "sbatch").write_text(
        '#!/bin/bash\nwhile [[ $1 == --* ]]; do echo "$1" >> "$0.options"; shift; done\nbash "$@" & bash "$@"; wait\n'
    )
    sbatch.chmod(0o755)
    os.environ["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    with pytest.raises(MVPError, match=r"1 of 3 runs failed.*no longer finite"):
        sweep({"case": [{"method": "full"}, DIALECT, {"model.lr": 1e30}]}, "--launcher=slurm", "--jobs=2", "--seeds", 4)
    assert "--array=1-2\n--gpus-per-node=1" in (tmp_path / "sbatch.options").read_text()
    assert [setting(run, "seed_everything") for run in finished(tmp_path / "out")] == [4, 4]
    assert attempts(tmp_path / "out") == [1, 1, 1]


@pytest.mark.parametrize("ending", ["pre-emption", pytest.param("SIGKILL", marks=pytest.mark.slow)])
def test_a_trial_saves_and_ends_with_its_worker_and_is_taken_up_again(sweep, tmp_path, ending):
    out, held = tmp_path / "out", tmp_path / "pid"
    flags = ["--worker=a", "--", callback("Hold", held)]
    sweep({}, "--dry_run")
    worker = [sys.executable, "-m", "mvp_lightning", "sweep", tmp_path / "grid.yaml", "--out", out, "--budget=smoke"]
    script = ["bash", configs.shipped("slurm") / "sweep.sbatch"] * (ending == "pre-emption")
    with subprocess.Popen([*script, *worker, *flags], cwd=ROOT, start_new_session=True) as job:
        until(lambda: held.exists() or job.poll() is not None)
        (run,) = out.iterdir()
        if script:
            os.killpg(job.pid, signal.SIGTERM)  # SLURM signals every process of the job.
            assert job.wait(100) == 143
        else:
            job.kill()
            FileLock(run / ".lock").acquire(timeout=100).lock.release()
    assert (run / "checkpoints/last.ckpt").is_file()
    assert not finished(out)
    sweep({}, *flags)
    assert results(run)["train"]["resumed_from_step"] == 1


def test_a_command_ends_with_a_killed_sweep(tmp_path):
    """As an agent does, or a trial of several ranks."""
    command = ["bash", "-c", "trap 'touch stopped; exit' TERM; touch started; for _ in {1..999}; do sleep 0.1; done"]
    script = f"from {processes.__name__} import start_command; start_command({command}, {{}}).join()"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=environment) as parent:
        until((tmp_path / "started").exists)
        parent.kill()
    until((tmp_path / "stopped").exists, 50)


def test_a_trial_is_a_call_and_no_command_line(sweep, tmp_path):
    sweep({}, "--", callback("Arguments", tmp_path / "argv"))
    assert json.loads((tmp_path / "argv").read_text()) == sys.argv


@pytest.mark.slow
def test_trials_run_where_there_is_no_fork_server(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["spawn"])
    monkeypatch.setattr(multiprocessing, "get_context", {"spawn": multiprocessing.get_context("spawn")}.__getitem__)
    assert "[1/1] done" in sweep({})
    (run,) = finished(tmp_path / "out")
    assert "accuracy" in (run / "output.log").read_text()


def test_nothing_is_forked_on_macos(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(processes, "_start", lambda context, *_: context.get_start_method())
    assert processes.start_function(print, {}, tmp_path / "log") == "spawn"
