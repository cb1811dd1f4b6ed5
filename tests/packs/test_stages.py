import csv
import json
import math
import random

import lightning as L
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LambdaCallback

from mvp_lightning import MVP, MVPError, MVPModule, Predictor, from_config
from mvp_lightning.tasks.exits import THRESHOLDS, Exits, confidence, first_sure
from tests.tiny import FILLER, MOODS, largest_gap, reviews

LEARNING = ["--data.train_rows=120", "--data.selection_rows=60", "--trainer.max_epochs=2", "--data.label_words=null"]
LEARNING += ["--model.fit_head=true", "--cache.disk_gb=0"]
_WORDS = [*FILLER[:10], *MOODS[0], *MOODS[1]]
TEXTS = [text for text, _ in reviews(30, 1)] + [" ".join(random.Random(n).choices(_WORDS, k=n)) for n in range(1, 31)]


@pytest.fixture(scope="module")
def staged(fit):
    return fit("sst2", "method/staged", *LEARNING, "--name=staged", "--model.method.max_disagreement=0.1")


@pytest.fixture(scope="module")
def depths(fit):
    return fit("sst2", "method/depths", *LEARNING, "--model.method.max_disagreement=0.1")


@pytest.fixture(scope="module")
def tags(fit):
    return fit("go_emotions", "method/staged", *LEARNING, "--name=tags", "--model.method.max_disagreement=0.2")


def spread_over_the_depths(predictor):
    """Sets each pack's exits so that some rows stop at each, however well the tiny model has learnt."""
    for pack in predictor.packs.values():
        if exits := pack.model.exits:
            output = pack.model(pack.examples([(text,) for text in TEXTS]))
            exits.temperatures *= torch.tensor([2.0, 1.5, 1.0, 0.6])[-len(exits.layers) :]
            sure = confidence(exits.every_output(pack.model.task, output.branches.exits).flatten(0, 1))
            exits.bounds.copy_(torch.where(sure.median() <= THRESHOLDS, 0.01, 1.0))
    return predictor


@pytest.mark.parametrize("batch_size", [1, 7, 100])
@pytest.mark.parametrize("name", ["staged", "depths", "tags"])
def test_stopping_rows_gives_the_answers_of_the_definition(name, batch_size, request):
    predictor = spread_over_the_depths(Predictor.load(request.getfixturevalue(name)))
    pack = predictor.pack()
    examples = pack.examples([(text,) for text in TEXTS])
    expected = pack.model.predictions(pack.model.answers(pack.model(examples)), examples)
    assert largest_gap(predictor.predict(TEXTS, batch_size=batch_size), expected) < 1e-4
    assert {min(pack.model.depths), 4} == {0, 4}
    assert {4} < {row["layers"] for row in expected}
    assert all(bool(row["gate"]) == (row["layers"] == 4) for row in expected)


def test_a_text_goes_as_deep_as_its_most_doubtful_pack_in_full_batches(fit, staged, monkeypatch):
    other = fit("sst2", "method/staged", *LEARNING, "--data.train_rows=16", "--model.method.exits=[0.25,0.5,0.75]")
    predictor = spread_over_the_depths(Predictor.load({"a": staged, "b": other}))
    alone = {name: predictor.predict(TEXTS, name) for name in "ab"}
    backbone, batches = predictor.loaded.backbones[0].backbone, {1: [], 2: []}

    def layer(index, states, attention, keep=None, run=backbone.layer):
        if (index in batches and keep is not None) or index == 1:
            batches[index].append(len(attention.rows.lengths))
        return run(index, states, attention, keep)

    monkeypatch.setattr(backbone, "layer", layer)
    together = predictor.predict(TEXTS, batch_size=4)
    assert largest_gap({name: [row[name] for row in together] for name in "ab"}, alone) < 1e-4
    for index, sizes in batches.items():
        assert sum(sizes) == sum(max(row[name]["layers"] for name in "ab") > index for row in together) < len(TEXTS)
        assert set(sizes[:-1]) == {4}


def test_other_packs_answer_beside_a_staged_one(staged, pack, fit):
    predictor = spread_over_the_depths(Predictor.load(staged, pack, fit("sst2", "method/steered", "--name=steered")))
    together = predictor.predict(TEXTS, batch_size=8)
    for name in predictor.tasks:
        assert largest_gap([row[name] for row in together], predictor.predict(TEXTS, name)) < 1e-4
        assert ("layers" in together[0][name]) == (name == "staged")


def test_with_no_disagreement_it_is_the_fast_recipe(staged, fit):
    found = Predictor.load(staged, max_disagreement=0).predict(TEXTS)
    assert {row.pop("layers") for row in found} == {4}
    assert largest_gap(found, Predictor.load(fit("sst2", "method/fast", *LEARNING)).predict(TEXTS)) < 1e-4


def test_exits_learn_the_answers_at_full_depth_even_where_those_are_wrong(backbone_dir, data_dir):
    settings = {"model.backbone": str(backbone_dir), "data.train_rows": 120, "data.selection_rows": 40}
    settings |= {"data.label_words": None, "model.fit_head": True, "model.lr": 0, "model.head_lr": 0}
    module, data, _ = from_config("sst2", "method/staged", settings)

    def swap_the_classes(*_):
        module.model.task.head.load_state_dict(
            {key: -each for key, each in module.model.task.head.state_dict().items()}
        )

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    L.Trainer(max_steps=1, callbacks=[LambdaCallback(on_train_batch_start=swap_the_classes)], **quiet).fit(module, data)
    model, rows = module.model.eval(), data.selection.take(np.arange(40))
    output = model(rows)
    last_exit = model.exits.every_output(model.task, output.branches.exits)[:, -1].argmax(-1)
    assert (last_exit == output.mixed.argmax(-1)).float().mean() > 0.8
    assert (last_exit == model.task.targets(rows)).float().mean() < 0.3


def test_the_commands_take_the_setting_and_write_the_layers(staged, mvp, data_dir, tmp_path):
    rows = ["--pack", staged, "--input", data_dir / "sst2/validation.parquet"]
    results, evaluated = json.loads((staged / "metrics.json").read_text()), json.loads(mvp("evaluate", *rows))
    assert evaluated == pytest.approx(results["metrics"]["validation"] | {"layers": results["layers"]["validation"]})
    assert evaluated["layers"] < json.loads(mvp("evaluate", *rows, "--max_disagreement=0"))["layers"] == 4
    mvp("predict", *rows, "--output", tmp_path / "out.csv")
    layers = [int(row["layers"]) for row in csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())]
    assert sum(layers) / len(layers) == evaluated["layers"]

    assert "Rows that stop" in mvp("analyze", *rows, "--out", tmp_path)
    analysis = json.loads((tmp_path / "depths.json").read_text())
    assert [depth["rows"] for depth in analysis["depths"]] == [layers.count(depth) for depth in range(5)]
    [own] = [row for row in analysis["settings"] if row["max_disagreement"] == 0.1]
    assert own["accuracy"] == pytest.approx(evaluated["accuracy"])


def test_it_stacks_on_custom_and_a_few_held_out_rows_stop_nothing(fit, tmp_path):
    (file := tmp_path / "rows.csv").write_text("text,label\n" + "".join(f"{t},c{y}\n" for t, y in reviews(120, 0)))
    predictor = Predictor.load(fit("custom", "method/staged", f"--data.train={file}", "--data.train_rows=100"))
    assert (predictor.pack().method.pooling, predictor.pack().manifest.template) == ("mean", None)
    assert {row["layers"] for row in predictor.predict(TEXTS)} == {4}
    predictor.max_disagreement = 0.3
    assert min(row["layers"] for row in predictor.predict(TEXTS)) < 4


def test_a_stock_trainers_checkpoint_holds_calibrated_exits(backbone_dir, data_dir, tmp_path):
    settings = {"model.backbone": str(backbone_dir), "data.train_rows": 60, "data.selection_rows": 40}
    module, data, _ = from_config("sst2", "method/staged", settings | {"model.method.max_disagreement": 0.5})
    trainer = L.Trainer(max_epochs=1, default_root_dir=tmp_path, accelerator="cpu", enable_progress_bar=False)
    trainer.fit(module, data)
    MVPModule.load_from_checkpoint(trainer.checkpoint_callback.best_model_path).save_pack(tmp_path / "pack")
    found = [row for batch in trainer.predict(module, data) for row in batch]
    split = data.splits.reported["validation"]
    assert (
        largest_gap(Predictor.load(tmp_path / "pack").predict([row["sentence"] for row in split.table]), found) < 1e-4
    )
    assert min(row["layers"] for row in found) < 4


def simulated(rows, generator):
    """Exits that see the deepest logits through less and less noise."""
    deepest = 3 * torch.randn(rows, 3, generator=generator)
    noise = torch.randn(rows, 3, 3, generator=generator) * torch.tensor([3.0, 2, 1])[:, None]
    return (deepest[:, None] + noise).log_softmax(-1), deepest.log_softmax(-1)


def test_the_share_of_changed_answers_holds_on_fresh_rows():
    generator, exits, shares = torch.Generator().manual_seed(0), Exits([1, 2, 3], 0.05), []
    early, deepest = simulated(20_000, generator)
    guesses = torch.cat([early, deepest[:, None]], 1).argmax(-1)
    for _ in range(20):
        exits.set_bounds(*simulated(400, generator))
        stops = first_sure(early.amax(-1), exits.threshold())
        shares.append(float((guesses.gather(1, stops[:, None])[:, 0] != guesses[:, -1]).float().mean()))
    assert sum(share <= 0.05 for share in shares) >= 16
    assert min(shares) > 0.005


@given(st.integers(1, 60), st.floats(0, 1), st.floats(0, 1))
def test_allowing_more_never_makes_a_row_go_deeper(rows, one, other):
    exits = Exits([1, 2, 3], 0.01)
    exits.set_bounds(*simulated(rows, torch.Generator().manual_seed(rows)))
    assert exits.threshold(0) == math.inf >= exits.threshold(min(one, other)) >= exits.threshold(max(one, other))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["stsb"], "cannot stop early in a regression task"),
        (["wnut_17"], "cannot stop early in a tagging task"),
        (["sst2", "--model.method.read_only=false"], "need read-only prompts"),
        (["sst2", "--model.method.exits=[2,4]"], "shares of the depth"),
        (["sst2", "--model.method.max_disagreement=2"], "a share from 0 to 1"),
    ],
)
def test_what_cannot_stop_is_refused(fit, words, cause):
    with pytest.raises(MVPError, match=cause):
        fit("method/staged", *words)


def test_a_bad_share_is_refused_before_loading(tmp_path):
    with pytest.raises(MVPError, match="share from 0 to 1"):
        Predictor.load(tmp_path, max_disagreement=math.nan)
    with pytest.raises(MVPError, match="share from 0 to 1"):
        MVP(max_disagreement=-1)
