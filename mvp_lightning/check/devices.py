"""This machine's devices, the precisions that they have, and why a GPU cannot be used."""

import os
import subprocess
from collections.abc import Iterator

import torch

from mvp_lightning.backbone import kernels
from mvp_lightning.backbone.precision import best_precision
from mvp_lightning.check import Finding
from mvp_lightning.errors import first_line
from mvp_lightning.runs.placement import device_name

CPU = torch.device("cpu")
INSTALLING = "See docs/clusters.md."
_OLD_DRIVER = (
    f"The NVIDIA driver is too old for this torch. Update it, or install a torch for an older CUDA. {INSTALLING}"
)
_CURES = {
    "no kernel image": "This torch has no kernels for the GPU, as builds for CUDA 13 have none for V100s. "
    f"Install one that has. {INSTALLING}",
    "driver on your system is too old": _OLD_DRIVER,
    "driver version is insufficient": _OLD_DRIVER,
    "not compiled with CUDA": f"This torch is built for CPUs alone. Install a CUDA build. {INSTALLING}",
    "out of memory": "Free the device's memory, or choose another GPU with CUDA_VISIBLE_DEVICES.",
}
"""A cure for each phrase that torch's and CUDA's error messages are known to contain."""


def cure_for(error: BaseException, otherwise: str) -> str:
    return next((cure for words, cure in _CURES.items() if words in str(error)), otherwise)


def find_devices() -> Iterator[tuple[Finding, torch.device | None]]:
    """Yield a finding for each device, with the device itself if it can compute. The CPU comes first."""
    yield Finding("ok", "cpu", device_name(CPU)), CPU
    if kernels.are_loaded():
        yield Finding("ok", "cpu: kernels", "in use"), None
    else:
        yield Finding("skipped", "cpu: kernels", "They need Linux, AVX-512, and a C compiler when pip installs."), None
    if torch.cuda.is_available():
        for index in range(torch.cuda.device_count()):
            yield _probe(torch.device("cuda", index))
    else:
        yield _diagnose_missing_cuda(), None
    if torch.backends.mps.is_available():
        yield _probe(torch.device("mps", 0))


def device_kind(device: torch.device) -> str:
    return device_name(device) if device.type == "cuda" else device.type


def default_precision(device: torch.device) -> str:
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        return best_precision(device.type)


def precisions(device: torch.device) -> list[str]:
    """The precisions that a device has natively."""
    native = ["32-true"]
    if default_precision(device) == "bf16-mixed":
        native.append("bf16-mixed")
    if device != CPU:
        native.append("16-mixed")
    return native


def _probe(device: torch.device) -> tuple[Finding, torch.device | None]:
    try:
        torch.ones(1, device=device).add(1).item()
        return Finding("ok", str(device), device_kind(device)), device
    except Exception as error:
        cure = cure_for(error, f"Check that the driver suits this torch. {INSTALLING}")
        return Finding("FAILED", str(device), first_line(error), cure), None


def _diagnose_missing_cuda() -> Finding:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Finding("skipped", "cuda", "CUDA_VISIBLE_DEVICES hides all GPUs")
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        gpus = subprocess.run(query, capture_output=True, text=True, check=True, timeout=20).stdout.splitlines()
    except FileNotFoundError:
        gpus = []
    except (OSError, subprocess.SubprocessError) as error:  # As on a login node that has the tools and no GPU.
        return Finding("skipped", "cuda", f"torch finds no GPU, and nvidia-smi fails: {first_line(error)}")
    if not gpus:
        return Finding("skipped", "cuda", "neither torch nor nvidia-smi finds a GPU")
    name, _, driver = gpus[0].rpartition(", ")
    detail = f"nvidia-smi sees {name} with driver {driver}, and torch does not"
    cure = f"Check CUDA_VISIBLE_DEVICES, and that the job or container was given a GPU. {INSTALLING}"
    try:
        torch.cuda.init()  # Unlike `is_available`, this raises the cause.
    except Exception as error:
        detail, cure = f"{detail}: {first_line(error)}", cure_for(error, cure)
    return Finding("FAILED", "cuda", detail, cure)
