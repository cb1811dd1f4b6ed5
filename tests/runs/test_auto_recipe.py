"""`custom` takes the steered recipe where that does better, and whatever builds on a run keeps that run's."""

import json
import logging
import shutil

import lightning as L
import pandas as pd
import pytest
import yaml

import mvp_lightning
from mvp_lightning import MVP, MVPDataModule, MVPModule, Predictor, Steered, configs, from_config
from mvp_lightning.config.stacking import Stack
from mvp_lightning.packs.manifest import read_manifest
from mvp_lightning.runs.planning import plan_runs
from mvp_lightning.sweeps.grid import Grid
from mvp_lightning.sweeps.trials import plan
from tests.tiny import ROWS, reviews

NAME, BRIEF = "model.method.name", "--trainer.max_steps=2"
KINDS = {
    "single": lambda text, mood: {"text": text, "label": ["bad", "good"][mood]},
    "pairs": lambda text, mood: {"premise": text, "hypothesis": text[::-1], "label": ["bad", "good"][mood]},
    "similarity": ROWS["stsb"],
    "questions": ROWS["squad"],
    "tags": lambda text, mood: {"tokens": text.split(), "tags": ["B-X", *["O"] * (len(text.split()) - 1)]},
    "choices": lambda text, mood: {"question": text, "choices": ["great", "awful"], "label": mood},
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    for kind, row in KINDS.items():
        rows = pd.DataFrame(row(*review) for review in reviews(200, 0))
        rows.to_json(folder / f"{kind}.jsonl", orient="records", lines=True)
    return {kind: folder / f"{kind}.jsonl" for kind in KINDS}


@pytest.fixture(scope="module")
def steered(own, files):
    return own(files["pairs"], BRIEF)[0]


@pytest.fixture(scope="module")
def fast(own, files):
    return own(files["pairs"], BRIEF, "--model.method=mvp")[0]


def planned(file, *flags):
    return plan_runs(Stack("custom", flags=[f"--data.train={file}", *flags]), "fit")[0].settings


@pytest.mark.parametrize(
    ("kind", "method"),
    [(kind, "steered" if kind in ("pairs", "similarity", "questions") else "mvp") for kind in KINDS],
)
def test_the_file_decides_and_the_choice_is_noted(files, kind, method):
    settings = planned(files[kind])
    assert settings["model"]["method"]["name"] == settings["auto"][NAME] == method
    assert settings["model"]["lr"] == {"mvp": 1e-2, "steered": 5e-3}[method]
    assert settings["data"]["template"] is None


@pytest.mark.parametrize(
    "flag",
    [
        *("--model.lr=0.02", "--optimizer=SGD", "--model.method.lengths=[2,1]", "--model.method=mvp"),
        *("--config=method/staged", "--config=method/fast", '--config={"model": {"lr": 0.02}}'),
        *('--model={"lr": 0.02}', '--model={"method": {"gamma": 0.5}}', "--model.method.gate.width=4"),
    ],
)
def test_a_setting_meant_for_the_fast_recipe_keeps_it(files, flag):
    assert planned(files["pairs"], flag)["model"]["method"]["name"] == "mvp"


@pytest.mark.parametrize("before", ["method/staged", "method/fast", {"model.method.gamma": 0.5}, {"optimizer": "SGD"}])
def test_so_does_one_that_comes_before_custom(files, before):
    [run] = plan_runs(Stack(before, "custom", {"data.train": str(files["pairs"])}), "fit")
    assert run.settings["auto"][NAME] == "mvp"


def test_a_notice_names_the_rate_that_kept_the_fast_recipe(files, caplog):
    with caplog.at_level(logging.INFO, "mvp_lightning"):
        planned(files["single"], "--model.lr=0.02")
        assert "keeps the fast recipe" not in caplog.text
        planned(files["pairs"], "--model.lr=0.02")
    assert "--model.lr keeps the fast recipe" in caplog.text


@pytest.mark.parametrize(
    ("kind", "option", "value", "method"),
    [("single", "rank", 2, "steered"), ("pairs", "entry", 0.25, "steered"), ("single", "entry", 0.25, "mvp")],
)
def test_an_option_decides_only_if_one_recipe_alone_has_it(files, kind, option, value, method):
    chosen = planned(files[kind], f"--model.method.{option}={value}")["model"]["method"]
    assert (chosen["name"], chosen[option]) == (method, value)


def test_custom_e5_differs_from_custom_only_in_how_it_reads_a_text(files):
    usual, e5 = (configs.flatten(planned(files["single"], *flags)) for flags in ([], ["--config=custom_e5"]))
    changed = {key: value for key, value in e5.items() if value != usual[key]}
    assert changed == {
        "model.backbone": "intfloat/e5-base-v2",
        "model.method.entry": 0.84,
        "data.text_prefix": "query: ",
    }


def test_python_takes_custom_e5_and_its_pack_keeps_the_prefix(files, backbone_dir, tmp_path):
    settings = {"extends": "custom_e5", "model.backbone": str(backbone_dir), "trainer.max_steps": 2}
    mvp_lightning.fit(files["single"], run_dir=tmp_path, settings=settings)
    manifest = read_manifest(tmp_path / "pack")
    assert (manifest.text_prefix, manifest.method["entry"]) == ("query: ", 0.84)


def test_auto_twice_changes_nothing(files):
    mine = '--config={"data.batch_size": 4}'
    assert planned(files["pairs"], mine, "--model.method=auto") == planned(files["pairs"], mine)


def test_the_steered_recipe_can_be_asked_for_with_its_options(files):
    settings = planned(files["single"], "--config=method/steered", "--model.method.rank=2", "--model.lr=1e-3")
    assert (settings["model"]["method"]["rank"], settings["model"]["lr"]) == (2, 1e-3)
    assert NAME not in settings["auto"]


def test_the_columns_are_reported_once(files, caplog):
    with caplog.at_level(logging.INFO, "mvp_lightning"):
        planned(files["pairs"])
    assert sum("premise" in message for message in caplog.messages) == 1


def test_python_and_print_config_make_the_same_choice(files, capsys):
    for kind, method in (("single", MVP), ("pairs", Steered)):
        assert type(from_config("custom", {"data.train": str(files[kind])}).model.method) is method
    with pytest.raises(SystemExit):
        planned(files["pairs"], "--print_config")
    assert yaml.safe_load(capsys.readouterr().out)["model"]["method"]["name"] == "steered"


def test_a_steered_pack_answers_with_the_same_fields(steered, fast):
    rows = [(text, text[::-1]) for text, _ in reviews(100, 1)]
    *usual, strange = Predictor.load(steered).predict([*rows, ("X" * 60, "X" * 60)])
    assert usual[0].keys() == Predictor.load(fast).predict(rows[:1])[0].keys()
    assert strange["unfamiliar"]
    assert sum(row["unfamiliar"] for row in usual) <= 15
    assert yaml.safe_load((steered / "config.yaml").read_text())["auto"][NAME] == "steered"


def test_a_run_keeps_the_recipe_of_what_it_builds_on(files, steered, fast):
    assert planned(files["pairs"], f"--model.init_from={fast}")["auto"][NAME] == "mvp"
    assert planned(files["single"], f"--model.init_from={steered}")["auto"][NAME] == "steered"
    assert planned(files["pairs"], f"--model.init_from={steered}", "--model.lr=1e-3")["auto"][NAME] == "steered"
    for run, method in ((fast, "mvp"), (steered, "steered")):
        assert planned(files["pairs"], f"--run_dir={run}", "--ckpt_path=last")["auto"][NAME] == method
        [resumed] = plan_runs(Stack(flags=[f"--ckpt_path={run}/checkpoints/last.ckpt"]), "test")
        assert resumed.settings["model"]["method"]["name"] == method


def test_an_earlier_run_that_saved_no_checkpoint_starts_again_with_its_recipe(files, fast, tmp_path):
    shutil.copy(fast / "config.yaml", tmp_path)
    assert planned(files["pairs"], f"--run_dir={tmp_path}")["auto"][NAME] == "mvp"


def test_each_label_column_of_an_earlier_run_goes_on_with_its_recipe(own, files, tmp_path):
    rows = pd.read_json(files["pairs"], lines=True).assign(other=lambda rows: rows.label.str.upper())
    rows.to_csv(file := tmp_path / "two.csv", index=False)
    run, _ = own(file, BRIEF, columns := "--data.label=[label,other]", "--model.method=mvp")
    assert planned(file, columns, f"--run_dir={run}", "--ckpt_path=last")["auto"][NAME] == "mvp"


def trials(folder, *cases):
    sweep = {"method": "grid", "parameters": {"benchmark": {"value": "custom"}, "case": {"values": cases}}}
    (file := folder / "sweep.yaml").write_text(json.dumps(sweep))
    return plan([Grid.read(str(file), {})], [], folder)


def test_a_sweep_plans_what_its_trials_will_choose(files, tmp_path):
    single, pairs = ({"data.train": str(files[kind])} for kind in ("single", "pairs"))
    found = trials(tmp_path, pairs | {"model.init_from": "run:single"}, single, pairs)
    methods = [(trial.settings["auto"][NAME], bool(trial.builds_on)) for trial in found]
    assert methods == [("mvp", False), ("steered", False), ("mvp", True)]


def test_a_sweep_keeps_a_trial_that_was_begun_with_the_fast_recipe(files, tmp_path):
    pairs = {"data.train": str(files["pairs"])}
    [begun] = trials(tmp_path, pairs | {"model.method": "mvp"})
    begun.run_dir.write_config(begun.settings)
    assert [trial.run_dir.path for trial in trials(tmp_path, pairs)] == [begun.run_dir.path]


def test_a_sweep_keeps_the_recipe_whose_rate_was_tuned(own, files, backbone_dir, tmp_path):
    own(
        files["pairs"], BRIEF, "--tuning=true", "--model.lr=0.03", "--data.selection_rows=8", run_dir=tmp_path / "tuned"
    )
    [trial] = trials(tmp_path, {"data.train": str(files["pairs"]), "model.backbone": str(backbone_dir)})
    assert (trial.settings["auto"][NAME], trial.settings["model"]["lr"]) == ("mvp", 0.03)


def test_a_module_takes_auto_as_its_rate(files, backbone_dir):
    trainer = L.Trainer(max_steps=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(MVPModule(str(backbone_dir), Steered(), lr="auto"), MVPDataModule(train=str(files["pairs"])))
    assert trainer.optimizers[0].param_groups[0]["initial_lr"] == 5e-3
