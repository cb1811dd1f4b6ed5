"""Runs trials as a W&B sweep, with an agent in each slot. Agents that share the folder may join it."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.runs.tracking import project
from mvp_lightning.sweeps import processes
from mvp_lightning.sweeps.fitting import MVP, SETTINGS, write_settings
from mvp_lightning.sweeps.progress import Progress
from mvp_lightning.sweeps.remote import follow
from mvp_lightning.sweeps.slots import Slot
from mvp_lightning.sweeps.trials import Trial

# An agent otherwise gives up when its first trials fail.
_PERSISTENT = {"WANDB_AGENT_DISABLE_FLAPPING": "true", "WANDB_AGENT_MAX_INITIAL_FAILURES": "1000000"}


def sweep_config(name: str, configs: Sequence[Path]) -> dict[str, Any]:
    """Only paths go to the server. It stores 0.0 as 0, and would issue a trial with such a setting for ever."""
    parameters = {"config": {"values": list(map(str, configs))}}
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


def run_agents(name: str, trials: Sequence[Trial], slots: Sequence[Slot], progress: Progress) -> None:
    for stage in stages(trials):
        agents = []
        if configs := [write_settings(trial, slots[0].devices) for trial in stage if not trial.obstacle]:
            command = agent_command(_create(sweep_config(name, configs)))
            agents = [processes.start_command(command, _PERSISTENT | slot.environment) for slot in slots]
        follow(agents, stage, progress)


def describe(name: str, trials: Sequence[Trial], slots: Sequence[Slot]) -> Iterator[str]:
    """What `run_agents` would do, as commands."""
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
