"""Sweeps, taken to their end by W&B's own scheduler."""

import json
from functools import cache
from pathlib import Path

import pytest
from sweeps import grid_search
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from mvp_lightning import MVPError, configs
from mvp_lightning.sweeps import remote
from mvp_lightning.sweeps.grid import Grid
from mvp_lightning.sweeps.sweep import Sweep
from mvp_lightning.sweeps.trials import plan
from tests.sweeps.probes import GRIDS
from tests.sweeps.wandb_stand_in import scheduled


@pytest.fixture(autouse=True)
def _remembered_hashes(monkeypatch):
    """The scheduler hashes every earlier run again for each new one, which takes half a minute for `lr`."""
    yaml_hash = grid_search.yaml_hash
    remembered = cache(lambda text: yaml_hash(json.loads(text)))
    monkeypatch.setattr(grid_search, "yaml_hash", lambda value: remembered(json.dumps(value)))


def canonical(values):
    """In which 0 is not 0.0."""
    return sorted(json.dumps(value, sort_keys=True) for value in values)


@pytest.mark.parametrize("path", GRIDS, ids=lambda path: path.stem)
def test_a_shipped_sweep_reaches_each_point_of_its_grid_once(path):
    points = [{key: entry["value"] for key, entry in run.items()} for run in scheduled(configs.read_yaml(path))]
    cases = [point.pop("case", {}) for point in points]
    assert canonical(map(dict.__or__, points, cases)) == canonical(Grid.read(str(path), {}).points)


def test_a_whole_float_in_a_case_is_issued_for_ever():
    with pytest.raises(AssertionError, match="for ever"):
        list(scheduled({"method": "grid", "parameters": {"case": {"values": [{"gamma": 0.0}, {"gamma": 0.5}]}}}))


def test_a_whole_number_makes_the_same_trial_as_its_float(tmp_path):
    keys = ["model.lr", *(f"model.method.{key}" for key in ("gamma", "beta", "gate.start_norm"))]
    grid = Grid.read("table7", {})
    grid.points = [{"benchmark": "sst2"} | dict.fromkeys(keys, zero) for zero in (0, 0.0)]
    assert len(plan([grid], [], tmp_path)) == 1


def test_the_launchers_sweep_reaches_each_trial_with_its_settings(tmp_path, monkeypatch, data_dir):
    made = []
    monkeypatch.setattr("wandb.sweep", lambda config, project: made.append(config) or "id")
    monkeypatch.setattr(remote, "agent_command", lambda sweep_id: ["true"])
    sweep = Sweep(["regularisers"], tmp_path, budget="smoke", benchmarks=["sst2"], launcher="wandb")
    with pytest.raises(MVPError, match="8 of 8 runs failed"):
        sweep.run()
    flags = [create_sweep_command_args({"args": run})["args"] for run in scheduled(*made)]
    given = [configs.read_yaml(Path(flag.removeprefix("--config="))) for [flag] in flags]
    assert canonical(found["model"] for found in given) == canonical(t.settings["model"] for t in sweep.trials())
