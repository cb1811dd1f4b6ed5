"""`--model.init_from`."""

import json
import logging
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning import Trainer
from safetensors.torch import load_file

import mvp_lightning
from mvp_lightning import MVPDataModule, MVPError, MVPModule, Predictor, configs
from mvp_lightning.packs.backbones import BackboneSource
from tests.probes import callback
from tests.tiny import FAST, QUIET, TEXTS, contents, edit_pack, largest_gap, topics

RELEASED = Path(__file__).parents[1] / "released"
STILL = ["--model.lr=0", "--model.head_lr=0", "--seed_everything=5"]


def weights(run):
    return load_file(run / "pack/weights.safetensors")


@pytest.fixture(scope="module")
def own(backbone_dir, tmp_path_factory):
    def run(rows, **settings):
        run_dir = tmp_path_factory.mktemp("own")
        mvp_lightning.fit(pd.DataFrame(rows), backbone=backbone_dir, run_dir=run_dir, settings=QUIET | settings)
        return run_dir

    return run


@pytest.fixture(scope="module")
def first(own):
    return own(topics(["awful", "great", "plot"], 60), **{"trainer.max_epochs": 1})


@pytest.mark.parametrize(
    "words",
    [["sst2", "method/steered"], ["sst2", "method/lora"], ["sst2", "method/full"], ["stsb", "method/fast"]],
    ids=str,
)
def test_at_a_rate_of_zero_the_pack_comes_out_as_it_went_in(fit, words):
    before = contents(start := fit(*words, "--data.train_rows=16"))
    run = fit(*words, "--data.train_rows=16", f"--model.init_from={start}", *STILL)
    torch.testing.assert_close(weights(run), weights(start), rtol=0, atol=0)
    assert contents(start) == before


def test_rows_follow_their_labels_names_and_a_notice_names_the_lost(own, first, caplog):
    frozen = {"model.lr": 0, "model.head_lr": 0, "model.fit_head": False, "trainer.max_steps": 1}
    run = own(topics(["cast", "Plot", "great"], 30), **{"model.init_from": first}, **frozen)
    old, new = weights(first), weights(run)
    assert Predictor.load(run).predict(["a"])[0]["scores"].keys() == {"cast", "great", "Plot"}
    for name in ("task.head.weight", "task.head.bias"):
        assert torch.equal(new[name][1:], old[name][1:])
    assert not torch.equal(new["task.head.weight"][0], old["task.head.weight"][0])
    [warning] = [
        text for name, *logged, text in caplog.record_tuples if "transfer" in name and logging.WARNING in logged
    ]
    assert "will not give them: 'awful'." in warning


def test_an_update_learns_a_new_class_in_one_epoch_and_keeps_the_old(own, first):
    names = ["awful", "cast", "great", "plot"]
    run = own(topics(names, 96, seed=1), **{"model.init_from": first, "data.batch_size": 2})
    saved = configs.read_yaml(run / "config.yaml")
    assert (saved["trainer"]["max_epochs"], saved["model"]["fit_head"]) == (1, True)
    rows = topics(names, 40, seed=2)
    assert Predictor.load(run).evaluate(rows, [row["label"] for row in rows])["accuracy"] > 0.9


def test_the_prompts_keep_the_packs_lengths(fit):
    start = fit("sst2", "method/fast", "--model.method.lengths=[3,2]")
    run = fit("sst2", "method/fast", f"--model.init_from={start}")
    assert configs.read_yaml(run / "config.yaml")["model"]["method"]["lengths"] == [3, 2]


def test_beside_prompts_a_head_with_every_label_is_not_fitted_again(own):
    first = own(topics(["awful", "great", "plot"], 30), **{"model.method": "fast", "trainer.max_steps": 1})
    still = {"model.lr": 0, "model.head_lr": 0, "trainer.max_steps": 1}
    run = own(topics(["awful", "great", "plot"], 30, seed=3), **{"model.init_from": first}, **still)
    ours, theirs = ({k: v for k, v in weights(one).items() if "familiarity" not in k} for one in (run, first))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_the_fit_is_drawn_towards_the_packs_rows(own, first):
    still = {"model.lr": 0, "model.head_lr": 0, "trainer.max_steps": 1, "model.fit_head": True}
    still |= {"model.head_variance": 1e-6}
    run = own(topics(["awful", "great", "plot"], 30, seed=3), **{"model.init_from": first}, **still)
    torch.testing.assert_close(weights(run)["task.head.weight"], weights(first)["task.head.weight"], atol=1e-3, rtol=0)


def test_another_kind_of_task_takes_the_prompts_and_not_the_head(fit, pack, caplog):
    run = fit("stsb", "method/fast", f"--model.init_from={pack}", *STILL, "--model.method.gamma=0.5")
    assert torch.equal(weights(run)["method.bank.offsets"], weights(pack.parent)["method.bank.offsets"])
    assert "The head starts afresh" in caplog.text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["method/steered"], "of the method 'mvp', and this run of 'steered'"),
        (["--model.method.lengths=[2,4]"], r"--model.method.lengths \[1, 1\], and this run has \[2, 4\]"),
        (["--model.method.gate=average"], '--model.method.gate.name "attention"'),
        (["--model.method.pooling=mean", "--data.template=null"], '--model.method.pooling "first"'),
        (["--model.init_from=nowhere"], "nowhere is not a pack"),
        (["--model.start_from_head=true"], "leave out --model.start_from_head"),
    ],
)
def test_a_pack_that_does_not_suit_is_refused_before_anything_is_loaded(fit, pack, monkeypatch, words, message):
    monkeypatch.delattr(BackboneSource, "load")
    with pytest.raises(MVPError, match=message):
        fit("sst2", "method/fast", f"--model.init_from={pack}", *words)


def test_rows_with_no_mask_and_another_backbone_are_refused(fit, tmp_path):
    start = fit("sst2", "method/steered", "--data.train_rows=8")
    with pytest.raises(MVPError, match="answer at the <mask>"):
        fit("sst2", "method/steered", f"--model.init_from={start}", "--data.template=null")
    with pytest.raises(MVPError, match=r"Leave out --model.backbone"):
        fit("sst2", "method/steered", f"--model.init_from={start}", "--model.backbone=tiny", run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_pack_causes_no_import(fit, pack, tmp_path):
    shutil.copytree(pack, copy := tmp_path / "pack")
    edit_pack(copy, method={"name": "not_imported.Method"})
    with pytest.raises(MVPError, match="--plugin not_imported"):
        fit("sst2", "method/fast", f"--model.init_from={copy}")


def test_a_run_resumes_once_the_pack_is_gone(fit, pack, tmp_path):
    shutil.copytree(pack, copy := tmp_path / "start")
    words = ["rte", "method/fast", f"--model.init_from={copy}", "--data.label_words=null"]
    unbroken = fit(*words)
    with pytest.raises(RuntimeError, match="crash"):
        fit(*words, "--checkpoint_steps=1", callback("Crash", step=2), run_dir=tmp_path / "run")
    shutil.rmtree(copy)
    run = fit(*words, "--ckpt_path=last", run_dir=tmp_path / "run")
    torch.testing.assert_close(weights(run), weights(unbroken))


def test_in_python_from_a_released_pack(tmp_path):
    start, backbone = RELEASED / "format_1/finished/fast", RELEASED / "format_1/backbone"
    manifest = json.loads(next(start.rglob("pack.json")).read_text())
    rows = pd.DataFrame({manifest["fields"][0][0]: TEXTS[:3] * 2, "label": manifest["labels"] * 3})
    data = MVPDataModule(rows, validation=rows, **{key: manifest[key] for key in ("template", "label_words", "labels")})
    model = MVPModule(backbone, FAST, init_from=start, lr=0)
    Trainer(max_steps=1, logger=False, enable_checkpointing=False, enable_progress_bar=False).fit(model, data)
    model.save_pack(tmp_path)
    ours, theirs = (Predictor.load(pack, backbone=backbone).predict(TEXTS[:3]) for pack in (tmp_path, start))
    assert largest_gap(ours, theirs) < 1e-6
