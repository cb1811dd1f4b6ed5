"""Random and Bayesian searches and Hyperband, decided by W&B's own scheduler with no server.

A file in the sweep's folder takes the server's place. It lists the settings suggested so far, and the trials' own
folders have their scores. So workers that share the folder share the search, and a search that is killed goes on.
"""

import csv
import json
import logging
import random
import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xxhash
from filelock import FileLock
from pydantic import BaseModel, TypeAdapter, ValidationError

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError, first_line, require_extra
from mvp_lightning.sweeps.grid import Grid, Point, SweepFile
from mvp_lightning.sweeps.schedule import Schedule
from mvp_lightning.sweeps.trials import Trial, plan

log = logging.getLogger(__name__)
FOLDER = "searches"
BAYESIAN_DRAWS, MAX_DRAWS = 3, 200
"""A suggestion that was made before is drawn again: first by the search's method, then at random, then no more."""
RANDOM_STARTS = 5
"""A Bayesian search begins with so many random trials, or a third of its cap. After two, it may stay beside one."""
MAX_REFUSALS = 10
"""So many suggestions in a row that are not valid settings show a fault in the file."""


class _Entry(BaseModel):
    """One suggestion, as the search's file stores it."""

    point: Point
    outcome: Literal["stopped", "failed"] | None = None


_ENTRIES = TypeAdapter(list[_Entry])


class Search(Schedule):
    """The trials of one sweep file, each suggested when there is room to run it."""

    def __init__(self, file: SweepFile, flags: Sequence[str], out: Path) -> None:
        super().__init__([])
        self._file, self._flags, self._out = file, flags, out
        self._config = _scheduler_config(file)
        # The cap is left out, so that raising it lengthens a search.
        described = json.dumps([file.method, file.parameters, file.metric, file.early_terminate, file.command, flags])
        [stem] = atomic.folder_names([file.path.stem])
        self._path = out / FOLDER / f"{stem}-{xxhash.xxh3_64_hexdigest(described.encode())[:10]}.json"
        self._cap = file.run_cap or len(file.grid().points)
        self._entries: list[_Entry] = []
        self._judged_at: dict[Path, int] = {}
        self._read()
        # A first draw also refuses bad settings before anything is written or submitted.
        if self.unplanned and not self._draw():
            self._cap = len(self._entries)

    @property
    def unplanned(self) -> int:
        return max(0, self._cap - len(self._entries))

    def new_trials(self) -> list[Trial]:
        self._read()
        return super().new_trials()

    def suggest(self) -> bool:
        if not self.unplanned:
            return False
        with self._editing():
            drawn = self._draw() if self.unplanned else None
            if drawn:
                self._entries.append(_Entry(point=drawn[0]))
                self.trials.append(drawn[1])
            else:
                self._cap = len(self._entries)
        return drawn is not None

    def stop_laggards(self, running: Sequence[Trial]) -> list[Trial]:
        if not self._file.early_terminate or not self._have_new_scores(running):
            return []
        from sweeps import stop_runs

        with self._editing():
            names = {run.name for run in stop_runs(self._config, self._runs())}
            # One that has taken all its steps has only its final scoring left.
            laggards = [trial for trial in running if trial.run_dir.path.name in names and trial.progress() < 1]
            for trial in laggards:
                self._entry(trial).outcome = "stopped"
        return laggards

    def is_stopped(self, trial: Trial) -> bool:
        self._read()
        return self._entry(trial).outcome == "stopped" and not trial.finished

    def note_failure(self, trial: Trial) -> None:
        with self._editing():
            self._entry(trial).outcome = "failed"

    def conclusion(self) -> list[str]:
        self._read()
        scores = self._final_scores()
        if not scores:
            return []
        score, trial = (max if self._maximises else min)(scores, key=lambda pair: pair[0])
        return [
            f"The best {self._file.metric['name']} is {score:.4g}, in {trial.run_dir.path}:",
            shlex.join(["mvp", "fit", *trial.flags]),
        ]

    @property
    def _maximises(self) -> bool:
        return bool(self._config["metric"]["goal"] == "maximize")

    def _entry(self, trial: Trial) -> _Entry:
        return self._entries[[own.run_dir.path for own in self.trials].index(trial.run_dir.path)]

    def _read(self) -> None:
        """Catches up with the other workers."""
        if self._path.is_file():
            try:
                self._entries = _ENTRIES.validate_json(self._path.read_bytes())
            except ValidationError as error:
                raise MVPError(f"{self._path} is damaged. Restore it, or delete it to search anew.") from error
        self.trials += [self._plan(entry.point) for entry in self._entries[len(self.trials) :]]

    @contextmanager
    def _editing(self) -> Iterator[None]:
        with FileLock(self._path.with_suffix(".lock")):
            self._read()
            yield
            atomic.write_json(self._path, _ENTRIES.dump_python(self._entries))

    def _plan(self, point: Point) -> Trial:
        trials = plan([Grid.of(self._file, [point])], self._flags, self._out)
        if len(trials) > 1:
            raise MVPError("A search judges one run at a time. Name one column with --data.label.")
        return trials[0]

    def _draw(self) -> tuple[Point, Trial] | None:
        """A suggestion that is new and valid, or `None` if all have been tried or the metric has reached its target."""
        if self._has_reached_target():
            return None
        points, folders = [entry.point for entry in self._entries], {trial.run_dir.path for trial in self.trials}
        refusals: list[MVPError] = []
        for point in self._suggestions():
            if point in points:
                continue
            try:
                trial = self._plan(point)
            except MVPError as error:
                refusals.append(error)
                if len(refusals) == MAX_REFUSALS:
                    break
                continue
            if trial.run_dir.path not in folders:
                for refusal in refusals if self._entries else ():
                    log.warning("A suggestion was left out: %s", refusal)
                return point, trial
        if refusals and (len(refusals) == MAX_REFUSALS or not self._entries):
            raise refusals[0]
        return None

    def _suggestions(self) -> Iterator[Point]:
        if self._file.method == "grid":
            yield from self._file.combinations()
            return
        from sweeps import next_run

        runs = self._runs()
        informed_draws = BAYESIAN_DRAWS if len(runs) >= min(RANDOM_STARTS, self._cap // 3) else 0
        for draw in range(MAX_DRAWS):
            config = self._config if draw < informed_draws else self._config | {"method": "random"}
            with _seeded(len(runs) * MAX_DRAWS + draw), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The Gaussian process warns whenever its fit meets a bound.
                values = next_run(config, runs).config
            yield {key: _plain(values[key]["value"], parameter) for key, parameter in self._file.parameters.items()}

    def _runs(self) -> list[Any]:
        """The trials as the scheduler takes them. One that was stopped counts with the scores that it reached."""
        from sweeps import SweepRun

        name, runs = self._file.metric.get("name"), []
        for entry, trial in zip(self._entries, self.trials, strict=True):
            final = self._final_score(trial)
            has_ended = trial.run_dir.finished or entry.outcome == "stopped"
            runs.append(
                SweepRun(
                    name=trial.run_dir.path.name,
                    config={key: {"value": value} for key, value in entry.point.items()},
                    state="finished" if has_ended else entry.outcome or "running",
                    sampledHistory=[{name: score} for score in _history(trial, name)],
                    summaryMetrics={} if final is None else {name: final},
                )
            )
        return runs

    def _final_score(self, trial: Trial) -> float | None:
        """The metric of a finished trial: that of the epoch that it kept, or else the last that it logged."""
        if not self._file.metric or not trial.run_dir.finished:
            return None
        results, name = json.loads(trial.run_dir.metrics.read_bytes()), self._file.metric["name"]
        splits = {"selection": results["selection"] or {}, **results["metrics"]}
        scores = {f"{split}/{metric}": score for split, own in splits.items() for metric, score in own.items()}
        if name in scores:
            return float(scores[name])
        if history := _history(trial, name):
            return history[-1]
        offered = ", ".join(key for key in scores if not key.endswith(("/rows", "/epoch")))
        raise MVPError(f"The trials log no '{name}'. As the metric in {self._file.path}, name one of {offered}.")

    def _final_scores(self) -> list[tuple[float, Trial]]:
        scores = [(self._final_score(trial), trial) for trial in self.trials]
        return [(score, trial) for score, trial in scores if score is not None and np.isfinite(score)]

    def _has_reached_target(self) -> bool:
        if (target := self._file.metric.get("target")) is None:
            return False
        return any(score >= target if self._maximises else score <= target for score, _ in self._final_scores())

    def _have_new_scores(self, running: Sequence[Trial]) -> bool:
        before = self._judged_at
        self._judged_at = {trial.run_dir.path: len(_history(trial, self._file.metric["name"])) for trial in running}
        return any(count > before.get(path, 0) for path, count in self._judged_at.items())


def _scheduler_config(file: SweepFile) -> dict[str, Any]:
    """The file's search, checked by the scheduler and with its defaults filled in."""
    require_extra("search", "jsonref")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It is written for older versions of pydantic and jsonschema.
        from jsonschema import ValidationError as SchemaError
        from sweeps import SweepConfig, stop_runs

    if file.method != "grid" and not file.run_cap:
        raise MVPError(f"The {file.method} search in {file.path} would never end. Add a limit, such as `run_cap: 20`.")
    if not file.metric and (file.method == "bayes" or file.early_terminate):
        example = "`metric: {name: selection/accuracy, goal: maximize}`"
        raise MVPError(f"{file.path} does not say how to judge a trial. Add a line such as {example}.")
    sections = {"metric": file.metric, "early_terminate": file.early_terminate}
    config = {"method": file.method, "parameters": file.parameters} | {key: on for key, on in sections.items() if on}
    try:
        config = dict(SweepConfig(config))
        if file.early_terminate:
            stop_runs(config, [])
    except (SchemaError, ValueError, TypeError) as error:
        cure = "Numbers such as 1e-4 must be written 1.0e-4"
        raise MVPError(f"W&B's scheduler refuses {file.path}: {first_line(error).rstrip('.')}. {cure}.") from error
    if file.method == "bayes" and all("value" in parameter for parameter in file.parameters.values()):
        raise MVPError(f"{file.path} has nothing to search: every parameter has one `value`.")
    return config


def _history(trial: Trial, metric: str | None) -> list[float]:
    """The values that a trial has logged, in order. After resuming, a step's newer value replaces its older one."""
    by_step = {}
    with suppress(OSError):
        for file in sorted(trial.run_dir.path.glob("logs/*/metrics.csv"), key=lambda path: path.stat().st_mtime):
            whole_lines = file.read_text("utf-8", "replace").split("\n")[:-1]
            for row in csv.DictReader(whole_lines):
                with suppress(KeyError, TypeError, ValueError):  # This row has other metrics.
                    by_step[int(row["step"])] = float(row[metric])
    return [by_step[step] for step in sorted(by_step)]


def _plain(value: Any, parameter: Mapping[str, Any]) -> Any:
    """A drawn value as JSON holds it. A number from a range keeps six digits, so that a label stays readable."""
    value = value.item() if isinstance(value, np.generic) else value
    is_drawn = isinstance(value, float) and not {"value", "values"} & parameter.keys()
    return float(f"{value:.6g}") if is_drawn else value


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The scheduler draws from the global generators."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
