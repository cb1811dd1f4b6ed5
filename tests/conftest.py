import contextlib
import functools
import gc
import io
import os
import socket
import tempfile

gc.set_threshold(100_000)  # At the usual 700, a tenth of the time goes on searching the libraries' objects.

# Before the libraries read them. No test may use the network, the user's caches, or the user's W&B account.
_HOME = tempfile.TemporaryDirectory()
_CLOSED = socket.socket()  # It holds a port and never listens, so all that is sent there is refused.
_CLOSED.bind(("127.0.0.1", 0))
_NOWHERE = f"http://127.0.0.1:{_CLOSED.getsockname()[1]}"
for _name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_", "SLURM_", "MVP_", "MAKE"))]:
    del os.environ[_name]
os.environ.update(
    HF_HOME=_HOME.name,
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    MVP_CACHE_DIR=f"{_HOME.name}/text",
    MVP_DATA_DIR=f"{_HOME.name}/data",
    MLFLOW_DISABLE_TELEMETRY="true",
    NETRC=f"{_HOME.name}/netrc",
    OMP_NUM_THREADS="1",
    WANDB_BASE_URL=_NOWHERE,
    WANDB_ERROR_REPORTING="false",
    WANDB_MODE="disabled",
    **{f"WANDB_{kind}_DIR": f"{_HOME.name}/wandb" for kind in ("CACHE", "CONFIG", "DATA")},
    **dict.fromkeys(["https_proxy", "HTTPS_PROXY"], _NOWHERE),  # For a test that removes WANDB_BASE_URL.
    **dict.fromkeys(["no_proxy", "NO_PROXY"], "127.0.0.1"),
)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from mvp_lightning import cli  # noqa: E402

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_environment():
    """Lightning leaves its seed and its ranks in the environment."""
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(scope="session")
def data_dir():
    from pathlib import Path

    from tests.tiny import write_benchmarks

    write_benchmarks(root := Path(os.environ["MVP_DATA_DIR"]))
    return root


@pytest.fixture(scope="session")
def backbone_dir(tmp_path_factory):
    from mvp_lightning.backbone.tiny import write_tiny_backbone
    from tests.tiny import FILLER, MOODS

    words = [*FILLER, *MOODS[0], *MOODS[1]]
    write_tiny_backbone(folder := tmp_path_factory.mktemp("backbone") / "tiny", [*words, " " + " ".join(words)] * 2, 4)
    return folder


@pytest.fixture(scope="session")
def generator_dir(backbone_dir, tmp_path_factory):
    """From a family's name to the folder of a model that can generate."""
    from tests.families import write_generator

    @functools.cache
    def written(family):
        write_generator(family, backbone_dir, folder := tmp_path_factory.mktemp(family))
        return folder

    return written


@pytest.fixture(scope="session")
def mvp():
    """Runs the command in this process and returns its standard output."""

    def run(*args):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            cli.run(list(map(str, args)))
        return output.getvalue()

    return run


@pytest.fixture(scope="session")
def small(backbone_dir, data_dir):
    """Flags that make any config a run of a few steps."""
    return [
        *("--model.backbone", str(backbone_dir), "--data.train_rows=40", "--data.batch_size=8"),
        *("--trainer.max_epochs=1", "--trainer.accelerator=cpu", "--trainer.precision=32-true"),
        "--trainer.enable_progress_bar=false",
    ]


@pytest.fixture(scope="session")
def fit(mvp, small, tmp_path_factory):
    """`fit("sst2", "method/fast", "--flag=value")` trains a small run and returns its directory."""

    def run(*words, run_dir=None):
        run_dir = run_dir or tmp_path_factory.mktemp("run")
        args = [word if word.startswith("--") else f"--config={word}" for word in map(str, words)]
        mvp("fit", *small, *args, "--run_dir", run_dir)
        return run_dir

    return run


@pytest.fixture(scope="session")
def pack(fit):
    learning = ["--data.train_rows=160", "--trainer.max_epochs=5", "--model.lr=0.2", "--model.head_lr=0.02"]
    learning += ["--data.label_words=null"]
    return fit("sst2", "method/fast", "--name=reviews", *learning) / "pack"


@pytest.fixture(scope="session")
def pair_pack(fit):
    return fit("mnli", "--name=pairs", "--model.method.lengths=[5,2]") / "pack"


@pytest.fixture(scope="session")
def summary_run(fit, generator_dir):
    """On a tiny Llama, it has learnt to answer "the film was great", or "the film was awful"."""
    learning = ["--data.train_rows=160", "--trainer.max_epochs=4", "--model.lr=0.03"]
    return fit("samsum", "method/steered", f"--model.backbone={generator_dir('llama')}", *learning)


@pytest.fixture(scope="session")
def kind_runs(fit):
    """The fast recipe on a benchmark of each kind that is not classification."""
    learning = ["--data.train_rows=160", "--trainer.max_epochs=3", "--model.lr=0.1", "--model.head_lr=0.05"]
    learning += ["--data.label_words=null", "--cache.disk_gb=0"]
    return {name: fit(name, "method/fast", *learning) for name in ("stsb", "go_emotions", "wnut_17", "squad", "codah")}
