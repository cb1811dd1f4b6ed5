"""Where reports and analyses go: into folders that hold users' files, and to W&B."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from mvp_lightning import MVPError
from tests.reports.reading import page
from tests.sweeps.wandb_stand_in import offline_records

RELEASED = Path(__file__).parents[1] / "released/format_3_report"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("name", ["report.md", "runs.csv", "table3.tex"])
def test_a_users_file_is_never_replaced_and_nothing_is_written_beside_it(add, mvp, tmp_path, figures, name):
    add("run", 0.5)
    (tmp_path / name).write_text("mine")
    with pytest.raises(MVPError, match=f"{name} exists.*another --out"):
        mvp("report", tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_report_replaces_and_removes_its_own_files_until_the_user_edits_them(add, mvp, tmp_path, figures):
    add("first", 0.5)
    add("second", 0.7, model={"lr": 0.1})
    (tmp_path / "notes.md").write_text("mine")
    mvp("report", tmp_path, "--baseline=mvp")
    (tmp_path / "differences.tex").write_text("edited")
    add("third", 0.9, model={"lr": 0.2})
    mvp("report", tmp_path)
    assert "90.0" in page(tmp_path)
    assert not (tmp_path / "differences.csv").exists()
    before = contents(tmp_path)
    assert (before["notes.md"], before["differences.tex"]) == (b"mine", b"edited")
    with pytest.raises(MVPError, match=r"differences\.tex exists"):
        mvp("report", tmp_path, "--baseline=mvp")
    assert contents(tmp_path) == before


def test_the_report_of_an_earlier_release_is_drawn_again(add, mvp, tmp_path, figures):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    add("run", 0.123)
    ours = (tmp_path / "costs.csv").read_bytes()
    (tmp_path / "costs.csv").write_text("mine")
    with pytest.raises(MVPError, match=r"costs\.csv exists"):
        mvp("report", tmp_path)
    (tmp_path / "costs.csv").write_bytes(ours)
    for _ in range(2):
        mvp("report", tmp_path)
    assert "12.3" in page(tmp_path)
    assert not list(tmp_path.glob("figure2.*"))


def test_keeping_follows_a_link(add, mvp, tmp_path, figures):
    add("run", 0.5)
    (tmp_path / "kept.jsonl").touch()
    (link := tmp_path / "link.jsonl").symlink_to("kept.jsonl")
    mvp("report", tmp_path, "--keep", link)
    assert link.is_symlink() and len((tmp_path / "kept.jsonl").read_text().splitlines()) == 1


def test_an_analysis_never_replaces_a_users_file(run, mvp, tmp_path):
    (tmp_path / "analysis.json").write_text("mine")
    with pytest.raises(MVPError, match=r"analysis\.json exists"):
        mvp("analyze", "--pack", run, "--out", tmp_path)
    assert contents(tmp_path) == {"analysis.json": b"mine"}


def test_a_report_is_logged_to_the_project_of_its_sweep(add, mvp, tmp_path, monkeypatch):
    """The sweep's runs come from a mock. The report's run is a real one, offline."""
    runs = []
    for rate, accuracy in [(0.1, 0.5), (0.2, 0.75)]:
        settings, results = add(str(rate), accuracy, model={"lr": rate})
        summary = {"results": results, "identity": json.loads((tmp_path / f"{rate}/identity.json").read_text())}
        runs.append(SimpleNamespace(config={"settings": settings}, summary_metrics=summary, created_at="2026-01-01"))
    monkeypatch.setattr("wandb.Api", lambda: SimpleNamespace(sweep=lambda _: SimpleNamespace(runs=runs)))
    args = ["report", "team/theirs/abcd1234", "--out", tmp_path / "out", "--wandb"]
    with pytest.raises(MVPError, match="WANDB_MODE is disabled"):
        mvp(*args)
    assert not (tmp_path / "out").exists()
    os.environ["WANDB_MODE"] = "offline"
    output = mvp(*args)

    [folder] = tmp_path.glob("out/wandb/offline-run-*")
    assert f"wandb sync {folder}" in output
    records = list(offline_records(next(folder.glob("*.wandb"))))
    [start] = (record.run for record in records if record.HasField("run"))
    assert (start.entity, start.project, start.job_type) == ("team", "theirs", "report")
    items = (item for record in records for item in record.history.item)
    files = {item.nested_key[0]: json.loads(item.value_json) for item in items if item.nested_key[1:] == ["path"]}
    table = json.loads((folder / "files" / files["tables/comparison"]).read_text())
    assert table["columns"][:3] == ["method", "model.lr", "sst2 validation (accuracy)"]
    assert [row[:3] for row in table["data"]] == [["mvp", 0.1, 50], ["mvp", 0.2, 75]]
    assert (folder / "files" / files["figures/table3"]).read_bytes() == (tmp_path / "out/table3.png").read_bytes()
