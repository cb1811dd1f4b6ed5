"""A sweep: the trials of some grids or of a search, run to their end."""

import secrets
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError
from mvp_lightning.reports.report import lacks_analysis, report_folder, write_report
from mvp_lightning.reports.sources import keep_records, open_kept
from mvp_lightning.runs.provenance import data_digest
from mvp_lightning.runs.records import Record, finished_runs
from mvp_lightning.runs.tuning import collapsed_runs
from mvp_lightning.sweeps import remote
from mvp_lightning.sweeps.dry_run import describe
from mvp_lightning.sweeps.fitting import MVP
from mvp_lightning.sweeps.grid import SweepFile, of_methods
from mvp_lightning.sweeps.local import LocalRunner
from mvp_lightning.sweeps.progress import Progress
from mvp_lightning.sweeps.schedule import Schedule
from mvp_lightning.sweeps.search import Search
from mvp_lightning.sweeps.slots import Slot, slots, visible_gpus
from mvp_lightning.sweeps.trials import Trial, plan


@dataclass
class Sweep:
    """The fields are the flags of `mvp sweep`."""

    files: Sequence[str]
    out: Path
    flags: Sequence[str] = ()
    """The flags that every `mvp fit` gets."""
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
    keep: Path | None = None
    worker: str | None = None

    def trials(self) -> list[Trial]:
        return self.schedule().trials

    def schedule(self) -> Schedule:
        given = {"seed_everything": self.seeds, "budget": [self.budget] if self.budget else []}
        files = [SweepFile.read(name, {key: values for key, values in given.items() if values}) for name in self.files]
        if search := next((file for file in files if file.is_search), None):
            self._require_whole(search)
            return Search(search, list(self.flags), self.out)
        grids = [file.grid() for file in files]
        grids = of_methods(grids, self.methods) if self.methods else grids
        part, parts = self.shard
        return Schedule(plan(grids, self.flags, self.out, self.benchmarks, self._kept)[part - 1 :: parts])

    @cached_property
    def _kept(self) -> list[Record]:
        """The runs of the `--keep` file that read the data that is here, less any whose pack an analysis needs."""
        records = open_kept(self.keep) if self.keep else []
        records = [record for record in records if record.identity.data == data_digest(record.request)]
        return [record for record in records if not (self.analyze and lacks_analysis(record))]

    def _kept_for_report(self, trials: Sequence[Trial]) -> list[Record]:
        """The kept runs of these trials, and those that chose the rates on their backbones."""
        backbones = {trial.request.model.backbone for trial in trials if trial.tuned}
        on_backbones = [run for run in self._kept if run.request.model.backbone in backbones]
        tried = [run for run in on_backbones if run.request.run.tuning]
        return [*tried, *collapsed_runs(on_backbones), *(trial.kept for trial in trials if trial.kept)]

    def _require_whole(self, search: SweepFile) -> None:
        """A search compares its trials with each other, so it cannot be mixed with others, narrowed or divided."""
        refusals = {
            "Run it apart from the other files": len(self.files) > 1,
            "Leave out --benchmarks and --methods, and name them in the file": self.benchmarks or self.methods,
            "Leave out --shard. Machines that share --out divide it by themselves": self.shard[1] > 1,
            "Leave out --keep, and keep its runs afterwards with `mvp report --keep`": self.keep,
            "Give it one seed, and run its best settings with several": len(self.seeds) > 1,
            f"Use another --launcher, or run `wandb sweep {search.path}`": self.launcher == "wandb",
        }
        if cures := [cure for cure, applies in refusals.items() if applies]:
            raise MVPError(f"{search.path} is a search, which compares its trials with each other. {cures[0]}.")

    def run(self) -> None:
        runs_here = self.launcher != "slurm" and not self.dry_run
        if self.budget == "paper" and runs_here and not visible_gpus():
            raise MVPError(
                "The 'paper' budget takes months without a GPU. Use BUDGET=small (--budget small) on a CPU server, "
                "BUDGET=cpu for runs of minutes, or BUDGET=smoke to check the plumbing."
            )
        if not self.dry_run:
            atomic.require_writable(self.out, "Choose a folder as --out.", is_ours=Path.is_dir)
        if self.report:
            report_folder(self.out)
        schedule = self.schedule()
        trials = [trial for trial in schedule.new_trials() if not schedule.is_stopped(trial)]
        pending = [trial for trial in trials if not trial.finished]
        total, to_run = len(schedule.trials) + schedule.unplanned, len(pending) + schedule.unplanned
        stopped = f"{len(schedule.trials) - len(trials)} stopped early, " if trials != schedule.trials else ""
        print(f"{total} runs: {len(trials) - len(pending)} finished, {stopped}{to_run} to run", flush=True)
        if self.dry_run:
            for line in describe(trials, self.gpus_per_trial if self.launcher == "local" else None):
                print(line)
            if schedule.unplanned:
                print(f"The search chooses the settings of {schedule.unplanned} runs as it goes.")
            for line in self._submissions(pending, to_run):
                print(line)
            return
        try:
            failures = self._launch(schedule, pending) if to_run else []
        finally:
            if self.keep and (finished := finished_runs(self.out)):
                keep_records(self.keep, [task for record in finished for task in record.parts])
        if not failures and any(trial.tuned for trial in pending) and self._has_new_rates(schedule):
            print("A run did not learn at its tuned rate, so the next best is tried.")
            self.run()
            return
        for line in schedule.conclusion():
            print(line)
        if self.report and any(trial.finished for trial in schedule.trials):
            self.out.mkdir(parents=True, exist_ok=True)
            kept = self._kept_for_report(schedule.trials)
            print(write_report([self.out], keep=self.keep, analyze=self.analyze, further=kept))
        if failures:
            raise MVPError(f"{len(failures)} of {len(schedule.trials)} runs failed. The first: {failures[0]}")
        if not self.report and not self.worker:
            print(f"Next: mvp report {self.keep or self.out}")

    def _has_new_rates(self, schedule: Schedule) -> bool:
        """Whether the runs that have finished since a schedule was made change any of its tuned rates."""
        planned = {trial.run_dir.path for trial in schedule.trials}
        return any(trial.tuned and trial.run_dir.path not in planned for trial in self.trials())

    def _launch(self, schedule: Schedule, pending: list[Trial]) -> list[str]:
        """Runs the trials, and returns a line for each that failed."""
        progress = Progress(pending, schedule.unplanned)
        previous = signal.signal(signal.SIGTERM, _exit)
        try:
            if self.launcher == "slurm":
                submission = secrets.token_hex(4)
                remote.submit(
                    self._sbatch(progress.total, submission), schedule, pending, progress, self.out, submission
                )
            elif self.launcher == "wandb":
                remote.run_agents(self._name, schedule, pending, self._slots(), progress)
            else:
                LocalRunner(schedule, self._slots(), progress, self.worker).run(pending)
        finally:
            signal.signal(signal.SIGTERM, previous)
        return progress.failures

    def _submissions(self, pending: list[Trial], to_run: int) -> Iterator[str]:
        """The commands that `_launch` would hand to SLURM or to W&B."""
        if self.launcher == "slurm" and to_run:
            yield shlex.join(self._sbatch(to_run, secrets.token_hex(4)))
        elif self.launcher == "wandb":
            yield from remote.describe_agents(self._name, pending, self._slots())

    @property
    def _name(self) -> str:
        return "+".join(Path(file).stem for file in self.files)

    def _slots(self) -> list[Slot]:
        return slots(visible_gpus(), self.gpus_per_trial, self.jobs)

    def _sbatch(self, trials: int, submission: str) -> list[str]:
        """Each job runs this sweep as a worker, one trial at a time."""
        flags = [f"--out={self.out}", f"--gpus_per_trial={self.gpus_per_trial}", "--jobs=1", f"--worker={submission}"]
        flags += [f"--budget={self.budget}"] if self.budget else []
        flags += [f"--keep={self.keep}"] if self.keep else []
        flags += ["--analyze"] if self.keep and self.analyze else []
        flags += ["--seeds", *map(str, self.seeds)] if self.seeds else []
        flags += ["--benchmarks", *self.benchmarks] if self.benchmarks else []
        flags += ["--methods", *self.methods] if self.methods else []
        flags += ["--shard={}/{}".format(*self.shard)] if self.shard[1] > 1 else []
        worker = [*MVP, "sweep", *self.files, *flags, "--", *self.flags]
        return remote.sbatch_command(worker, min(trials, self.jobs or remote.MAX_JOBS), self.gpus_per_trial, self.out)


def _exit(number: int, frame: object) -> None:
    """As an exception, SIGTERM lets the runners wait for their trials to save. A second one must not cut that short."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)
