"""Runs the check's training steps under DDP, in processes that can be ended if they hang."""

import os
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only

from mvp_lightning.check.steps import StepResults, train

START_METHOD = "spawn"
"""The ranks are not forked, since CUDA does not survive a fork."""


def train_on_ranks(
    backbone: Path, recipes: Sequence[str], device_type: str, ranks: int, time_limit: float
) -> dict[str, list[StepResults]]:
    """Return every rank's results in fp32, by recipe. Raises `TimeoutError`, or the first error of any rank."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = (backbone, recipes, device_type, ranks, LightningEnvironment().main_port, Path(folder))
        context = torch.multiprocessing.start_processes(_rank, arguments, ranks, False, start_method=START_METHOD)
        deadline = time.monotonic() + time_limit
        try:
            while not context.join(timeout=0.1):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the ranks did not finish in {time_limit} seconds")
        except torch.multiprocessing.ProcessRaisedException as error:  # Its message is the rank's traceback.
            cause = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", str(error), re.MULTILINE) or [str(error)]
            raise RuntimeError(f"rank {error.error_index}: {cause[-1]}") from error
        finally:
            for process in context.processes:
                process.kill()
                process.join()
        results = [torch.load(Path(folder) / str(rank)) for rank in range(ranks)]
    return {recipe: [StepResults(*result[recipe]) for result in results] for recipe in recipes}


def _rank(
    rank: int, backbone: Path, recipes: Sequence[str], device_type: str, ranks: int, port: int, out: Path
) -> None:
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), NODE_RANK="0", LOCAL_RANK=str(rank))
    rank_zero_only.rank = rank  # type: ignore[attr-defined]
    torch.set_num_threads(1)
    steps = {recipe: tuple(train(backbone, recipe, torch.device(device_type), "32-true", ranks)) for recipe in recipes}
    torch.save(steps, out / str(rank))
    torch.distributed.destroy_process_group()
