"""A prepared backbone computes what the stock layers do."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from mvp_lightning.backbone import kernels
from mvp_lightning.backbone.attention import Attention
from mvp_lightning.backbone.families import FAMILIES
from mvp_lightning.backbone.fused_layer import FusedLayer
from mvp_lightning.backbone.int8 import linear_layers
from mvp_lightning.backbone.preparing import prepare
from mvp_lightning.backbone.products import PackedLinear, has_onednn, has_product, install, packed
from mvp_lightning.errors import MVPError
from mvp_lightning.model.scheduler import Job, run_jobs
from mvp_lightning.packs.backbones import BackboneSource
from tests.backbone.test_families import methods_on, numbers, rows_for
from tests.families import WIDE_HEADS, write_family
from tests.tiny import task_model

CPU = torch.device("cpu")
FUSED = {"bert", "distilbert", "electra", "mpnet", "roberta", "xlm-roberta"}
pytestmark = pytest.mark.skipif(not has_onednn(CPU), reason="This CPU has no AVX2.")


@pytest.fixture(autouse=True)
def _any_width(monkeypatch):
    monkeypatch.setattr("mvp_lightning.backbone.preparing.MIN_WIDTH", 0)


@pytest.fixture
def fused_calls(monkeypatch):
    calls, call = [], FusedLayer.__call__
    monkeypatch.setattr(FusedLayer, "__call__", lambda *arguments: calls.append(1) or call(*arguments))
    return calls


@pytest.fixture(scope="module")
def wide(backbone_dir, tmp_path_factory):
    write_family("roberta", backbone_dir, folder := tmp_path_factory.mktemp("wide"), **WIDE_HEADS["roberta"])
    return folder


def error(found, exact):
    return float((found - exact).norm() / exact.norm())


@given(st.lists(st.integers(0, 70), min_size=1, max_size=2), st.booleans())
def test_packed_weights_give_the_layers_outputs_and_gradients(shape, bias):
    torch.manual_seed(0)
    layers = [nn.Linear(8, width, bias).requires_grad_(False) for width in (5, 3)]
    states = torch.randn(*shape, 16, requires_grad=True)

    def results():
        read = states[..., ::2]
        outputs = torch.cat([layer(read) for layer in layers], -1)
        return outputs, torch.autograd.grad(outputs.square().sum(), states)

    expected = results()
    install([PackedLinear(layers, torch.float32)])
    torch.testing.assert_close(results(), expected, rtol=1e-4, atol=1e-5)


def test_a_packed_layer_can_be_copied_and_unfrozen_and_leaves_other_formats_exact():
    layer, states = nn.Linear(8, 5).requires_grad_(False), torch.randn(3, 8)
    exact = layer(states)
    install([PackedLinear([layer], torch.bfloat16)])
    assert torch.equal(layer(states), exact)
    install([PackedLinear([layer], torch.float32)])
    layer(states)
    torch.testing.assert_close(copy.deepcopy(layer)(states), exact)
    layer.requires_grad_()(states).sum().backward()
    assert layer.weight.grad.any()


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_every_family_and_method_gives_the_same_states(family, backbone_dir, tmp_path, monkeypatch, fused_calls):
    write_family(family, backbone_dir, tmp_path, **WIDE_HEADS[family])
    backbone = BackboneSource(str(tmp_path)).load()[0]
    jobs = [Job(method.eval().plan(), rows_for(backbone)) for method in methods_on(backbone)]

    def states():
        return torch.cat([numbers(branches) for branches in run_jobs(backbone, jobs)], 1)

    with monkeypatch.context() as plain:
        plain.setattr(kernels.library, "LIBRARY", None)
        exact = states()
    undo = prepare(backbone, torch.float32, CPU)
    assert error(states(), exact) < 1e-4
    assert bool(fused_calls) == (family in FUSED and kernels.are_loaded())
    undo()
    assert not (backbone.fused_layers or any(map(has_product, backbone.modules())))


@pytest.mark.parametrize("library", [kernels.library.LIBRARY, None], ids=["kernels", "torch"])
@torch.no_grad()
def test_int8_stays_close_and_a_row_does_not_depend_on_its_batch(library, wide, monkeypatch):
    monkeypatch.setattr(kernels.library, "LIBRARY", library)
    backbone = BackboneSource(str(wide)).load()[0]
    exact = backbone.mean_states(rows := rows_for(backbone))
    prepare(backbone, torch.float32, CPU, linear_layers(backbone))
    assert 1e-4 < error(found := backbone.mean_states(rows), exact) < 0.1
    assert error(torch.cat([backbone.mean_states([row]) for row in rows]), found) < 1e-5


@pytest.mark.parametrize("name", ["adapter", "lora", "bitfit", "full"])
def test_what_a_method_does_to_the_layers_still_counts(name, wide):
    model = task_model(wide, {"name": name}).eval()
    for weight in model.parameters():
        weight.data += weight.requires_grad * 0.1 * torch.randn_like(weight)
    model.requires_grad_(False)
    with torch.no_grad():
        exact = model.backbone.mean_states(rows := rows_for(model.backbone))
        prepare(model.backbone, torch.float32, CPU)
        assert error(model.backbone.mean_states(rows), exact) < 1e-4


@torch.no_grad()
def test_dropout_and_hooks_take_the_stock_layer(wide, fused_calls):
    backbone = BackboneSource(str(wide)).load()[0]
    prepare(backbone, torch.float32, CPU)
    for module in backbone.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.5
    backbone.train().mean_states(rows := rows_for(backbone))
    for layer in backbone.layers:
        layer.output.register_forward_hook(lambda *_: None)
    backbone.eval().mean_states(rows)
    assert not fused_calls


def gradients(method, backbone):
    states = numbers(method(backbone, rows_for(backbone)))
    loss = (states * torch.arange(states.shape[-1]).sin()).sum()
    found = torch.autograd.grad(loss, list(method.parameters()), materialize_grads=True)
    return torch.cat([tensor.flatten() for tensor in found])


@pytest.mark.parametrize("checkpoints", [False, True])
@pytest.mark.parametrize("family", ["roberta", "distilbert", "mpnet", "mistral", "t5"])
def test_every_method_gets_the_same_gradients(family, checkpoints, backbone_dir, tmp_path, monkeypatch, fused_calls):
    write_family(family, backbone_dir, tmp_path, **WIDE_HEADS[family])
    backbone = BackboneSource(str(tmp_path)).load()[0]
    methods = [method.eval() for method in methods_on(backbone) if list(method.parameters())]
    with monkeypatch.context() as plain:
        plain.setattr(kernels.library, "LIBRARY", None)
        exact = [gradients(method, backbone) for method in methods]
    prepare(backbone, torch.float32, CPU, trains=True)
    backbone.checkpoint_activations(checkpoints)
    for method, expected in zip(methods, exact, strict=True):
        assert error(gradients(method, backbone), expected) < 1e-4
    assert bool(fused_calls) == (family in FUSED and kernels.are_loaded())


@pytest.mark.parametrize("only_onednn", [False, True])
@pytest.mark.parametrize("products", ["int8", "bf16"])
def test_rounded_products_give_nearly_the_same_gradients(products, only_onednn, wide, fused_calls, monkeypatch):
    if only_onednn:
        monkeypatch.setattr(kernels, "multiplies_fastest", lambda _: False)
    if products == "bf16" and not torch.cpu._is_avx512_bf16_supported():
        pytest.skip("This CPU has no bf16.")
    backbone = BackboneSource(str(wide)).load()[0]
    methods = [method.eval() for method in methods_on(backbone) if list(method.parameters())]
    exact = [gradients(method, backbone) for method in methods]
    dtype, in_int8 = (torch.bfloat16, []) if products == "bf16" else (torch.float32, linear_layers(backbone))
    prepare(backbone, dtype, CPU, in_int8, trains=True)
    with torch.autocast("cpu", enabled=products == "bf16"):
        for method, expected in zip(methods, exact, strict=True):
            assert 1e-4 < error(gradients(method, backbone), expected) < 0.1
    assert bool(fused_calls) == kernels.are_loaded()


@pytest.mark.parametrize("path", ["output.LayerNorm.weight", "output.dense.bias"])
def test_a_weight_that_is_unfrozen_later_gets_its_gradient(path, wide):
    backbone = BackboneSource(str(wide)).load()[0]
    prepare(backbone, torch.float32, CPU, trains=True)
    weight = backbone.layers[0].get_parameter(path).requires_grad_()
    backbone.mean_states(rows_for(backbone)).sin().sum().backward()
    assert weight.grad.any()


def patch_forward(layer):
    forward = layer.intermediate.forward
    layer.intermediate.forward = lambda states: 3 * forward(states)


def replace_activation(layer):
    layer.intermediate.intermediate_act_fn = nn.Tanh()


def wrap_linear(layer):
    layer.output.dense = nn.Sequential(layer.output.dense, nn.ReLU())


@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize("change", [patch_forward, replace_activation, wrap_linear])
@torch.no_grad()
def test_a_change_to_a_layer_counts_whenever_it_is_made(change, is_later, wide):
    plain, prepared = (BackboneSource(str(wide)).load()[0] for _ in range(2))
    steps = [lambda: change(prepared.layers[0]), lambda: prepare(prepared, torch.float32, CPU)]
    for step in reversed(steps) if is_later else steps:
        step()
    unchanged = plain.mean_states(rows := rows_for(plain))
    change(plain.layers[0])
    assert error(prepared.mean_states(rows), exact := plain.mean_states(rows)) < 1e-5 < error(unchanged, exact) / 10


def test_a_hook_on_all_modules_sees_the_layers(wide):
    backbone, seen = BackboneSource(str(wide)).load()[0], set()
    prepare(backbone, torch.float32, CPU)
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.add(module)):
        backbone.mean_states(rows_for(backbone))
    assert backbone.layers[0].output.dense in seen


def test_a_second_derivative_is_refused_or_right_and_torch_func_works(wide):
    backbone = BackboneSource(str(wide)).load()[0]
    states, rows = backbone.embed(rows_for(backbone))

    def loss(states):
        return backbone.layer(0, states, Attention(rows)).sin().sum()

    def hessian_times_states():
        return torch.autograd.functional.vhp(loss, states, states)[1]

    with sdpa_kernel(SDPBackend.MATH):
        first, second = torch.func.grad(loss)(states), hessian_times_states()
    prepare(backbone, torch.float32, CPU, trains=True)
    with pytest.raises(MVPError, match="no second derivative"):
        hessian_times_states()
    with sdpa_kernel(SDPBackend.MATH):
        assert error(hessian_times_states(), second) < 1e-5
    assert error(torch.func.grad(loss)(states), first) < 1e-4


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="This CPU has no bf16.")
@pytest.mark.parametrize("width", [64, 40], ids=["panels", "onednn"])
def test_in_bf16_the_outputs_and_gradients_are_those_of_autocast(width):
    torch.manual_seed(0)
    layers = [nn.Linear(128, width).requires_grad_(False) for _ in range(3)]
    states = torch.randn(2, 35, 128, requires_grad=True)

    def results():
        with torch.autocast("cpu", torch.bfloat16):
            outputs = torch.cat([layer(states) for layer in layers], -1)
        return outputs.detach(), *torch.autograd.grad(outputs.float().square().sum(), states)

    expected = results()
    install([packed(layers, torch.bfloat16)])
    for found, stock in zip(results(), expected, strict=True):
        assert found.dtype == stock.dtype
        assert error(found.float(), stock.float()) < 0.01
