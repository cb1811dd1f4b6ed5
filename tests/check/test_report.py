"""`mvp check` on this CPU, as it is and with faults put in."""

import itertools
import multiprocessing
import os
import re
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.trainer.connectors.accelerator_connector import _AcceleratorConnector

from mvp_lightning import MVPError, cli
from mvp_lightning.backbone import attention
from mvp_lightning.check import devices, ranks, report, speed, steps, training
from mvp_lightning.check.devices import CPU
from mvp_lightning.model.global_batch import GlobalBatch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")
FAST = "method/fast"


@pytest.fixture(autouse=True)
def _small_machine(monkeypatch, tmp_path):
    """Forked ranks import nothing again, and share the faults."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ranks, "START_METHOD", "fork")
    monkeypatch.setattr(devices, "best_precision", lambda _: "32-true")
    for name, value in {"LAYERS": 2, "SHAPE": {}, "ROWS": 12}.items():
        monkeypatch.setattr(speed, name, value)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="module")
def fast(tmp_path_factory):
    steps.write_backbone(backbone := tmp_path_factory.mktemp("check") / "backbone")
    return backbone, {FAST: steps.train(backbone, FAST, CPU, "32-true")}


def test_a_sound_machine_passes_and_nothing_is_written(mvp, tmp_path):
    os.environ.update(MVP_CACHE_DIR=str(tmp_path / "cache"), SLURM_NTASKS="1", SLURM_JOB_NAME="check")
    lines = [" ".join(line.split()) for line in mvp("check").splitlines()]
    for recipe in report.RECIPES:
        assert f"ok cpu 32-true {recipe} the reference" in lines
        assert any(line.startswith(f"ok cpu DDP, 2 ranks {recipe} gradient") for line in lines)
    for recipe in report.TIMED_RECIPES:
        assert any(re.fullmatch(rf"ok cpu 32-true {recipe} [\d,.]+ rows a second.*", line) for line in lines)
    assert any(line.startswith("skipped cpu bf16-mixed no native bf16") for line in lines)
    assert "skipped W&B Not logging to W&B: WANDB_MODE is disabled." in lines
    assert list(Path().iterdir()) == []


def test_a_failure_is_an_error_after_the_whole_report(monkeypatch, capsys):
    os.environ.update(WANDB_MODE="online", WANDB_API_KEY="short")
    monkeypatch.setattr(report, "RECIPES", [FAST])
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda self, closure: closure())
    with pytest.raises(MVPError, match="2 of the checks failed"):
        cli.run(["check"])
    assert "is zero or not finite\n         Cure: Install torch again" in capsys.readouterr().out


def ignore_masks(monkeypatch):
    stock = torch.nn.functional.scaled_dot_product_attention
    unmasked = lambda query, keys, values, mask, *args, **options: stock(query, keys, values, None, *args, **options)  # noqa: E731
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", unmasked)


def change_gradients(factor):
    def change(monkeypatch):
        stock = torch.Tensor.backward
        monkeypatch.setattr(torch.Tensor, "backward", lambda loss: stock(loss * factor))

    return change


def skip_the_optimiser(monkeypatch):
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda self, closure=lambda: None: closure())


@pytest.mark.parametrize(
    "fault", [None, ignore_masks, change_gradients(1.2), change_gradients(torch.nan), skip_the_optimiser]
)
def test_a_gpus_path_passes_with_rounding_and_fails_with_a_fault(fast, monkeypatch, fault):
    monkeypatch.setattr(attention, "CPU_DEVICES", ())
    monkeypatch.setattr(devices, "precisions", lambda _: ["bf16-mixed"])
    monkeypatch.setitem(report._SKIPPED, "32-true", "")
    if fault:
        fault(monkeypatch)
    [found] = (finding for finding in report._check_device(fast[0], CPU, fast[1]) if finding.status != "skipped")
    assert found.detail.startswith("gradient")
    assert (found.status, found.cure) == (
        ("FAILED", "Train with --trainer.precision 32-true.") if fault else ("ok", "")
    )


@pytest.mark.parametrize(("recipe", "fit"), [("method/staged", "fit_exits"), ("custom", "fit_depths")])
def test_what_is_fitted_before_training_is_compared_too(fast, monkeypatch, recipe, fit):
    reference = steps.train(fast[0], recipe, CPU, "32-true")

    def status():
        return report._compare(
            "", [steps.train(fast[0], recipe, CPU, "bf16-mixed")], reference, "bf16-mixed", ""
        ).status

    monkeypatch.setattr(attention, "CPU_DEVICES", ())
    assert status() == "ok"
    monkeypatch.setattr(f"mvp_lightning.training.module.{fit}", lambda *_: None)
    assert status() == "FAILED"


def test_fp16_passes_with_its_loss_scaled(fast, monkeypatch):
    """Lightning would take bf16 in its place on a CPU."""
    fp16 = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    monkeypatch.setattr(_AcceleratorConnector, "_check_and_init_precision", lambda _: fp16)
    result = steps.train(fast[0], FAST, CPU, "16-mixed")
    assert report._compare("", [result], fast[1][FAST], "16-mixed", "").status == "ok"
    assert fp16.scaler.get_scale() == training.LOSS_SCALE


def test_the_speed_leaves_out_the_first_step_and_ends_in_time(fast, monkeypatch):
    """Each reading of the clock is two seconds later, so two steps pass the limit of three."""
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=itertools.count(step=2).__next__))
    monkeypatch.setattr(speed, "ROWS", 40)
    assert speed.measure(fast[0], FAST, CPU, "32-true") == (2 * 4 / 6, 4)


def on_two_ranks(fast, time_limit=100):
    [found] = report._check_ddp(fast[0], "cpu", 2, fast[1], time_limit)
    assert found.status == "FAILED"
    assert "GLOO_SOCKET_IFNAME" in found.cure
    return found.detail


def test_ranks_that_compute_another_gradient_fail(fast, monkeypatch):
    monkeypatch.setattr(GlobalBatch, "share", lambda self, rows: rows.sum(0) / self.everywhere)
    assert "where the limits are" in on_two_ranks(fast)


def test_a_ranks_error_is_named(fast, monkeypatch):
    def refuse(*_, **__):
        raise torch.distributed.DistNetworkError("No route")

    monkeypatch.setattr(torch.distributed, "init_process_group", refuse)
    assert on_two_ranks(fast).endswith("DistNetworkError: No route")


def test_ranks_that_hang_are_ended(fast, monkeypatch):
    monkeypatch.setattr(ranks, "train", lambda *_: time.sleep(1000))
    before = multiprocessing.active_children()
    assert "did not finish" in on_two_ranks(fast, time_limit=0.2)
    assert set(multiprocessing.active_children()) <= set(before)
