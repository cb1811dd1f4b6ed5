"""Hands trials to an array of SLURM jobs or to W&B agents, and follows them in their folders.

Each SLURM job is a worker that claims one trial after another. Agents that share the folder may join the W&B sweep.
"""

import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from mvp_lightning import configs
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.sweeps import processes
from mvp_lightning.sweeps.fitting import MVP, SETTINGS, write_settings
from mvp_lightning.sweeps.progress import POLL_SECONDS, Progress
from mvp_lightning.sweeps.schedule import Failures, Schedule
from mvp_lightning.sweeps.slots import Slot
from mvp_lightning.sweeps.trials import Trial
from mvp_lightning.wandb_session import project

MAX_JOBS = 16
LOGS = "slurm"
# An agent otherwise gives up when its first trials fail.
_PERSISTENT = {"WANDB_AGENT_DISABLE_FLAPPING": "true", "WANDB_AGENT_MAX_INITIAL_FAILURES": "1000000"}


def sbatch_command(worker: Sequence[str], jobs: int, gpus_per_trial: int, out: Path) -> list[str]:
    logs = str(out / LOGS).replace("%", "%%")
    options = [f"--array=1-{jobs}", f"--gpus-per-node={gpus_per_trial}", f"--cpus-per-task={4 * gpus_per_trial}"]
    script = configs.shipped("slurm") / "sweep.sbatch"
    return ["sbatch", "--wait", *options, f"--output={logs}/%A_%a.log", str(script), *worker]


def submit(
    command: Sequence[str], schedule: Schedule, trials: Sequence[Trial], progress: Progress, out: Path, submission: str
) -> None:
    """Returns when the jobs have ended. They outlive this process, as a login may not last."""
    if not shutil.which("sbatch"):
        raise MVPError("There is no `sbatch` here. Run this on a SLURM login node, or with the local launcher.")
    (out / LOGS).mkdir(parents=True, exist_ok=True)
    print(f"The jobs log to {out / LOGS}. They go on if this command is stopped; `scancel` stops them.", flush=True)
    sbatch = processes.start_command(command, {})
    _follow([sbatch], schedule, trials, progress, Failures(submission))
    if sbatch.exitcode and schedule.unplanned and not progress.failures:
        raise MVPError(f"The jobs failed with {schedule.unplanned} runs still to be suggested. See {out / LOGS}.")


def sweep_config(name: str, files: Sequence[Path]) -> dict[str, Any]:
    """Only paths go to the server. It stores 0.0 as 0, and would issue a trial with such a setting for ever."""
    parameters = {"config": {"values": list(map(str, files))}}
    return {
        "name": name,
        "program": "mvp",
        "method": "grid",
        "command": [*MVP, "fit", "${args}"],
        "parameters": parameters,
    }


def agent_command(sweep_id: str) -> list[str]:
    return [sys.executable, "-m", "wandb", "agent", "--forward-signals", sweep_id]


def stages(trials: Sequence[Trial]) -> list[list[Trial]]:
    """A W&B sweep cannot make one trial wait for another, so those that build on a run get a second one."""
    both = ([trial for trial in trials if bool(trial.builds_on) == later] for later in (False, True))
    return list(filter(None, both))


def run_agents(
    name: str, schedule: Schedule, trials: Sequence[Trial], slots: Sequence[Slot], progress: Progress
) -> None:
    for stage in stages(trials):
        agents = []
        if files := [write_settings(trial, slots[0].devices) for trial in stage if not trial.obstacle]:
            command = agent_command(_create(sweep_config(name, files)))
            agents = [processes.start_command(command, _PERSISTENT | slot.environment) for slot in slots]
        _follow(agents, schedule, stage, progress)


def describe_agents(name: str, trials: Sequence[Trial], slots: Sequence[Slot]) -> Iterator[str]:
    """The commands that `run_agents` would run."""
    for stage in stages(trials):
        command = shlex.join([*MVP, "fit", f"--config={stage[0].run_dir.path.resolve().parent / 'TRIAL' / SETTINGS}"])
        yield f"wandb sweep  # '{name}': {len(stage)} runs of {command}"
        for slot in slots:
            variables = [f"{key}={value}" for key, value in (_PERSISTENT | slot.environment).items()]
            yield shlex.join([*variables, *agent_command("SWEEP_ID")])


def _create(config: dict[str, Any]) -> str:
    import wandb

    try:
        return wandb.sweep(config, project=project())  # This also tells the agents, through WANDB_PROJECT.
    except wandb.Error as error:
        raise MVPError(f"Cannot make a W&B sweep: {first_line(error)} Run `wandb login`.") from error


def _follow(
    workers: Sequence[BaseProcess],
    schedule: Schedule,
    trials: Sequence[Trial],
    progress: Progress,
    failures: Failures | None = None,
) -> None:
    """Reports these trials as they end, and any that the schedule adds. Those that outlast the workers have failed."""
    left = list(trials)

    def report_ended() -> None:
        left.extend(schedule.new_trials())
        for trial in list(left):
            failure = failures.of(trial) if failures else None
            if failure or trial.finished or schedule.is_stopped(trial):
                left.remove(trial)
                progress.end(trial, None if trial.finished else failure, left, schedule.is_stopped(trial))

    try:
        while any(worker.is_alive() for worker in workers):
            time.sleep(POLL_SECONDS)
            report_ended()
            progress.tick(left)
    finally:
        processes.stop(workers)
    report_ended()
    for trial in left:
        progress.end(trial, trial.obstacle or f"It did not finish (see {trial.run_dir.path})")
