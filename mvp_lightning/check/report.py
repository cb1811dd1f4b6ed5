"""Runs the checks in order, comparing each device and precision with the CPU in fp32."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from mvp_lightning.backbone.precision import DTYPES
from mvp_lightning.check import Finding, devices, speed, steps
from mvp_lightning.check.devices import CPU, INSTALLING, cure_for
from mvp_lightning.check.ranks import train_on_ranks
from mvp_lightning.check.steps import StepResults
from mvp_lightning.errors import first_line
from mvp_lightning.wandb_session import wandb_state

RECIPES = ("method/mvp", "method/fast", "method/steered", "method/staged", "custom")
TIMED_RECIPES = RECIPES[:3]
"""The other recipes are not timed: they take the fast recipe's steps, after a fit that takes minutes on a CPU."""
FP32 = "32-true"
MAX_ERRORS = {FP32: (0.02, 0.05, 0.02), "bf16-mixed": (0.15, 0.4, 0.05), "16-mixed": (0.03, 0.25, 0.02)}
"""The largest relative error allowed in each field of `StepResults`. The limits for 16 bits are over three times what
rounding gives on a CPU, and those for fp32 leave room for TF32. Adam scales small gradients up, so updates err most."""
_REINSTALL = f"Install torch again, in the build for this machine. {INSTALLING}"
_SKIPPED = {
    "bf16-mixed": "no native bf16 was found, and emulating it is up to 100 times slower",
    "16-mixed": "Lightning has no fp16 on a CPU",
}
_RANKS_CURES = {
    "cpu": "Let local processes connect: GLOO_SOCKET_IFNAME=lo (lo0 on macOS) keeps them on loopback.",
    "cuda": "NCCL_DEBUG=INFO shows the cause. Try NCCL_P2P_DISABLE=1 or NCCL_SOCKET_IFNAME=lo, give a container more "
    "/dev/shm, or train with --trainer.devices 1.",
}


def findings(time_limit: float) -> Iterator[Finding | str]:
    """Yield headings, and each finding as soon as it is known. `time_limit` is in seconds, for each test of DDP."""
    yield "This machine"
    state = wandb_state()
    yield Finding("FAILED" if state.is_broken else "ok" if state.mode else "skipped", "W&B", str(state))
    usable = []
    for finding, device in devices.find_devices():
        yield finding
        if device:
            usable.append(device)
    kinds = {devices.device_kind(device): device for device in usable}.values()  # One device of each kind.
    gpus = sum(device.type == "cuda" for device in usable)
    with tempfile.TemporaryDirectory() as folder:
        steps.write_backbone(tiny := Path(folder) / "tiny")
        references: dict[str, StepResults] = {}
        yield "A few steps on a tiny model, with their relative errors against the CPU in fp32"
        for device in kinds:
            yield from _check_device(tiny, device, references)
        if references:
            yield from _check_ddp(tiny, "cpu", 2, references, time_limit)
        if references and gpus > 1:
            yield from _check_ddp(tiny, "cuda", gpus, references, time_limit)
        if gpus == 1:
            yield Finding("skipped", "cuda DDP", "there is only one GPU")
        yield "Speed in a first epoch, on a model of RoBERTa-base's size and rows of about 30 tokens"
        speed.write_backbone(base := Path(folder) / "base")
        for device in kinds:
            yield from (_check_speed(base, recipe, device) for recipe in references if recipe in TIMED_RECIPES)


def _check_device(backbone: Path, device: torch.device, references: dict[str, StepResults]) -> Iterator[Finding]:
    """Train each recipe in each native precision. The CPU's results in fp32 are stored in `references`."""
    native = devices.precisions(device)
    for precision in DTYPES:
        if precision not in native:
            yield Finding("skipped", f"{device} {precision}", _SKIPPED[precision])
            continue
        is_reference = (device, precision) == (CPU, FP32)
        cure = _REINSTALL if precision == FP32 else f"Train with --trainer.precision {FP32}."
        for recipe in RECIPES if is_reference else references:
            subject = f"{device} {precision} {recipe}"
            try:
                result = steps.train(backbone, recipe, device, precision)
            except Exception as error:
                yield Finding("FAILED", subject, first_line(error), cure_for(error, cure))
                continue
            if not is_reference:
                yield _compare(subject, [result], references[recipe], precision, cure)
            elif not any(result.relative_errors(result)):
                references[recipe] = result
                yield Finding("ok", subject, "the reference")
            else:
                yield Finding("FAILED", subject, "the gradient, the update or an output is zero or not finite", cure)


def _check_ddp(
    backbone: Path, device_type: str, ranks: int, references: dict[str, StepResults], time_limit: float
) -> Iterator[Finding]:
    subject, cure = f"{device_type} DDP, {ranks} ranks", _RANKS_CURES[device_type]
    try:
        results = train_on_ranks(backbone, list(references), device_type, ranks, time_limit)
    except TimeoutError as error:
        yield Finding("FAILED", subject, str(error), f"{cure} If the machine is only slow, raise --time_limit.")
    except Exception as error:
        yield Finding("FAILED", subject, first_line(error), cure_for(error, cure))
    else:
        for recipe, reference in references.items():
            yield _compare(f"{subject} {recipe}", results[recipe], reference, FP32, cure)


def _compare(
    subject: str, results: Sequence[StepResults], reference: StepResults, precision: str, cure: str
) -> Finding:
    """Compare results with the reference. With several ranks, the worst one decides."""
    errors = torch.tensor([result.relative_errors(reference) for result in results]).amax(0).tolist()
    limits = MAX_ERRORS[precision]
    detail = ", ".join(f"{name} {error:.0e}" for name, error in zip(StepResults._fields, errors, strict=True))
    if all(error <= limit for error, limit in zip(errors, limits, strict=True)):
        return Finding("ok", subject, detail)
    return Finding("FAILED", subject, f"{detail}, where the limits are {', '.join(map(str, limits))}", cure)


def _check_speed(backbone: Path, recipe: str, device: torch.device) -> Finding:
    """Time a recipe in the precision that `mvp fit` would choose."""
    precision = devices.default_precision(device)
    subject = f"{device} {precision} {recipe}"
    try:
        rows, batch = speed.measure(backbone, recipe, device, precision)
    except Exception as error:
        return Finding("FAILED", subject, first_line(error), cure_for(error, _REINSTALL))
    return Finding("ok", subject, f"{rows:,.1f} rows a second, in batches of {batch}")
