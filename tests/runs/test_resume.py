import errno
import json
from pathlib import Path

import pytest
import torch

from mvp_lightning import MVPError, Predictor
from mvp_lightning.runs.run_dir import RunDir
from tests.probes import callback
from tests.tiny import TEXTS, largest_gap, write_split

# Three epochs of three steps, the last of each short, in two passes a step and with dropout.
FLAGS = ["sst2", "method/lora", "--trainer.max_epochs=3", "--data.train_rows=17", "--data.micro_batch_size=4"]


@pytest.fixture(scope="module")
def unbroken(fit):
    return fit(*FLAGS)


def assert_same_run(run, unbroken, resumed_from):
    ours, theirs = (json.loads((folder / "metrics.json").read_text()) for folder in (run, unbroken))
    assert (ours["train"]["resumed_from_step"], ours["train"]["steps"]) == (resumed_from, 9)
    assert (ours["selection"], ours["metrics"]) == (theirs["selection"], theirs["metrics"])
    assert largest_gap(Predictor.load(run).predict(TEXTS), Predictor.load(unbroken).predict(TEXTS)) < 1e-6


def break_at(fit, run_dir, step, *flags):
    with pytest.raises(RuntimeError, match="crash"):
        fit(*FLAGS, "--checkpoint_steps=1", callback("Crash", step=step), *flags, run_dir=run_dir)


@pytest.mark.parametrize("step", range(9))
def test_from_any_step(fit, unbroken, tmp_path, step):
    break_at(fit, tmp_path, step)
    fit(*FLAGS, "--ckpt_path=last", run_dir=tmp_path)
    assert_same_run(tmp_path, unbroken, step)


def test_after_breaking_at_every_step(fit, unbroken, tmp_path):
    for step in range(1, 9):
        break_at(fit, tmp_path, step, "--ckpt_path=last")
    fit(*FLAGS, "--ckpt_path=last", run_dir=tmp_path)
    assert_same_run(tmp_path, unbroken, 8)


def test_the_checkpoint_alone_says_what_to_do_and_where(fit, mvp, unbroken, tmp_path):
    break_at(fit, tmp_path, 4)
    mvp("fit", "--ckpt_path", tmp_path / "checkpoints/last.ckpt")
    assert_same_run(tmp_path, unbroken, 4)
    written = (tmp_path / "metrics.json").stat().st_mtime_ns
    mvp("fit", "--ckpt_path", tmp_path / "checkpoints/last.ckpt")
    assert (tmp_path / "metrics.json").stat().st_mtime_ns == written


@pytest.mark.parametrize(("file", "resumed_from"), [("last.ckpt", 3), ("weights.safetensors", 9)])
def test_a_full_disk_leaves_nothing_half_written(fit, unbroken, tmp_path, monkeypatch, file, resumed_from):
    write = Path.write_bytes

    def fill_up(path, content):
        if file in str(path) and (tmp_path / "checkpoints/last.ckpt").exists():
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch, pytest.raises(MVPError, match="No space left"):
        patch.setattr(Path, "write_bytes", fill_up)
        fit(*FLAGS, run_dir=tmp_path)
    assert [path.name for path in tmp_path.rglob("*") if "partial" in path.name or path.name == "pack"] == []
    fit(*FLAGS, "--ckpt_path=last", run_dir=tmp_path)
    assert_same_run(tmp_path, unbroken, resumed_from)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "Continue it with --ckpt_path"),
        (["--ckpt_path=last", "--model.lr=0.5"], "model.lr is 0.001, not 0.5"),
        (["--ckpt_path=last", "--data.micro_batch_size=8"], "2 forward passes"),
    ],
)
def test_a_different_run_does_not_take_over(fit, tmp_path, flags, cause):
    break_at(fit, tmp_path, 2)
    with pytest.raises(MVPError, match=cause):
        fit(*FLAGS, *flags, run_dir=tmp_path)


def test_the_data_may_move_but_not_change(fit, unbroken, data_dir, tmp_path):
    break_at(fit, tmp_path, 2)
    with pytest.raises(MVPError, match="other rows"):
        fit(*FLAGS, "--ckpt_path=last", f"--data.folder={data_dir}/sst2_aave", run_dir=tmp_path)
    fit(*FLAGS, "--ckpt_path=last", f"--data.folder={data_dir}/sst2", run_dir=tmp_path)
    assert_same_run(tmp_path, unbroken, 2)


def test_a_damaged_checkpoint_is_named(fit, unbroken, tmp_path):
    (tmp_path / "cut.ckpt").write_bytes((unbroken / "checkpoints/last.ckpt").read_bytes()[:2000])
    with pytest.raises(MVPError, match="is damaged"):
        fit(*FLAGS, f"--ckpt_path={tmp_path}/cut.ckpt")


def test_a_checkpoint_with_a_changed_byte_is_refused(fit, tmp_path):
    break_at(fit, tmp_path, 2)
    content = (path := tmp_path / "checkpoints/last.ckpt").read_bytes()
    at = content.index(torch.load(path)["state_dict"]["model.task.head.weight"].numpy().tobytes())
    path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
    with pytest.raises(MVPError, match="is damaged"):
        fit(*FLAGS, "--ckpt_path=last", run_dir=tmp_path)


def test_other_words_of_the_same_lengths_and_labels_are_other_rows(fit, tmp_path):
    for word in ("great", "awful"):
        for split in ("train", "validation"):
            write_split(tmp_path / word, split, ({"sentence": f"the {word} film", "label": n % 2} for n in range(40)))
    break_at(fit, tmp_path / "run", 2, f"--data.folder={tmp_path / 'great'}")
    with pytest.raises(MVPError, match="other rows"):
        fit(*FLAGS, "--ckpt_path=last", f"--data.folder={tmp_path / 'awful'}", run_dir=tmp_path / "run")


def test_a_running_run_keeps_its_directory(tmp_path):
    with (
        RunDir(tmp_path).claimed(None),
        pytest.raises(MVPError, match="running"),
        RunDir(tmp_path).claimed(None),
    ):
        pass


def test_a_run_keeps_its_template_when_the_benchmark_suggests_another(fit, tmp_path):
    words, former = ["sst2", "method/fast", "--checkpoint_steps=1", "--ckpt_path=last"], "{text} So <mask>."
    with pytest.raises(RuntimeError, match="crash"):
        fit(*words, f"--data.auto_template={former}", callback("Crash", step=2), run_dir=tmp_path)
    with pytest.raises(MVPError, match="auto_template is"):
        fit(*words, "--data.auto_template={text} Very <mask>.", run_dir=tmp_path)
    fit(*words, run_dir=tmp_path)
    assert json.loads((tmp_path / "pack/pack.json").read_text())["template"] == former


def test_a_run_goes_on_with_its_own_settings_and_refuses_any_other_that_is_stated(fit, tmp_path):
    words = ["sst2", "method/staged", "--checkpoint_steps=1", "--ckpt_path=last"]
    own = ["--model.fit_head=false", "--model.method.max_disagreement=0.02"]
    with pytest.raises(RuntimeError, match="crash"):
        fit(*words, *own, callback("Crash", step=2), run_dir=tmp_path)
    for stated, cause in [
        ("--model.fit_head=true", "fit_head is False, not True"),
        ("--model.method.max_disagreement=0.01", "max_disagreement is 0.02, not 0.01"),
        ("method/mvp", "method is 'staged', not 'mvp'"),
        ("rte", "data.name is 'sst2', not 'rte'"),
    ]:
        with pytest.raises(MVPError, match=cause):
            fit(*words, stated, run_dir=tmp_path)
    fit(*words, run_dir=tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["train"]["resumed_from_step"] == 2
    assert json.loads((tmp_path / "pack/pack.json").read_text())["method"]["max_disagreement"] == 0.02
