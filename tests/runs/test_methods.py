"""Every file in configs/method goes through the same checks."""

import json

import pytest
import torch

from mvp_lightning import Predictor, configs
from mvp_lightning.packs.backbones import BackboneSource
from tests.probes import callback
from tests.tiny import TEXTS, largest_gap

METHODS = sorted(path.stem for path in (configs.shipped("configs") / "method").glob("*.yaml"))
METHODS.remove("zero_shot")  # It trains nothing: test_kinds.py has it.
MOVES = {
    "full": lambda name: name.startswith("encoder."),
    "bitfit": lambda name: name.startswith("encoder.") and name.endswith(".bias"),
}
STATISTICS = ("method.centre", "method.scale")
CALIBRATION = ("exits.temperatures", "exits.bounds", *STATISTICS)
FLAGS = ["sst2", "--trainer.max_epochs=2", "--data.train_rows=20", "--checkpoint_steps=1", "--cache.disk_gb=0"]


@pytest.fixture(scope="module", params=METHODS)
def trained(request, fit, tmp_path_factory):
    record = tmp_path_factory.mktemp("record") / "record.pt"
    run = fit(*FLAGS, f"method/{request.param}", callback("Gradients", path=str(record)))
    return request.param, run, torch.load(record)


def test_only_the_intended_weights_move(trained, backbone_dir):
    method, _, record = trained
    for name, before in BackboneSource(str(backbone_dir)).load()[0].state_dict().items():
        stored = f"backbone.{name}"
        after = record["weights"].get(stored, record["weights"].get(".base_layer.".join(stored.rsplit(".", 1))))
        if not name.endswith("key.bias") or method not in MOVES:  # Softmax cancels a key's bias.
            assert torch.equal(before, after) != MOVES.get(method, lambda _: False)(name), name


def test_every_trained_weight_gets_a_gradient(trained):
    gradients = trained[2]["steps"][-1]
    assert {"task.head.weight", "task.head.bias"} <= set(gradients)
    assert [name for name, gradient in gradients.items() if not gradient.any() and not name.endswith("key.bias")] == []


def test_the_checkpoint_holds_only_what_trains(trained):
    _, run, record = trained
    saved = torch.load(run / "checkpoints/last.ckpt")["state_dict"]
    names = {name.removeprefix("model.") for name in saved if "exits." not in name}
    assert names - {*STATISTICS} == set(record["steps"][0])
    counted = json.loads((run / "metrics.json").read_text())["parameters"]["trainable"]
    assert counted == sum(tensor.numel() for name, tensor in saved.items() if not name.endswith(CALIBRATION))


def test_the_pack_is_the_model_that_was_scored(trained, mvp, data_dir):
    _, run, record = trained
    loaded = Predictor.load(run / "pack").pack().model.state_dict()
    torch.testing.assert_close(loaded, record["weights"], atol=0, rtol=0)
    evaluated = json.loads(mvp("evaluate", "--pack", run / "pack", "--input", data_dir / "sst2/validation.parquet"))
    reported = json.loads((run / "metrics.json").read_text())["metrics"]["validation"]
    assert {name: evaluated[name] for name in reported} == reported


def test_a_row_ignores_its_batch(trained):
    predictor = Predictor.load(trained[1] / "pack")
    assert largest_gap(predictor.predict(TEXTS), [predictor.predict([text])[0] for text in TEXTS]) < 1e-5


def test_a_broken_run_resumes_to_the_same_pack(trained, fit, mvp, tmp_path):
    method, unbroken, _ = trained
    with pytest.raises(RuntimeError, match="crash"):
        fit(*FLAGS, f"method/{method}", callback("Crash", step=4), run_dir=tmp_path)
    fit(*FLAGS, f"method/{method}", f"--ckpt_path={tmp_path}/checkpoints/last.ckpt", run_dir=tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["train"]["resumed_from_step"] == 4
    assert largest_gap(*(Predictor.load(run).predict(TEXTS) for run in (unbroken, tmp_path))) < 1e-5


@pytest.mark.parametrize("method", [name for name in METHODS if name != "depths"])  # It reads no mask.
def test_with_the_template_and_label_words_bf16_follows_fp32(fit, method, tmp_path):
    flags = ["--data.template=auto", "--data.label_words=auto", "--data.train_rows=8", "--model.dropout=false"]
    gradients = []
    for precision in ("32-true", "bf16-mixed"):
        record = callback("Gradients", path=str(tmp_path / precision))
        run = fit("sst2", f"method/{method}", *flags, "--data.eval_rows=4", f"--trainer.precision={precision}", record)
        gradients.append(
            torch.cat([tensor.flatten() for tensor in torch.load(tmp_path / precision)["steps"][0].values()])
        )
    assert 0 < (gradients[1] - gradients[0]).norm() < 0.2 * gradients[0].norm()
    manifest = json.loads((run / "pack/pack.json").read_text())
    assert (manifest["template"], manifest["label_words"]) == ("{text} It was <mask>.", ["terrible", "great"])
