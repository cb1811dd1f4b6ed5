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


ONE_CLASS = table(80, seed=1).query("label == 'good'").text


def gap(*runs):
    return largest_gap(*([row["scores"] for row in Predictor.load(run).predict(TEXTS)] for run in runs))


@pytest.fixture(scope="module")
def few(own):
    return own(table(12))[0]


def test_every_row_is_trained_on_and_scored(few):
    found = results(few)
    assert (found["train"]["rows"], found["metrics"]["validation"]["rows"], found["folds"]) == (12, 12, 5)


@pytest.mark.parametrize("flag", [NO_FOLDS, "--model.method=fast", "--data.train_rows=9"])
def test_rows_are_held_out_where_folds_would_not_serve(own, flag):
    assert configs.read_yaml(own(table(16), flag)[0] / "config.yaml")["data"]["folds"] is None


@pytest.fixture(scope="module")
def many(own):
    return own(table(400))[0]


def test_rows_stop_at_the_heads_only_where_that_is_asked_for(many):
    texts, predictor = list(table(200, seed=1).text), Predictor.load(many)
    deepest, predictor.max_disagreement = predictor.predict(texts), 0.05
    early = predictor.predict(texts)
    assert results(many)["folds"] == 5 and "layers" not in results(many) and "layers" not in deepest[0]
    assert sum(row["layers"] for row in early) < 3 * len(texts)
    assert sum(one["label"] != other["label"] for one, other in zip(early, deepest, strict=True)) < 0.08 * len(texts)
    assert all((row["unfamiliar"] is None) == (row["layers"] < 4) for row in early)


@pytest.mark.parametrize("flags", [[], ["--explain"]])
def test_a_table_of_rows_that_may_stop_has_their_layers(many, mvp, tmp_path, flags):
    pd.DataFrame({"id": [1, 2], "text": [TEXTS[1], ""]}).to_csv(rows := tmp_path / "in.csv", index=False)
    mvp("predict", "--pack", many, "--input", rows, "--output", tmp_path / "out.csv", "--max_disagreement=1", *flags)
    assert list(pd.read_csv(tmp_path / "out.csv").layers) == [4 if flags else 0, 0]


@pytest.mark.parametrize("flag", ["--model.method.max_disagreement=0.05", "--model.method=staged"])
def test_folds_calibrate_a_pack_that_stops_by_default(own, flag):
    run, _ = own(table(200), flag, "--data.folds=2", "--model.method.max_disagreement=0.1")
    found = Predictor.load(run).predict(list(table(50, seed=1).text))
    assert min(row["layers"] for row in found) < 4
    assert all(isinstance(row["unfamiliar"], bool) for row in found)


def test_an_exit_adds_up_the_heads_so_far(many):
    pack = Predictor.load(many).pack()
    model, output = pack.model, pack.model(pack.examples([(text,) for text in TEXTS[1:3]]))
    exits, bias = model.exits.logits(model.task, output.branches.exits), model.task.head.bias
    for at in model.exits.layers:
        so_far = model.task.head((output.branches.depths * (torch.arange(5) <= at)[:, None]).flatten(1))
        scales = (exits[:, at] - bias) / (so_far - bias)
        assert scales.min() > 1 and scales.max() < 1.01 * scales.min()


def test_a_pack_of_another_kind_starts_from_one_with_exits(many, own):
    rows = table(20, seed=2).assign(label=lambda rows: rows.text.str.len() / 7)
    assert "pearson" in results(own(rows, f"--model.init_from={many}")[0])["metrics"]["validation"]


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


@pytest.mark.parametrize(
    ("count", "pool"), [(12, ["X" * n for n in range(40, 60)]), (12, ONE_CLASS), (100, table(50, seed=1).text)]
)
def test_unlabelled_rows_change_nothing_if_they_are_foreign_lopsided_or_needless(own, count, pool):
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
