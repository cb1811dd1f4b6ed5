"""Random and Bayesian searches and Hyperband, with no server."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

from mvp_lightning import MVPError
from mvp_lightning.sweeps.sweep import Sweep
from tests.sweeps.probes import finished, setting, until

ROOT = Path(__file__).parents[2]
RATES = {"distribution": "log_uniform_values", "min": 1e-5, "max": 1e-1}
ACCURACY = {"name": "selection/accuracy", "goal": "maximize"}


@pytest.fixture
def written(tmp_path, data_dir):
    """Writes a sweep file, and returns the arguments of `mvp` that run it."""

    def write(parameters=None, **keys):
        parameters = {"benchmark": {"value": "sst2"}} | (parameters or {"model": {"parameters": {"lr": RATES}}})
        search = {"method": "bayes", "run_cap": 3, "metric": ACCURACY, "parameters": parameters} | keys
        (tmp_path / "search.yaml").write_text(yaml.safe_dump(search))
        return ["sweep", tmp_path / "search.yaml", "--out", tmp_path / "out", "--budget=smoke"]

    return write


def opened(folder):
    return Sweep([str(folder / "search.yaml")], folder / "out", budget="smoke").schedule()


def played(search, accuracy):
    """Takes a search to its end with no training, and returns its rates. `accuracy` gives the score of each."""
    rates = []
    while search.suggest():
        trial = search.trials[-1]
        rates.append(float(trial.label.partition("model.lr=")[2].split()[0]))
        trial.run_dir.reserve()
        trial.run_dir.metrics.write_text(json.dumps({"selection": {"accuracy": accuracy(rates[-1])}, "metrics": {}}))
    return rates


def test_a_bayesian_sweep_that_is_killed_goes_on_to_its_cap(written, mvp, tmp_path):
    args, out = written(), tmp_path / "out"
    with subprocess.Popen([sys.executable, "-m", "mvp_lightning", *args], cwd=ROOT) as job:
        until(lambda: len(list(out.glob("*/config.yaml"))) == 2 or job.poll() is not None)
        job.kill()
    begun = sorted(out.glob("sst2*"))
    for run in begun:
        FileLock(run / ".lock").acquire(timeout=100).lock.release()
    before = finished(out)
    assert 1 <= len(before) < 3
    output = mvp(*args)
    assert output.startswith(f"3 runs: {len(before)} finished")
    after = finished(out)
    assert sorted(after) == sorted(out.glob("sst2*"))
    assert set(begun) <= set(after) and before.items() <= after.items()
    assert len({setting(run, "model.lr") for run in after}) == 3
    best = max(json.loads((run / "metrics.json").read_text())["selection"]["accuracy"] for run in after)
    assert f"The best selection/accuracy is {best:.4g}, in {out}" in output
    assert "3 finished, 0 to run" in mvp(*args)
    assert "3 finished, 2 to run" in mvp(*written(run_cap=5), "--dry_run")


@pytest.mark.parametrize("peak", [-4, -2])
def test_a_bayesian_search_follows_the_scores(written, tmp_path, peak):
    """A random draw comes this close one time in ten, so three of the last six would one time in sixty."""
    written(run_cap=12)
    rates = played(opened(tmp_path), lambda rate: 1 - (math.log10(rate) - peak) ** 2 / 10)
    assert len(set(rates)) == 12
    assert sum(abs(math.log10(rate) - peak) < 0.2 for rate in rates[6:]) >= 3


def test_a_search_ends_when_it_has_tried_everything_or_reached_its_target(written, mvp, tmp_path):
    args = written({"model.lr": {"values": [0.1, 0.2, 0.3]}}, run_cap=9)
    assert sorted(played(opened(tmp_path), lambda rate: rate)) == [0.1, 0.2, 0.3]
    assert mvp(*args, "--dry_run").startswith("3 runs")
    written(method="random", run_cap=50, metric=ACCURACY | {"target": 0.9})
    *misses, hit = played(opened(tmp_path), lambda rate: float(rate > 0.01))
    assert hit > 0.01 >= max(misses, default=0)


def test_workers_share_one_cap(written, tmp_path):
    written(method="random")
    first, second = opened(tmp_path), opened(tmp_path)
    assert [search.suggest() for search in (first, second, first, second)] == [True, True, True, False]
    assert len({trial.run_dir.path for search in (first, second) for trial in search.new_trials()}) == 3


def test_hyperband_stops_a_trial_that_trails_and_it_stays_stopped(written, mvp, tmp_path):
    """The number of selection rows stands in for a score, since it is known beforehand."""
    hold = {"class_path": "tests.sweeps.probes.Hold", "init_args": {"file": str(tmp_path / "held"), "step": 4}}
    cases = [{"data.selection_rows": 8}, {"data.selection_rows": 4, "trainer.callbacks": [hold]}]
    parameters = {"case": {"values": cases}, "trainer.max_epochs": {"value": 4}}
    keys = {"metric": {"name": "selection/rows", "goal": "maximize"}, "method": "grid", "run_cap": None}
    args = written(parameters, early_terminate={"type": "hyperband", "min_iter": 1}, **keys)
    output = mvp(*args)
    assert "[1/2] done" in output and "[2/2] stopped early" in output
    assert [setting(run, "data.selection_rows") for run in finished(tmp_path / "out")] == [8]
    assert mvp(*args).startswith("2 runs: 1 finished, 1 stopped early, 0 to run")


def test_a_failed_trial_counts_towards_the_cap_and_the_search_goes_on(written, mvp, tmp_path):
    with pytest.raises(MVPError, match=r"1 of 2 runs failed.*no longer finite"):
        mvp(*written({"model.lr": {"values": [1e30, 0.1]}}))
    assert [setting(run, "model.lr") for run in finished(tmp_path / "out")] == [0.1]


@pytest.mark.slow
def test_slurm_jobs_share_one_search(written, mvp, tmp_path):
    """A stand-in for sbatch runs the shipped script twice at once."""
    (sbatch := tmp_path / "sbatch").write_text(
        '#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done\nbash "$@" & bash "$@"; wait\n'
    )
    sbatch.chmod(0o755)
    os.environ["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    output = mvp(*written(), "--launcher=slurm", "--jobs=2")
    assert "[3/3] done" in output and "The best selection/accuracy" in output
    assert [len(list(run.glob("logs/*"))) for run in (tmp_path / "out").glob("sst2*")] == [1, 1, 1]


def test_the_shipped_search_is_valid_and_a_dry_run_writes_nothing(mvp, tmp_path, data_dir):
    output = mvp("sweep", "search", "--out", tmp_path / "out", "--dry_run", "--launcher=slurm", "--jobs=4")
    assert output.startswith("24 runs: 0 finished, 24 to run")
    assert "--array=1-4" in output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("keys", "flags", "cause"),
    [
        ({"run_cap": None}, [], "would never end"),
        ({"metric": None}, [], "how to judge a trial"),
        ({"early_terminate": {"type": "hyperband"}}, [], "scheduler refuses"),
        ({"parameters": {"model.lr": {"min": "1e-4", "max": 0.1}}}, [], "must be written 1.0e-4"),
        ({"parameters": {"model.rate": RATES}}, [], "rate"),
        ({"parameters": {"model.lr": {"value": 0.1}}}, [], "nothing to search"),
        ({}, ["--seeds", 0, 1], "one seed"),
        ({}, ["--shard=1/2"], "Leave out --shard"),
        ({}, ["--launcher=wandb"], "wandb sweep"),
    ],
)
def test_a_bad_search_is_refused_before_any_trial(written, mvp, tmp_path, keys, flags, cause):
    with pytest.raises(MVPError, match=cause):
        mvp(*written(**keys), *flags)
    assert not (tmp_path / "out").exists()


def test_a_metric_that_no_trial_logs_ends_the_search(written, tmp_path):
    written(metric={"name": "val/acc"})
    with pytest.raises(MVPError, match=r"log no 'val/acc'.*selection/accuracy"):
        played(opened(tmp_path), lambda rate: 0.5)
