"""How a machine's GPUs and cores are divided between trials."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from mvp_lightning.errors import MVPError


@dataclass(frozen=True)
class Slot:
    """Room for one trial."""

    devices: int
    environment: dict[str, str]


def slots(gpus: Sequence[str], gpus_per_trial: int, jobs: int | None) -> list[Slot]:
    """By default one trial on each group of GPUs, or one on the CPU. They divide the cores between them."""
    groups = [gpus[at : at + gpus_per_trial] for at in range(0, len(gpus) - gpus_per_trial + 1, gpus_per_trial)]
    if gpus and not groups:
        raise MVPError(f"A trial is to have {gpus_per_trial} GPUs, but this machine has {len(gpus)}.")
    count = jobs or len(groups) or 1
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // (count * gpus_per_trial)))}
    visible = [{"CUDA_VISIBLE_DEVICES": ",".join(group)} for group in groups] or [{}]
    return [Slot(gpus_per_trial, threads | visible[index % len(visible)]) for index in range(count)]


def visible_gpus() -> list[str]:
    count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else list(map(str, range(count)))
