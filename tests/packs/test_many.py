"""Many packs at once."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning import MVPError, Predictor
from mvp_lightning.packs import backbones
from tests.tiny import TEXTS, edit_pack, largest_gap

VARIANTS = {
    "paper": ["--model.method.lengths=[5,2]"],
    "fast": ["method/fast"],
    "same_text": ["method/fast", "--model.method.lengths=[3,1,1]", "--seed_everything=1"],
    "earlier": ["method/fast", "--model.method.entry=0.25", "--model.method.pooling=mean"],
    "other_text": ["method/fast", "--data.template=<mask>: {text}"],
    "prefix": ["method/prefix"],
    "head": ["method/classifier"],
}
BRIEF = ["--data.train_rows=8", "--data.eval_rows=2"]


@pytest.fixture(scope="module")
def runs(fit):
    return {name: fit("sst2", *words, *BRIEF, f"--name={name}") for name, words in VARIANTS.items()}


@pytest.fixture(scope="module")
def alone(runs):
    return {name: Predictor.load(run).predict(TEXTS) for name, run in runs.items()}


@pytest.fixture(scope="module")
def together(runs):
    return Predictor.load(*runs.values())


def first_layer_calls(predictor, *args):
    """The number of tokens in each."""
    calls, [loaded] = [], predictor.loaded.backbones
    with loaded.backbone.layers[0].register_forward_pre_hook(lambda _, args: calls.append(args[0].shape[1])):
        predictor.predict(*args)
    return calls


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from(list(VARIANTS))), max_size=12), st.integers(1, 12))
def test_any_mix_of_rows_gets_what_each_pack_gives_alone(together, alone, asked, batch_size):
    found = together.predict([TEXTS[at] for at, _ in asked], [name for _, name in asked], batch_size)
    assert largest_gap(found, [alone[name][at] for at, name in asked]) < 1e-5


def test_rows_for_all_packs_are_one_forward_pass(together):
    assert len(first_layer_calls(together, TEXTS[:2])) == 1


def test_read_only_packs_share_the_pass_over_a_text(runs):
    three = Predictor.load(*(runs[name] for name in ("fast", "same_text", "earlier")))
    assert first_layer_calls(three, TEXTS) == first_layer_calls(three, TEXTS, "fast")


def test_packs_come_and_go_while_others_predict(runs, alone, monkeypatch):
    predictor = Predictor.load(runs["fast"])
    monkeypatch.delattr(backbones.BackboneSource, "load")
    with ThreadPoolExecutor(2) as threads:
        answers = [threads.submit(predictor.predict, TEXTS, "fast") for _ in range(12)]
        for _ in range(3):
            assert predictor.add({"new": runs["paper"]}) == ["new"]
            assert largest_gap(predictor.predict(TEXTS, "new"), alone["paper"]) < 1e-5
            predictor.remove("new")
    assert largest_gap([answer.result() for answer in answers], [alone["fast"]] * 12) < 1e-5
    with pytest.raises(MVPError, match="no task named 'new'"):
        predictor.remove("new")


def test_a_refused_addition_changes_nothing(runs, alone, tmp_path):
    predictor = Predictor.load(runs["fast"])
    lost = shutil.copytree(runs["paper"] / "pack", tmp_path / "lost")
    edit_pack(lost, backbone={"name": str(tmp_path / "gone"), "revision": None, "fingerprint": "0"})
    for other, cause in ((runs["fast"], "Two packs are named 'fast'"), (lost, "there is no such folder")):
        with pytest.raises(MVPError, match=cause):
            predictor.add(runs["head"], other)
    assert predictor.predict(TEXTS) == alone["fast"]


def test_packs_of_several_backbones_answer_together_and_each_backbone_loads_once(
    runs, alone, fit, backbone_dir, mvp, tmp_path, monkeypatch
):
    other = fit("sst2", "method/fast", *BRIEF, "--model.backbone=tiny")
    lora = fit("sst2", "method/lora", *BRIEF, "--model.lr=0.1")
    expected = {"fast": alone["fast"], "lora": Predictor.load(lora).predict(TEXTS), "paper": alone["paper"]}
    expected |= dict.fromkeys(["other", "later"], Predictor.load(other).predict(TEXTS))
    loads, load = [], backbones.BackboneSource.load
    monkeypatch.setattr(backbones.BackboneSource, "load", lambda *args: loads.append(1) or load(*args))
    predictor = Predictor.load({"lora": lora}, runs["fast"], {"other": other}, runs["paper"])
    predictor.add({"later": other})
    assert len(loads) == 3  # LoRA alters its backbone, so it has a copy of its own.
    rows = predictor.predict(TEXTS, batch_size=2)
    assert largest_gap({name: [row[name] for row in rows] for name in expected}, expected) < 1e-5
    predictor.remove("lora")
    assert len(predictor.loaded.backbones) == 2

    with pytest.raises(MVPError, match="--backbone stands for one backbone, and the pack 'sst2'"):
        Predictor.load(runs["fast"], other, backbone=backbone_dir)
    with pytest.raises(MVPError, match="An export holds one backbone, and the pack 'sst2'"):
        mvp("export", "--pack", runs["fast"], "--pack", other, "--out", tmp_path / "export")


def test_a_tuned_backbone_serves_its_own_rows_beside_a_dialects(fit, runs, mvp, tmp_path):
    full = fit("sst2", "method/full", *BRIEF)
    dialect = fit("sst2_aave", "--model.method.lengths=[3,2]", f"--model.backbone={full}", *BRIEF)
    both = Predictor.load(dialect, full)
    apart = zip(Predictor.load(dialect).predict(TEXTS), Predictor.load(full).predict(TEXTS), strict=True)
    expected = [{"sst2_aave": ours, "sst2": plain} for ours, plain in apart]
    assert largest_gap(both.predict(TEXTS), expected) < 1e-5
    assert len(first_layer_calls(both, TEXTS)) == 1
    assert Predictor.load(full, runs["fast"]).predict(TEXTS, "fast") == Predictor.load(runs["fast"]).predict(TEXTS)

    mvp("export", "--pack", dialect, "--pack", full, "--out", tmp_path / "export")
    shutil.rmtree(full)
    assert (
        largest_gap(Predictor.load(tmp_path / "export").predict(TEXTS, "sst2_aave"), both.predict(TEXTS, "sst2_aave"))
        < 1e-5
    )


def test_an_export_needs_nothing_outside_it(fit, mvp, backbone_dir, tmp_path):
    backbone = shutil.copytree(backbone_dir, tmp_path / "backbone")
    run = fit("sst2", "method/fast", *BRIEF, f"--model.backbone={backbone}")
    expected = Predictor.load({"../a": run, "b": run}).predict(TEXTS)
    mvp("export", "--pack", f"../a={run}", "--pack", f"b={run}", "--out", tmp_path / "out")
    with pytest.raises(MVPError, match="exists"):
        mvp("export", "--pack", run, "--out", tmp_path / "out")
    shutil.rmtree(backbone), shutil.rmtree(run)
    assert Predictor.load((tmp_path / "out").rename(tmp_path / "moved")).predict(TEXTS) == expected


def test_a_hub_pack_gets_the_backbone_revision_that_it_was_trained_on(runs, alone, backbone_dir, tmp_path, monkeypatch):
    """The hub's client, offline, reads its own cache, where the backbone's `main` has moved on."""
    old, new = "a" * 40, "b" * 40
    shutil.copytree(backbone_dir, tmp_path / "models--team--encoder/snapshots" / old)
    pack = shutil.copytree(runs["fast"] / "pack", tmp_path / "models--team--reviews/snapshots" / new)
    for name in ("encoder", "reviews"):
        (refs := tmp_path / f"models--team--{name}/refs").mkdir()
        (refs / "main").write_text(new)
    manifest = json.loads((pack / "pack.json").read_text())
    manifest["backbone"] |= {"name": "team/encoder", "revision": old}
    (pack / "pack.json").write_text(json.dumps(manifest))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    assert Predictor.load("team/reviews").predict(TEXTS) == alone["fast"]
    with pytest.raises(MVPError, match="no such folder, and the hub gives none"):
        Predictor.load("team/absent")
