import pytest
import yaml


@pytest.fixture
def sweep(mvp, tmp_path, data_dir):
    def run(parameters, *flags, **keys):
        grid = {name: {"values": values} for name, values in ({"benchmark": ["sst2"]} | parameters).items()}
        (tmp_path / "grid.yaml").write_text(yaml.safe_dump({"method": "grid", "parameters": grid} | keys))
        return mvp("sweep", tmp_path / "grid.yaml", "--out", tmp_path / "out", "--budget=smoke", *flags)

    return run
