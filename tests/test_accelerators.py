"""Training and prediction on each device that this machine has, against the CPU in fp32."""

import pytest
import torch

from mvp_lightning import Predictor
from mvp_lightning.backbone.families import FAMILIES
from mvp_lightning.backbone.precision import best_precision
from mvp_lightning.model.scheduler import Job, run_jobs
from mvp_lightning.packs.backbones import BackboneSource
from tests.backbone.test_families import methods_on, numbers, rows_for
from tests.families import write_family
from tests.tiny import TEXTS, results

on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device.")


def on_each_device(first, *others):
    """The CPU takes one case, so that these tests are known to run where there is no GPU."""
    return [(first, "cpu"), *(pytest.param(case, "cuda", marks=on_cuda) for case in (first, *others))]


def scores(predictor):
    return torch.tensor([list(row["scores"].values()) for row in predictor.predict(list(filter(None, TEXTS)))])


@pytest.mark.parametrize(("family", "device"), on_each_device(*FAMILIES))
def test_every_family_and_method_gives_the_cpus_states_and_gradients(family, device, backbone_dir, tmp_path):
    write_family(family, backbone_dir, tmp_path)
    backbone = BackboneSource(str(tmp_path)).load()[0]
    for method in methods_on(backbone.cpu()):
        found = []
        for place in (device, "cpu"):
            backbone.to(place), method.to(place).eval().zero_grad()
            [branches] = run_jobs(backbone, [Job(method.plan(), rows_for(backbone))])
            if (states := numbers(branches)).requires_grad:
                states.square().mean().backward()
            gradients = [weight.grad.cpu().clone() for weight in method.parameters() if weight.grad is not None]
            found.append([states.detach().cpu(), *gradients])
        torch.testing.assert_close(*found, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize(("method", "device"), on_each_device("staged", "fast", "mvp", "steered", "depths", "lora"))
def test_a_run_in_the_devices_precision_gives_a_pack_that_predicts_alike_on_the_cpu(method, device, fit):
    on_device = [f"--trainer.accelerator={device}", "--trainer.devices=1"]
    run = fit("sst2", f"method/{method}", *on_device, f"--trainer.precision={best_precision(device)}")
    assert results(run)["metrics"]["validation"]["rows"] == 37
    exact = scores(Predictor.load(run, device="cpu", fp32=True, max_disagreement=0))
    for precision, tolerance in ({"fp32": True}, 1e-3), ({"mixed_precision": True}, 0.1):
        predictor = Predictor.load(run, device=device, max_disagreement=0, **precision)
        assert predictor.pack().model.backbone.device.type == device
        torch.testing.assert_close(scores(predictor), exact, atol=tolerance, rtol=0)
