"""What `custom` makes of a file of classified texts: heads at several depths, from every row."""

import pandas as pd
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import mvp_lightning
from mvp_lightning import MVPError, Predictor, configs
from mvp_lightning.training import depth_fit
from tests.tiny import QUIET, TEXTS, exports_onnx, largest_gap, results, reviews, topics

NO_FOLDS = "--data.folds=null"


def table(count, seed=0):
    rows = [(text, ["bad", "good"][mood]) for text, mood in reviews(count, seed)]
    return pd.DataFrame(rows, columns=["text", "label"]).drop_duplicates("text", ignore_index=True)


def gap(*runs):
    return largest_gap(*([row["scores"] for row in Predictor.load(run).predict(TEXTS)] for run in runs))


@pytest.fixture(scope="module")
def few(own):
    return own(table(12))[0]


def test_every_row_is_trained_on_and_scored(few):
    found = results(few)
    assert (found["train"]["rows"], found["metrics"]["validation"]["rows"], found["folds"]) == (12, 12, 5)


@pytest.mark.parametrize("flag", [NO_FOLDS, "--model.method=fast", "--model.method.exits=[0.5]", "--data.train_rows=9"])
def test_rows_are_held_out_where_folds_would_not_serve(own, flag):
    assert configs.read_yaml(own(table(16), flag)[0] / "config.yaml")["data"]["folds"] is None


def test_the_head_reads_the_stock_models_mean_states(few, backbone_dir):
    model, tokens = Predictor.load(few).pack().model, AutoTokenizer.from_pretrained(backbone_dir)(TEXTS[1])
    with torch.no_grad():
        states = AutoModel.from_pretrained(backbone_dir)(torch.tensor([tokens.input_ids]), output_hidden_states=True)
        means = torch.stack([states.hidden_states[layer].mean(1) for layer in model.method.layers], 1)
        expected = (model.task.head(model.method.standardised(means).flatten()) / model.task.temperature).softmax(0)
    assert model.method.layers == (0, 1, 2, 3, 4)
    assert list(Predictor.load(few).predict(TEXTS[1:2])[0]["scores"].values()) == pytest.approx(expected, abs=1e-4)


def test_it_shares_a_pass_with_prompts_and_exits_and_answers_as_alone(few, own):
    fast = own(table(12), "--model.method=fast")[0]
    early = own(table(400), "--model.method.exits=[0.25,0.5]", "--model.method.max_disagreement=0.2")[0]
    runs = {"few": few, "fast": fast, "early": early}
    together = Predictor.load(runs).predict(TEXTS)
    for name, run in runs.items():
        assert largest_gap([row[name] for row in together], Predictor.load(run).predict(TEXTS)) < 1e-4
    assert min(row["early"]["layers"] or 4 for row in together) < 4


@exports_onnx
@pytest.mark.slow
def test_it_is_exported_to_onnx(few, mvp, tmp_path):
    mvp("export", "--pack", few, "--format=onnx", "--out", tmp_path)  # It compares the scores itself.
    assert (tmp_path / "model.onnx").is_file()


def test_rows_beyond_the_sample_are_fitted_too(own, monkeypatch):
    monkeypatch.setattr(depth_fit, "sample_of", lambda labels: (labels == 0).nonzero()[0][:8])
    monkeypatch.setattr(depth_fit, "MAX_ROWS", 16)
    run, _ = own(table(60), "--data.splits=[]", "--model.lr=0", "--model.name_norm=0")
    assert Predictor.load(run).evaluate(*table(50, seed=1).T.values)["accuracy"] > 0.7


def test_unlabelled_rows_count_alike_in_the_file_and_beside_it(few, own, tmp_path):
    (pool := table(80, seed=1)[["text"]]).to_csv(path := tmp_path / "pool.csv", index=False)
    inside, beside = own(pd.concat([table(12), pool]))[0], own(table(12), f"--data.unlabelled={path}")[0]
    assert results(inside)["splits"]["unlabelled"] == results(beside)["splits"]["unlabelled"]
    assert results(inside)["splits"]["unlabelled"]["size"] == len(pool)
    assert gap(inside, beside) < 1e-4 < 1e-2 < gap(few, beside)


@pytest.mark.parametrize(("count", "pool"), [(12, ["X" * n for n in range(40, 60)]), (100, table(50, seed=1).text)])
def test_unlabelled_rows_change_nothing_if_they_are_foreign_or_needless(own, count, pool):
    both = pd.concat([table(count), pd.DataFrame({"text": pool})])
    assert gap(*(own(rows, "--data.splits=[]")[0] for rows in (table(count), both))) < 1e-4


def test_names_and_unlabelled_rows_give_a_pack(backbone_dir, tmp_path):
    names = ["great", "awful", "story"]
    rows = pd.DataFrame(topics(names, 60))
    settings = QUIET | {"data.unlabelled": rows[["text"]]}
    predictor = mvp_lightning.fit(labels=names, backbone=backbone_dir, run_dir=tmp_path, settings=settings)
    assert predictor.evaluate(rows.text, rows.label)["accuracy"] > 0.9
    assert results(tmp_path)["splits"]["unlabelled"]["size"] == rows.text.nunique()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data.unlabelled=missing.csv"], "missing.csv"),
        (["--data.unlabelled=missing.csv", "--model.method=fast"], "--model.method depths"),
        (["--model.method.depths=[2]"], "from 0 to 1"),
        (["--model.method=depths", "--data.label_words=names"], "Label words"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(own, tmp_path, flags, cause):
    with pytest.raises(MVPError, match=cause):
        own(table(12), *flags, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
