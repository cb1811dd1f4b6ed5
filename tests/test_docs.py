import re
from pathlib import Path

import pytest

from mvp_lightning import Predictor

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_cluster_page_shows_the_shipped_script():
    lines = [line for line in (ROOT / "slurm/fit.sbatch").read_text().splitlines() if not line.startswith("# ")]
    assert "\n".join(lines) in (ROOT / "docs/clusters.md").read_text()


def test_the_examples_of_extending_train_and_predict(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S):
        (tmp_path / name).write_text(code)
    gate = fit("sst2", "--model.method.gate=my_gate.LinearGate", "--model.method.gate.temperature=2")
    method = fit("sst2", "--model.method=my_method.LayerNorms")
    assert len(Predictor.load(gate, plugins=["my_gate"]).predict(["great"])[0]["gate"]) == 2
    assert Predictor.load(method, plugins=["my_method"]).predict(["great"])[0]["gate"] == [1]
