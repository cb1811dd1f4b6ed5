"""The tables of any runs."""

import json
import re
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from mvp_lightning import MVPError
from mvp_lightning.config.reading import read_requests
from mvp_lightning.config.stacking import Stack
from mvp_lightning.reports import bootstrap
from mvp_lightning.runs.answers import write_answers
from mvp_lightning.runs.records import finished_runs
from mvp_lightning.sweeps.sweep import Sweep
from tests.reports.reading import page, rows, write_planned

SST2 = "sst2 validation (accuracy)"
ROWS = np.arange(400)
LORA = {"method": "lora", "recipe": {"model": {"method": {"name": "lora"}, "dropout": True}}}
pytestmark = pytest.mark.usefixtures("figures")


@pytest.fixture
def scored(add, tmp_path):
    """A run that is right on some rows and wrong on the others."""

    def write(name, right, seed=0, selection=0.5, source="same", tuning=False, **sections):
        settings, results = add(name, float(right.mean()), seed, **sections)
        settings["tuning"] = tuning
        results["metrics"]["validation"]["rows"], results["selection"]["accuracy"] = len(right), selection
        results["splits"]["validation"] |= {"source": source, "digest": source}
        answers = {"found": torch.tensor(right).long(), "wanted": torch.ones(len(right), dtype=torch.long)}
        write_answers(tmp_path / name / "answers.npz", {"validation": answers})
        (tmp_path / name / "config.yaml").write_text(yaml.safe_dump(settings))
        (tmp_path / name / "metrics.json").write_text(json.dumps(results))

    return write


def interval(row, column=SST2):
    return [float(row[column + part]) for part in (" low", "", " high")]


def test_a_row_for_each_setting_and_a_column_for_each_benchmark(scored, mvp, tmp_path):
    qnli = {"benchmark": "qnli", "recipe": {"data": {"text": "question", "labels": ["a", "b"]}}}
    for decay, right in [(10, 200), (2, 300)]:
        for seed in (0, 1):
            scored(f"sst2-{decay}-{seed}", right + 8 * seed > ROWS, seed, model={"weight_decay": decay})
        scored(f"qnli-{decay}", right / 2 > ROWS, model={"weight_decay": decay}, **qnli)
    mvp("report", tmp_path)
    weights = json.loads((tmp_path / "qnli-2/metrics.json").read_text())["parameters"]["trainable"]
    first = f"| mvp | weight_decay=2 | 37.5 | 76.0 ± 1.4 | {weights:,} | 1 to 2 |"
    assert f"{first}\n| mvp | weight_decay=10 | 25.0 |" in page(tmp_path)
    assert (tmp_path / "comparison.csv").read_text().splitlines()[1] == f"mvp,2,37.5,,1,76.0,1.41421,2,{weights}"
    assert list(rows(tmp_path / "comparison.csv")[0])[:3] == [
        "method",
        "model.weight_decay",
        "qnli validation (accuracy)",
    ]


def test_an_auto_is_one_row_whatever_it_became_and_unequal_conditions_are_shown(scored, mvp, tmp_path):
    for name, fitted in [("sst2", False), ("qnli", True)]:
        scored(name, ROWS < 200, benchmark=name, recipe={"model": {"fit_head": fitted}})
    scored("lora", ROWS < 100, method="lora", trainer={"max_epochs": 7})
    mvp("report", tmp_path)
    assert "| lora | max_epochs=7 | | 25.0 |" in page(tmp_path)
    assert "| mvp | | 50.0 | 50.0 |" in page(tmp_path)
    assert "Unless a row says otherwise: max_epochs=1." in page(tmp_path)
    assert [row["trainer.max_epochs"] for row in rows(tmp_path / "comparison.csv")] == ["7", "1"]


def test_the_rate_is_chosen_on_the_selection_rows_of_the_seeds_that_all_rates_have(scored, mvp, tmp_path):
    for rate, seed, selection, right in [(0.1, 0, 0.6, 400), (0.1, 1, 1.0, 400), (0.2, 0, 0.7, 100)]:
        scored(f"{rate}-{seed}", right > ROWS, seed, selection, tuning=True, model={"lr": rate})
    scored("other", ROWS < 40, tuning=True, model={"lr": 0.1}, benchmark="qnli")
    mvp("report", tmp_path)
    assert "| mvp | 10.0 | 25.0 |" in page(tmp_path)
    assert [(row["rate"], row["rates_tried"]) for row in rows(tmp_path / "costs.csv")] == [("0.1", "1"), ("0.2", "2")]


def test_the_interval_is_paired_and_seeded(scored, mvp, tmp_path):
    """All three gain 5 points. They differ from the baseline on 20 rows, on 380, and with the seed."""
    scored("baseline", ROWS < 200, **LORA)
    scored("close", ROWS < 220, model={"lr": 0.1})
    scored("apart", ROWS >= 180, model={"lr": 0.2})
    for seed, right in enumerate([140, 300]):
        scored(f"unsteady{seed}", right > ROWS, seed, model={"lr": 0.3})
    mvp("report", tmp_path, "--baseline=lora")
    close, apart, unsteady = map(interval, first := rows(tmp_path / "differences.csv"))
    for found, differing in [(close, 0.05), (apart, 0.95)]:
        margin = 100 * 1.96 * ((differing - 0.05**2) / len(ROWS)) ** 0.5
        assert found == pytest.approx([5 - margin, 5, 5 + margin], abs=0.1 * margin + 100 / len(ROWS))
    assert unsteady[0] < -15 and unsteady[1] == 5 and unsteady[2] > 25
    assert "| mvp | lr=0.1 | +5.0 ({:+.1f} to {:+.1f}) |".format(*close[::2]) in page(tmp_path)
    mvp("report", tmp_path / "close", tmp_path / "baseline", "--baseline=lora", "--out", tmp_path)
    assert interval(*rows(tmp_path / "differences.csv")) == interval(first[0])


def test_every_kind_has_an_interval_round_its_score(kind_runs, tmp_path, monkeypatch):
    """Against a copy that is always wrong, or for a correlation, opposite."""
    monkeypatch.setattr(bootstrap, "RESAMPLES", 60)
    for name, run in kind_runs.items():
        shutil.copytree(run, tmp_path / name)
        with np.load(run / "answers.npz") as saved:
            found, wanted = (torch.from_numpy(saved[f"validation/{key}"]) for key in ("found", "wanted"))
        wrong = {"stsb": -found, "codah": wanted + 1}.get(name, 0 * found)
        write_answers(tmp_path / name / "answers.npz", {"validation": {"found": wrong, "wanted": wanted}})
        ours, theirs = (finished_runs(folder) for folder in (run, tmp_path / name))
        metric, score = next(iter(ours[0].results["metrics"]["validation"].items()))
        low, high = bootstrap.Bootstrap().interval(ours, theirs, "validation", metric)
        assert 0 < low - 1e-3 < (200 if name == "stsb" else 100) * score < high + 1e-3
        assert bootstrap.Bootstrap().interval(ours, ours, "validation", metric) == (0, 0)


def test_runs_with_no_answers_or_on_other_rows_have_no_interval(scored, mvp, tmp_path):
    scored("runs/baseline", ROWS < 200, **LORA)
    scored("kept", ROWS < 100, model={"lr": 0.1})
    scored("runs/elsewhere", ROWS < 300, source="other", model={"lr": 0.2})
    mvp("report", tmp_path / "runs", tmp_path / "kept", "--keep", kept := tmp_path / "kept.jsonl")
    lines = [json.loads(line) | {"correct": None} for line in kept.read_text().splitlines()]  # As 0.2 kept them.
    kept.write_text("\n".join(map(json.dumps, lines)))
    mvp("report", tmp_path / "runs", kept, "--baseline=lora", "--out", tmp_path)
    assert "| lr=0.1 | -25.0 (no answers) |\n| mvp | lr=0.2 | +25.0 (other rows) |" in page(tmp_path)
    assert "'no answers': there is no interval" in page(tmp_path)
    assert [(row[SST2], row[f"{SST2} low"]) for row in rows(tmp_path / "differences.csv")] == [
        ("-25.0", ""),
        ("25.0", ""),
    ]
    mvp("report", tmp_path / "runs", tmp_path / "kept", kept, "--baseline=lora", "--out", tmp_path)
    assert "no answers" not in page(tmp_path)


def test_kept_runs_give_the_intervals_that_their_folders_gave(scored, mvp, tmp_path):
    generator, kept = np.random.default_rng(0), tmp_path / "kept.jsonl"
    scored("runs/baseline", generator.random(403) < 0.6, **LORA)
    for seed in (0, 1):
        scored(f"runs/ours{seed}", generator.random(403) < 0.8, seed)
    mvp("report", tmp_path / "runs", "--baseline=lora", "--keep", kept, "--out", tmp_path / "then")
    assert mvp("report", tmp_path / "runs", kept, "--out", tmp_path / "both").startswith("3 runs")
    shutil.rmtree(tmp_path / "runs")
    mvp("report", kept, "--baseline=lora", "--keep", kept, "--out", tmp_path / "now")
    mvp("report", kept, "--baseline=lora", "--out", tmp_path / "now")
    then, now = (interval(*rows(tmp_path / name / "differences.csv")) for name in ("then", "now"))
    assert now == then and 10 < now[0] < now[1] < now[2] < 30
    kept.write_text(kept.read_text().replace('"correct":{"validation":"', '"correct":{"validation":"AAAA'))
    with pytest.raises(MVPError, match="a bit for each of its 403 rows"):
        mvp("report", kept, "--baseline=lora", "--out", tmp_path / "now")


def test_released_results_are_compared(mvp, tmp_path):
    mvp("report", Path(__file__).parents[1] / "released/kept_runs.jsonl", "--baseline=lora", "--out", tmp_path)
    assert re.search(
        r"\| fast \| .*template=auto.* \| \+20.9 \(no answers\) \| \+19.8 \(no answers\) \|", page(tmp_path)
    )


def test_equal_settings_on_other_rows_stay_apart(scored, mvp, tmp_path):
    scored("old", ROWS < 200)
    scored("new", ROWS < 100, source="other")
    mvp("report", tmp_path)
    assert {row["repeat"]: row[SST2] for row in rows(tmp_path / "comparison.csv")} == {"1": "50.0", "2": "25.0"}


def test_seeds_that_each_build_on_their_own_trial_share_a_row(add, mvp, tmp_path):
    def accuracies():
        mvp("report", tmp_path)
        return sorted((row["Accuracy"], row["Seeds"]) for row in rows(tmp_path / "runs.csv"))

    for seed in (0, 1):
        add(f"a{seed}", 0.5, seed, model={"init_from": f"/out/mnli-fast-seed{seed}-{seed:010}"})
    assert accuracies() == [("50.0 ± 0.0", "2")]
    assert "init_from=mnli-fast" in page(tmp_path)
    add("b0", 0.9, model={"init_from": "/out/mnli-fast-seed0-abcdefabcd"})
    assert accuracies() == [("50.0", "1"), ("50.0", "1"), ("90.0", "1")]


def test_seeds_of_a_plugin_that_was_changed_between_them_are_not_averaged(add, mvp, tmp_path):
    def means_after(accuracy, seed, source):
        add(name := f"{source}{seed}", accuracy, seed)
        identity = json.loads((file := tmp_path / name / "identity.json").read_text())
        file.write_text(json.dumps(identity | {"plugins": {"mine": source}}))
        mvp("report", tmp_path)
        return [row["sst2 validation (accuracy)"] for row in rows(tmp_path / "comparison.csv")]

    assert means_after(0.5, 1, "old") == ["50.0"]
    assert sorted(means_after(0.7, 0, "new")) == ["50.0", "70.0"]
    assert means_after(0.9, 1, "new") == ["80.0"]


def test_a_searchs_rows_show_their_rates(add, mvp, tmp_path):
    for rate in (0.1, 0.2):
        settings, _ = add(str(rate), 0.5, model={"lr": rate, "head_lr": rate / 2})
        (tmp_path / f"{rate}/config.yaml").write_text(json.dumps(settings | {"tuning": True}))
    mvp("report", tmp_path)
    assert [row["model.lr"] for row in rows(tmp_path / "comparison.csv")] == ["0.1", "0.2"]


def test_the_baseline_must_name_one_row(scored, mvp, tmp_path, monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 2)
    for rate in (0.001, 0.2):
        scored(str(rate), ROWS < 200, model={"lr": rate})
    for words, count in [("mvp", 2), ("lora", "no"), ("lr=[", "no"), ("rate=0.2", "no"), ("", 2)]:
        with pytest.raises(MVPError, match=f"fits {count} rows.*'mvp lr=0.001', 'mvp lr=0.2'"):
            mvp("report", tmp_path, "--baseline", words)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.001", "0.2"]
    mvp("report", tmp_path, "--baseline", "model.lr=1e-3 template=null")
    assert "## Difference from mvp lr=0.001" in page(tmp_path)


def test_settings_stay_text(scored, mvp, tmp_path, figures):
    scored("plain", ROWS < 200, **LORA)
    scored("odd", ROWS < 100, method=r"=<b>$\x$", model={"method": {"option": "@SUM(1)"}}, benchmark="+a")
    mvp("report", tmp_path, r"--baseline=option=@SUM(1)")
    odd, _ = rows(tmp_path / "comparison.csv")
    assert (odd["method"], odd["model.method.option"]) == (r"'=<b>$\x$", "'@SUM(1)")
    assert odd["'+a validation (accuracy)"] == "25.0"
    assert "<b>" not in page(tmp_path)
    figures["comparison_weights.png"].draw_without_rendering()


def test_an_error_keeps_its_unit(add, mvp, tmp_path):
    _, results = add("run", 0.5, benchmark="prices")
    results |= {"metrics": {"validation": {"mae": 0.4567, "rows": 9}}, "selection": {"epoch": 1, "mae": 0.25}}
    (tmp_path / "run/metrics.json").write_text(json.dumps(results))
    mvp("report", tmp_path)
    assert "| mvp | 0.4567 |" in page(tmp_path)
    assert "| 0.25 | 1 | mae 0.4567 |" in page(tmp_path)


def test_the_shipped_comparison_treats_every_method_alike(run, mvp, tmp_path, figures):
    """Each method's middle rate, which must be its config's, wins on the selection rows and loses on the others."""
    results, methods = json.loads((run / "metrics.json").read_text()), {}
    for trial in Sweep(["comparison"], tmp_path, benchmarks=["mnli"]).trials():
        method = trial.label.partition("method=")[2].split()[0]
        own = read_requests(Stack("mnli", f"method/{method}"))[0].model.lr
        methods.setdefault(method, []).append(factor := trial.settings["model"]["lr"] / own)
        results["selection"]["accuracy"] = float(factor == 1)
        results["metrics"]["validation"]["accuracy"] = len(method) / 100 if factor == 1 else 1.0
        results["train"]["seconds"], results["parameters"]["trainable"] = 2 * len(method), 3 * len(method)
        trial.run_dir.path.mkdir()
        write_planned(trial)
        trial.run_dir.metrics.write_text(json.dumps(results))
        assert (trial.settings["data"]["label_words"], trial.settings["cache"]["disk_gb"]) == ("auto", 0)
    assert all(factors == [0.5, 1, 2] for factors in methods.values())
    mvp("report", tmp_path)
    table = "".join(f"| {method} | | {len(method)}.0 | {3 * len(method)} | 1 |\n" for method in sorted(methods))
    assert table.replace("| mvp | |", "| mvp | batching=random |") in page(tmp_path)
    assert "Unless a row says otherwise: batching=by_length." in page(tmp_path)
    for name, factor in [("time", 2), ("weights", 3)]:
        [axes], [legend] = figures[f"comparison_{name}.png"].axes, figures[f"comparison_{name}.png"].legends
        assert [text.get_text().split()[0] for text in legend.get_texts()] == sorted(methods)
        points = [[factor * len(method), len(method)] for method in sorted(methods)]
        assert np.concatenate([line.get_xydata() for line in axes.lines]) == pytest.approx(np.array(points))


def test_rows_take_the_users_names_and_the_best_score_is_bold(scored, mvp, tmp_path):
    scored("lora", ROWS < 200, **LORA, run_name="reviews")
    scored("plain", ROWS < 100, run_name="reviews")
    for seed in (0, 1):
        scored(f"own{seed}", ROWS < 300, seed, model={"lr": 0.1}, data={"batch_size": 4}, run_name="Linear_gate")
    mvp("report", tmp_path, "--baseline=Linear_gate")
    assert [row["name"] for row in rows(tmp_path / "comparison.csv")] == ["", "", "Linear_gate"]
    assert "## Difference from Linear_gate" in page(tmp_path)
    mvp("report", tmp_path, "--name", "lr=0.1", "Ours", "--name", "lora", "LoRA", "--baseline=LoRA")
    latex = re.sub(" +", " ", (tmp_path / "comparison.tex").read_text())
    body = [line.split(" & ")[:2] for line in latex.partition("midrule")[2].splitlines()[1:4]]
    assert body == [[" Ours", r"\textbf{75.0 $\pm$ 0.0}"], [" LoRA", "50.0"], [" mvp", "25.0"]]
    assert r"Ours has batch\_size=4." in latex
    assert re.findall("^## (.*)", page(tmp_path), re.M)[:2] == ["Comparison", "Difference from LoRA"]
    with pytest.raises(MVPError, match="Two rows are named 'Ours'"):
        mvp("report", tmp_path, "--name", "lr=0.1", "Ours", "--name", "lora", "Ours")


def test_the_lowest_error_is_the_best(add, mvp, tmp_path):
    for rate, error in [(0.1, 0.4), (0.2, 0.3)]:
        _, results = add(str(rate), 0.5, benchmark="prices", model={"lr": rate})
        results["metrics"] = {"validation": {"mae": error, "rows": 9}}
        (tmp_path / f"{rate}/metrics.json").write_text(json.dumps(results))
    mvp("report", tmp_path)
    assert re.findall(r"\*\*(.*)\*\*", (tmp_path / "report.md").read_text()) == ["0.3"]


@pytest.mark.parametrize("weights", [(36_000, 41_000), (1_500, 124_000_000), (2_000, 9_000)])
def test_no_tick_labels_overlap(add, mvp, tmp_path, figures, weights):
    for count in weights:
        _, results = add(str(count), 0.5 + 1 / count, model={"weight_decay": count})
        results["parameters"]["trainable"], results["train"]["seconds"] = count, count
        (tmp_path / f"{count}/metrics.json").write_text(json.dumps(results))
    mvp("report", tmp_path)
    for figure in figures.values():
        figure.draw_without_rendering()
        for axes in figure.axes:
            low, high = axes.get_xlim()
            labels = [label for label in axes.get_xticklabels(which="both") if low <= label.get_position()[0] <= high]
            boxes = [label.get_window_extent().padded(2) for label in labels if label.get_text()]
            assert len(boxes) > 1
            assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
