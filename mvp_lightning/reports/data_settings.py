"""The data settings of a run or a benchmark, read without importing the classes that its other settings name."""

from pathlib import Path

from mvp_lightning.config.auto import DEFAULT_COLUMNS
from mvp_lightning.config.options import DataOptions
from mvp_lightning.config.stacking import Stack


def data_options(config: str | Path) -> DataOptions:
    """`config` is a run's `config.yaml`, or a benchmark's config by name or path."""
    stacked = Stack(config).merged()
    data = {key.removeprefix("data."): value for key, value in stacked.items() if key.startswith("data.")}
    return DataOptions(**DEFAULT_COLUMNS | data)
