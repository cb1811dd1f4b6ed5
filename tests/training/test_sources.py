"""`--model.sources`."""

import json
import shutil

import numpy as np
import pytest
import torch
from lightning import Trainer
from safetensors.torch import load_file

from mvp_lightning import MVP, MVPDataModule, MVPError, MVPModule, Predictor
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.export.padded import PaddedModel
from mvp_lightning.export.to_onnx import padded_inputs
from mvp_lightning.packs.backbones import BackboneSource
from tests.probes import callback
from tests.tiny import FAST, TEXTS, contents, largest_gap

FEW = ["--data.train_rows=8", "--data.eval_rows=4"]
PLAIN = ["sst2", "method/fast", "--data.label_words=null"]


class Mine(MVP):
    pass


def sources(*packs):
    return f"--model.sources={json.dumps(list(map(str, packs)))}"


def weights(run):
    return load_file(next(run.rglob("weights.safetensors")))


@pytest.fixture(scope="module")
def steered(fit):
    return fit("ag_news", "method/steered", *FEW)


@pytest.fixture(scope="module")
def mixed(fit, pack, pair_pack, steered, tmp_path_factory):
    """Of all three recipes. The copies that it was given are gone."""
    folder = tmp_path_factory.mktemp("sources")
    copies = [shutil.copytree(source, folder / str(at)) for at, source in enumerate([pack, pair_pack, steered])]
    before = contents(folder)
    run = fit(*PLAIN, sources(*copies[:2], f"news={copies[2]}"), "--trainer.max_epochs=3", "--model.head_lr=0.01")
    assert contents(folder) == before
    shutil.rmtree(folder)
    return run


def test_the_sources_stay_frozen_inside_the_new_pack(mixed, pack, pair_pack, steered):
    for at, source in enumerate([pack, pair_pack, steered]):
        frozen = {name: tensor for name, tensor in weights(source).items() if name.startswith("method.")}
        assert all(torch.equal(weights(mixed)[f"sources.{at}.{name}"], tensor) for name, tensor in frozen.items())
    assert not any("backbone" in name for name in weights(mixed))
    for row in Predictor.load(mixed).predict(TEXTS[:3]):
        assert (len(row["gate"]), sum(row["gate"])) == (2 + 2 + 2 + 1, pytest.approx(1))


def test_the_gate_finds_the_source_that_knows_the_task(mixed, mvp, tmp_path):
    table = mvp("analyze", "--pack", mixed, "--out", tmp_path)
    analysis = json.loads((tmp_path / "analysis.json").read_text())
    shares = {found["name"]: found["weight_mean"] for found in analysis["packs"]}
    assert list(shares) == ["own", "reviews", "pairs", "news"]
    assert shares["reviews"] > 0.6
    assert analysis["accuracy"] > 0.85
    assert "7, of news" in table


def test_it_predicts_the_same_trained_alone_beside_others_and_traced(mixed, pack):
    together, texts = Predictor.load(mixed, pack), [text.strip() for text in TEXTS if text]
    found = [row["sst2"] for row in together.predict(texts)]
    assert largest_gap(found, Predictor.load(mixed).predict(texts, batch_size=1)) < 1e-5
    served = together.pack("sst2")
    rows = served.encoder([(text,) for text in texts])[0]
    scores = torch.tensor([[*row["scores"].values()] for row in found])
    gates = torch.tensor([row["gate"] for row in found])
    traced = PaddedModel(served.model, served.encoder.mask_id)(**padded_inputs(rows))
    torch.testing.assert_close(traced, (scores, gates), atol=1e-4, rtol=0)
    trained = MVPModule.load_from_checkpoint(mixed / "checkpoints/last.ckpt").model
    trained.load_trained_state(weights(mixed))
    torch.testing.assert_close(trained(rows).mixed.exp(), scores, atol=1e-4, rtol=0)


def test_a_run_can_start_from_it(fit, mixed):
    run = fit(*PLAIN, *FEW, f"--model.init_from={mixed}", "--model.lr=0", "--model.head_lr=0")
    torch.testing.assert_close(weights(run), weights(mixed), rtol=0, atol=0)


def test_read_only_members_share_one_pass_over_the_text(backbone_dir, data_dir, pack, monkeypatch):
    model = MVPModule(backbone_dir, FAST, sources=[pack, pack], fit_head=True, cache={"memory_gb": 0, "disk_gb": 0})
    data = MVPDataModule("sst2", template="auto", train_rows=8)
    Trainer(max_steps=1, logger=False, enable_checkpointing=False, enable_progress_bar=False).fit(model, data)
    passes, embed = [], Backbone.embed
    monkeypatch.setattr(Backbone, "embed", lambda *args: passes.append(1) or embed(*args))
    assert model(data.train.take(np.arange(2))).branches.log_weights.shape == (2, 6)
    assert len(passes) == 1


@pytest.mark.parametrize(
    ("benchmark", "source", "row"),
    [
        ("stsb", "codah", ("great", "film")),
        ("go_emotions", "stsb", "great"),
        ("codah", "go_emotions", ("the film", "great", "awful")),
        ("wnut_17", "squad", "great film"),
        ("squad", "wnut_17", ("It", "the Maybe film")),
    ],
)
def test_every_kind_takes_a_source_of_another(fit, kind_runs, benchmark, source, row):
    run = fit(benchmark, "method/fast", *FEW, sources(kind_runs[source]))
    assert weights(run)["gate.bias"].abs().min() > 0
    assert len(Predictor.load(run).predict([row])[0]["gate"]) == 4


def test_a_staged_run_keeps_its_exits(fit, pack):
    predictor = Predictor.load(fit("sst2", "method/staged", sources(pack)), max_disagreement=1)
    assert all(row["layers"] < 4 for row in predictor.predict(TEXTS[:3]))
    predictor.max_disagreement, (own,) = 0, predictor.packs.values()
    deepest = predictor.predict(TEXTS)
    own.model.exits.bounds[0], own.model.exits.temperatures[:] = 0, 1e6  # All rows go by stages, and none stops.
    assert largest_gap(predictor.predict(TEXTS), deepest) < 1e-5


def test_a_run_resumes_once_its_source_is_gone(fit, pack, tmp_path):
    words = ["rte", "method/fast", "--data.train_rows=24", sources(copy := shutil.copytree(pack, tmp_path / "source"))]
    unbroken = fit(*words)
    with pytest.raises(RuntimeError, match="crash"):
        fit(*words, "--checkpoint_steps=1", callback("Crash", step=2), run_dir=tmp_path / "run")
    shutil.rmtree(copy)
    torch.testing.assert_close(weights(fit(*words, "--ckpt_path=last", run_dir=tmp_path / "run")), weights(unbroken))


def test_a_source_with_a_users_class_needs_its_plugin(fit):
    run = fit(*PLAIN, *FEW, sources(fit(*PLAIN, *FEW, f"--model.method={__name__}.Mine")))
    with pytest.raises(MVPError, match=f"--plugin {__name__}"):
        Predictor.load(run)
    assert len(Predictor.load(run, plugins=[__name__]).predict(["a"])[0]["gate"]) == 4


def test_what_cannot_be_mixed_is_refused_before_anything_is_loaded(fit, pack, pair_pack, monkeypatch):
    lora = fit("sst2", "method/lora", *FEW)
    with pytest.raises(MVPError, match="whose weights, tokenizer or config differ"):
        fit(*PLAIN, sources(pack), "--model.backbone=tiny")
    monkeypatch.delattr(BackboneSource, "load")
    for words, message in [
        ([*PLAIN, sources(pack, lora)], "'lora', which alters its backbone"),
        (["sst2", "method/lora", sources(pair_pack)], "'lora' alters the backbone"),
        (["sst2", "method/zero_shot", sources(pack)], "trains no gate"),
        (["sst2", "method/staged", sources(pair_pack)], "needs sources with read-only prompts"),
        (["wnut_17", "method/fast", sources(pack)], "are read-only"),
        (["sst2", sources(pack)], "answer at the <mask>"),
        ([*PLAIN, sources("nowhere")], "nowhere is not a pack"),
        ([*PLAIN, sources(*[pack] * 100)], "at most 100"),
        ([*PLAIN, f"--model.sources={pack}"], "list"),
    ]:
        with pytest.raises(MVPError, match=message):
            fit(*words)
