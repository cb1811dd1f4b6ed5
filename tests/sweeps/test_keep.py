"""`mvp sweep --keep`: work goes on from a file of runs, with none of their folders."""

import json
import os
import shutil

import pytest

from mvp_lightning import MVPError
from mvp_lightning.reports import report
from mvp_lightning.reports.sources import read_kept
from mvp_lightning.sweeps.sweep import Sweep
from tests.sweeps.probes import finished, setting


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "save_figure", lambda *_: None)
    return tmp_path / "kept.jsonl"


def test_kept_trials_are_skipped_and_give_their_rates_unless_the_data_differs(
    sweep, kept, tmp_path, data_dir, monkeypatch
):
    monkeypatch.setattr("mvp_lightning.runs.tuning.is_at_chance", lambda record: False)  # Runs this tiny all are.
    out, rates = tmp_path / "out", {"tuning": [True], "model.lr": [0.1, 1e30, 0.2]}
    with pytest.raises(MVPError, match="1 of 3 runs failed"):
        sweep(rates, "--keep", kept)
    best = max(read_kept(kept), key=lambda record: record.selection_rank).request.model.lr
    shutil.rmtree(out)
    assert "2 finished, 1 to run" in sweep(rates, "--keep", kept, "--dry_run")
    sweep({}, "--keep", kept)
    assert [setting(run, "model.lr") for run in finished(out)] == [best]
    shutil.rmtree(out)

    assert sweep({}, "--keep", kept, "--report").startswith("1 runs: 1 finished, 0 to run")
    assert "tuned on selection rows in 1 of 1 cells" in (out / "report.md").read_text()
    assert not finished(out) and len(read_kept(kept)) == 3
    assert "0 finished" in sweep({}, "--keep", kept, "--dry_run", "--seeds", 1)
    assert "0 finished" in sweep({}, "--keep", kept, "--dry_run", "--", "--model.warmup=0.5")
    assert f"--keep={kept}" in sweep({}, "--keep", kept, "--dry_run", "--seeds", 1, "--launcher=slurm")
    os.environ["MVP_DATA_DIR"] = str(moved := shutil.copytree(data_dir, tmp_path / "data"))
    assert "1 finished" in sweep({}, "--keep", kept, "--dry_run")
    shutil.copy(moved / "sst2_aave/train.parquet", moved / "sst2")
    planned = sweep({}, "--keep", kept, "--dry_run")
    assert "0 finished" in planned and "not tuned" in planned


def test_a_trial_that_collapses_runs_at_the_next_best_rate_which_the_tables_show(sweep, kept, tmp_path, monkeypatch):
    out, launch = tmp_path / "out", Sweep._launch

    def launch_with_a_rate_that_is_best_only_in_short_runs(*arguments):
        failures = launch(*arguments)
        for run in finished(out):
            results = json.loads((run / "metrics.json").read_text())
            accuracy = 0.8 if setting(run, "model.lr") == 0.1 else 0.9 if setting(run, "tuning") else 0.5
            results["selection"] |= {"accuracy": accuracy, "loss": 0.7}
            (run / "metrics.json").write_text(json.dumps(results))
        return failures

    monkeypatch.setattr(Sweep, "_launch", launch_with_a_rate_that_is_best_only_in_short_runs)
    sweep({"tuning": [True], "model.lr": [0.1, 0.2]}, "--keep", kept)
    assert "the next best is tried" in sweep({}, "--keep", kept)
    assert sorted(setting(run, "model.lr") for run in finished(out) if not setting(run, "tuning")) == [0.1, 0.2]
    shutil.rmtree(out)

    assert sweep({}, "--keep", kept, "--report").startswith("1 runs: 1 finished, 0 to run")
    assert "tuned on selection rows in 1 of 1 cells" in (out / "report.md").read_text()
    assert "lr 0.1 (tuned)" in sweep({}, "--keep", kept, "--dry_run", "--seeds", 1)


def test_a_kept_trial_runs_again_where_its_pack_is_needed(sweep, kept, tmp_path):
    source = {"name": "first"}
    sweep({"case": [source]}, "--keep", kept)
    shutil.rmtree(tmp_path / "out")
    assert "0 finished" in sweep({"case": [source, {"model.sources": ["run:first"]}]}, "--keep", kept, "--dry_run")
    assert "0 finished" in sweep({"case": [source]}, "--keep", kept, "--report", "--analyze")
    shutil.rmtree(tmp_path / "out")
    assert "1 finished" in sweep({"case": [source]}, "--keep", kept, "--report", "--analyze")
    assert (tmp_path / "out/table7.csv").is_file()


def test_another_file_is_refused_before_any_trial(sweep, kept, tmp_path):
    kept.write_text(content := json.dumps({"text": "mine"}))
    with pytest.raises(MVPError, match=r"Line 1 of .* is not a run"):
        sweep({}, "--keep", kept)
    assert kept.read_text() == content
    assert not (tmp_path / "out").exists()
