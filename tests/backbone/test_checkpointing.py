"""Activation checkpointing gives the same gradients, and keeps less for the backward pass."""

import pytest
import torch
from transformers.models.roberta.modeling_roberta import RobertaLayer

from mvp_lightning import Predictor
from mvp_lightning.data.examples import Example, Target
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.packs.build import build_model
from mvp_lightning.tokens import Tokens
from tests.families import write_family
from tests.tiny import FAST, TEXTS, largest_gap

BATCH = [
    Example([Tokens([0, *range(10, 10 + n), 2], 1)], target=Target("", [*range(9, 9 + n), 2], False)) for n in (30, 21)
]
METHODS = [{"name": "mvp", "lengths": [5, 2]}, *({"name": name} for name in ("steered", "lora", "full"))]


def step(model):
    """Returns the gradients, and the bytes besides weights that autograd kept for them."""
    weights, kept = {weight.untyped_storage().data_ptr() for weight in model.parameters()}, {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    model.zero_grad()
    torch.manual_seed(0)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = model(BATCH).mixed.flatten(0)[::2].sum()
    loss.backward()
    gradients = [weight.grad for weight in model.parameters() if weight.requires_grad]
    return gradients, sum(size for pointer, size in kept.items() if pointer not in weights)


def compare(folder, description, kind):
    backbone = BackboneSource(folder).load(generates=kind == "generation")[0]
    model = build_model(backbone, description, kind, ["a", "b"], dropout=True).initialise().train()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    plain, plain_bytes = step(model)
    backbone.checkpoint_activations()
    checkpointed, checkpointed_bytes = step(model)
    torch.testing.assert_close(checkpointed, plain, atol=1e-5, rtol=1e-4)
    return checkpointed_bytes / plain_bytes


@pytest.mark.parametrize("family", ["roberta", "t5", "llama", "deberta-v2"])
def test_in_classification(backbone_dir, tmp_path, family):
    write_family(family, backbone_dir, tmp_path)
    for description in METHODS:
        assert compare(tmp_path, description, "classification") < 0.5, description
    for description in [] if family == "deberta-v2" else [FAST, {"name": "prefix"}, {"name": "adapter", "width": 4}]:
        assert compare(tmp_path, description, "classification") < 0.5, description


@pytest.mark.parametrize("family", ["t5", "llama", "opt"])
def test_in_generation(generator_dir, family):
    with_family = [] if family == "opt" else [{"name": "prefix"}, FAST | {"read_only": False}]
    for description in METHODS + with_family:
        assert compare(generator_dir(family), description, "generation") < 0.5, description


def test_the_flag_runs_layers_twice_and_changes_neither_the_run_nor_its_pack(fit, monkeypatch):
    calls, layer = [], RobertaLayer.forward
    monkeypatch.setattr(RobertaLayer, "forward", lambda *args, **options: calls.append(1) or layer(*args, **options))
    runs, counts = [], []
    for flag in ("false", "true"):
        runs.append(fit("sst2", "method/steered", f"--model.activation_checkpointing={flag}", "--cache.disk_gb=0"))
        counts.append(len(calls) - sum(counts))
    assert counts[1] - counts[0] >= 5 * 4  # Five steps through four layers.
    assert len({(run / "identity.json").read_text() for run in runs}) == 1
    assert largest_gap(*(Predictor.load(run).predict(TEXTS) for run in runs)) < 1e-5
    fit("sst2", "method/steered", "--model.activation_checkpointing=true", "--ckpt_path=last", run_dir=runs[0])
