"""Runs every `mvp` command in the shell blocks of the README and the docs, each page in order in a folder of its own.

What a command reads is made just before it runs: a tiny model under a hub name, rows under a file's name, and any run
that the page takes for granted. The tables below say what those are, and are all that a new command may need.
"""

import functools
import re
import shlex
import shutil
import sys
from contextlib import chdir
from itertools import dropwhile, groupby, pairwise
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

from mvp_lightning import configs
from mvp_lightning.backbone.families import FAMILIES
from mvp_lightning.config.backbones import ENGLISH
from mvp_lightning.config.options import ModelOptions
from tests.families import write_family, write_generator
from tests.tiny import MOODS, reviews, write_split

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PLACEHOLDERS = {
    r"\bPACK\b": "runs/sst2",
    r"ENTITY/\S+:latest": "runs/sst2",  # The tests of tracking give W&B's names a server.
    r"ENTITY/PROJECT/ID": "runs/paper",
    r"sqlite:\S+": "file:mlruns",  # The tests have mlflow-skinny, which has no database.
}
SMALL = ["--trainer.max_epochs=1", "--trainer.max_steps=4", "--trainer.devices=1", "--trainer.precision=32-true"]
CHEAPEST = {"fit": SMALL, "sweep": ["--dry_run"], "serve": ["--port=0"]}
"""The flags that a command gets besides its own."""
MODELS = {"t5": "t5", "albert": "albert", "sentence-transformers|intfloat": "mpnet", "": "roberta"}
"""The type of the tiny model for a hub name, by the first pattern that is found in it."""
RUNS = {
    "sst2|ag_news": ["--config {name} --config method/fast"],
    "mnli": ["--config mnli --config method/steered"],
    "news": ["--config sst2 --config method/staged"],
    "paper|mine": ["--config sst2 --config method/lora", "--config sst2 --model.lr 0.01"],
    ".*": ["--config custom --data.train {name}.csv"],
}
"""The flags of the run in `runs/NAME`, or of each run of a sweep there, by the first pattern that NAME matches."""
COLUMNS = {"pairs|rows": ["premise", "hypothesis", "label"], "parallel": ["standard", "dialect"]}
COLUMNS |= {"rewrites": ["source", "target"], ".*": ["text", "label"]}
"""The columns of a user's table, by the first pattern that its name matches."""
OUTPUT_FLAGS = ("--run_dir", "--out", "--output", "--keep")


def commands(markdown):
    """Return the arguments of each `mvp` command, without any launcher before it or redirection after it."""
    blocks = re.findall(r"^ *```(\w*)\n(.*?)```", markdown, re.S | re.M)
    code = "".join(code for language, code in blocks if language in ("", "sh", "bash", "shell", "console"))
    for placeholder, value in PLACEHOLDERS.items():
        code = re.sub(placeholder, value, code)
    found = []
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        for _, command in groupby(words, lambda word: word in ("&&", "||", "|", ";", "&", ">", ">>")):
            from_program = list(dropwhile(lambda word: Path(word).name not in ("mvp", "mvp_lightning"), command))
            if from_program:
                found.append(from_program[1:])
    return found


def first_match(table, name):
    return next(value for pattern, value in table.items() if re.fullmatch(pattern, name))


def write_rows(path):
    texts, others = (list(reviews(120, seed=f"{path.stem}{part}")) for part in range(2))
    if path.suffix == ".conll":
        tags = {word: "B-MOOD" for words in MOODS for word in words}
        sentences = ("".join(f"{word} {tags.get(word, 'O')}\n" for word in text.split()) for text, _ in texts)
        path.write_text("\n".join(sentences))
        return
    columns = first_match(COLUMNS, path.stem)
    table = pd.DataFrame({columns[0]: [text for text, _ in texts], columns[1]: [text for text, _ in others]})
    if "label" in columns:  # The last rows have none, so that there are rows to pick.
        table["label"] = [["negative", "positive"][mood] for _, mood in texts[:-10]] + [None] * 10
    if path.suffix == ".xlsx":
        table.to_excel(path, index=False)
    elif path.suffix == ".jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        table.to_csv(path, index=False)


class Reader:
    """Types commands in the working folder, after making what they read."""

    def __init__(self, mvp, backbone_dir, store):
        self.mvp, self.backbone_dir, self.store = mvp, backbone_dir, store
        shipped = (configs.read_yaml(path).get("model", {}) for path in ROOT.glob("configs/*.yaml"))
        self.usual_backbones = {model.get("backbone", ModelOptions.backbone) for model in shipped}
        self.usual_backbones = self.usual_backbones - {configs.AUTO} | {ENGLISH}

    def run(self, args):
        for name in self.usual_backbones:
            self.link_backbone(name)
        outputs = [word for flag, word in pairwise(args) if flag in OUTPUT_FLAGS]
        for flag, word in pairwise(args):
            if word in outputs:
                continue
            if flag.endswith("backbone") and "/" in word and not word.startswith("runs/"):
                self.link_backbone(word)
            for name in re.findall(r"\bruns/([\w-]+)", word):
                if not Path("runs", name).exists():
                    shutil.copytree(self.earlier_run(name), Path("runs", name))
            for name in re.findall(r"[\w./-]+\.(?:csv|xlsx|jsonl|conll)\b", word):
                if not Path(name).exists() and "/" not in name:
                    write_rows(Path(name))
        own = args.index("--") if "--" in args else len(args)
        return self.mvp(*args[:own], *CHEAPEST.get(args[0], []), *args[own:])

    def link_backbone(self, name):
        """A folder with a hub model's name is loaded in its place."""
        model_type = next(model_type for pattern, model_type in MODELS.items() if re.search(pattern, name))
        folder = self.backbone_dir if model_type == "roberta" else self.store / model_type
        if not folder.exists():
            (write_generator if model_type == "t5" else write_family)(model_type, self.backbone_dir, folder)
        if not Path(name).exists():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).symlink_to(folder)

    @functools.cache  # noqa: B019
    def earlier_run(self, name):
        folder, runs = self.store / "runs" / name, first_match(RUNS, name)
        with chdir(self.store):
            for at, flags in enumerate(runs):
                run_dir = folder / str(at) if len(runs) > 1 else folder
                self.run(["fit", *flags.format(name=name).split(), "--run_dir", str(run_dir)])
        return folder


@pytest.fixture(scope="module")
def reader(mvp, backbone_dir, data_dir, tmp_path_factory):
    return Reader(mvp, backbone_dir, tmp_path_factory.mktemp("store"))


@pytest.fixture
def _clone(page, data_dir, tmp_path, monkeypatch):
    """Work in a folder with a clone's files, and with the page's own: the blocks that open with their file's name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("configs", "demo", "results", "sweeps"):
        (tmp_path / name).symlink_to(ROOT / name)
    files = dict(re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", page.read_text("utf-8"), re.S))
    for name, code in files.items():
        (tmp_path / name).write_text(code)
        sys.modules.pop(Path(name).stem, None)
        benchmark = configs.read_yaml(tmp_path / name).get("data", {}) if name.endswith(".yaml") else {}
        for split in ["train", *benchmark["splits"]] if "hub" in benchmark else []:
            write_split(data_dir / benchmark["name"], split, ({"text": x, "label": y} for x, y in reviews(50, split)))
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    # The server and the checks have tests of their own. Here they stop once their flags and packs are read.
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("mvp_lightning.check.report.findings", lambda time_limit: [])
    with mock.patch.dict(FAMILIES):
        yield
    for name in files:
        sys.modules.pop(Path(name).stem, None)


def test_commands_are_found_however_they_are_launched():
    page = """`mvp cache` is prose.
```sh
A=1 .venv/bin/mvp fit --a '[b, c]' > run.yaml && srun -n 2 mvp check  # mvp serve
torchrun --nnodes 2 \\
    -m mvp_lightning test --model.method mvp | head
make bench FLAGS="--skip mvp lora"
```
```python
mvp = 1
```"""
    assert commands(page) == [["fit", "--a", "[b, c]"], ["check"], ["test", "--model.method", "mvp"]]


@pytest.mark.slow
@pytest.mark.usefixtures("_clone")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_pages_commands_run_in_order(page, reader):
    for args in commands(page.read_text("utf-8")):
        print("mvp", shlex.join(args))
        reader.run(args)
        for flag, word in pairwise(args):
            is_planned_only = args[0] == "sweep" or "--dry_run" in args
            assert flag not in OUTPUT_FLAGS or is_planned_only or Path(word).exists(), f"{word} was not written."
