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


@pytest.mark.parametrize("jobs", [1, 2, 16])
@pytest.mark.parametrize("step_seconds", [1, 3, 30])
def test_the_first_estimate_is_near_the_truth_when_steps_are_slow(clock, capsys, jobs, step_seconds):
    steps, step, set_up = 625, 0, 4

    def trial(job):
        """Its log has its first step and every tenth, and it may be a step or two behind."""
        return SimpleNamespace(
            run_dir=SimpleNamespace(path=job), progress=lambda: step and max(1, (step - job % 3) // 10 * 10) / steps
        )

    shown = progress.Progress(trials := list(map(trial, range(jobs))))
    for step in range(1, 100):
        clock.seconds = set_up + step * step_seconds
        shown.tick(trials)
        if printed := capsys.readouterr().out:
            break
    seconds = sum(int(part) * 60**place for place, part in enumerate(printed.split()[1].split(":")[::-1]))
    assert seconds == pytest.approx((steps - step) * step_seconds, rel=0.4)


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
