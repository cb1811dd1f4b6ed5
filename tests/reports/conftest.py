import json
import shutil

import pytest
import yaml

from mvp_lightning import configs


@pytest.fixture(scope="session")
def run(fit):
    return fit("sst2")


@pytest.fixture
def add(run, tmp_path):
    """Copies of one real run, with other settings and scores."""

    def copy(name, accuracy, seed=0, **sections):
        folder = shutil.copytree(run, tmp_path / name)
        settings, results = configs.read_yaml(folder / "config.yaml"), json.loads((run / "metrics.json").read_text())
        settings |= {"seed_everything": seed, **{key: settings[key] | value for key, value in sections.items()}}
        results["metrics"]["validation"]["accuracy"] = accuracy
        (folder / "config.yaml").write_text(yaml.safe_dump(settings))
        (folder / "metrics.json").write_text(json.dumps(results))
        return settings, results

    return copy
