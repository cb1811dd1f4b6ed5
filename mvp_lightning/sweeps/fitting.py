"""A trial as a fit: its settings, its command, and the process that carries it out."""

import logging
import os
import sys
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError
from mvp_lightning.runs.fitting import fit
from mvp_lightning.runs.held_out import KEEP_COLLAPSED
from mvp_lightning.sweeps import processes
from mvp_lightning.sweeps.slots import Slot
from mvp_lightning.sweeps.trials import Trial

MVP = [sys.executable, "-m", "mvp_lightning"]
LOG, SETTINGS = "output.log", "trial.json"


def fit_settings(trial: Trial, devices: int) -> dict[str, Any]:
    """With those that say where it runs. A number of devices that the user has set is kept."""
    trainer = {"devices": devices} | trial.request.trainer | {"enable_progress_bar": False}
    return trial.settings | {"trainer": trainer, "run_dir": str(trial.run_dir.path.resolve()), "ckpt_path": "last"}


def write_settings(trial: Trial, devices: int) -> Path:
    """A config for `mvp fit`."""
    trial.run_dir.reserve()
    atomic.write_json(file := trial.run_dir.path.resolve() / SETTINGS, fit_settings(trial, devices))
    return file


def fit_command(trial: Trial, devices: int) -> list[str]:
    """The same run as a user would start it."""
    placed = fit_settings(trial, devices)
    where = [] if "devices" in trial.request.trainer else [f"--trainer.devices={devices}"]
    return ["mvp", "fit", *trial.flags, *where, *(f"--{key}={placed[key]}" for key in ("run_dir", "ckpt_path"))]


def start_fit(trial: Trial, slot: Slot) -> BaseProcess:
    """Lightning starts further ranks by running the first one's command line again, so those trials need one."""
    settings, log = fit_settings(trial, slot.devices), trial.run_dir.path / LOG
    environment = {**slot.environment, KEEP_COLLAPSED: "1"}
    if str(settings["trainer"]["devices"]) == "1":
        return processes.start_function(partial(_fit, settings), environment, log)
    command = [*MVP, "fit", "--config", str(write_settings(trial, slot.devices))]
    return processes.start_command(command, environment, log)


def why_unfinished(trial: Trial, exit_code: int | None) -> str:
    log = trial.run_dir.path / LOG
    if not exit_code:
        return f"It ended without results, as a fast_dev_run does (see {log})"
    lines = log.read_text("utf-8", "replace").strip().splitlines() if log.is_file() else []
    return f"{''.join(lines[-1:]).removeprefix('mvp: error: ')} (exit {exit_code}, see {log})"


def _fit(settings: dict[str, Any]) -> None:
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    log = logging.getLogger("mvp_lightning")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    try:
        fit(settings)
    except MVPError as error:
        sys.exit(" ".join(str(error).splitlines()))
