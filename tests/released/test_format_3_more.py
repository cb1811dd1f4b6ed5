"""What release 0.1 wrote at commit d2f7db6, beyond single packs. Never write these files again.

`predictions.json` has the flags or the command that made each. Their paths are relative to `tests/released/`.
When a default changes on purpose, add the flags that bring the old one back to `OLD_DEFAULTS`.
"""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

from mvp_lightning import Predictor
from tests.reports.reading import rows
from tests.tiny import contents, largest_gap, results

HERE = Path(__file__).parent
FILES, BACKBONE = Path("format_3_more"), Path("format_1/backbone")
EXPECTED = json.loads((HERE / FILES / "predictions.json").read_text())
RUNS, PACKS = EXPECTED["runs"], EXPECTED["packs"]
STEERING = ["--model.method.rank=5", "--model.method.entry=0.5", "--model.lr=5e-3"]
UNFITTED = ["--model.fit_head=false"]
NO_REFIT = ["--data.refit=false"]
OLD_DEFAULTS = {"steered": STEERING, "pairs": STEERING + NO_REFIT, "staged": UNFITTED, "mixed": UNFITTED}
OLD_DEFAULTS["custom"] = ["--model.method=fast", *NO_REFIT]


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    for folder in (FILES, BACKBONE, "format_1/data"):
        shutil.copytree(HERE / folder, tmp_path / folder)
    (tmp_path / "format_2").mkdir()
    shutil.copy(HERE / "format_2/reviews.csv", tmp_path / "format_2")
    monkeypatch.chdir(tmp_path)


def backbone_of(name):
    return FILES / "generator" if name == "generation" else BACKBONE


def gap(predictor, expected):
    return largest_gap(predictor.predict(expected["rows"]), expected["predictions"])


def run_gap(run, name):
    return gap(Predictor.load(run, backbone=backbone_of(name)), RUNS[name])


def moved(name):
    """The flags that say where a run's backbone and file are now. A run saves the file's absolute path."""
    files = [flag for flag in RUNS[name]["flags"] if flag.startswith("--data.train=")]
    return [f"--model.backbone={backbone_of(name)}", *files]


def assert_repeats(run, name):
    # These three magnify rounding as they train. On another CPU, release 0.1 itself strays from them by 2e-4.
    assert run_gap(run, name) < (1e-3 if name in ("custom", "pairs", "tagging") else 1e-4)
    if name in ("tagging", "generation"):  # Their predictions have no scores.
        loss = results(FILES / "finished" / name)["selection"]["loss"]
        assert results(Path(run))["selection"]["loss"] == pytest.approx(loss, abs=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_pack_predicts_as_it_did(name):
    assert run_gap(FILES / "finished" / name, name) < 1e-4


def test_a_merged_pack_predicts_as_it_did():
    assert gap(Predictor.load(FILES / "merged", backbone=BACKBONE), PACKS["merged"]) < 1e-4


def test_a_dialect_pack_edits_as_it_did():
    predictor = Predictor.load(FILES / "finished/steered", backbone=BACKBONE, dialect=FILES / "dialect")
    assert gap(predictor, PACKS["dialect"]) < 1e-4


def test_an_export_predicts_as_it_did():
    assert gap(Predictor.load(FILES / "export"), PACKS["export"]) < 1e-4


def test_an_export_applies_its_dialect():
    assert gap(Predictor.load(FILES / "dialect_export"), PACKS["dialect_export"]) < 1e-4


def test_an_export_applies_its_dialect_once_if_it_is_also_named():
    predictor = Predictor.load(FILES / "dialect_export", dialect=FILES / "dialect_export/dialect")
    assert gap(predictor, PACKS["dialect_export"]) < 1e-4


@pytest.fixture
def hub_backbone():
    """Puts the backbone in the tests' hub cache, under the name and revision that the pickle holds."""
    revision, repo = "1" * 40, Path(constants.HF_HUB_CACHE, "models--example--tiny")
    shutil.copytree(BACKBONE, repo / "snapshots" / revision)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(revision)
    yield
    shutil.rmtree(repo)


def test_a_pickled_estimator_predicts_as_it_did(hub_backbone):
    estimator, expected = pickle.loads((FILES / "estimator.pickle").read_bytes()), EXPECTED["estimator"]
    assert estimator.predict(expected["rows"]).tolist() == expected["labels"]
    assert largest_gap(estimator.predict_proba(expected["rows"]).tolist(), expected["scores"]) < 1e-4
    assert estimator.get_params()["max_epochs"] == 2


@pytest.mark.parametrize("name", RUNS)
def test_a_command_trains_as_it_did(name, mvp):
    mvp("fit", *RUNS[name]["flags"], *OLD_DEFAULTS.get(name, []), "--run_dir=run")
    assert_repeats("run", name)


@pytest.mark.parametrize("name", RUNS)
def test_a_config_repeats_its_run(name, mvp):
    mvp("fit", "--config", FILES / "finished" / name / "config.yaml", *moved(name), "--run_dir=run")
    assert_repeats("run", name)


@pytest.mark.parametrize("by", ["checkpoint", "the same command"])
@pytest.mark.parametrize("name", ["pairs", "staged"])
def test_a_run_resumes(name, by, mvp):
    run = FILES / "interrupted" / name
    if by == "checkpoint":
        mvp("fit", "--ckpt_path", run / "checkpoints/last.ckpt", *moved(name))
    else:
        mvp("fit", *RUNS[name]["flags"], "--run_dir", run, "--ckpt_path=last")
    assert results(run)["train"]["resumed_from_step"] == 2
    assert run_gap(run, name) < 1e-4


def test_a_finished_run_is_not_trained_again(mvp):
    run = FILES / "finished/pairs"
    before = results(run)
    mvp("fit", *RUNS["pairs"]["flags"], "--run_dir", run, "--ckpt_path=last")
    assert results(run) == before
    assert run_gap(run, "pairs") < 1e-4


def test_a_sweep_finds_its_trials_finished(mvp):
    before = contents(FILES / "sweep")
    assert "3 finished, 0 to run" in mvp("sweep", FILES / "sweep.yaml", "--out", FILES / "sweep")
    assert contents(FILES / "sweep") == before


@pytest.mark.parametrize("source", ["sweep", "kept.jsonl"])
def test_a_sweep_is_reported(source, mvp):
    mvp("report", FILES / source, "--out=report")
    scores = {row["Method"]: (row["Accuracy"], row["Selection"]) for row in rows(Path("report/runs.csv"))}
    assert scores == dict.fromkeys(["classifier", "lora", "mvp"], ("75.0", "50.0"))


def test_run_directories_are_reported(mvp):
    mvp("report", FILES / "finished", "--out=report")
    assert sorted((row["Benchmark"], row["Accuracy"]) for row in rows(Path("report/runs.csv"))) == [
        *[("pairs/label", "40.0"), ("reviews/mood", "66.7"), ("samsum", "")],
        *[("sst2", "25.0"), ("sst2", "37.5"), ("sst2", "37.5"), ("sst2", "87.5"), ("wnut_17", "")],
    ]
