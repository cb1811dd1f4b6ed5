import json
import re
from pathlib import Path

import onnx
import pytest
import torch

from mvp_lightning import MVPError, Predictor, learn_dialect
from mvp_lightning.data.template import Encoder
from mvp_lightning.export.padded import PaddedModel
from mvp_lightning.export.to_onnx import padded_inputs
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.model.method import Penalty
from mvp_lightning.model.mvp import MVP
from tests.families import SHAPES, write_family
from tests.tiny import FAST, TEXTS, exports_onnx, reviews, task_model

PAGE = Path(__file__).parents[2] / "docs/serving.md"
MEAN = FAST | {"pooling": "mean"}
METHODS = [
    FAST,
    MEAN,
    MEAN | {"read_only": False},
    FAST | {"pooling": "cls", "read_only": False},
    FAST | {"pooling": "last"},
    {"name": "mvp", "lengths": [3, 2]},
    {"name": "prompt"},
    {"name": "prefix"},
    {"name": "steered"},
    {"name": "steered", "entry": 0, "pooling": "mean"},
]


def documented_scores(folder, rows):
    exec(re.search(r"```python\n(# onnx_scores.py.*?)```", PAGE.read_text(), re.S)[1], program := {})
    return torch.tensor(program["scores"](folder, rows))


def scores(rows, pack, **options):
    return torch.tensor([[*row["scores"].values()] for row in Predictor.load(pack, **options).predict(rows)])


@pytest.mark.parametrize(
    "words",
    [
        ["sst2", "method/fast"],
        pytest.param(["sst2", "method/steered"], marks=pytest.mark.slow),
        ["mnli", "--model.method.lengths=[5,2]", "--data.text_prefix=It is: "],
    ],
    ids=str,
)
@exports_onnx
def test_the_documented_program_gives_the_packs_scores(words, fit, mvp, tmp_path):
    pack = fit(*words, "--model.backbone=tiny", "--data.train_rows=8", "--data.eval_rows=2")
    mvp("export", "--pack", pack, "--format=onnx", "--out", tmp_path)
    task = json.loads((tmp_path / "task.json").read_text())
    texts = [*TEXTS[:3], "a <mask> or </s> is text", "too long to be read whole " * 9]
    rows = [dict(zip(["text", "text_pair"], [text, "great"][: len(task["fields"])], strict=False)) for text in texts]
    for batch in (rows, rows[:1]):
        expected = [[row["scores"][label] for label in task["labels"]] for row in Predictor.load(pack).predict(batch)]
        torch.testing.assert_close(documented_scores(tmp_path, batch), torch.tensor(expected), atol=1e-4, rtol=0)


@exports_onnx
@pytest.mark.slow
def test_a_packs_sources_and_a_dialect_are_built_in(fit, pack, pair_pack, backbone_dir, mvp, tmp_path):
    run = fit("sst2", "method/fast", "--data.label_words=null", f"--model.sources=[{pack},{pair_pack}]")
    texts = [text for text, _ in reviews(16, "dialect")]
    learn_dialect(texts, [f"the the {text}" for text in texts], backbone=backbone_dir, out=tmp_path / "dialect")
    mvp("export", "--pack", run, "--dialect", tmp_path / "dialect", "--format=onnx", "--out", tmp_path / "onnx")
    found = documented_scores(tmp_path / "onnx", rows := [{"text": text} for text in texts])
    torch.testing.assert_close(found, scores(rows, run, dialect=tmp_path / "dialect"), atol=1e-5, rtol=0)
    assert (found - scores(rows, run)).abs().max() > 1e-4


@pytest.mark.parametrize("family", SHAPES)
def test_the_traced_form_is_the_model_for_every_family(family, backbone_dir, tmp_path):
    write_family(family, backbone_dir, tmp_path)
    for method in METHODS:
        model = task_model(tmp_path, method).eval()
        for name, weight in model.method.named_parameters():
            if name in ("gain", "edits.up", "edits.bias"):  # They start at zero.
                weight.data.normal_(std=1 if name == "gain" else 0.1)
        encoder = Encoder(
            model.backbone.tokenizer, Inputs.of("text"), "{text} <mask>.", 64, model.backbone.family.causal
        )
        rows = encoder([(text,) for text in TEXTS])[0]
        scores, _ = PaddedModel(model, encoder.mask_id)(**padded_inputs(rows))
        torch.testing.assert_close(scores, model(rows).mixed.exp(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["mpnet", "t5"])
@exports_onnx
@pytest.mark.slow
def test_a_table_of_relative_positions_is_exported_as_a_constant(family, backbone_dir, fit, mvp, tmp_path):
    write_family(family, backbone_dir, tmp_path / "model")
    rows = ["--data.train_rows=8", "--data.eval_rows=2", "--data.max_length=64"]
    pack = fit("sst2", "method/fast", f"--model.backbone={tmp_path}/model", *rows)
    mvp("export", "--pack", pack, "--format=onnx", "--out", tmp_path / "out")  # It compares the scores itself.
    assert len(onnx.load(tmp_path / "out/model.onnx").graph.node) < 1000


class Smoothed(MVP):
    def penalties(self, branches, pool):
        return super().penalties(branches, pool) | {"size": Penalty(0.1, pool.mean(branches.answer.norm(dim=(1, 2))))}


@exports_onnx
@pytest.mark.slow
def test_a_subclass_that_adds_a_loss_term_is_exported(fit, mvp, tmp_path):
    method = [f"--model.method={__name__}.Smoothed", "--model.method.lengths=[3,2]"]
    pack = fit("stsb", *method, "--data.train_rows=8", "--data.eval_rows=2")
    mvp("export", "--pack", pack, "--plugin", __name__, "--format=onnx", "--out", tmp_path)  # It compares the values.
    assert json.loads((tmp_path / "task.json").read_text())["outputs"] == ["values", "gate"]


def test_a_kind_with_no_export_is_refused(kind_runs, mvp, tmp_path):
    with pytest.raises(MVPError, match="for classification, multi_label, regression, not for qa"):
        mvp("export", "--pack", kind_runs["squad"], "--format=onnx", "--out", tmp_path / "out")


def test_a_torch_that_cannot_export_is_refused(pack, mvp, monkeypatch, tmp_path):
    monkeypatch.setattr("mvp_lightning.export.formats.version", lambda _: "2.6.0")
    with pytest.raises(MVPError, match=r"torch 2\.6 cannot"):
        mvp("export", "--pack", pack, "--format=onnx", "--out", tmp_path / "out")


def test_one_model_holds_one_pack(pack, pair_pack, mvp, tmp_path):
    with pytest.raises(MVPError, match="holds one pack"):
        mvp("export", "--pack", pack, "--pack", pair_pack, "--format=onnx", "--out", tmp_path / "out")
