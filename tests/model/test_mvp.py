"""What MVP's subclasses keep, and what they must give up."""

import pytest
import torch

from mvp_lightning import MVPError
from mvp_lightning.model.catalog import METHODS, build_method
from mvp_lightning.model.method import Penalty
from mvp_lightning.model.mvp import MVP
from mvp_lightning.model.scheduler import Job, run_jobs
from mvp_lightning.tokens import Tokens
from tests.tiny import FAST, task_model

BATCH = [Tokens([0, 9, 30, 4, 2], mask_at=3), Tokens([0, 4, 11, 12, 13, 14, 15, 2], mask_at=1)]


class Sparse(MVP):
    def penalties(self, branches, batch):
        return super().penalties(branches, batch) | {"size": Penalty(0.1, self.bank.offsets.abs().mean())}


class OwnSteps(MVP):
    def steps(self, backbone, batch):
        return (yield from super().steps(backbone, batch[::-1]))


class OwnForward(MVP):
    def forward(self, backbone, batch):
        return super().forward(backbone, batch[::-1])


class Editing(MVP):
    def edit(self, layer, states):
        return states + (layer == 0) * torch.arange(states.shape[1])


class Unannounced(MVP):
    def attach(self, backbone):
        super().attach(backbone)
        backbone.layers[0].requires_grad_(True)


class Unfreezing(Unannounced):
    alters_backbone = True


def like_fast(cls, **options):
    return FAST | {"name": f"{__name__}.{cls.__name__}", **options}


def test_only_read_only_prompts_on_an_unchanged_backbone_have_a_frozen_text():
    assert [name for name, cls in METHODS.items() if cls().frozen_text] == ["depths"]
    frozen = [cls for cls in (MVP, Sparse, OwnSteps, OwnForward, Unfreezing) if cls(read_only=True).frozen_text]
    assert frozen == [MVP, Sparse]
    assert [name for name, cls in METHODS.items() if cls.appends_prompts] == ["mvp", "sparse", "prompt"]


@pytest.mark.parametrize(("cls", "passes"), [(Sparse, 1), (OwnSteps, 2), (OwnForward, 2)])
@torch.no_grad()
def test_a_subclass_shares_the_texts_pass_unless_it_has_its_own(backbone_dir, cls, passes):
    model = task_model(backbone_dir, FAST)
    backbone, tokens = model.backbone, []
    (method := build_method(like_fast(cls, gate="tests.probes.NormGate"))).attach(backbone)
    method.initialise(backbone)
    with backbone.layers[0].register_forward_pre_hook(lambda _, args: tokens.append(args[0].shape[1])):
        _, together = run_jobs(backbone, [Job(model.method.plan(), BATCH), Job(method.plan(), BATCH)])
    assert sum(tokens) == 13 * passes
    torch.testing.assert_close(vars(together), vars(method(backbone, BATCH)), atol=1e-5, rtol=0)


@torch.no_grad()
def test_a_subclasss_edit_acts_below_its_prompts_too_and_rules_out_read_only_ones(backbone_dir):
    model = task_model(backbone_dir, like_fast(Editing, read_only=False))
    (plain := build_method(FAST | {"read_only": False})).attach(model.backbone)
    plain.load_state_dict(model.method.state_dict())
    shift = torch.arange(model.backbone.dim)
    with model.backbone.layers[0].register_forward_pre_hook(lambda _, args: (args[0] + shift, *args[1:])):
        expected = plain(model.backbone, BATCH)
    torch.testing.assert_close(model.own_branches(BATCH).summary, expected.summary, atol=1e-4, rtol=0)
    with pytest.raises(MVPError, match="cannot be read-only"):
        task_model(backbone_dir, like_fast(Editing))


@pytest.mark.parametrize("cls", [Unfreezing, Unannounced])
def test_weights_below_read_only_prompts_learn_and_are_never_cached(backbone_dir, cls):
    model = task_model(backbone_dir, like_fast(cls))
    model.cache = lambda *_: pytest.fail("cached")
    model(BATCH).mixed[:, 0].sum().backward()
    assert model.backbone.layers[0].output.dense.weight.grad.any()
