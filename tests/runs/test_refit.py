"""A run with no folds scores its held-out rows, and then trains its pack on them too."""

import shutil

import pandas as pd
import pytest

from mvp_lightning import MVPError, Predictor
from mvp_lightning.packs.learned import learned_by
from mvp_lightning.runs import outputs
from tests.tiny import TEXTS, largest_gap, results, reviews

ROWS = pd.DataFrame(reviews(40, 0), columns=["text", "mood"]).drop_duplicates("text", ignore_index=True)
KINDS = {
    "pairs": pd.DataFrame({"premise": ROWS.text, "hypothesis": list(ROWS.text[::-1]), "label": ROWS.mood}),
    "regression": pd.DataFrame({"text": ROWS.text, "label": ROWS.text.str.len() / 7}),
    "multi_label": pd.DataFrame({"text": ROWS.text, "label": [["bad", "good, fun"][mood] for mood in ROWS.mood]}),
}
CLASSES = pd.DataFrame({"text": ROWS.text, "label": [["bad", "good"][mood] for mood in ROWS.mood]})
SHORT = "--trainer.max_epochs=2"


def predicted(run, rows=TEXTS):
    return [{key: value for key, value in row.items() if key != "labels"} for row in Predictor.load(run).predict(rows)]


@pytest.mark.parametrize("kind", KINDS)
def test_the_scores_are_of_a_model_without_the_rows_and_the_pack_has_them(own, kind):
    rows, inputs = KINDS[kind], KINDS[kind].drop(columns="label")
    flags = [SHORT, f"--data.task={'classification' if kind == 'pairs' else kind}"]
    run, plain = own(rows, *flags)[0], own(rows, *flags, "--data.refit=false")[0]
    assert results(run)["metrics"] == results(plain)["metrics"]
    assert (
        results(run)["train"]["rows"] == len(learned_by([run]).trained) == len(rows) > results(plain)["train"]["rows"]
    )
    assert largest_gap(predicted(run, inputs), predicted(plain, inputs)) > 1e-4
    assert "then trained on them too" in (run / "pack/README.md").read_text()


def test_with_a_frozen_text_it_is_the_run_on_all_rows(own):
    refitted, whole = (own(KINDS["regression"], SHORT, *flags)[0] for flags in ([], ["--data.splits=[]"]))
    assert largest_gap(predicted(refitted), predicted(whole)) < 1e-4


def test_a_run_that_builds_on_a_pack_learns_all_its_new_rows(own):
    first = own(CLASSES[:10])[0]
    run = own(CLASSES[10:], f"--model.init_from={first}")[0]
    assert results(run)["refit"] and len(learned_by([run]).trained) == len(CLASSES)


def test_exits_keep_their_calibration(own):
    run = own(CLASSES, "--model.method=staged", "--model.method.max_disagreement=0.9", SHORT)[0]
    assert results(run)["refit"] and min(row["layers"] for row in predicted(run, CLASSES.text)) < 4


def test_a_run_that_stopped_after_its_refit_resumes_to_the_same_pack(own, mvp, monkeypatch, tmp_path):
    flags = [SHORT, "--model.method=steered"]
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(outputs, "_write_tasks", lambda *_: (_ for _ in ()).throw(OSError("full")))
        own(CLASSES, *flags, run_dir=tmp_path / "late")
    shutil.copytree(tmp_path / "late", tmp_path / "early", ignore=shutil.ignore_patterns("folds"))
    expected = predicted(own(CLASSES, *flags)[0])
    for name in ("late", "early"):
        mvp("fit", "--ckpt_path", tmp_path / name / "checkpoints/last.ckpt")
        assert largest_gap(predicted(tmp_path / name), expected) < 1e-4


@pytest.mark.parametrize("flag", ["--data.folds=2", "--data.selection_rows=4", "--data.train_rows=9"])
def test_it_is_refused_beside_another_division_of_the_rows(own, flag):
    with pytest.raises(MVPError, match="refit needs"):
        own(CLASSES, "--data.refit=true", flag)
