"""Where a run takes place: its devices, ranks and precision."""

import os
import platform
import re
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from mvp_lightning.data.batching import passes_per_step
from mvp_lightning.data.options import DataOptions
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.training.checkpoints import AtomicCheckpointIO


def listed(value: Any) -> list[Any]:
    """Return as a list an argument for which Lightning takes nothing, one object, or several."""
    return list(value) if isinstance(value, list) else [] if value is None or isinstance(value, bool) else [value]


def make_trainer(given: dict[str, Any], data: DataOptions, root: Path) -> Trainer:
    """Make a trainer from the user's `--trainer.*` arguments, with those left open taken from the machine."""
    plugins = [*listed(given["plugins"]), AtomicCheckpointIO()]
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins += _cluster()
    arguments: dict[str, Any] = given | {
        "plugins": plugins,
        "default_root_dir": root,
        "enable_checkpointing": True,
        "logger": False,
    }
    if (launched := _launched()) and given["devices"] == "auto":
        arguments["devices"], arguments["num_nodes"] = launched
        if given["strategy"] == "auto" and launched != (1, 1):
            arguments["strategy"] = "ddp"
    try:
        trainer = Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise MVPError(f"The --trainer flags do not work here: {first_line(error)}") from error
    passes = trainer.accumulate_grad_batches = passes_per_step(
        data.batch_size, data.micro_batch_size, trainer.world_size
    )
    if passes > 1 and given["limit_train_batches"] is not None:
        raise MVPError("With --data.micro_batch_size, shorten a run with --data.train_rows, not limit_train_batches.")
    return trainer


def _cluster() -> list[ClusterEnvironment]:
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return []
    # With one task, as under a sweep agent, SLURM starts no ranks, so Lightning must. The job script requeues.
    if (tasks := int(os.environ["SLURM_NTASKS"])) == 1:
        return [LightningEnvironment()]
    per_node = re.findall(r"(\d+)(?:\(x\d+\))?", os.environ.get("SLURM_TASKS_PER_NODE", ""))
    if len(set(per_node)) > 1 or tasks % (nodes := int(os.environ.get("SLURM_NNODES", 1))):
        raise MVPError(f"SLURM has spread {tasks} tasks unevenly over its nodes. Use srun --ntasks-per-node, not -n.")
    os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(tasks // nodes))  # Lightning refuses `srun -n` without it.
    return [SLURMEnvironment(auto_requeue=False)]


def _launched() -> tuple[int, int] | None:
    """Return the ranks on a node and the number of nodes, if torchrun or srun has started them."""
    if TorchElasticEnvironment.detect():
        per_node = int(os.environ["LOCAL_WORLD_SIZE"])
        return per_node, int(os.environ["WORLD_SIZE"]) // per_node
    if SLURMEnvironment.detect() and (ranks := int(os.environ["SLURM_NTASKS"])) > 1:
        nodes = int(os.environ.get("SLURM_NNODES", 1))
        return ranks // nodes, nodes
    return None


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    capabilities = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    name = capabilities.get("cpu_name") or platform.machine()
    return f"{name}, {torch.get_num_threads()} threads"
