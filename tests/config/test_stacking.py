import json

import pytest

from mvp_lightning import MVPError
from mvp_lightning.config.auto import resolve
from mvp_lightning.config.parser import parse
from mvp_lightning.config.stacking import Stack


def settings(*args):
    return parse(Stack(flags=args))


def test_the_defaults_are_the_papers():
    found = settings("--config", "configs/mnli.yaml")
    method = found["model"]["method"]
    assert (method["lengths"], method["gamma"], method["beta"], method["gate"]["width"]) == ([50, 25], 0.01, 0.1, 16)
    assert (found["data"]["batch_size"], found["model"]["warmup"], found["data"]["template"]) == (64, 0.06, None)


def test_flags_override_configs_wherever_they_stand():
    found = settings("--model.lr", "1e-4", "--model.method.lengths", "[3, 1]", "-c", "sst2", "--config=method/fast")
    method = found["model"]["method"]
    assert (found["model"]["lr"], method["lengths"], method["deep"], found["data"]["name"]) == (
        1e-4,
        [3, 1],
        True,
        "sst2",
    )


def test_another_method_drops_the_last_ones_options():
    found = settings("--config=method/fast", "--model.method", "lora", "--model.method.rank=2")
    assert found["model"]["method"] == {"name": "lora", "rank": 2, "alpha": 16}


def test_a_subclass_keeps_the_recipe_and_has_its_flags():
    fast = settings("--config=method/fast")["model"]["method"]
    flags = ["--model.method=tests.probes.Spread", "--model.method.weight=2", "--model.method.gate.width=4"]
    found = settings("--config=method/fast", *flags)["model"]["method"]
    assert found == fast | {"name": "tests.probes.Spread", "weight": 2, "gate": fast["gate"] | {"width": 4}}
    with pytest.raises(MVPError, match=r"does not take model.method.lengths.*\*\*options"):
        settings("--config=method/fast", "--model.method=tests.probes.Closed")


@pytest.mark.parametrize(
    "words",
    [
        ["--optimizer=SGD", "--optimizer.lr", "0.5"],
        ['--config={"optimizer": {"class_path": "SGD", "init_args": {"lr": 0.5}}}'],
    ],
)
def test_the_optimizers_rate_is_the_models(words):
    found = settings(*words)
    assert (found["model"]["lr"], found["optimizer"]["class_path"]) == (0.5, "torch.optim.SGD")
    assert "lr" not in found["optimizer"]["init_args"]


def test_a_sweeps_json_picks_configs_and_keeps_their_other_settings(tmp_path):
    trial = {"model.method.gamma": 1e-5, "method": "fast", "benchmark": "sst2", "model.lr": 1e-4, "data.template": None}
    (tmp_path / "trial.json").write_text(json.dumps(trial))
    [found] = resolve(settings("--config", str(tmp_path / "trial.json")))
    assert (found["model"]["lr"], found["model"]["head_lr"], found["data"]["template"]) == (1e-4, 1e-3, None)
    assert (found["model"]["method"]["gamma"], found["model"]["method"]["lengths"]) == (1e-5, [1, 1])


def test_a_template_flag_is_text():
    for template in ("{text} It was <mask>.", "{text}", "{text}: <mask>", "<mask>: {text} #1"):
        assert settings("--data.template", template)["data"]["template"] == template


@pytest.mark.parametrize(
    ("content", "cause"), [("model: [", "line 1"), ("- a", "keys and their values"), ("modle: {lr: 1}", "modle")]
)
def test_bad_config_files(tmp_path, content, cause):
    (tmp_path / "bad.yaml").write_text(content)
    with pytest.raises(MVPError, match=cause):
        settings(f"--config={tmp_path}/bad.yaml")
