"""Real processes: ranks over gloo, launchers and signals."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mvp_lightning import Predictor
from mvp_lightning.runs.answers import read_answers
from tests.probes import callback
from tests.tiny import TEXTS, largest_gap

ROOT = Path(__file__).parents[2]
# The last batch has one row, so the second rank has none.
UNEVEN = ["--config=sst2", "--data.train_rows=17", "--trainer.max_epochs=2", "--checkpoint_steps=1"]


@pytest.fixture
def start(small):
    started = []

    def run(run_dir, *flags, launcher=(), env=None):
        command = [
            sys.executable,
            *launcher,
            "-m",
            "mvp_lightning",
            "fit",
            *small,
            *UNEVEN,
            *flags,
            f"--run_dir={run_dir}",
        ]
        options = {"cwd": ROOT, "env": os.environ | (env or {}), "text": True, "start_new_session": True}
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options))
        return started[-1]

    yield run
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def finish(process, code=0):
    output, _ = process.communicate(timeout=400)
    assert process.returncode == code, output
    return output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def assert_agree(run, reference, tolerance):
    ours, theirs = (json.loads((folder / "metrics.json").read_text()) for folder in (run, reference))
    assert ours["metrics"] == theirs["metrics"]
    for split in ours["metrics"]:
        assert all(map(torch.equal, *(read_answers(folder / "answers.npz", split) for folder in (run, reference))))
    assert largest_gap(Predictor.load(run).predict(TEXTS), Predictor.load(reference).predict(TEXTS)) < tolerance
    return ours


def test_two_ranks_give_the_gradients_of_one_for_every_method(
    fit, small, pack, pair_pack, data_dir, generator_dir, tmp_path
):
    """One pair of processes runs all the fits, since starting a process takes far longer than a fit."""
    cases = [[f"--config=method/{name}"] for name in ("mvp", "full", "classifier", "adapter", "prefix")]
    cases += [[f"--config=method/{name}"] for name in ("prompt", "lora", "bitfit", "steered", "staged")]
    own_file = ["--config=custom", f"--data.train={data_dir}/sst2/train.parquet"]
    cases += [["--config=method/fast"], [*own_file, "--data.eval_rows=9"]]
    plain = ["--config=method/fast", "--data.label_words=null"]
    cases += [[*plain, f"--model.sources=[{pack},{pair_pack}]"], [*plain, f"--model.init_from={pack}"]]
    cases += [["--model.method.lengths=[3]"], ["--model.method.lengths=[3,2,1]", "--model.method.beta=5"]]
    texts = ["--config=samsum", "--data.eval_rows=9", "--data.max_new_tokens=6", "--data.labels=[]"]
    texts += ["--data.label_words=null"]
    cases += [
        [*texts, f"--config=method/{name}", f"--model.backbone={generator_dir(family)}"]
        for family, name in (("t5", "mvp"), ("t5", "fast"), ("bart", "full"), ("llama", "steered"))
    ]
    shared = [*UNEVEN, "--model.dropout=false", "--trainer.gradient_clip_val=0"]
    cases += [["--model.lr=0", "--model.method.beta=5"]]  # The weights stand still, so all steps can be compared.
    cases = [(case, case) for case in cases]
    cases += [(["--data.micro_batch_size=4"], ["--data.micro_batch_size=2"])]  # The same rows in each forward pass.
    fits = [
        ["fit", *small, *shared, *two, callback("Gradients", path=f"{tmp_path}/{n}.two"), f"--run_dir={tmp_path}/{n}"]
        for n, (_, two) in enumerate(cases)
    ]
    (tmp_path / "fits.py").write_text(f"from mvp_lightning.cli import run\nfor args in {fits!r}: run(args)")
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        "--master_addr=127.0.0.1",
        f"--master_port={free_port()}",
    ]
    subprocess.run([sys.executable, *torchrun, tmp_path / "fits.py"], cwd=ROOT, check=True, timeout=400)

    for n, (one, _) in enumerate(cases):
        alone = fit(*shared, *one, callback("Gradients", path=f"{tmp_path}/{n}.one"))
        gradients = [torch.load(tmp_path / f"{n}.{ranks}")["steps"] for ranks in ("one", "two")]
        assert len(gradients[1]) == 6
        steps = 6 if "--model.lr=0" in one else 1
        torch.testing.assert_close(
            gradients[1][:steps], gradients[0][:steps], atol=1e-5, rtol=1e-5, msg=lambda m, c=one: f"{c}: {m}"
        )
        assert assert_agree(tmp_path / str(n), alone, 1e-3)["hardware"]["ranks"] == 2


@pytest.mark.slow
def test_two_torchrun_nodes_finish_and_only_rank_0_writes(fit, start, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nnodes=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    nodes = [start(tmp_path / str(node), launcher=[*launcher, f"--node_rank={node}"]) for node in (0, 1)]
    outputs = list(map(finish, nodes))
    assert assert_agree(tmp_path / "0", fit(*UNEVEN), 1e-3)["hardware"]["ranks"] == 2
    assert not (tmp_path / "1").exists()
    assert ["mvp predict" in output for output in outputs] == [True, False]


def test_sigterm_to_one_rank_stops_both_and_the_run_resumes(fit, start, tmp_path):
    """As under a sweep agent in a SLURM job of one task, where Lightning must start the ranks itself."""
    flags, slurm = ["--config=method/fast", "--checkpoint_steps=99"], {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "agent"}
    stop = callback("Crash", step=3, signal_name="SIGTERM", rank=1)
    output = finish(start(tmp_path, *flags, "--trainer.devices=2", stop, env=slurm), code=143)
    assert "--ckpt_path" in output
    assert not (tmp_path / "pack").exists()
    fit(*UNEVEN, *flags, "--ckpt_path=last", "--trainer.devices=1", run_dir=tmp_path)
    assert assert_agree(tmp_path, fit(*UNEVEN, *flags), 1e-3)["train"]["resumed_from_step"] == 4


def test_a_killed_run_resumes_to_the_same_predictions(fit, start, tmp_path):
    flags = ["--config=method/fast", "--cache.disk_gb=0"]
    finish(start(tmp_path, *flags, callback("Crash", step=4, signal_name="SIGKILL")), code=-signal.SIGKILL)
    fit(*UNEVEN, *flags, "--ckpt_path=last", run_dir=tmp_path)
    assert assert_agree(tmp_path, fit(*UNEVEN, *flags), 1e-5)["train"]["resumed_from_step"] == 4
