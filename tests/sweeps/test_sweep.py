import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from mvp_lightning import MVPError
from mvp_lightning.runs.provenance import plugin_digests
from mvp_lightning.sweeps.grid import Grid
from mvp_lightning.sweeps.slots import slots
from mvp_lightning.sweeps.trials import plan
from tests.probes import callback
from tests.sweeps.probes import GRIDS, finished, setting

ROOT = Path(__file__).parents[2]
SIZES = {"table3": 75, "dialect_backbones": 3, "dialect": 15, "length": 25, "k": 12, "same_vs_different": 15}
SIZES |= {
    "comparison": 105,
    "generation": 6,
    "many_tasks": 18,
    "sparse": 9,
    "glue": 63,
    "lr": 380,
    "regularisers": 24,
    "table6_full": 5,
    "rates": 180,
    "table7": 10,
}


@pytest.mark.parametrize("path", GRIDS, ids=lambda path: path.stem)
def test_every_shipped_grid_is_valid_and_has_distinct_trials(path, tmp_path):
    grid = Grid.read(str(path), {})
    assert len(grid.points) == SIZES[path.stem]
    grid.points = [point for point in grid.points if point.get("benchmark", "").startswith("sst2")] or grid.points
    trials = plan([grid], [], tmp_path)
    assert len(trials) == len({json.dumps(point) for point in grid.points})
    # A class from outside the package would be missing where only the wheel is installed.
    assert grid.command[-1] == "${args_json_file}" and not any(plugin_digests(trial.request) for trial in trials)


def test_every_method_of_table_3_tries_its_own_rate_half_of_it_and_double(tmp_path):
    def rates(name):
        grid = Grid.read(name, {"benchmark": ["sst2"]})
        found = defaultdict(list)
        for point, trial in zip(grid.points, plan([grid], [], tmp_path), strict=True):
            found[point["method"]].append(trial.request.model.lr)
        return found

    usual = {name: rate for name, [rate] in rates("table3").items() if not name.startswith(("single_", "zero_shot"))}
    assert rates("rates") == {name: [rate / 2, rate, 2 * rate] for name, rate in usual.items()}


def test_tables_share_their_common_trials(tmp_path):
    grids = [
        Grid.read(name, {"benchmark": ["sst2"]}) for name in ("table3", "k", "same_vs_different", "length", "table7")
    ]
    assert len(plan(grids, [], tmp_path)) == 15 + 2 + 1 + 3 + 1


def test_finished_trials_are_skipped_unless_their_settings_or_data_differ(sweep, tmp_path, data_dir):
    grid = {"model.method.lengths": [[2], [2, 1]]}
    output = sweep(grid, "--seeds", 0, 1, "--jobs=2")
    assert output.startswith("4 runs: 0 finished, 4 to run")
    assert "[4/4] done" in output
    assert " left" in output
    first = finished(tmp_path / "out")
    assert sorted((setting(run, "seed_everything"), setting(run, "model.method.lengths")) for run in first) == [
        (seed, lengths) for seed in (0, 1) for lengths in ([2], [2, 1])
    ]
    assert "4 finished, 0 to run" in sweep(grid, "--seeds", 0, 1, "--", "--cache.memory_gb=1")
    assert finished(tmp_path / "out") == first
    assert "0 finished, 2 to run" in sweep(grid, "--dry_run", "--", "--model.lr=0.5")
    assert "0 finished" in sweep(grid, "--dry_run", "--", "--data.micro_batch_size=2")  # It changes Eq. 13.
    os.environ["MVP_DATA_DIR"] = str(moved := shutil.copytree(data_dir, tmp_path / "data"))
    assert "2 finished" in sweep(grid, "--dry_run")
    shutil.copy(moved / "sst2_aave/train.parquet", moved / "sst2")
    assert "0 finished" in sweep(grid, "--dry_run")


def test_a_trial_runs_again_when_its_plugin_or_what_that_imports_has_changed(sweep, tmp_path, monkeypatch):
    (tmp_path / "swept_sizes.py").write_text("WIDTH = 4")
    source = (
        "import swept_sizes\nfrom mvp_lightning.model.gates import AttentionGate\nclass Gate(AttentionGate): pass\n"
    )
    (tmp_path / "swept_gate.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    grid = {"model.method.gate": ["attention", "swept_gate.Gate"], "model.method.lengths": [[2, 1]]}
    sweep(grid)
    assert "2 finished, 0 to run" in sweep(grid, "--dry_run")
    (tmp_path / "swept_sizes.py").write_text("WIDTH = 16")
    assert "1 finished, 1 to run" in sweep(grid)
    assert len(finished(tmp_path / "out")) == 3
    (tmp_path / "swept_gate.py").write_text(f"{source}SCALE = 2")
    assert "1 finished, 1 to run" in sweep(grid, "--dry_run")


def test_a_trial_is_found_by_its_identity_under_any_name(sweep, tmp_path):
    sweep({"method": ["fast"]})
    [run] = finished(tmp_path / "out")
    assert run.name.startswith("sst2-fast-seed0-")
    run.rename(run.with_name("renamed"))
    assert "1 finished, 0 to run" in sweep({"model.method": ["fast"], "model.lr": [0.01]})


def test_a_failed_trial_does_not_stop_the_rest(sweep, tmp_path):
    with pytest.raises(MVPError, match=r"1 of 3 runs failed.*no longer finite"):
        sweep({"model.lr": [0.1, 1e30, 0.2]})
    assert sorted(setting(run, "model.lr") for run in finished(tmp_path / "out")) == [0.1, 0.2]


def test_a_trial_that_wrote_no_results_is_not_done(sweep):
    with pytest.raises(MVPError, match=r"1 of 1 runs failed.*ended without results"):
        sweep({}, "--", "--trainer.fast_dev_run=true")


def test_a_broken_trial_is_resumed(sweep, tmp_path):
    stop = ["--", callback("Crash", step=0, signal_name="SIGTERM")]
    with pytest.raises(MVPError, match="exit 143"):
        sweep({}, *stop)
    sweep({}, *stop)
    (run,) = finished(tmp_path / "out")
    assert json.loads((run / "metrics.json").read_text())["train"]["resumed_from_step"] == 1


@pytest.mark.slow
def test_a_trial_can_use_ddp(sweep, tmp_path):
    sweep({}, "--gpus_per_trial=2", "--", "--trainer.accelerator=cpu")
    (run,) = finished(tmp_path / "out")
    assert json.loads((run / "metrics.json").read_text())["hardware"]["ranks"] == 2


def test_a_grid_ends_at_its_cap(sweep):
    assert sweep({"model.lr": [0.1, 0.2, 0.3]}, "--dry_run", run_cap=2).startswith("2 runs")


@pytest.mark.parametrize("name", ["", "report.md"])
def test_a_users_file_is_refused_as_the_folder_or_as_its_report_before_any_trial(sweep, tmp_path, name):
    (mine := tmp_path / "out" / name).parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    with pytest.raises(MVPError, match="exists"):
        sweep({}, "--report")
    assert mine.read_text() == "mine"
    assert not list(tmp_path.glob("out/sst2*"))


def test_shards_divide_a_grid(sweep):
    grid = {"model.lr": [0.1, 0.2, 0.3]}
    parts = [sweep(grid, "--dry_run", "--shard", part).splitlines()[1:] for part in ("1/2", "2/2")]
    assert sorted(parts[0] + parts[1]) == sweep(grid, "--dry_run").splitlines()[1:]
    assert list(map(len, parts)) == [2, 1]


def test_a_sweep_can_be_narrowed_to_some_benchmarks_and_their_dialects(sweep):
    grid = {"benchmark": ["sst2", "mnli", "sst2_aave"]}
    lines = sweep(grid, "--dry_run", "--benchmarks", "sst2").splitlines()[1:]
    assert [line.split()[2] for line in lines] == ["benchmark=sst2", "benchmark=sst2_aave"]
    with pytest.raises(MVPError, match=r"No trial is on 'qnli'.*mnli, sst2"):
        sweep(grid, "--benchmarks", "sst2", "qnli")


def test_a_sweep_can_be_narrowed_to_some_methods(sweep):
    grid = {"case": [{"method": "lora"}, {"method": "fast"}, {"method": "full"}]}
    _, *trials, sbatch = sweep(grid, "--dry_run", "--launcher=slurm", "--methods", "full", "lora").splitlines()
    assert [line.partition("method=")[2].split()[0] for line in trials] == ["lora", "full"]
    assert "--methods full lora" in sbatch
    with pytest.raises(MVPError, match=r"No trial has the method 'mvp'.*fast, full, lora"):
        sweep(grid, "--methods", "mvp")


@pytest.mark.parametrize("key", ["model.method", "model.method.class_path"])
def test_a_sweep_can_be_narrowed_to_a_users_class(sweep, key):
    grid = {"case": [{"method": "lora"}, {key: "tests.probes.FourHeads"}]}
    _, trial = sweep(grid, "--dry_run", "--methods", "tests.probes.FourHeads").splitlines()
    assert "FourHeads" in trial


def test_gpus_are_divided_between_trials():
    assert [slot.environment["CUDA_VISIBLE_DEVICES"] for slot in slots(list("45679"), 2, None)] == ["4,5", "6,7"]
    with pytest.raises(MVPError, match="this machine has 1"):
        slots(["0"], 2, None)


def test_dialect_trials_wait_for_their_backbone_or_name_it(sweep, tmp_path):
    dialect = {"benchmark": "sst2_aave", "model.on_standard_run": True}
    with pytest.raises(MVPError, match=r"no finished `full` run on sst2 with seed 0.*dialect_backbones"):
        sweep({"case": [dialect]})
    sweep({"case": [dialect, {"method": "full"}]})
    full, adapted = sorted(finished(tmp_path / "out"))
    assert (setting(adapted, "model.backbone"), setting(adapted, "model.start_from_head")) == (str(full), True)
    assert "2 finished" in sweep({"case": [dialect, {"method": "full"}]})
    assert "1 finished" in sweep({"case": [dialect]})
    assert "0 finished" in sweep({"case": [dialect, {"method": "full", "model.lr": 0.1}]}, "--dry_run")


def test_trials_wait_for_the_packs_that_they_name(sweep, mvp, tmp_path, monkeypatch):
    source, mixed = {"name": "first", "seed_everything": 5}, {"model.sources": ["run:first"]}
    with pytest.raises(MVPError, match="no pack for run:first"):
        sweep({"case": [mixed]})
    sweep({"case": [mixed, source]})
    first, second = sorted(finished(tmp_path / "out"))
    assert setting(second, "model.sources") == [str(first)]
    assert "2 finished" in sweep({"case": [mixed, source]}, "--dry_run")
    assert "0 finished" in sweep({"case": [mixed, source | {"model.lr": 0.1}]}, "--dry_run")
    monkeypatch.setenv("MVP_RUNS_DIR", str(tmp_path / "out"))  # As under an agent.
    mvp("fit", "--config=sst2", "--config=budget/smoke", "--model.init_from=run:first", "--run_dir", tmp_path / "run")
    assert setting(tmp_path / "run", "model.init_from") == str(first)

    started = {"model.init_from": [str(shutil.copytree(first, tmp_path / "copy"))]}
    sweep(started)
    shutil.copytree(tmp_path / "run", tmp_path / "copy", dirs_exist_ok=True)
    assert "0 finished" in sweep(started, "--dry_run")


def test_tables_take_the_rate_that_won_on_the_selection_rows(sweep, tmp_path):
    sweep({"tuning": [True], "model.lr": [0.1, 0.2], "trainer.max_epochs": [2]})
    for run in finished(tmp_path / "out"):
        results, wins = json.loads((run / "metrics.json").read_text()), setting(run, "model.lr") == 0.1
        results["selection"]["accuracy"], results["metrics"]["validation"]["accuracy"] = float(wins), float(not wins)
        (run / "metrics.json").write_text(json.dumps(results))
    sweep({"method": ["mvp", "single_50", "prefix"]}, "--report")
    runs = [run for run in finished(tmp_path / "out") if not setting(run, "tuning")]
    rates = sorted((setting(run, "model.lr"), setting(run, "trainer.max_epochs")) for run in runs)
    assert rates == [(0.05, 1), (0.1, 2), (0.1, 2)]
    assert "tuned on selection rows in 2 of 3 cells" in (tmp_path / "out/report.md").read_text()
    (tmp_path / "mine.yaml").write_text("model: {lr: 0.3}")
    assert "0 finished" in sweep({"method": ["mvp"]}, "--dry_run", "--", "--config", tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("parameters", "keys", "cause"),
    [
        ({}, {"method": "annealing"}, "not a sweep file"),
        ({}, {"run_cap": 0}, "at least 1, not 0"),
        ({"model.lr": []}, {}, "'model.lr' lists no"),
        ({"model.lr": [0.1], "model.method.lengths": [[1], [0]]}, {}, "at least 1"),
        ({"model.rate": [0.1]}, {}, "rate"),
    ],
)
def test_a_bad_grid_is_refused_before_any_trial(sweep, tmp_path, parameters, keys, cause):
    with pytest.raises(MVPError, match=cause):
        sweep(parameters, **keys)
    assert not (tmp_path / "out").exists()


def test_the_papers_budget_without_a_gpu_names_the_others(mvp, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with pytest.raises(MVPError, match=r"BUDGET=small.*BUDGET=cpu.*BUDGET=smoke"):
        mvp("sweep", "k", "--budget=paper", "--out", tmp_path)


def test_make_lists_a_tables_trials(tmp_path, data_dir):
    variables = [f"VENV={Path(sys.executable).parents[1]}", "READY=", f"OUT={tmp_path}", "DRY_RUN=1", "SEEDS=7"]
    variables += ["BENCHMARKS=sst2 mnli", "LAUNCHER=slurm"]
    output = subprocess.check_output(["make", "-s", "reproduce-table5", *variables], cwd=ROOT, text=True)
    first, *trials, last = output.splitlines()
    assert first == "8 runs: 0 finished, 8 to run"
    assert ["budget=paper seed_everything=7" in line for line in trials] == [True] * 8
    assert last.startswith("sbatch --wait --array=1-8")


def test_make_chooses_the_rates_of_a_published_table_first(tmp_path, data_dir):
    variables = [f"VENV={Path(sys.executable).parents[1]}", "READY=", f"OUT={tmp_path}", "DRY_RUN=1", "BUDGET=small"]
    output = subprocess.check_output(["make", "-s", "reproduce-table6", *variables], cwd=ROOT, text=True)
    counts, trials = ([line for line in output.splitlines() if ("|" in line) == kind] for kind in (False, True))
    assert [line.split(":")[0] for line in counts] == ["6 runs", "12 runs"]
    assert all("benchmark=sst2" in line and "backbone distilbert/distilroberta-base" in line for line in trials)
