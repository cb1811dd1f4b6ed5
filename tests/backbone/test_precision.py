import shutil
from contextlib import nullcontext

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.strategies import SingleDeviceStrategy
from transformers import AutoConfig, AutoModelForCausalLM

from mvp_lightning import MVPDataModule, MVPModule, Predictor
from mvp_lightning.backbone.precision import best_precision, lower_frozen_weights
from mvp_lightning.data.examples import Example, Target
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.packs.build import build_model
from mvp_lightning.tokens import Tokens
from tests.backbone.test_stock import TABLE
from tests.tiny import FAST, task_model
from tests.training.test_module import QUIET

BATCH = [Tokens([0, 9, 30, 4, 2], mask_at=3), Tokens([0, 4, 11, 12, 13, 14, 15, 2], mask_at=1)]


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16-mixed"), (False, "32-true")])
def test_a_cpu_gets_bf16_only_if_it_has_it(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert best_precision("cpu") == expected


def test_rounding_frozen_weights_once_equals_autocast_and_is_undone(backbone_dir):
    model = task_model(backbone_dir, FAST)
    dense = model.backbone.layers[0].output.dense
    dense.bias.normal_()
    before = model.backbone.fingerprint()
    with torch.autocast("cpu", torch.bfloat16):
        plain = model(BATCH).mixed
        restore = lower_frozen_weights(model.backbone.encoder, torch.bfloat16)
        assert dense.weight.dtype == dense.bias.dtype == torch.bfloat16
        assert torch.equal(model(BATCH).mixed, plain)
    restore()
    assert model.backbone.fingerprint() == before


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_model_cast_as_a_whole_is_left_alone(backbone_dir, dtype):
    backbone = BackboneSource(str(backbone_dir)).load()[0].to(dtype)
    lower_frozen_weights(backbone, torch.float32)
    assert {weight.dtype for weight in backbone.parameters()} == {dtype}


def stored_in(dtype, model, folder):
    """Saves the same values in `dtype` and in fp32, and returns the two folders."""
    stock = BackboneSource(model).family.generator.from_pretrained(model, dtype=dtype)
    for name in ("half", "exact"):
        stock.save_pretrained(shutil.copytree(model, folder / name))
        stock.float()
    return folder / "half", folder / "exact"


@pytest.mark.parametrize("generates", [False, True])
@pytest.mark.parametrize(
    ("family", "dtype"),
    [*((family, torch.bfloat16) for family in ("llama", "t5", "gemma", "mixtral")), ("opt", torch.float16)],
)
def test_frozen_weights_stay_in_16_bits_and_compute_as_in_fp32(generator_dir, tmp_path, family, dtype, generates):
    folders = stored_in(dtype, generator_dir(family), tmp_path)
    batch = [Example([row], target=Target("", [9, 8, 2], False)) for row in BATCH]
    results = []
    for folder in folders:
        backbone, identity = BackboneSource(folder).load(generates=generates)
        torch.manual_seed(0)
        kind = "generation" if generates else "classification"
        model = build_model(backbone, {"name": "mvp", "lengths": [2]}, kind, ["a", "b"]).initialise()
        (mixed := model(batch).mixed).flatten()[0].backward()
        size = sum(weight.nbytes for name, weight in backbone.network.named_parameters() if "positions" not in name)
        results.append((identity.fingerprint, size, (mixed, model.method.bank.offsets.grad)))
    half, exact = results
    assert half[0] == exact[0] and half[1] < 0.7 * exact[1]
    torch.testing.assert_close(half[2], exact[2], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["lora", "full", "steered"])
def test_trained_weights_are_fp32_and_frozen_ones_are_not_copied(generator_dir, tmp_path, name):
    model = task_model(stored_in(torch.bfloat16, generator_dir("llama"), tmp_path)[0], {"name": name})
    places = [weight.data_ptr() for weight in model.parameters()]
    lower_frozen_weights(model.backbone.network, torch.bfloat16)
    assert [weight.data_ptr() for weight in model.parameters()] == places
    with torch.autocast("cpu", torch.bfloat16):
        model(BATCH).mixed[0, 0].backward()
    assert {weight.grad.dtype for weight in model.parameters() if weight.requires_grad} == {torch.float32}


def test_a_model_that_reads_its_layers_weights_itself_is_loaded_in_fp32(backbone_dir, tmp_path):
    config = AutoConfig.for_model("mamba", vocab_size=2000, hidden_size=16, num_hidden_layers=2)
    folder = shutil.copytree(backbone_dir, tmp_path / "model")
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    assert {weight.dtype for weight in BackboneSource(folder).load()[0].parameters()} == {torch.float32}


def test_a_config_that_names_16_bits_does_not_round_fp32_weights(backbone_dir, tmp_path):
    config = shutil.copytree(backbone_dir, tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace("float32", "bfloat16"))
    assert BackboneSource(config.parent).load()[1].fingerprint == BackboneSource(backbone_dir).load()[1].fingerprint


@pytest.mark.parametrize(
    "description", [{"name": "steered"}, {"name": "adapter"}, FAST | {"read_only": False}], ids=str
)
@pytest.mark.parametrize("kind", ["classification", "generation"])
def test_a_t5_whose_states_pass_the_range_of_fp16_works_in_it(generator_dir, description, kind):
    backbone = BackboneSource(generator_dir("t5")).load(generates=kind == "generation")[0]
    for stack in (backbone.layers[0], backbone.layers[-3]):
        stack.layer[-1].DenseReluDense.wo.weight.data[0] *= 3e5  # As in Flan-T5, one feature is huge.
    model = build_model(
        backbone, description | {"entry": 0.7} if "deep" in description else description, kind, ["a", "b"]
    ).initialise()
    batch = [Example([row], target=Target("", [9, 8, 2], False)) for row in BATCH]
    exact = model(batch).mixed
    lower_frozen_weights(backbone.network, torch.float16)
    with torch.autocast("cpu", torch.float16):
        torch.testing.assert_close(model(batch).mixed, exact, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("fails", [False, True])
def test_a_trainers_device_gets_only_lowered_weights_and_the_mapped_ones_return(backbone_dir, fails, monkeypatch):
    (module := MVPModule(backbone_dir, "steered")).prepare(data := MVPDataModule(TABLE))
    weight, moved = module.model.backbone.layers[0].output.dense.weight, []
    mapped = weight.data_ptr()
    monkeypatch.setattr(SingleDeviceStrategy, "model_to_device", lambda _: moved.append(weight.dtype))
    step = LambdaCallback(on_train_batch_end=lambda *_: 1 / (not fails))
    trainer = L.Trainer(
        max_steps=1, precision="bf16-mixed", callbacks=[step], logger=False, enable_checkpointing=False, **QUIET
    )
    with pytest.raises(ZeroDivisionError) if fails else nullcontext():
        trainer.fit(module, data)
    assert set(moved) == {torch.bfloat16}
    assert (weight.dtype, weight.data_ptr()) == (torch.float32, mapped)


def test_a_predictors_device_gets_only_lowered_weights(pack, monkeypatch):
    monkeypatch.setattr("mvp_lightning.backbone.precision.best_precision", lambda _: "bf16-mixed")
    monkeypatch.setattr("mvp_lightning.packs.loading.find_device", lambda _: torch.device("meta"))
    moved, to = set(), torch.Tensor.to

    def spy(tensor, *args, **options):
        if (result := to(tensor, *args, **options)).is_meta and not tensor.is_meta and tensor.shape == (64, 32):
            moved.add(tensor.dtype)
        return result

    monkeypatch.setattr(torch.Tensor, "to", spy)
    Predictor.load(pack, mixed_precision=True)
    assert moved == {torch.bfloat16}
