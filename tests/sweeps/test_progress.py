from types import SimpleNamespace

import pytest

from mvp_lightning.runs.run_dir import RunDir
from mvp_lightning.sweeps import progress
from mvp_lightning.sweeps.trials import Trial


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


def at(folder, share):
    """A trial whose log has reached a share of its steps."""
    (folder / "logs/version_0").mkdir(parents=True, exist_ok=True)
    (folder / "logs/version_0/metrics.csv").write_text(f"progress\n{share}\n")
    return Trial(folder.name, {}, RunDir(folder), None)


@pytest.mark.parametrize(("head_start", "left"), [(0, "03:00"), (0.5, "01:00")])
def test_the_estimate_counts_only_the_steps_of_this_sweep(clock, tmp_path, capsys, head_start, left):
    shown = progress.Progress([trial := at(tmp_path, head_start)])
    clock.seconds = 10
    shown.tick([trial])
    assert capsys.readouterr().out == ""
    clock.seconds = 30
    shown.tick([at(tmp_path, head_start + 0.001)])
    assert capsys.readouterr().out == ""  # One step after a long set-up would give hours.
    clock.seconds = 60
    shown.tick([at(tmp_path, head_start + 0.25)])
    assert capsys.readouterr().out == f"About {left} left\n"


def test_a_resumed_trial_counts_for_what_it_had_left_and_a_failed_one_for_nothing(clock, tmp_path, capsys):
    resumed, failed, _ = trials = [at(tmp_path / name, share) for name, share in [("a", 0.75), ("b", 0), ("c", 0)]]
    shown = progress.Progress(trials)
    clock.seconds = 60
    shown.end(resumed, None)
    shown.end(failed, "no memory")
    assert capsys.readouterr().out.splitlines() == [
        "[1/3] done a  about 08:00 left",
        "[2/3] FAILED b: no memory  about 04:00 left",
    ]
