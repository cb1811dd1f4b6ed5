"""A module's seed, and random numbers that depend on it alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch inside the block, and leave the program's own random numbers as they were."""
    gpus = [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def seed_from_environment() -> int:
    """Return the seed of `lightning.seed_everything`, or else a draw from torch's generator."""
    return int(os.environ.get("PL_GLOBAL_SEED") or torch.randint(2**31, ()))
