import logging
import shutil
from pathlib import Path

import pandas as pd
import pytest

from mvp_lightning import configs
from mvp_lightning.config.auto import Loaded, resolve, resolve_loaded
from mvp_lightning.config.comparing import changes, continued, result_settings
from mvp_lightning.config.parser import parse
from mvp_lightning.config.released import upgraded
from mvp_lightning.config.stacking import Stack
from tests.tiny import reviews


def resolved(words, **loaded):
    [settings] = resolve(parse(Stack(flags=words.split())))
    return configs.flatten(resolve_loaded(settings, Loaded(training_rows=100_000, **loaded)))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "rows.csv"
    pd.DataFrame(reviews(80, 0), columns=["sentence", "label"]).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("words", "fitted"),
    [
        ("-c mnli -c method/fast", True),
        ("-c ag_news -c method/fast --data.train_rows=2000", True),
        ("-c ag_news -c method/fast -c budget/cpu", False),
        ("-c ag_news -c method/fast -c budget/cpu --data.train_rows=8000", True),
        ("-c mnli -c method/fast --data.train_rows=1999", False),
        ("-c mnli -c method/fast --model.fit_head=false", False),
        ("-c mnli -c method/fast --model.fit_head=null", False),
        ("-c mnli -c method/fast --model.method=tests.probes.Spread", True),
        ("-c mnli", False),
        ("-c mnli -c method/zero_shot", False),
        ("-c mnli -c method/lora --data.template=auto --data.label_words=auto", False),
        ("-c stsb -c method/fast", False),
        ("-c go_emotions -c method/fast", True),
        ("-c sst2 -c custom", True),
        ("-c wnut_17 -c custom", False),
        ("-c demo", False),
        ("-c sst2 -c method/fast --data.auto_label_words=[bad,good]", False),
    ],
)
def test_where_the_head_is_fitted(words, fitted):
    assert resolved(words)["model.fit_head"] is fitted


@pytest.mark.parametrize(
    ("benchmark", "key", "value"),
    [("mnli", "fit_head", False), ("wnut_17", "head_lr", 0.5), ("wnut_17", "fit_head", True)],
)
def test_a_value_in_a_shipped_config_is_kept(benchmark, key, value, tmp_path, monkeypatch):
    folder = shutil.copytree(configs.shipped("configs"), tmp_path / "configs")
    fast = folder / "method/fast.yaml"
    fast.write_text(fast.read_text().replace(f" {key}: auto", f" {key}: {value}"))
    monkeypatch.setattr(configs, "shipped", lambda name: tmp_path / name)
    assert resolved(f"-c {benchmark} -c method/fast")[f"model.{key}"] == value


@pytest.mark.parametrize("names", ["mnli method/fast", "squad method/fast", "sst2 method/fast FILE", "custom FILE"])
def test_a_copy_of_a_config_means_what_the_shipped_one_does(names, table, tmp_path):
    flags, names = f" --data.train={table}" * ("FILE" in names), names.removesuffix(" FILE").split()
    copies = [shutil.copy(configs.find(name), tmp_path) for name in names]
    ours, theirs = (resolved(" ".join(f"-c {name}" for name in stack) + flags) for stack in (copies, names))
    assert ours == theirs


@pytest.mark.parametrize("has_head", [True, False])
@pytest.mark.parametrize("benchmark", ["mnli", "stsb", "go_emotions", "squad", "FILE"])
def test_only_auto_changes_and_none_is_left(benchmark, has_head, table):
    words = ("-c method/fast " + (f"--data.train={table}" if benchmark == "FILE" else f"-c {benchmark}")).split()
    asked, found = configs.flatten(parse(Stack(flags=words))), resolved(" ".join(words), has_head=has_head)
    ours = [key for key in asked if key.startswith(("model.", "data.", "trainer.max_epochs")) and ".auto_" not in key]
    was_auto = {key for key in ours if asked[key] == "auto"}
    assert {key for key in ours if asked[key] != found[key]} - {"data.name"} == was_auto
    assert all(found[f"auto.{key}"] == found[key] for key in was_auto)


def test_epochs_follow_a_files_size_only_where_they_are_auto(table):
    def epochs(flags):
        return resolved(f"-c custom --data.train={table} {flags}")["trainer.max_epochs"]

    assert epochs("--model.fit_head=false") == epochs("--model.method.read_only=false") == 8
    assert epochs("--model.fit_head=false --trainer.max_epochs=2") == 2
    assert epochs("") == 3


def test_labels_that_are_named_beside_a_benchmark_are_kept(table):
    assert resolved(f"-c sst2 --data.train={table}")["data.labels"] == ["0", "1"]
    named = resolved(f"-c sst2 --data.train={table} --data.labels=[negative,positive]")
    assert named["data.labels"] == ["negative", "positive"]


def test_a_run_prints_and_saves_what_auto_became_and_still_equals_its_plan(fit, small, caplog):
    with caplog.at_level(logging.INFO):
        saved = configs.read_yaml(fit("sst2", "method/fast") / "config.yaml")
    assert (saved["data"]["template"], saved["model"]["fit_head"]) == ("{text} It was <mask>.", False)
    assert "auto" not in configs.flatten({group: saved[group] for group in ("model", "data")}).values()
    assert all(words in caplog.text for words in ("model.fit_head=false", "model.head_lr=0.001", "data.max_length=128"))
    [planned] = resolve(parse(Stack("sst2", "method/fast", flags=small)))
    assert result_settings(planned) == result_settings(saved)


def test_a_released_run_on_wnut_17_continues_from_the_data_sets_new_place():
    released = configs.read_yaml(Path(__file__).parents[1] / "released/format_2/finished/wnut_17/config.yaml")
    assert resolved("-c wnut_17")["data.hub"] == upgraded(released)["data"]["hub"] == "flaitenberger/wnut_17"
    [settings] = resolve(parse(Stack(released, "wnut_17")))
    assert changes(released, settings, in_training_only=False) == []
    assert result_settings(settings)["data.hub"] == released["data"]["hub"]  # A trial's folder is named after these.
    assert changes(released, settings | {"data": settings["data"] | {"hub": "mine/wnut_17"}}) == []


@pytest.mark.parametrize(("benchmark", "lengths"), [("sst2", [1, 1]), ("wnut_17", [4, 2])])
def test_the_fast_recipe_has_longer_prompts_where_the_text_reads_them(benchmark, lengths):
    assert resolved(f"-c {benchmark} -c method/fast")["model.method.lengths"] == lengths


def test_a_run_of_the_released_fast_recipe_goes_on_with_its_lengths():
    def planned(*flags):
        return resolve(parse(Stack("sst2", "method/fast", flags=flags)))[0]

    now, released = planned(), planned("--model.method.lengths=[4,2]")
    assert changes(released, now) == []
    assert continued(now, released)["model"]["method"]["lengths"] == [4, 2]
    assert changes(planned("--model.method.lengths=[3]"), now) == ["model.method.lengths is [3], not [1, 1]"]


def test_a_run_of_the_released_custom_goes_on_with_its_epochs_and_its_head(table):
    def planned(*flags):
        return resolve(parse(Stack("custom", flags=[f"--data.train={table}", *flags])))[0]

    released = planned("--model.head_variance=null", "--model.name_norm=null")
    released["trainer"]["max_epochs"] = released["auto"]["trainer.max_epochs"] = 14
    assert changes(released, planned(), in_training_only=False) == []
    for flags, epochs in [((), 14), (["--auto_epochs=15"], 15), (["--trainer.max_epochs=5"], 5)]:
        assert continued(planned(*flags), released)["trainer"]["max_epochs"] == epochs
    assert changes(released, planned("--model.name_norm=9")) == ["model.name_norm is None, not 9.0"]


@pytest.mark.parametrize(
    ("flags", "rate"),
    [
        ("", 5e-3),
        ("--trainer.max_epochs=80", 5e-3),
        ("--trainer.max_epochs=81", 2e-3),
        ("--trainer.max_epochs=-1", 2e-3),
        ("--trainer.max_epochs=81 --trainer.max_steps=400", 5e-3),
        ("--trainer.max_epochs=81 --model.lr=5e-3", 5e-3),
    ],
)
def test_a_long_steered_run_on_a_file_has_a_lower_rate(table, flags, rate):
    assert resolved(f"-c method/steered --data.train={table} {flags}")["model.lr"] == rate


def test_a_steered_run_goes_on_at_the_rate_that_it_had(table):
    def planned(*flags):
        return resolve(parse(Stack("method/steered", flags=[f"--data.train={table}", *flags])))[0]

    long = "--trainer.max_epochs=100"
    for earlier in (planned(), planned(long, "--model.lr=5e-3")):
        assert continued(planned(long), earlier)["model"]["lr"] == 5e-3
    assert changes(planned(long, "--model.lr=1e-3"), planned(long)) == ["model.lr is 0.001, not 0.002"]
