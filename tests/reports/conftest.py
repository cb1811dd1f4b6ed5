import json
import shutil

import pytest
import yaml

from mvp_lightning import configs
from mvp_lightning.reports import report
from mvp_lightning.runs.records import finished_runs


@pytest.fixture(scope="session")
def run(fit):
    return fit("sst2")


@pytest.fixture
def add(run, tmp_path):
    """Copies of one real run, with other settings and scores. Each setting in `sections` counts as an override."""
    [original] = finished_runs(run)

    def copy(name, accuracy, seed=0, method="mvp", benchmark="sst2", recipe=None, run_name=None, **sections):
        folder = shutil.copytree(run, tmp_path / name)
        settings, results = configs.read_yaml(folder / "config.yaml"), json.loads((run / "metrics.json").read_text())
        for layer in ({"data": {"name": benchmark}}, recipe or {}, sections):
            settings |= {key: settings[key] | value for key, value in layer.items()}
        settings["seed_everything"] = seed
        results["metrics"]["validation"]["accuracy"] = accuracy
        overrides = original.identity.overrides | configs.flatten(sections) | ({"name": run_name} if run_name else {})
        identity = {"method": method, "benchmark": benchmark, "seed": seed, "overrides": overrides}
        (folder / "identity.json").write_text(original.identity.model_copy(update=identity).model_dump_json())
        (folder / "config.yaml").write_text(yaml.safe_dump(settings))
        (folder / "metrics.json").write_text(json.dumps(results))
        return settings, results

    return copy


@pytest.fixture
def figures(monkeypatch):
    """A report's pictures by their names. They are not rendered, which takes most of its time."""
    drawn = {}
    monkeypatch.setattr(report, "save_figure", lambda figure, path, *_: drawn.update({path.name: figure}))
    return drawn
