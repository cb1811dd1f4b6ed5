"""The command as a user meets it, in a process of its own."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

import mvp_lightning
from mvp_lightning import MVPError, cli
from mvp_lightning.cli.fit_help import flags_text
from mvp_lightning.config import resolve
from mvp_lightning.config.reading import read_requests
from mvp_lightning.config.stacking import Stack
from tests.backbone.test_kernels import CAN_HAVE_KERNELS

ROOT = Path(__file__).parents[1]


def python(*args, **options):
    return subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, **options)


def imported(*args):
    done = python("-X", "importtime", "-m", "mvp_lightning", *args)
    assert done.returncode == 0, done.stderr[-500:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_and_inspect_do_not_import_torch():
    assert "mvp_lightning.cli" in (modules := imported("--help") | imported("inspect", ROOT / "demo/train.jsonl"))
    assert "torch" not in modules


def test_the_help_of_fit_is_quick_and_opens_with_examples(mvp):
    assert not imported("fit", "--config", "mnli", "--help") & {"torch", "lightning", "datasets"}
    text = mvp("test", "-h")
    assert text.index("mvp fit --config custom --data.train") < text.index("  --config")
    assert "--model.method.lengths (default: [50,25])\n      One length for each prompt." in text
    assert "--trainer.log_every_n_steps (default: 10)" in text
    assert re.search(r"--model.method.gate .*\n.*module.Class", text)
    assert not re.search("accumulate_grad_batches|limit_test_batches|auto_epochs", text)


@pytest.mark.parametrize(
    ("flags", "epochs", "phrase"),
    [
        ([], 1, "1 where the head is fitted on depths"),
        (["--model.method=fast"], 3, "not at all beside a fitted head"),
        (["--model.method=fast", "--model.fit_head=false"], 20, "only to 40 steps"),
        (["--model.method=steered"], 80, "more to reach 160"),
    ],
)
def test_the_help_describes_the_epochs_that_a_small_file_gets(tmp_path, flags, epochs, phrase):
    path = tmp_path / "rows.csv"
    path.write_text("text,label\n" + "".join(f"this is review {at},{'ab'[at % 2]}\n" for at in range(32)))
    [request] = read_requests(Stack(flags=["--config=custom", f"--data.train={path}", *flags]))
    assert resolve.epochs(request) == epochs
    assert phrase in " ".join(cli.FIT_FLAGS.read_text().split())


def test_the_shipped_help_is_that_of_the_parsers():
    assert cli.FIT_FLAGS.read_text() == flags_text(), "Run `make help`."


@pytest.mark.parametrize(
    ("words", "guess"), [(["predict", "--pack=a", "--inptu", "b"], "--input"), (["evalute"], "'evaluate'")]
)
def test_a_mistyped_word_gets_the_nearest_real_one(mvp, words, guess):
    with pytest.raises(MVPError, match=f"Did you mean {guess}"):
        mvp(*words)


def test_running_out_of_memory_names_a_cure(fit, mvp, pack, monkeypatch):
    def fail(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(torch.nn.Embedding, "forward", fail)
    with pytest.raises(MVPError, match=r"Out of memory.*--data\.micro_batch_size"):
        fit("sst2")
    with pytest.raises(MVPError, match=r"Out of memory.*--batch_size"):
        mvp("predict", "--pack", pack, "--input", ROOT / "demo/new.jsonl")


def test_prediction_imports_nothing_that_only_training_and_scoring_need(pack):
    modules = imported("predict", "--pack", pack, "--input", ROOT / "demo/new.jsonl")
    assert modules & {"torch", "lightning", "wandb", "torchmetrics", "nltk", "sacrebleu"} == {"torch"}


def test_an_error_is_one_line():
    done = python("-m", "mvp_lightning", "predict", "--pack", "absent", "--input", "absent.csv")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("mvp: error: absent is not a pack")


def test_every_public_name_loads():
    assert [getattr(mvp_lightning, name).__name__ for name in mvp_lightning.__all__] == mvp_lightning.__all__


def test_the_demo_config_trains(fit, monkeypatch):
    monkeypatch.chdir(ROOT)
    predictor = mvp_lightning.Predictor.load(fit("configs/demo.yaml"))
    assert set(predictor.predict(["Where is my parcel?"])[0]["scores"]) == {"billing", "delivery", "account", "product"}


def test_the_wheel_trains_outside_the_checkout(small, tmp_path):
    assert python("-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}", cwd=ROOT).returncode == 0
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    page = (tmp_path / "site/mvp_lightning/serve/static").iterdir()
    assert sorted(file.name for file in page) == ["page.css", "page.html", "page.js"]
    assert any((tmp_path / "site/mvp_lightning/backbone/kernels").glob("libkernels-*.so")) or not CAN_HAVE_KERNELS
    script = "import mvp_lightning.cli as cli; assert '/site/' in cli.__file__; cli.main()"
    args = ["fit", "--config=configs/sst2.yaml", "--config=method/fast", *small, "--run_dir=run"]
    done = python("-c", script, *args, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "run/pack/pack.json").is_file()
