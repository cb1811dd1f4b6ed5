import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from mvp_lightning import MVPError, Predictor, from_config
from mvp_lightning.backbone.int8 import Int8Linear, Int8Matrix
from mvp_lightning.backbone.products import has_onednn
from tests.tiny import TEXTS, largest_gap

pytestmark = pytest.mark.skipif(not has_onednn(torch.device("cpu")), reason="This CPU has no AVX2.")


def error(found, exact):
    return float((found - exact).norm() / exact.norm())


def test_a_few_large_features_do_not_swamp_the_others():
    torch.manual_seed(0)
    layer, states = nn.Linear(256, 32).requires_grad_(False), torch.randn(1, 20, 256)
    states[..., :2] = 100 + 30 * states[..., :2]
    layer.weight[:, :2] /= 30
    exact, no_large_ones = layer(states), torch.stack([torch.ones(256), -torch.ones(256)])
    assert error(Int8Linear([layer], states[0])(states), exact) < 0.02
    assert error(Int8Linear([layer], no_large_ones)(states), exact) > 0.1


def test_states_that_lean_to_one_side_get_the_steps_of_the_other():
    torch.manual_seed(0)
    layer, states = nn.Linear(1024, 32).requires_grad_(False), (torch.randn(200, 1024) - 1).relu().square()
    centre, exact = states.mean(0), layer(states)
    mirrored = torch.cat([states, 2 * centre - states])
    assert error(Int8Linear([layer], states)(states), exact) < 0.7 * error(Int8Linear([layer], mirrored)(states), exact)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(tokens=st.integers(0, 70), inputs=st.integers(2, 131), same_sign=st.booleans(), below=st.floats(0, 1))
def test_the_largest_states_and_weights_do_not_overflow(tokens, inputs, same_sign, below):
    torch.manual_seed(0)
    weight, states = (
        torch.ones(rows, inputs) if same_sign else torch.randn(rows, inputs).sign() for rows in (9, tokens)
    )
    matrix = Int8Matrix(weight.clone(), below=below)
    states *= torch.where(states > 0, 255 - matrix.zero, matrix.zero) / 255
    found = matrix.times(states.clone())
    torch.testing.assert_close(found, states @ weight.T, rtol=0.01, atol=0.01)


def test_nor_do_they_without_vnni():
    """Only there are products summed in 16 bits, and oneDNN reads its limit once a process."""
    script = f"from {__name__} import *; {test_the_largest_states_and_weights_do_not_overflow.__name__}()"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_the_gradient_is_close_and_the_states_are_not_overwritten():
    torch.manual_seed(0)
    layer, states = nn.Linear(64, 48).requires_grad_(False), torch.randn(2, 10, 64, requires_grad=True)
    before, above = states.detach().clone(), torch.randn(2, 10, 48)
    found = torch.autograd.grad(Int8Linear([layer], before[0])(states), states, above)[0]
    assert 0 < error(found, above @ layer.weight) < 0.03
    assert torch.equal(states, before)


def test_layers_that_share_a_product_give_what_each_would_alone():
    torch.manual_seed(0)
    layers = [nn.Linear(64, width).requires_grad_(False) for width in (48, 16, 32)]
    states, others = torch.randn(2, 10, 64)
    shared, alone = Int8Linear(layers, states), [Int8Linear([layer], states) for layer in layers]
    for at, read in [(0, states), (1, states), (2, states), (0, others), (1, states), (2, others), (2, states)]:
        assert torch.equal(shared.share(at, read), alone[at](read))


@pytest.mark.parametrize("method", ["fast", "lora"])
def test_scores_stay_close_and_do_not_depend_on_the_batch(method, pack, fit):
    pack = pack if method == "fast" else fit("sst2", "method/lora")
    exact, rounded = Predictor.load(pack).predict(TEXTS), (quick := Predictor.load(pack, int8=True)).predict(TEXTS)
    assert 0 < largest_gap(exact, rounded) < 0.1
    assert largest_gap(quick.predict(TEXTS, batch_size=1), rounded) < 1e-3


@pytest.mark.parametrize("method", ["fast", "steered", "mvp"])
def test_training_gives_nearly_the_same_pack_and_keeps_its_cache_apart(method, fit):
    flags = [[], ["--model.int8=true"], ["--model.int8=true", "--cache.disk_gb=0"]]
    exact, rounded, uncached = (Predictor.load(fit("sst2", f"method/{method}", *own)).predict(TEXTS) for own in flags)
    assert 0 < largest_gap(exact, rounded) < 0.1
    assert largest_gap(rounded, uncached) == 0


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_it_trains_in_any_precision(precision, fit):
    runs = (fit("sst2", "method/fast", "--model.int8=true", *own) for own in ([], [f"--trainer.precision={precision}"]))
    assert largest_gap(*(Predictor.load(run).predict(TEXTS) for run in runs)) < 0.1


def test_the_layers_are_exact_again_after_a_fit(backbone_dir, data_dir):
    settings = {"model.backbone": str(backbone_dir), "model.int8": True, "data.train_rows": 16, "trainer.max_epochs": 1}
    quiet = {"logger": False, "enable_checkpointing": False}
    module, data, trainer = from_config("sst2", "method/fast", settings, accelerator="cpu", **quiet)
    trainer.fit(module, data)
    assert not any("forward" in vars(layer) for layer in module.modules() if isinstance(layer, nn.Linear))


@pytest.mark.parametrize("method", ["lora", "full", "bitfit", "adapter"])
def test_a_method_that_changes_the_backbone_is_refused(method, fit):
    with pytest.raises(MVPError, match="methods that leave the backbone as it is"):
        fit("sst2", f"method/{method}", "--model.int8=true")


def test_it_is_refused_where_it_would_gain_nothing(pack, mvp, fit, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    with pytest.raises(MVPError, match="int8 needs an x86 CPU with AVX2"):
        mvp("serve", "--pack", pack, "--int8", "--port=0")
    with pytest.raises(MVPError, match="int8 needs an x86 CPU with AVX2"):
        fit("sst2", "method/fast", "--model.int8=true")
