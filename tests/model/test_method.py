"""What Lightning does to a model: casts it as a whole, copies it, and sends it to another process."""

import copy
import pickle
import threading

import pytest
import torch
from lightning.pytorch.plugins import DoublePrecision, HalfPrecision

from mvp_lightning.config.options import CacheOptions
from mvp_lightning.model.catalog import METHODS
from mvp_lightning.model.global_batch import GlobalBatch
from mvp_lightning.tokens import Tokens
from mvp_lightning.training.text_cache import TextCache
from tests.families import write_family
from tests.tiny import FAST, task_model

BATCH = [Tokens([0, 9, 30, 4, 2], mask_at=3), Tokens([0, 4, 11, 12, 13, 14, 15, 2], mask_at=1)]
DESCRIPTIONS = [
    *({"name": name} for name in METHODS if name not in ("classifier", "depths", "zero_shot", "sparse")),
    {"name": "sparse", "noise": 0},
    FAST,
    FAST | {"pooling": "mean"},
    FAST | {"pooling": "mean", "read_only": False, "gate": "average"},
]


def trained(model):
    return [weight for name, weight in model.named_parameters() if weight.requires_grad and "task." not in name]


def disturbed(folder, description):
    """Adapters and LoRA start as the identity."""
    torch.manual_seed(0)
    model = task_model(folder, description)
    for weight in trained(model):
        weight.data += 0.02 * torch.randn_like(weight)
    return model


@pytest.mark.parametrize("description", DESCRIPTIONS, ids=str)
def test_a_model_cast_as_a_whole_trains(backbone_dir, description, monkeypatch):
    exact = disturbed(backbone_dir, description)
    expected = exact.method(exact.backbone, BATCH).summary
    for precision, tolerance, tuned in [
        (HalfPrecision("bf16-true"), 0.1, ("cpu",)),
        (HalfPrecision("16-true"), 0.02, ("cpu",)),
        (HalfPrecision("16-true"), 0.02, ()),
        (DoublePrecision(), 0.002, ("cpu",)),
    ]:
        monkeypatch.setattr("mvp_lightning.backbone.attention.CPU_DEVICES", tuned)
        model = precision.convert_module(copy.deepcopy(exact))
        method, dtype = model.method, model.backbone.dtype
        if model.has_frozen_part:
            model.cache = TextCache(CacheOptions(1, 0), "", torch.device("cpu"), dtype)
        with precision.forward_context():
            branches = model.own_branches(BATCH)
            penalties = method.penalties(branches, GlobalBatch(2, 2)).values()
        (branches.summary[..., 0].sum() + sum(value for _, value in penalties)).backward()
        assert branches.summary.dtype == branches.answer.dtype == dtype != torch.float32
        assert branches.log_weights.dtype.itemsize >= 4
        assert (branches.summary - expected).norm() < tolerance * expected.norm()
        gradients = torch.cat([weight.grad.flatten() for weight in trained(model)])
        assert gradients.isfinite().all()
        assert gradients.any()


@pytest.mark.parametrize("family", ["roberta", "mpnet"])
@pytest.mark.parametrize("description", [FAST, {"name": "adapter"}, {"name": "lora"}, {"name": "full"}], ids=str)
def test_a_copy_computes_with_its_own_weights(backbone_dir, tmp_path, family, description):
    write_family(family, backbone_dir, tmp_path)
    model = disturbed(tmp_path, description)
    expected = model(BATCH).mixed.detach()
    model.cache = threading.Lock()  # The text cache holds one.
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for weight in model.parameters():
        weight.data.zero_()
    for other in copies:
        assert torch.equal(other(BATCH).mixed, expected)
