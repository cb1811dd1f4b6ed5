"""Metrics named by their class, the probabilities that a run keeps, and each branch's scores."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from mvp_lightning import MVPError, Predictor
from mvp_lightning.reports.rows import split_rows
from tests.tiny import TEXTS, results, reviews

CLASSES = "--data.metrics=[torchmetrics.AUROC,accuracy,tests.probes.WeightedF1]"


@pytest.fixture(scope="module")
def run(fit):
    return fit("sst2", "--model.method.lengths=[3,1]", "--model.method.separate_heads=true", CLASSES)


def kept(run):
    with np.load(run / "answers.npz") as arrays:
        return {name.removeprefix("validation/"): arrays[name] for name in arrays}


def test_a_class_scores_the_probabilities_that_the_run_keeps(run):
    scores, rows = results(run)["metrics"]["validation"], kept(run)
    assert list(scores) == ["AUROC", "accuracy", "WeightedF1", "rows"]
    assert list(results(run)["selection"])[:2] == ["epoch", "AUROC"]
    assert scores["AUROC"] == pytest.approx(roc_auc_score(rows["wanted"], rows["probabilities"][:, 1]), abs=1e-5)
    assert scores["WeightedF1"] == pytest.approx(f1_score(rows["wanted"], rows["found"], average="weighted"))


def test_the_kept_probabilities_are_the_packs_after_calibration(own):
    run, _ = own(pd.DataFrame(reviews(120, 0), columns=["text", "label"]), "--model.method=fast", "--data.refit=false")
    predictor = Predictor.load(run)
    assert predictor.pack().manifest.temperature != 1
    predictions = predictor.predict([texts for texts, _ in split_rows(run / "config.yaml")])
    np.testing.assert_allclose(
        kept(run)["probabilities"], [[*row["scores"].values()] for row in predictions], atol=1e-4
    )
    np.testing.assert_allclose(kept(run)["gate"], [row["gate"] for row in predictions], atol=1e-4)


def test_no_stored_file_causes_the_import_of_a_metric(run, mvp, tmp_path):
    assert "tests.probes" not in (run / "pack/pack.json").read_text()
    assert "tests.probes" in json.loads((run / "identity.json").read_text())["plugins"]
    checkpoint = f"--ckpt_path={run}/checkpoints/last.ckpt"
    with pytest.raises(MVPError, match=r"needs the module 'tests\.probes'"):
        mvp("test", checkpoint)
    assert json.loads(mvp("test", checkpoint, CLASSES)) == results(run)["metrics"]
    mvp("report", run, "--out", tmp_path)
    assert f"{results(run)['metrics']['validation']['AUROC']:.4g}" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize(
    ("benchmark", "metrics"),
    [("stsb", "pearson,torchmetrics.R2Score"), ("go_emotions", "torchmetrics.AveragePrecision")],
)
def test_regression_and_several_labels_take_classes_too(fit, benchmark, metrics):
    scores = results(fit(benchmark, "method/classifier", f"--data.metrics=[{metrics}]"))["metrics"]["validation"]
    assert list(scores)[: metrics.count(",") + 1] == metrics.replace("torchmetrics.", "").split(",")


@pytest.mark.parametrize(
    ("benchmark", "metrics", "message"),
    [
        ("sst2", "torchmetrics.ConfusionMatrix", "does not give one number"),
        ("sst2", "torchmetrics.Nothing", "Cannot load the metric"),
        ("sst2", "torch.nn.Linear", "subclass of Metric"),
        ("sst2", "torchmetrics.AUROC,torchmetrics.classification.AUROC", "name of another"),
        ("stsb", "torchmetrics.MeanSquaredError", "highest value"),
        ("wnut_17", "torchmetrics.AUROC", "has no metric"),
    ],
)
def test_a_class_that_does_not_fit_is_refused_before_training(fit, tmp_path, benchmark, metrics, message):
    with pytest.raises(MVPError, match=message):
        fit(benchmark, f"--data.metrics=[{metrics}]", run_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_branches_scores_mix_to_the_predictions(run, kind_runs):
    readers = {run: lambda row: [*row["scores"].values()], kind_runs["stsb"]: lambda row: [row["value"]]}
    readers[kind_runs["go_emotions"]] = readers[run]
    for folder, read in readers.items():
        rows = [(text, text) if folder == kind_runs["stsb"] else text for text in TEXTS if text]
        for row in Predictor.load(folder).predict(rows, branches=True):
            first, second = map(read, row["branches"])
            assert first != second
            np.testing.assert_allclose(np.dot(row["gate"], [first, second]), read(row), atol=1e-5)
    with pytest.raises(MVPError, match="each branch"):
        Predictor.load(kind_runs["wnut_17"]).predict(TEXTS, branches=True)


def test_the_command_prints_the_branches(run, mvp, tmp_path):
    (rows := tmp_path / "rows.jsonl").write_text(json.dumps({"sentence": TEXTS[0]}))
    printed = json.loads(mvp("predict", "--pack", run, "--input", rows, "--branches"))
    assert [printed] == Predictor.load(run).predict(TEXTS[:1], branches=True)
    with pytest.raises(MVPError, match="--output"):
        mvp("predict", "--pack", run, "--input", rows, "--branches", "--output", tmp_path / "out.csv")
