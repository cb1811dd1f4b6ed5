"""The public interface for methods: a prompt for each row, and heads of a method's own."""

import ast
import inspect

import pytest
import torch
from transformers import AutoModel

import mvp_lightning
from mvp_lightning import MVPError, Predictor, merge
from mvp_lightning.export.padded import PaddedModel
from mvp_lightning.export.to_onnx import padded_inputs
from mvp_lightning.model import equations, sparse
from mvp_lightning.tokens import Tokens
from tests.tiny import FAST, TEXTS, edit_pack, largest_gap, task_model

BATCH = [Tokens([0, *range(5 + 7 * at, 8 + 8 * at), 2]) for at in range(8)]
SPARSE = {"name": "sparse", "lengths": [5, 2, 3]}
HEADS = "--model.method.separate_heads=true"


def test_it_imports_only_public_names():
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(sparse))) if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("mvp_lightning")]
    assert [node.module for node in ours] == ["mvp_lightning"]
    assert {name.name for name in ours[0].names} <= set(mvp_lightning.__all__)


@pytest.mark.parametrize("reads", ["summary", "tokens"])
@torch.no_grad()
def test_each_row_goes_once_through_the_stock_layers_with_its_own_prompt(backbone_dir, reads):
    torch.manual_seed(0)
    model, stock = task_model(backbone_dir, SPARSE).eval(), AutoModel.from_pretrained(backbone_dir).eval()
    method, texts = model.method, [stock.embeddings(torch.tensor([row.ids]))[0] for row in BATCH]
    method.reads = reads
    method.gate.weight.copy_(torch.linalg.pinv(torch.stack([text.mean(0) for text in texts[:3]])).T)
    seen = []
    with model.backbone.layers[0].register_forward_pre_hook(lambda _, args: seen.append(args[0].shape[1])):
        branches = model.own_branches(BATCH)
    weights, chosen = branches.log_weights.exp().max(1)
    assert set(chosen.tolist()) == {0, 1, 2}
    assert seen == [sum(len(row.ids) + method.lengths[at] for row, at in zip(BATCH, chosen, strict=True))]

    prompts = [weight * method.bank.prompts()[at] for weight, at in zip(weights, chosen, strict=True)]
    finals = [
        equations.encode(stock.encoder.layer, text, [prompt[None]])[0]
        for text, prompt in zip(texts, prompts, strict=True)
    ]
    expected = [final[0] + final[len(text) :].mean(0) for final, text in zip(finals, texts, strict=True)]
    torch.testing.assert_close(branches.summary[:, 0], torch.stack(expected), atol=1e-4, rtol=0)
    if reads == "tokens":
        tokens = torch.cat([final[: len(text)] for final, text in zip(finals, texts, strict=True)])
        torch.testing.assert_close(branches.tokens[:, 0], tokens, atol=1e-4, rtol=0)


def test_its_pack_shares_batches_and_is_analysed(fit, pack, mvp, tmp_path):
    run = fit("sst2", "method/sparse", "--model.method.lengths=[3,2,1]", "--data.train_rows=16")
    together = Predictor.load({"sparse": run}, pack).predict(TEXTS)
    assert largest_gap([row["sparse"] for row in together], Predictor.load(run).predict(TEXTS, batch_size=1)) < 1e-4
    table = mvp("analyze", "--pack", run, "--out", tmp_path / "analysis")
    assert "| 3 " in table and "Accuracy alone" not in table and "no prompt has an accuracy of its own" in table
    with pytest.raises(MVPError, match="cannot be exported"):
        PaddedModel(Predictor.load(run).pack().model, None)


@pytest.mark.parametrize("flags", [["method/sparse"], ["method/mvp", HEADS]], ids=["sparse", "heads"])
def test_generation_refuses_it(fit, generator_dir, flags):
    with pytest.raises(MVPError, match="generation"):
        fit("samsum", *flags, f"--model.backbone={generator_dir('t5')}")


def test_separate_heads_start_as_the_shared_one_and_then_score_only_their_own_branch(backbone_dir):
    models = []
    for separate in (False, True):
        torch.manual_seed(0)
        models.append(task_model(backbone_dir, FAST | {"separate_heads": separate}))
    shared, separate = models
    assert separate.trainable_weights - shared.trainable_weights == 2 * 2 * (shared.backbone.dim + 1)
    assert torch.equal(separate(BATCH).mixed, shared(BATCH).mixed)

    separate.method.heads.weight.data[1].normal_()
    before, after = (model.task.each_branch(model.backbone, model(BATCH).branches) for model in models)
    assert torch.equal(before[:, 0], after[:, 0])
    assert not torch.allclose(before[:, 1], after[:, 1], atol=0.01)
    traced, _ = PaddedModel(separate.eval(), None)(**padded_inputs(BATCH))
    torch.testing.assert_close(traced, separate(BATCH).mixed.exp(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("benchmark", ["stsb", "go_emotions", "codah", "wnut_17", "squad"])
def test_separate_heads_learn_in_every_kind_of_task(fit, benchmark):
    run = fit(benchmark, "method/fast", HEADS, "--data.train_rows=8", "--data.eval_rows=2", "--trainer.max_epochs=1")
    assert Predictor.load(run).pack().method.heads.weight.flatten(1).any(1).all()


def test_a_pack_with_heads_of_its_own_merges_only_under_the_same_labels(fit, tmp_path):
    run = fit("sst2", "method/fast", HEADS, "--data.train_rows=16", "--model.lr=0.1", run_dir=tmp_path / "a")
    scores = [
        [row.get("scores") for row in p.predict(TEXTS)]
        for p in (Predictor.load(run), merge(run, run, out=tmp_path / "b"))
    ]
    assert largest_gap(*scores) < 1e-4
    other = edit_pack(fit("sst2", "method/fast", run_dir=tmp_path / "c") / "pack", labels=["positive", "negative"])
    with pytest.raises(MVPError, match="heads of its own"):
        merge(other, run, out=tmp_path / "d")
