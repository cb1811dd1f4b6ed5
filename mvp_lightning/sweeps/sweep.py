"""A sweep: the trials of some grids, run to their end."""

import secrets
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mvp_lightning.errors import MVPError
from mvp_lightning.reports.report import write_report
from mvp_lightning.sweeps import agents, slurm
from mvp_lightning.sweeps.dry_run import describe
from mvp_lightning.sweeps.fitting import MVP
from mvp_lightning.sweeps.grid import Grid, of_methods
from mvp_lightning.sweeps.local import LocalRunner
from mvp_lightning.sweeps.progress import Progress
from mvp_lightning.sweeps.slots import Slot, slots, visible_gpus
from mvp_lightning.sweeps.trials import Trial, plan


@dataclass
class Sweep:
    """The fields are the flags of `mvp sweep`."""

    files: Sequence[str]
    out: Path
    flags: Sequence[str] = ()
    """For every `mvp fit`."""
    budget: str | None = None
    seeds: Sequence[int] = ()
    benchmarks: Sequence[str] = ()
    methods: Sequence[str] = ()
    launcher: str = "local"
    gpus_per_trial: int = 1
    jobs: int | None = None
    shard: tuple[int, int] = (1, 1)
    dry_run: bool = False
    report: bool = False
    analyze: bool = False
    worker: str | None = None

    def trials(self) -> list[Trial]:
        given = {"seed_everything": self.seeds, "budget": [self.budget] if self.budget else []}
        grids = [Grid.read(name, {key: values for key, values in given.items() if values}) for name in self.files]
        grids = of_methods(grids, self.methods) if self.methods else grids
        part, parts = self.shard
        return plan(grids, self.flags, self.out, self.benchmarks)[part - 1 :: parts]

    def run(self) -> None:
        runs_here = self.launcher != "slurm" and not self.dry_run
        if self.budget == "paper" and runs_here and not visible_gpus():
            raise MVPError(
                "The 'paper' budget takes months without a GPU. Use BUDGET=cpu (--budget cpu) for small real runs, "
                "or BUDGET=smoke (--budget smoke) to check the plumbing."
            )
        trials = self.trials()
        pending = [trial for trial in trials if not trial.finished]
        print(f"{len(trials)} runs: {len(trials) - len(pending)} finished, {len(pending)} to run", flush=True)
        if self.dry_run:
            for line in describe(trials, self.gpus_per_trial if self.launcher == "local" else None):
                print(line)
            for line in self._submissions(pending):
                print(line)
            return
        failures = self._launch(pending) if pending else []
        if self.report and len(failures) < len(trials):
            print(write_report([self.out], analyze=self.analyze))
        if failures:
            raise MVPError(f"{len(failures)} of {len(trials)} runs failed. The first: {failures[0]}")
        if not self.report and not self.worker:
            print(f"Next: mvp report {self.out}")

    def _launch(self, pending: list[Trial]) -> list[str]:
        """Returns what failed."""
        progress = Progress(pending)
        previous = signal.signal(signal.SIGTERM, _exit)
        try:
            if self.launcher == "slurm":
                submission = secrets.token_hex(4)
                slurm.submit(self._sbatch(len(pending), submission), pending, progress, self.out, submission)
            elif self.launcher == "wandb":
                agents.run_agents(self._name, pending, self._slots(), progress)
            else:
                LocalRunner(self._slots(), progress, self.worker).run(pending)
        finally:
            signal.signal(signal.SIGTERM, previous)
        return progress.failures

    def _submissions(self, pending: list[Trial]) -> Iterator[str]:
        """What `_launch` would hand to SLURM or to W&B."""
        if self.launcher == "slurm" and pending:
            yield shlex.join(self._sbatch(len(pending), secrets.token_hex(4)))
        elif self.launcher == "wandb":
            yield from agents.describe(self._name, pending, self._slots())

    @property
    def _name(self) -> str:
        return "+".join(Path(file).stem for file in self.files)

    def _slots(self) -> list[Slot]:
        return slots(visible_gpus(), self.gpus_per_trial, self.jobs)

    def _sbatch(self, trials: int, submission: str) -> list[str]:
        """Each job runs this sweep as a worker, one trial at a time."""
        flags = [f"--out={self.out}", f"--gpus_per_trial={self.gpus_per_trial}", "--jobs=1", f"--worker={submission}"]
        flags += [f"--budget={self.budget}"] if self.budget else []
        flags += ["--seeds", *map(str, self.seeds)] if self.seeds else []
        flags += ["--benchmarks", *self.benchmarks] if self.benchmarks else []
        flags += ["--methods", *self.methods] if self.methods else []
        flags += ["--shard={}/{}".format(*self.shard)] if self.shard[1] > 1 else []
        worker = [*MVP, "sweep", *self.files, *flags, "--", *self.flags]
        return slurm.sbatch_command(worker, min(trials, self.jobs or slurm.MOST_JOBS), self.gpus_per_trial, self.out)


def _exit(number: int, frame: object) -> None:
    """As an exception, SIGTERM lets the runners wait for their trials to save. A second one must not cut that short."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)
