"""The path that a GPU takes, run on the CPU for its values and on the meta device for its operations."""

from contextlib import nullcontext
from threading import Event, Thread

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mvp_lightning.backbone import attention
from mvp_lightning.backbone.families import FAMILIES
from mvp_lightning.backbone.precision import lower_frozen_weights
from mvp_lightning.backbone.tiny import write_tiny_backbone
from mvp_lightning.model import equations
from mvp_lightning.model.catalog import METHODS
from mvp_lightning.model.global_batch import GlobalBatch
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.tokens import Tokens
from tests.families import write_family
from tests.tiny import FAST, task_model

BATCH = [Tokens([0, *range(10, 10 + n), 4, 2], mask_at=n + 1) for n in (3, 9, 1, 6)]
PAPER = {"name": "mvp"}
DEEP = {"name": "mvp", "lengths": [5, 1, 2], "entry": 0.4, "deep": True, "start": "mask", "pooling": "mean"}


class Operations(TorchDispatchMode):
    """Counts those whose result is on a device. Views launch nothing, and are left out."""

    def __init__(self, device):
        super().__init__()
        self.device, self.count = device, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        devices = [leaf.device.type for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.count += self.device in devices and not operation.is_view and "_unsafe_view" not in operation.__name__
        return result


def cudas_attention(query, keys, values, mask, dropout, scale):
    """The one operation that CUDA picks under a mask. The meta device would take attention apart."""
    mask = mask.expand(*query.shape[:3], -1)
    return torch.ops.aten._scaled_dot_product_efficient_attention(query, keys, values, mask, True, scale=scale)[0]


def step(model, precision=nullcontext):
    model.zero_grad()
    with precision():
        mixed, branches = model(BATCH)
    batch, labels = GlobalBatch(4, 4), mixed.new_zeros(4, dtype=torch.long)
    supervised = batch.mean(equations.supervised_loss(mixed, labels))
    equations.objective(supervised, model.method.penalties(branches, batch).values()).backward()
    return mixed, [weight.grad for weight in model.parameters() if weight.requires_grad]


@pytest.fixture
def on_meta(monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(F, "scaled_dot_product_attention", F.scaled_dot_product_attention)

    def move(model):
        F.scaled_dot_product_attention = cudas_attention
        return model.to("meta")

    return move


@pytest.fixture(scope="module")
def twelve_layers(tmp_path_factory):
    write_tiny_backbone(folder := tmp_path_factory.mktemp("deep") / "tiny", [], layers=12)
    return folder


def test_the_operations_that_a_step_of_the_papers_recipe_launches(twelve_layers, on_meta):
    step(model := on_meta(task_model(twelve_layers, PAPER)))
    with Operations("meta") as operations:
        step(model)
    assert 250 < operations.count <= 385


def test_the_operations_under_autocast_with_the_hosts_own(twelve_layers, monkeypatch):
    monkeypatch.setattr(attention, "CPU_DEVICES", ())
    model = task_model(twelve_layers, PAPER)
    lower_frozen_weights(model.backbone.encoder, torch.bfloat16)
    step(model, autocast := lambda: torch.autocast("cpu", torch.bfloat16))
    with Operations("cpu") as operations:
        step(model, autocast)
    assert 320 < operations.count <= 520


@pytest.mark.parametrize(
    "description", [FAST, DEEP, *({"name": n} for n in METHODS if n not in ("zero_shot", "sparse"))], ids=str
)
def test_a_step_reads_nothing_back_from_the_device(backbone_dir, description, on_meta):
    """Tensors on the meta device have no values, so whatever would wait for a GPU raises there.

    The sparse method must read back its router's choice, which decides the rows' lengths.
    """
    _, gradients = step(on_meta(task_model(backbone_dir, description)))
    assert all(gradient.is_meta for gradient in gradients)


def same_as_on_the_cpu(model, monkeypatch):
    """With the padding kept, and with so much of it that it is dropped."""
    expected = step(model)
    for spare in (attention.SPARE_TOKENS, 0):
        with monkeypatch.context() as patch:
            patch.setattr(attention, "CPU_DEVICES", ())
            patch.setattr(attention, "SPARE_TOKENS", spare)
            torch.testing.assert_close(step(model), expected, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_outputs_and_gradients_equal_the_cpus_in_each_family(backbone_dir, tmp_path, family, monkeypatch):
    write_family(family, backbone_dir, tmp_path)
    for description in (PAPER, DEEP, FAST):
        same_as_on_the_cpu(task_model(tmp_path, description), monkeypatch)


@pytest.mark.parametrize("name", ["full", "bitfit", "lora", "adapter", "prefix", "prompt"])
def test_outputs_and_gradients_equal_the_cpus_in_each_baseline(backbone_dir, name, monkeypatch):
    same_as_on_the_cpu(task_model(backbone_dir, {"name": name}), monkeypatch)


def test_joined_projections_follow_their_layers(backbone_dir, monkeypatch):
    model = task_model(backbone_dir, PAPER)
    layer, fingerprint = model.backbone.layers[1].attention.self, model.backbone.fingerprint()
    with monkeypatch.context() as patch, torch.inference_mode():
        patch.setattr(attention, "CPU_DEVICES", ())
        model(BATCH)
    assert model.backbone.fingerprint() == fingerprint
    for change in (
        lambda: layer.key.weight.data.mul_(2),
        lambda: setattr(layer.value.bias, "data", torch.randn(32)),
        lambda: layer.query.register_forward_hook(lambda *args: 2 * args[2]),
    ):
        change()
        same_as_on_the_cpu(model, monkeypatch)


def test_padding_beyond_what_can_be_spared_is_not_computed(backbone_dir, monkeypatch):
    monkeypatch.setattr(attention, "CPU_DEVICES", ())
    model, tokens = task_model(backbone_dir, {"name": "mvp", "lengths": [2, 1]}), []
    model.backbone.layers[0].register_forward_pre_hook(lambda _, args: tokens.append(args[0].shape[1]))
    for spare in (38, 37):
        monkeypatch.setattr(attention, "SPARE_TOKENS", spare)
        model(BATCH)
    assert tokens == [8 * 14, 8 * 14 - 38]


@pytest.mark.parametrize("enabled", [True, False])
def test_attention_never_uses_cudnn_and_leaves_the_setting_as_it_was(backbone_dir, monkeypatch, enabled):
    model, stock, allowed = task_model(backbone_dir, FAST), F.scaled_dot_product_attention, set()

    def spy(*args, **options):
        allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return stock(*args, **options)

    monkeypatch.setattr(attention, "CPU_DEVICES", ())
    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    backends = torch.nn.attention.SDPBackend
    with torch.nn.attention.sdpa_kernel([backends.MATH, *[backends.CUDNN_ATTENTION] * enabled]):
        step(model)
        assert (allowed, torch.backends.cuda.cudnn_sdp_enabled()) == ({False}, enabled)


def test_cudnn_stays_off_until_the_last_thread_has_attended(backbone_dir, monkeypatch):
    model, stock = task_model(backbone_dir, {"name": "classifier"}), F.scaled_dot_product_attention
    entered, left, allowed = Event(), Event(), set()
    second = Thread(target=model, args=[BATCH])

    def spy(*args, **options):
        """The second thread enters while the first is attending, and goes on when the first has finished."""
        if second.ident is None:
            second.start()
            assert entered.wait(20)
        elif not entered.is_set():
            entered.set()
            assert left.wait(20)
        allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return stock(*args, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    model(BATCH)
    left.set()
    second.join()
    assert (allowed, torch.backends.cuda.cudnn_sdp_enabled()) == ({False}, True)


@pytest.mark.parametrize("family", ["mpnet", "t5", "t5 generating"])
def test_masks_have_the_stride_that_fused_attention_needs(backbone_dir, generator_dir, tmp_path, family, monkeypatch):
    stock, strides = F.scaled_dot_product_attention, set()

    def spy(query, keys, values, attn_mask, *args, **options):
        strides.add(attn_mask.stride(-1))
        return stock(query, keys, values, attn_mask, *args, **options)

    monkeypatch.setattr(attention, "CPU_DEVICES", ())
    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    if family.endswith("generating"):
        list(BackboneSource(generator_dir("t5")).load(generates=True)[0].trace(BATCH[:1]))
    else:
        write_family(family, backbone_dir, tmp_path)
        for description in (PAPER, FAST):
            task_model(tmp_path, description)(BATCH)
    assert strides == {1}
