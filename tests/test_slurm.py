"""The job scripts, with stand-ins for SLURM's commands and for `mvp`, which takes a moment to save on SIGTERM."""

import os
import signal
import subprocess
import time

import pytest

from mvp_lightning import configs

STAND_INS = {
    "mvp": """trap 'trap "" TERM; sleep 0.3; touch saved; exit 143' TERM
              echo "$@" > arguments; echo $$ > pid; touch started; for _ in {1..999}; do sleep 0.05; done""",
    "srun": 'shift; "$@" & trap "kill -KILL $!" TERM; wait $!',
    "scancel": 'echo "$@" > cancelled; kill -TERM "$(cat pid)"',
    "scontrol": 'test -e saved && echo "$@" > requeued',
}
PLAIN = {"SLURM_JOB_ID": "7"}
LAST_OF_ARRAY = PLAIN | {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}
SCRIPTS = {"fit": ["--config", "a b"], "sweep": ["mvp", "sweep", "a b"]}


@pytest.fixture
def start(tmp_path):
    for name, script in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)

    def job(script, slurm):
        environment = os.environ | slurm | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        command = ["bash", configs.shipped("slurm") / f"{script}.sbatch", *SCRIPTS[script]]
        process = subprocess.Popen(command, cwd=tmp_path, env=environment)
        while not (tmp_path / "started").exists() and process.poll() is None:
            time.sleep(0.05)
        return process

    return job


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize(("slurm", "job_id"), [(PLAIN, "7"), (LAST_OF_ARRAY, "7_3")])
def test_at_the_time_limit_a_job_saves_and_then_requeues_only_itself(start, tmp_path, script, slurm, job_id):
    (job := start(script, slurm)).send_signal(signal.SIGUSR1)
    assert job.wait(50) == 0
    assert (tmp_path / "requeued").read_text() == f"requeue {job_id}\n"
    if script == "fit":
        assert (tmp_path / "cancelled").read_text() == f"--signal=TERM {job_id}\n"
        assert (tmp_path / "arguments").read_text() == "fit --ckpt_path last --config a b\n"


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_job_on_a_busy_node_is_ready_for_signals_once_its_command_runs(start, tmp_path, script):
    (slow := tmp_path / "slow").write_text("unset BASH_ENV; trap 'sleep 0.2' DEBUG")
    (job := start(script, PLAIN | {"BASH_ENV": str(slow)})).send_signal(signal.SIGUSR1)
    assert job.wait(50) == 0
    assert (tmp_path / "requeued").exists()


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_pre_empted_job_lasts_until_it_has_saved(start, tmp_path, script):
    job = start(script, PLAIN)
    for _ in range(2):  # At the start of the grace time, and at its end.
        job.terminate()
        time.sleep(0.1)
    assert job.wait(50) == 143
    assert (tmp_path / "saved").exists()
    assert not (tmp_path / "requeued").exists()


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("first", [signal.SIGTERM, signal.SIGUSR1])
def test_the_time_limit_does_not_cut_a_save_short(start, tmp_path, script, first):
    (job := start(script, PLAIN)).send_signal(first)
    time.sleep(0.1)
    job.send_signal(signal.SIGUSR1)
    job.wait(50)
    assert (tmp_path / "saved").exists()


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_job_ends_with_the_code_of_its_command(start, tmp_path, script):
    (tmp_path / "mvp").write_text("#!/bin/bash\nexit 3\n")
    assert start(script, PLAIN).wait(50) == 3
