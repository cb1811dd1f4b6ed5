"""What a command will train, as `mvp fit --dry_run` prints it."""

import json
import logging
import shlex
import shutil

import pandas as pd
import pytest
import yaml

import mvp_lightning
from mvp_lightning import MVPError, MVPModule, SST2DataModule, Steered, configs, from_config
from mvp_lightning.model.depths import Depths
from tests.tiny import QUIET, ROWS, reviews

FILES = {
    "single": lambda text, mood: {"sentence": text, "label": ["bad", "good"][mood]},
    "pairs": lambda text, mood: {"premise": text, "hypothesis": text[::-1], "label": ["bad", "good"][mood]},
    "similarity": ROWS["stsb"],
    "questions": ROWS["squad"],
    "tags": lambda text, mood: {"tokens": text.split(), "tags": ["B-X", *["O"] * (len(text.split()) - 1)]},
    "choices": lambda text, mood: {"question": text, "choices": ["great", "awful"], "label": mood},
}
NAME = "model.method.name"
METHODS = sorted(path.stem for path in (configs.shipped("configs") / "method").glob("*.yaml"))
FAST = {"method": "fast", "lr": 1e-2, "head_lr": 1e-3, "lengths": [1, 1], "read_only": True, "fit_head": True}
DEPTHS = {"method": "depths", "lr": 1e-3, "pooling": "mean", "fit_head": True}
STEERED = {"method": "steered", "lr": 2e-3, "rank": 2, "entry": 0.0}
PAPERS = {"method": "mvp", "lr": 2e-3, "lengths": [50, 25], "gamma": 0.01, "beta": 0.1, "prompt_scale": 10}
PAPERS |= {"template": None, "batch_size": 64, "batching": "random", "max_epochs": 10, "fit_head": False}
SETTINGS = {
    "-c mnli": PAPERS | {"text_pair": "hypothesis", "metrics": ["accuracy"], "max_length": 128},
    "-c sst2 -c method/fast": FAST | {"template": "{text} It was <mask>.", "pooling": "first", "max_epochs": 3},
    "-c sst2 -c method/fast -c budget/cpu": FAST | {"max_epochs": 1},
    "-c sst2 -c budget/cpu -c method/fast": FAST | {"max_epochs": 1},
    "-c sst2 -c method/staged": FAST | {"method": "staged", "max_disagreement": 0.01},
    "-c wnut_17 -c method/fast": {"lengths": [4, 2], "read_only": False, "head_lr": None, "fit_head": False},
    "-c mnli -c method/steered": STEERED | {"head_lr": 1e-3, "fit_head": False, "batching": "by_length"},
    "-c go_emotions -c method/steered": STEERED | {"fit_head": True},
    "-c squad -c method/prefix": {"lr": 5e-2, "head_lr": None},
    "-c sst2 -c method/single_50": PAPERS | {"lengths": [50]},
    "-c sst2 -c method/adapter_small": {"method": "adapter", "width": 2, "lr": 2e-3, "dropout": True},
    "-c sst2 --model.method.deep true": {"prompt_scale": 1},
    "-c sst2 --optimizer SGD --optimizer.lr 0.5": {"lr": 0.5, "optimizer.class_path": "torch.optim.SGD"},
    "-c sst2 --optimizer AdamW --optimizer.eps 1e-6": {"optimizer.init_args.weight_decay": 0, "prompt_scale": 10},
    "-c sst2 --data.labels [0,1] --data.label_words [No,Yes]": {"labels": ["0", "1"], "label_words": ["No", "Yes"]},
    "-c sst2 --lr_scheduler ReduceLROnPlateau": {"lr_scheduler.init_args.monitor": "selection/loss"},
    "-c sst2 --lr_scheduler ReduceLROnPlateau --lr_scheduler.monitor a": {"lr_scheduler.init_args.monitor": "a"},
    "-c sst2 --data.selection_rows null": {"selection_rows": None},
    "-c sst2 --data.train_rows 40": {"selection_rows": 4},
    "--model.lr 1e-4 --model.method.lengths [3,1] -c sst2 -c method/fast": {"lr": 1e-4, "lengths": [3, 1]},
    "-c sst2 --data.template '<mask>: {text} #1' --name 007": {"template": "<mask>: {text} #1", "name": "007"},
    "-c sst2 -c method/fast --model.method tests.probes.Spread --model.method.weight 2": FAST | {"weight": 2},
    "-c custom --data.train single": DEPTHS | {"template": None, "max_epochs": 1, "name_norm": 5, "folds": 5},
    "-c custom --data.train single --data.template '{text} <mask>'": FAST | {"folds": None},
    "-c custom --data.train single --model.method fast --model.fit_head false": {"max_epochs": 8},
    "-c custom --data.train single --trainer.max_epochs 2": {"max_epochs": 2},
    "-c custom --data.train pairs": STEERED | {"pooling": "mean", "fit_head": True, "max_epochs": 32},
    "-c custom --data.train pairs --model.lr 1e-2": STEERED | {"lr": 1e-2},
    "-c custom --data.train pairs --model.method fast": FAST,
    "-c custom --data.train similarity": STEERED | {"task": "regression"},
    "-c custom --data.train questions": STEERED | {"task": "qa", "fit_head": False},
    "-c custom --data.train tags": {"method": "fast", "task": "tagging", "read_only": False},
    "-c custom --data.train choices": FAST | {"task": "multiple_choice"},
    "-c custom --data.train single --model.method full": {"lr": 2e-5, "head_lr": None, "weight_decay": 0.1},
    "-c custom_e5 --data.train single": DEPTHS | {"text_prefix": "query: "},
    "-c sst2 -c method/fast --data.train single": {"labels": ["bad", "good"], "label_words": ["bad", "good"]},
}
SAME = [
    *((f"-c sst2 -c method/{name}", f"-c sst2 --model.method {name}") for name in METHODS),
    ("-c sst2 -c method/lora", """-c '{"benchmark": "sst2", "case": {"method": "lora"}}'"""),
    ("-c custom --data.train single -c method/lora", "--model.method lora -c custom --data.train single"),
    ("-c sst2 -c method/fast -c method/mvp", "-c sst2"),
    ("-c sst2 -c method/single_50 -c method/mvp", "-c sst2"),
    ("-c sst2 -c method/adapter_small --model.method lora", "-c sst2 -c method/lora"),
    ("""-c sst2 -c '{"model": {"method": "adapter", "lr": 0.5}}' -c method/lora""", "-c sst2 -c method/lora"),
    ("-c rte -c sst2", "-c sst2"),
    ("-c samsum -c mnli_aave -c sst2", "-c sst2"),
    ("-c sst2 -c budget/cpu -c budget/paper", "-c sst2 -c budget/paper"),
    ("-c sst2 --optimizer AdamW", "-c sst2"),
    ("-c sst2 --optimizer.weight_decay 0.1", "-c sst2 --optimizer AdamW --optimizer.weight_decay 0.1"),
    ("-c sst2 --optimizer '{class_path: SGD, init_args: {lr: 0.1}}'", "-c sst2 --optimizer SGD --model.lr 0.1"),
    (
        """-c sst2 -c '{"lr_scheduler.step_size": 2, "lr_scheduler": "StepLR"}'""",
        "-c sst2 --lr_scheduler StepLR --lr_scheduler.step_size 2",
    ),
    ("""-c sst2 -c '{"extends": null, "case": null, "model.method.gate": null}'""", "-c sst2"),
    *(
        (f"-c method/{name} -c {custom} --data.train pairs", f"-c {custom} -c method/{name} --data.train pairs")
        for name, custom in [("lora", "custom_e5"), ("fast", "custom"), ("single_50", "custom")]
    ),
    ("-c custom --data.train pairs --model.lr 2e-3", "-c custom --data.train pairs"),
    ("-c custom_e5 -c custom --data.train single", "-c custom --data.train single"),
]
REFUSED = {
    "-c sst2 --model.lrr 1": "Did you mean --model.lr?",
    "-c sst2 --lr 1": "Did you mean --model.lr?",
    "-c sst2 --data.batchsize 4": "Did you mean --data.batch_size?",
    "-c sst2 --trainer.max_epoch 4": "Did you mean --trainer.max_epochs?",
    "-c sst2 --model.method.length [4]": "Did you mean --model.method.lengths?",
    """-c sst2 -c '{"modle": {"lr": 1}}'""": "no flag --modle",
    "-c custom --data.train pairs --model.method.lengths [2,1]": "'steered' has no flag --model.method.lengths",
    "-c sst2 -c method/fast --model.method tests.probes.Closed": "does not take model.method.",
    "-c sst2 -c method/fast --model.method.max_disagreement 0.05": "no effect",
    "-c sst2 -c method/lora --model.prompt_scale 3": "no effect",
    "-c sst2 -c method/zero_shot --model.lr 0.1": "a method that trains",
    """-c sst2 -c '{"when": {"qa": {"model.lrr": 1}}}'""": "Did you mean --model.lr?",
    "-c sst2 --data.max_length null": "--data.max_length cannot be null",
    "-c sst2 --model.warmup 2": "--model.warmup must be at most 1, not 2",
    "-c sst2 --trainer.default_root_dir x": "Set --run_dir",
    "-c sst2 --model.lr": "needs a value",
    """-c sst2 -c '{"when": {"sunny": {}}}'""": "no condition",
    "-c custom --data.train pairs --model.method.gamma 0": "Name the method that has it",
    "-c sst2 -c method/lora --model.method.gate average": "'lora' has no flag --model.method.gate. Name the method",
    "-c sst2 --model.method.gate average --model.method.gate.width 4": "gate has no flag",
    "-c custom --data.train single --data.splits [test]": "no effect",
    "-c sst2 --model.method fats": "Did you mean 'fast'?",
    "-c sst2 --model.method ''": "needs a name",
    "-c sst2 --model.method.gate null": "needs a name",
    "-c sst2 --seed_everything true": "takes a number",
    "-c sst2 --lr_scheduler StepLR": "--lr_scheduler: the following arguments are required: step_size. `mvp",
    "-c sst2 --trainer.callbacks '[{class_path: EarlyStopping, init_args: {monitor: a, mode: up}}]'": "`mode` can be",
    "-c sst2 --print_config=yes": "takes no value",
    """-c sst2 -c '{"extends": ["method/fast"]}'""": "names one config",
    """-c sst2 -c '{"case": 3}'""": "holds settings",
    """-c sst2 -c '{"model": "lora"}'""": "holds settings",
    "--model.lr 1": "No rows are named",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    for kind, row in FILES.items():
        rows = pd.DataFrame(row(*review) for review in reviews(80, 0))
        rows.to_json(folder / f"{kind}.jsonl", orient="records", lines=True)
    return {kind: str(folder / f"{kind}.jsonl") for kind in FILES}


@pytest.fixture(scope="module")
def dry_run(mvp, backbone_dir, data_dir, files):
    def run(command):
        words = [files.get(word, word) for word in shlex.split(command)]
        return yaml.safe_load(mvp("fit", "--dry_run", f"--model.backbone={backbone_dir}", *words))

    return run


def by_short_key(settings):
    """`lr` stands for `model.lr`, and `lengths` for `model.method.lengths`."""
    groups = (settings["trainer"], settings["data"], settings["model"]["method"], settings["model"], settings)
    return {key: value for group in groups for key, value in group.items()} | configs.flatten(settings)


@pytest.mark.parametrize("command", SETTINGS)
def test_a_command_gives_these_settings(dry_run, command):
    settings = dry_run(command)
    assert {key: by_short_key(settings)[key] for key in SETTINGS[command]} == SETTINGS[command]
    assert "auto" not in configs.flatten(settings).values()


@pytest.mark.parametrize(("command", "other"), SAME)
def test_one_spelling_is_as_good_as_another(dry_run, command, other):
    assert dry_run(command) == dry_run(other)


@pytest.mark.parametrize("command", ["-c mnli", "-c sst2 -c method/staged", "-c custom --data.train pairs"])
def test_stating_any_setting_as_it_stands_changes_nothing(dry_run, command):
    settings = dry_run(command)
    for group in ("model", "data", "trainer"):
        values = {key: value for key, value in configs.flatten({group: settings[group]}).items() if key != NAME}
        flags = [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in values.items()]
        assert dry_run(f"{command} {shlex.join(flags)}") == settings


@pytest.mark.parametrize("command", REFUSED)
def test_what_cannot_be_obeyed_is_refused(dry_run, command):
    with pytest.raises(MVPError) as caught:
        dry_run(command)
    assert REFUSED[command] in str(caught.value)


@pytest.mark.parametrize("names", ["mnli method/fast", "squad method/steered"])
def test_a_copy_of_a_config_trains_what_the_shipped_one_does(dry_run, names, tmp_path):
    copies = [shutil.copy(configs.find(name), tmp_path) for name in names.split()]
    ours, theirs = (dry_run(" ".join(f"-c {name}" for name in stack)) for stack in (copies, names.split()))
    assert ours | {"method": None} == theirs | {"method": None}


def test_a_dry_run_prints_the_config_that_the_run_saves_and_writes_nothing(mvp, fit, small, tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        printed = mvp("fit", *small, "-c", "sst2", "-c", "method/fast", "--dry_run", "--run_dir", tmp_path / "run")
    assert not list(tmp_path.iterdir())
    lines = ["method  fast (lengths [1, 1]", "40 to train on", "steps  5 in batches of 8", "0.001 for the head"]
    assert [line for line in lines if line not in caplog.text] == []
    assert printed == (fit("sst2", "method/fast") / "config.yaml").read_text()


def test_the_printed_config_of_a_resumed_run_is_its_own(mvp, pack):
    printed = mvp("fit", "--ckpt_path", pack.parent / "checkpoints/last.ckpt", "--print_config")
    assert yaml.safe_load(printed)["model"] == configs.read_yaml(pack.parent / "config.yaml")["model"]


def test_a_copy_of_the_demos_config_takes_another_method(dry_run, tmp_path, monkeypatch):
    monkeypatch.chdir(configs.find("demo").parents[1])
    copy = shutil.copy(configs.find("demo"), tmp_path)
    assert dry_run(f"-c {copy} -c method/steered") == dry_run("-c demo -c method/steered")


def test_the_arguments_of_fit_override_a_config_that_its_settings_extend(files, backbone_dir, tmp_path):
    settings = {"extends": "custom_e5", "trainer.max_steps": 1, **QUIET}
    mvp_lightning.fit(files["single"], backbone=backbone_dir, run_dir=tmp_path, settings=settings)
    saved = by_short_key(configs.read_yaml(tmp_path / "config.yaml"))
    assert (saved["backbone"], saved["text_prefix"]) == (str(backbone_dir), "query: ")


def test_a_runs_config_takes_another_method_whole(dry_run, fit):
    config = fit("sst2", "method/fast") / "config.yaml"
    for name in ("lora", "mvp", "staged"):
        ours, theirs = dry_run(f"-c {config} -c method/{name}"), dry_run(f"-c sst2 -c method/{name}")
        assert ours["model"] == theirs["model"]
        assert (ours["data"]["template"], ours["data"]["train_rows"]) == (theirs["data"]["template"], 40)


def test_a_run_takes_the_recipe_and_the_options_of_its_starting_pack(dry_run, fit, files):
    def start(*flags):
        return fit("custom", f"--data.train={files['pairs']}", "--trainer.max_steps=1", *flags)

    fast, steered = start("--model.method=fast", "--model.method.lengths=[3]"), start("--model.method.rank=4")
    settings = by_short_key(dry_run(f"-c custom --data.train pairs --model.init_from {fast}"))
    assert (settings["method"], settings["lengths"], settings["lr"], settings["fit_head"]) == ("fast", [3], 1e-2, False)
    settings = by_short_key(dry_run(f"-c custom --data.train pairs --model.init_from {steered}"))
    assert (settings["method"], settings["rank"]) == ("steered", 4)


@pytest.mark.parametrize("name", ["fast", "lora", "steered", "prefix_small"])
def test_a_name_brings_its_recipe_in_python_too(dry_run, backbone_dir, name):
    module = MVPModule(backbone_dir, name)
    module.prepare(SST2DataModule())
    command = dry_run(f"-c sst2 -c method/{name}")
    assert (module.settings["model"], module.settings["data"]) == (command["model"], command["data"])


def test_from_config_chooses_as_the_command_does(files):
    for kind, method in (("single", Depths), ("pairs", Steered)):
        assert type(from_config("custom", {"data.train": files[kind]}).model.method) is method


def test_the_columns_are_reported_once(dry_run, caplog):
    with caplog.at_level(logging.INFO, "mvp_lightning"):
        dry_run("-c custom --data.train pairs")
    assert sum("premise" in message for message in caplog.messages) == 1


@pytest.mark.parametrize(("content", "cause"), [("model: [", "line"), ("- a", "keys and their values")])
def test_a_bad_config_file_is_named(dry_run, tmp_path, content, cause):
    (tmp_path / "bad.yaml").write_text(content)
    with pytest.raises(MVPError, match=cause):
        dry_run(f"-c {tmp_path}/bad.yaml")
