import json
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mvp_lightning import MVPError, configs
from mvp_lightning.reports import paper
from mvp_lightning.sweeps.grid import Grid
from mvp_lightning.sweeps.trials import plan
from tests.reports.reading import cells, page, rows, write_planned

pytestmark = pytest.mark.usefixtures("figures")


def test_mean_and_deviation_stand_beside_the_papers_figure(add, mvp, tmp_path):
    for seed, accuracy in enumerate([0.80, 0.82, 0.87]):
        add(f"seed{seed}", accuracy, seed)
    add("other_budget", 0.1, data={"train_rows": 7})
    add("other_backbone", 0.1, model={"backbone": "other"})
    mvp("report", tmp_path)
    text = page(tmp_path)
    assert "| MVP | ours | | | | 83.0 ± 3.6 | | | |" in text
    assert "| MVP | the paper's | 83.8 | 83.8 | 90.4 | 94.0 | 84.9 | 75.4 | 85.7 | 0.03% |" in text
    assert "Rates: not tuned" in text
    assert "| sst2 | train | 40 | 200 |" in text
    assert r"83.0 $\pm$ 3.6" in (tmp_path / "table3.tex").read_text()
    table = cells(tmp_path / "table3.csv")
    assert [(key, row["seeds"]) for key, row in table.items() if row["accuracy"]] == [(("MVP", "SST-2"), "3")]


def test_the_papers_tables_show_a_methods_default_and_never_a_newer_variant(add, mvp, tmp_path):
    add("default", 0.9)
    add("newer", 0.6, seed=1, model={"lr": 0.5})
    mvp("report", tmp_path)
    assert cells(tmp_path / "table3.csv")["MVP", "SST-2"]["accuracy"] == "90.0"
    assert "lr=0.5,validation,60.0" in (tmp_path / "runs.csv").read_text()


def test_a_cell_says_how_it_departs_from_the_default_where_only_a_variant_was_run(add, mvp, tmp_path):
    add("default", 0.9, method="full")
    add("far", 0.7, model={"lr": 0.5, "weight_decay": 3})
    add("near", 0.6, model={"lr": 0.5})
    add("longer", 0.8, method="lora", model={"warmup": 0.5})
    add("other_row", 0.1, model={"method": {"name": "mvp", "lengths": [7]}})
    mvp("report", tmp_path)
    assert "| MVP | ours | | | | 60.0 (a) |" in page(tmp_path)
    assert "(a) The default was not run. This has lr=0.5" in page(tmp_path)
    assert "| LoRA | ours | | | | 80.0 (b) |" in page(tmp_path)
    assert "(b) The default was not run. This has warmup=0.5." in page(tmp_path)
    assert re.search("differ from the defaults in .*batch_size=8", page(tmp_path))
    assert "lr=0.5" in cells(tmp_path / "table3.csv")["MVP", "SST-2"]["departures"]


def test_runs_that_a_table_has_no_place_for_do_not_choose_its_budget(add, mvp, tmp_path):
    add("default", 0.9)
    for seed in (0, 1):
        add(f"rte{seed}", 0.6, seed, benchmark="rte", data={"train_rows": 7})
        add(f"lora{seed}", 0.7, seed, "lora", "rte", data={"train_rows": 7})
    mvp("report", tmp_path)
    assert cells(tmp_path / "table3.csv")["MVP", "SST-2"]["accuracy"] == "90.0"
    assert "| LoRA | | | | | | | | 70.0 ± 0.0 |" in page(tmp_path)
    assert re.findall(r"textbf{(.{4})", (tmp_path / "glue.tex").read_text()) == ["70.0"]


def test_a_table_of_the_paper_appears_only_with_runs_of_its_own(add, mvp, tmp_path):
    def headings():
        mvp("report", tmp_path)
        return re.findall(r"^## ((?:Table|Figure) \d|GLUE|The reg)", page(tmp_path), re.M)

    add("mine", 0.5, method="mine.Own")
    assert headings() == []
    add("two", 0.5)
    add("one", 0.5, model={"method": {"name": "mvp", "lengths": [50]}})
    assert headings() == ["Table 3"]
    add("three", 0.5, model={"method": {"name": "mvp", "lengths": [50, 25, 16]}})
    assert headings() == ["Table 3", "Table 5"]


@pytest.mark.parametrize("devices", [("V100", "V100"), ("V100", "H100")])
def test_times_from_different_hardware_stay_apart(add, mvp, tmp_path, figures, devices):
    for seed, (device, seconds) in enumerate(zip(devices, [10, 30], strict=True)):
        _, results = add(f"seed{seed}", 0.5 + seed / 4, seed)
        results["hardware"], results["train"]["seconds"] = {"device": device, "ranks": 1, "precision": "32"}, seconds
        (tmp_path / f"seed{seed}/metrics.json").write_text(json.dumps(results))
    mvp("report", tmp_path)
    points = {axes.get_title(): axes.lines[0].get_xydata().tolist() for axes in figures["time.png"].axes}
    is_mixed = len(set(devices)) > 1
    apart = {"SST-2\n1 x V100, 32": [[10, 50]], "SST-2\n1 x H100, 32": [[30, 75]]}
    assert points == (apart if is_mixed else {"SST-2\n1 x V100, 32": [[20, 62.5]]})
    assert ("cannot be compared" in page(tmp_path)) == is_mixed
    assert ("H100" in cells(tmp_path / "table3.csv")["MVP", "SST-2"]["hardware"]) == is_mixed


def test_a_run_from_before_an_option_was_added_keeps_its_place(add, run, mvp, tmp_path):
    method = configs.read_yaml(run / "config.yaml")["model"]["method"]
    del method["pooling"], method["gate"]["start_norm"]
    add("run", 0.9, recipe={"model": {"method": method}})
    mvp("report", tmp_path)
    assert cells(tmp_path / "table3.csv")["MVP", "SST-2"]["accuracy"] == "90.0"


def test_a_run_with_no_reported_split_shows_only_its_selection_score(fit, mvp, tmp_path):
    results = json.loads((fit("sst2", "--data.splits=[]", run_dir=tmp_path / "run") / "metrics.json").read_text())
    mvp("report", tmp_path)
    (row,) = rows(tmp_path / "runs.csv")
    assert (row["Split"], row["Accuracy"]) == ("", "")
    assert row["Selection"] == f"{100 * results['selection']['accuracy']:.1f}"
    assert not (tmp_path / "table3.csv").exists()


def test_a_run_scored_on_one_row_is_reported_like_any_other(fit, mvp, tmp_path):
    results = json.loads((fit("sst2", "--data.eval_rows=1", run_dir=tmp_path / "run") / "metrics.json").read_text())
    mvp("report", tmp_path)
    accuracy = cells(tmp_path / "table3.csv")["MVP", "SST-2"]["accuracy"]
    assert accuracy == str(100 * results["metrics"]["validation"]["accuracy"])
    assert "| sst2 | validation | 1 | 37 |" in page(tmp_path)


def test_a_subclass_is_reported_under_its_own_name_and_never_imported(add, run, mvp, tmp_path, monkeypatch):
    (tmp_path / "not_imported.py").write_text("")
    monkeypatch.chdir(tmp_path)
    add("ours", 0.5)
    method = configs.read_yaml(run / "config.yaml")["model"]["method"]
    add("theirs", 0.9, 0, "not_imported.Sub", recipe={"model": {"method": method | {"name": "not_imported.Sub"}}})
    mvp("report", tmp_path, "--analyze")
    named = {row["Method"]: row["Accuracy"] for row in rows(tmp_path / "runs.csv")}
    assert named == {"mvp": "50.0", "not_imported.Sub": "90.0"}
    assert [row["accuracy"] for row in cells(tmp_path / "table3.csv").values() if row["accuracy"]] == ["50.0"]
    assert "not_imported" not in sys.modules


def test_the_kept_results_draw_their_figures(mvp, tmp_path):
    mvp("report", Path(__file__).parents[1] / "released/kept_runs.jsonl", "--out", tmp_path)
    text = re.sub(r" \([a-z]\) \|", " |", page(tmp_path))
    assert "| MVP, fast recipe | ours | 60.8 | 61.7 | | 90.5 | | | | 0.0338% |" in text
    assert "| RoBERTa-SAE | ours | | | | 86.7 |" in text
    assert "| SST-2 | ours | 354 | 518 | 18.1 | 16.8 | 51.2 | 49.5 |" in text


def test_names_stay_text(add, mvp, tmp_path):
    add("run", 0.5, benchmark=r"=1+1 <b>|\input{x}")
    mvp("report", tmp_path)
    assert "'=1+1" in (tmp_path / "runs.csv").read_text()
    assert r"\<b\>\|" in page(tmp_path)
    assert r"\textbackslash{}input\{x\}" in (tmp_path / "runs.tex").read_text()


def test_the_shipped_sweeps_fill_every_cell(run, mvp, tmp_path):
    """Each trial gets a score of its own, which must turn up in its row."""
    results, scores = json.loads((run / "metrics.json").read_text()), {}
    for name in ["dialect_backbones", "table3", "k", "same_vs_different", "length", "regularisers", "dialect"]:
        grid, scores[name] = Grid.read(name, {}), []
        grid.points = [point for point in grid.points if point["benchmark"].startswith("sst2")]
        for trial in plan([grid], [], tmp_path):
            trial.run_dir.path.mkdir(exist_ok=True)
            write_planned(trial)
            results["metrics"]["validation"]["accuracy"] = int(trial.run_dir.path.name[-6:], 16) / 16**6
            trial.run_dir.metrics.write_text(json.dumps(results))
            scores[name].append(100 * results["metrics"]["validation"]["accuracy"])
    expected = {
        "table3": [scores["table3"][at] for at in (0, 1, 2, 3, 4, 5, 7, 8, 6, 9, 10, 11, 12, 13, 14)],
        "table4": scores["dialect"],
        "table5": scores["k"],
        "table6": scores["dialect_backbones"] + scores["same_vs_different"],
        "figure2": scores["length"],
        "regularisers": scores["regularisers"],
    }
    mvp("report", tmp_path)
    for layout in paper.LAYOUTS:
        table = cells(tmp_path / f"{layout.name}.csv")
        shown = [float(table[row.label, "SST-2"]["accuracy"]) for row in layout.rows]
        assert shown == pytest.approx(expected[layout.name], abs=1e-4)
        assert not any(row["departures"] for row in table.values())


def test_the_glue_table_gives_each_tasks_own_metrics(fit, mvp, tmp_path):
    runs = {name: fit(name, "method/zero_shot", run_dir=tmp_path / name) for name in ("cola", "mrpc", "stsb")}
    cola, mrpc, stsb = (
        json.loads((run / "metrics.json").read_text())["metrics"]["validation"] for run in runs.values()
    )
    mvp("report", tmp_path)
    figures = [[cola["matthews"]], [], [mrpc["f1"], mrpc["accuracy"]], [stsb["pearson"], stsb["spearman"]]]
    row = " | ".join(" / ".join(f"{100 * figure:.1f}" for figure in cell) for cell in figures).replace("  ", " ")
    assert f"| Written prompt, no training | {row} |" in page(tmp_path).replace("\\", "")


def test_table_7_comes_from_an_analysis_of_the_run(add, mvp, tmp_path, monkeypatch):
    monkeypatch.undo()  # This one draws its pictures.
    add("run", 0.5)
    mvp("report", tmp_path, "--analyze")
    (ours,) = (row for row in rows(tmp_path / "table7.csv") if (row["Benchmark"], row["Figures"]) == ("SST-2", "ours"))
    assert int(ours["Rows, 50"]) + int(ours["Rows, 25"]) == 37
    assert (tmp_path / "table7.png").read_bytes().startswith(b"\x89PNG")
    pdf = (tmp_path / "table7.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_kept_runs_draw_the_same_report_without_their_folders(add, mvp, tmp_path):
    add("runs/first", 0.5)
    add("runs/second", 0.7, seed=1)
    kept = tmp_path / "kept.jsonl"
    mvp("report", tmp_path / "runs", "--analyze", "--keep", kept, "--out", tmp_path / "then")
    shutil.rmtree(tmp_path / "runs")
    mvp("report", kept, "--out", tmp_path / "now")
    text = (tmp_path / "now/report.md").read_text()
    assert text == (tmp_path / "then/report.md").read_text()
    assert all(part in text for part in ("60.0 ± 14.1", "table7.png", "time.png"))


def test_keeping_adds_each_run_once_and_no_folder_of_this_machine(add, mvp, tmp_path):
    add("first", 0.5)
    add("second", 0.7, model={"start_from_head": True, "backbone": "/somewhere/full-run"})
    for name in ("first", "second", "first"):
        mvp("report", tmp_path / name, "--keep", tmp_path / "kept.jsonl")
    first, second = map(json.loads, (tmp_path / "kept.jsonl").read_text().splitlines())
    assert first["results"]["metrics"]["validation"]["accuracy"] == 0.5
    assert second["settings"]["model"]["backbone"] == second["identity"]["overrides"]["model.backbone"] == "full-run"


@pytest.mark.parametrize("content", [b'{"text": "a"}', b'{"settings": {}, "results": {}, "finished_at": 1}', b"\xff"])
def test_another_file_is_neither_read_as_runs_nor_overwritten(add, mvp, tmp_path, content):
    add("run", 0.5)
    (other := tmp_path / "rows.jsonl").write_bytes(content)
    for args in ([other], [tmp_path / "run", "--keep", other]):
        with pytest.raises(MVPError, match=r"Line 1 of .* is not a run"):
            mvp("report", *args)
    assert other.read_bytes() == content
    assert not (tmp_path / "run/report.md").exists()


def test_a_wandb_sweep_by_its_id(add, mvp, tmp_path, monkeypatch):
    settings, results = add("run", 0.75)
    done = SimpleNamespace(
        config={"settings": settings}, summary_metrics={"results": results}, created_at="2026-01-01T00:00:00Z"
    )
    sweeps = {"team/project/abcd1234": SimpleNamespace(runs=[done, SimpleNamespace(summary_metrics={})])}
    monkeypatch.setattr("wandb.Api", lambda: SimpleNamespace(sweep=sweeps.__getitem__))
    mvp("report", "team/project/abcd1234", "--out", tmp_path / "out")
    assert cells(tmp_path / "out/table3.csv")["MVP", "SST-2"]["accuracy"] == "75.0"


def test_a_folder_without_runs(mvp, tmp_path):
    with pytest.raises(MVPError, match="no finished run"):
        mvp("report", tmp_path)
