"""`mvp merge`."""

import json
import shutil

import pandas as pd
import pytest
import torch
from fastapi.testclient import TestClient

import mvp_lightning
from mvp_lightning import MVPError, Predictor, merge
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.serve.app import make_app
from mvp_lightning.serve.limits import Limits
from tests.tiny import QUIET, TEXTS, contents, edit_pack, exports_onnx, largest_gap, topics

SETS = [["awful", "great", "plot"], ["Plot", "cast"], ["story", "film"]]
NAMES = ["awful", "great", "plot", "cast", "story", "film"]


@pytest.fixture(scope="module")
def parties(backbone_dir, tmp_path_factory):
    runs = [tmp_path_factory.mktemp("party") for _ in SETS]
    for seed, (names, run) in enumerate(zip(SETS, runs, strict=True)):
        # A random backbone makes little of labels' names, so their prior is not scaled up.
        settings = QUIET | {"trainer.max_epochs": 1, "seed_everything": seed, "model.name_norm": None}
        mvp_lightning.fit(pd.DataFrame(topics(names, 48, seed)), backbone=backbone_dir, run_dir=run, settings=settings)
    return runs


def accuracy(predictor, names):
    rows = topics(names, 60, seed=9)
    return predictor.evaluate(rows, [row["label"] for row in rows])["accuracy"]


def edited(run, folder, **changes):
    return edit_pack(shutil.copytree(run / "pack", folder), **changes)


def test_the_merged_pack_knows_every_partys_labels(parties, tmp_path):
    before = [contents(run) for run in parties]
    merged = merge(*parties[:2], out=tmp_path)
    assert list(merged.predict(["a"])[0]["scores"]) == NAMES[:4]
    assert accuracy(merged, NAMES[:4]) > 0.9
    assert [contents(run) for run in parties] == before


def test_merging_in_steps_is_merging_at_once(parties, tmp_path):
    merge(*parties[:2], out=tmp_path / "two")
    in_steps = merge(tmp_path / "two", parties[2], out=tmp_path / "three")
    assert largest_gap(in_steps.predict(TEXTS), merge(*parties, out=tmp_path / "all").predict(TEXTS)) < 1e-5


def test_a_few_rows_fit_the_gate_and_the_result_is_exported(parties, mvp, tmp_path):
    confused = edited(parties[0], tmp_path / "confused", labels=["great", "plot", "awful"], name="confused")
    pd.DataFrame(topics(NAMES, 36, seed=5)).to_csv(tmp_path / "rows.csv", index=False)
    flags = [word for pack in (confused, confused, *parties) for word in ("--pack", pack)]
    mvp("merge", *flags, "--out", tmp_path / "plain")
    mvp("merge", *flags, "--out", tmp_path / "fitted", "--input", tmp_path / "rows.csv", "--name=all")
    fitted = Predictor.load(tmp_path / "fitted")
    assert accuracy(Predictor.load(tmp_path / "plain"), NAMES) < 0.7 < 0.9 < accuracy(fitted, NAMES)
    mvp("export", "--pack", tmp_path / "fitted", "--out", tmp_path / "export")
    assert largest_gap(Predictor.load(tmp_path / "export").predict(TEXTS, "all"), fitted.predict(TEXTS)) == 0


@exports_onnx
@pytest.mark.slow
def test_it_is_exported_to_onnx(mvp, fit, tmp_path):
    """On the shallowest backbone, since tracing is slow."""
    run = fit("ag_news", "method/fast", "--model.backbone=tiny", "--data.train_rows=8", "--data.eval_rows=2")
    other = edited(run, tmp_path / "other", labels=["Arts", "Sports", "Business", "World"])
    merge(run, other, out=tmp_path / "merged")
    mvp("export", "--pack", tmp_path / "merged", "--format=onnx", "--out", tmp_path / "onnx")  # It compares the scores.
    assert json.loads((tmp_path / "onnx/task.json").read_text())["labels"][3:] == ["Sci/Tech", "Arts"]


def test_it_is_served_beside_its_parties(parties, tmp_path):
    alone = merge(*parties[:2], out=tmp_path).predict(TEXTS)
    with TestClient(make_app(Predictor.load({"all": tmp_path, "one": parties[0]}), Limits())) as client:
        found = client.post("/predict", json={"inputs": TEXTS}).json()["predictions"]
    assert largest_gap([row["all"] for row in found], alone) < 1e-5


def test_it_can_be_updated(parties, backbone_dir, tmp_path):
    merge(*parties[:2], out=tmp_path / "merged")
    settings = QUIET | {"model.init_from": tmp_path / "merged", "trainer.max_steps": 2}
    rows = pd.DataFrame(topics(NAMES, 72))
    updated = mvp_lightning.fit(rows, backbone=backbone_dir, run_dir=tmp_path / "run", settings=settings)
    assert accuracy(updated, NAMES) > 0.9


@pytest.mark.parametrize(
    ("benchmark", "row", "label"),
    [
        ("stsb", ("great", "film"), 3.5),
        ("go_emotions", "great", ["joy"]),
        ("codah", ("the film", "great", "awful"), 0),
        ("wnut_17", {"tokens": ["great", "film"]}, ["B-person", "O"]),
        ("squad", ("It", "the Maybe film"), "Maybe"),
    ],
)
def test_a_pack_of_any_kind_merged_with_itself_answers_as_it_did(kind_runs, tmp_path, benchmark, row, label):
    run = kind_runs[benchmark]
    [ours] = merge(run, run, out=tmp_path, inputs=[row], labels=[label]).predict([row])
    [theirs] = Predictor.load(run).predict([row])
    assert largest_gap(ours, theirs | {"gate": [weight / 2 for weight in theirs["gate"]] * 2}) < 1e-4


def test_each_of_several_labels_is_scored_by_those_who_know_it(kind_runs, tmp_path):
    run = kind_runs["go_emotions"]
    [alone] = Predictor.load(run).predict(["great"])
    first, *others = alone["scores"]
    [found] = merge(run, edited(run, tmp_path / "b", labels=["new", *others]), out=tmp_path / "out").predict(["great"])
    assert largest_gap(found["scores"], alone["scores"] | {"new": alone["scores"][first]}) < 1e-5


def test_a_merged_pack_gives_each_label_at_the_mean_of_its_parties_thresholds(kind_runs, tmp_path):
    run = kind_runs["go_emotions"]
    first, *others = Predictor.load(run).pack().manifest.labels
    low = edited(run, tmp_path / "a", thresholds=[0.1] * (1 + len(others)))
    high = edited(run, tmp_path / "b", labels=["new", *others], thresholds=[0.3] * (1 + len(others)))
    manifest = merge(low, high, out=tmp_path / "out").pack().manifest
    expected = {first: 0.1, **dict.fromkeys(others, 0.2), "new": 0.3}
    assert dict(zip(manifest.labels, manifest.thresholds, strict=True)) == pytest.approx(expected)


def test_packs_of_two_recipes_give_the_mean_of_their_scores(fit, pack, tmp_path, caplog):
    runs = [pack, *(fit("sst2", recipe, "--data.train_rows=8") for recipe in ("method/steered", "method/staged"))]

    def scores(predictor):
        return torch.tensor([[*row["scores"].values()] for row in predictor.predict(TEXTS[:3])])

    each = torch.stack([scores(Predictor.load(run, max_disagreement=0)) for run in runs])
    torch.testing.assert_close(scores(merge(*reversed(runs), out=tmp_path)), each.mean(0))
    assert "no exits" in caplog.text


def test_what_does_not_combine_is_refused_before_the_backbone_is_loaded(
    parties, pack, pair_pack, tmp_path, monkeypatch
):
    monkeypatch.delattr(BackboneSource, "load")
    first, out = parties[0], tmp_path / "out"
    other = {"name": "other", "revision": None, "fingerprint": "0"}
    for packs, options, message in [
        ([first], {}, "at least two"),
        ([first, pack], {}, "different templates"),
        ([first, pair_pack], {}, "different tasks"),
        ([first, edited(first, tmp_path / "a", backbone=other)], {}, "different backbones"),
        ([first, edited(first, tmp_path / "b", method={"name": "lora"})], {}, "alters its backbone"),
        ([first, edited(first, tmp_path / "c", method={"name": "absent.Mine"})], {}, "--plugin absent"),
        (parties, {"out": first}, "exists"),
        (parties, {"inputs": ["a"]}, "both `inputs` and `labels`"),
        (parties, {"inputs": [], "labels": []}, "no rows"),
        (parties, {"inputs": ["a"], "labels": ["unseen"]}, "'unseen' is unknown"),
    ]:
        with pytest.raises(MVPError, match=message):
            merge(*packs, **{"out": out} | options)
    assert not out.exists()
