import re
import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from packaging.version import Version
from transformers import AutoConfig, AutoModel, AutoTokenizer

import mvp_lightning
from benchmarks import headline
from mvp_lightning import MVPError, Predictor, configs
from mvp_lightning.backbone.families import FAMILIES
from mvp_lightning.tokens import Tokens
from tests.tiny import largest_gap, reviews, task_model, write_split

ROOT = Path(__file__).parents[1]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    listed = prose(ROOT / "README.md").partition("## Documentation")[2]
    assert set(re.findall(r"docs/([\w-]+\.md)", listed)) == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_readme_has_the_table_of_the_headline_figures():
    assert headline.TABLE.findall((ROOT / "README.md").read_text("utf-8")) == [
        headline.table(headline.read_comparisons())
    ]


def test_the_headline_picture_cuts_off_no_title_or_label():
    figure = headline.picture(headline.read_comparisons())
    figure.draw_without_rendering()
    assert all(figure.bbox_inches.contains(*corner) for corner in figure.get_tightbbox().corners())


@pytest.mark.parametrize("comparison", headline.read_comparisons(), ids=lambda comparison: comparison.goal)
def test_a_headline_figure_is_on_the_page_that_it_cites(comparison):
    numbers = re.findall(r"\d+(?:\.\d+)?", prose(ROOT / comparison.source.partition("#")[0]))
    assert {*comparison.ours.values(), *comparison.others.values()} - {1} <= set(map(float, numbers))


def test_the_pages_that_code_and_configs_name_exist():
    patterns = ["mvp_lightning/**/*.py", "benchmarks/**/*.py", "configs/**/*.yaml", "sweeps/*", "notebooks/*.ipynb"]
    for source in (path for pattern in patterns for path in ROOT.glob(pattern)):
        for page, anchor in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", source.read_text("utf-8")):
            assert (ROOT / page).exists(), f"{source} names {page}"
            assert not anchor or anchor in anchors(ROOT / page), f"{source} names {page}#{anchor}"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_the_flags_in_the_prose_exist(page):
    flag = r"--(?:model|data|cache|trainer)\.[\w.]*\w"
    known = set(re.findall(flag, (ROOT / "mvp_lightning/cli/fit_flags.txt").read_text("utf-8")))
    of_lightning_cli = {"--model.optimizer", "--model.optimizer.momentum"}
    assert set(re.findall(flag, prose(page))) - known - of_lightning_cli == set()


def test_every_public_name_is_listed():
    listed = (ROOT / "docs/architecture.md").read_text("utf-8").partition("## The public surface")[2]
    assert [name for name in mvp_lightning.__all__ if f"`{name}`" not in listed] == []


def test_the_lowest_requirements_are_the_lower_bounds():
    def versions(lines, operator):
        found = map(Requirement, filter(None, (line.partition("#")[0].strip() for line in lines)))
        return {r.name.lower(): Version(s.version) for r in found for s in r.specifier if s.operator == operator}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    bounds = versions(project["dependencies"] + extras["serve"], ">=")
    assert versions((ROOT / "requirements-lowest.txt").read_text("utf-8").splitlines(), "==") == bounds
    usual = versions((ROOT / "requirements.txt").read_text("utf-8").splitlines(), "==")
    assert versions(extras["onnx"], ">=").items() <= usual.items()


@pytest.fixture
def run_small(backbone_dir, data_dir, tmp_path, monkeypatch):
    """Runs an example with the tiny backbone and smaller sizes, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(code):
        code = code.replace('"FacebookAI/roberta-base"', repr(str(backbone_dir)))
        for size, small in {"train_rows": 16, "max_epochs": 2, "num_training": 25}.items():
            code = re.sub(rf'({size}(=|": ))\d+', rf"\g<1>{small}", code)
        exec(code, variables := {})
        return variables

    return run


def test_the_readmes_example_gives_a_pack_of_the_trained_model(run_small):
    found = run_small(python_blocks("README.md")[0])
    assert found["trainer"].global_step == 2
    [ours] = found["trainer"].predict(found["model"], found["data"])
    assert (
        largest_gap(
            ours, Predictor.load("sst2").predict(found["data"].splits.reported["validation"].table["sentence"][:])
        )
        < 1e-5
    )


def test_the_python_page_runs_from_top_to_bottom(run_small):
    found = run_small("\n".join(python_blocks("docs/python.md")))
    assert found["mixed"].shape == (16, 3)
    assert found["model"].hparams.lr != 0.1
    assert found["predictor"].tasks == ["sst2"]


@pytest.fixture
def _examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, code in re.findall(r"```\w+\n# (\S+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S):
        (tmp_path / name).write_text(code)


@pytest.mark.usefixtures("_examples")
def test_the_example_benchmark_trains(fit, data_dir):
    for split in ("train", "test"):
        write_split(data_dir / "rotten_tomatoes", split, ({"text": x, "label": y} for x, y in reviews(50, split)))
    assert list(Predictor.load(fit("my_benchmark.yaml", "method/fast")).predict(["a"])[0]["scores"]) == ["neg", "pos"]


@pytest.mark.usefixtures("_examples")
def test_the_example_backbone_trains_and_is_the_stock_model(fit, backbone_dir, tmp_path):
    shape = {"embedding_size": 8, "hidden_size": 16, "num_hidden_layers": 2, "intermediate_size": 16}
    shape["num_attention_heads"] = 2
    stock = AutoModel.from_config(AutoConfig.for_model("albert", vocab_size=2000, **shape)).eval()
    stock.save_pretrained("albert"), AutoTokenizer.from_pretrained(backbone_dir).save_pretrained("albert")
    run = fit("sst2", "method/fast", "--plugin=my_backbone", "--model.backbone=albert")
    ours = Predictor.load(run, plugins=["my_backbone"]).loaded.backbones[0].backbone.mean_states([Tokens([0, 7, 9, 2])])
    torch.testing.assert_close(ours, stock(torch.tensor([[0, 7, 9, 2]])).last_hidden_state.mean(1))
    del FAMILIES["albert"]
    with pytest.raises(MVPError, match=r"'albert' has none.*--plugin"):
        Predictor.load(run)


@pytest.mark.usefixtures("_examples")
def test_the_example_loss_term_keeps_the_recipe_and_the_cache(fit, run_small):
    flags = ["--model.method=my_loss.Decisive", "--model.method.entropy_weight=0.05"]
    run = fit(
        "sst2", "method/fast", *flags, "--model.method.gate=my_gate.LinearGate", "--model.method.gate.temperature=2"
    )
    assert "train/entropy_loss" in (run / "logs/version_0/metrics.csv").read_text()
    model = run_small(Path("my_experiment.py").read_text())["model"]
    assert model.speedups.cache.hits >= 16
    assert (
        model.settings["model"]["method"].items() <= configs.read_yaml(run / "config.yaml")["model"]["method"].items()
    )


@pytest.mark.usefixtures("_examples")
def test_the_example_sweep_has_two_rates_for_each_method(mvp, data_dir):
    planned = mvp("sweep", "my_sweep.yaml", "--out=runs", "--budget=smoke", "--benchmarks=sst2", "--dry_run")
    assert planned.startswith("4 runs: 0 finished")


def test_the_example_sweep_file_has_the_shipped_files_command(mvp, data_dir, tmp_path):
    [text] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/reproducing.md").read_text("utf-8"), re.S)
    (path := tmp_path / "my_sweep.yaml").write_text(text)
    ours, shipped = configs.read_yaml(path), configs.read_yaml(ROOT / "sweeps/k.yaml")
    assert (ours["program"], ours["command"]) == (shipped["program"], shipped["command"])
    assert mvp("sweep", path, "--out", tmp_path / "runs", "--budget=smoke", "--dry_run").startswith("4 runs")


@pytest.mark.usefixtures("_examples")
def test_the_example_gate_and_method_train_and_predict(fit):
    gate = fit("sst2", "--model.method.gate=my_gate.LinearGate", "--model.method.gate.temperature=2")
    method = fit("sst2", "--model.method=my_method.LayerNorms")
    assert len(Predictor.load(gate, plugins=["my_gate"]).predict(["great"])[0]["gate"]) == 2
    assert Predictor.load(method, plugins=["my_method"]).predict(["great"])[0]["gate"] == [1]


@pytest.mark.usefixtures("_examples")
def test_the_example_router_learns_and_is_the_shipped_one(fit, backbone_dir):
    run = fit("sst2", "--model.method=my_router.Router")
    model = Predictor.load(run, plugins=["my_router"]).pack().model
    shipped = task_model(backbone_dir, {"name": "sparse", "lengths": [20, 10]}).eval().method
    shipped.load_state_dict(model.method.state_dict())
    batch = [Tokens([0, 7, 9, 2]), Tokens([0, 30, 31, 32, 2])]
    ours, expected = (method(model.backbone, batch) for method in (model.method.requires_grad_(), shipped))
    torch.testing.assert_close((ours.summary, ours.log_weights), (expected.summary, expected.log_weights))
    ours.summary[..., 0].sum().backward()
    assert model.method.gate.weight.grad.any()


def test_the_example_of_several_tasks_gives_their_packs(run_small):
    run_small(python_blocks("docs/transfer.md")[0])
    assert Predictor.load("packs/mnli", "packs/rte").tasks == ["mnli", "rte"]
