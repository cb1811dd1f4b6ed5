"""What a run is asked to be, and what it is."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from mvp_lightning import configs
from mvp_lightning.config.options import CacheOptions, ModelOptions, ModelSpec, RunOptions, Settings, values_of
from mvp_lightning.configs import AUTO
from mvp_lightning.data.options import DataOptions, DataSpec
from mvp_lightning.data.own_file import savable
from mvp_lightning.formats import FORMAT

METHOD_PREFIX = "model.method."


@dataclass(frozen=True)
class Request:
    """A run's checked settings. Its rows are described, but what depends on the backbone may still be `auto`."""

    recipe: str | None
    """The name of a file in `configs/method`, or `None` for a user's class that derives from no shipped one."""
    run: RunOptions
    model: ModelOptions
    method: Settings
    """The method's name and options."""
    data: DataOptions
    cache: CacheOptions
    optimizer: Settings | None
    lr_scheduler: Settings | None
    trainer: Settings
    """The arguments of `Trainer` that are ours to set, or differ from Lightning's defaults."""
    file_rows: int | None = field(default=None, compare=False)
    """How many labelled rows `data.train` has."""
    backbone_reason: str = field(default="", compare=False)
    """Why the run has this backbone, where that is neither the usual one nor the user's."""

    @property
    def name(self) -> str:
        """The name of the run's pack."""
        return str(self.run.name or self.data.dialect or self.data.name)

    @property
    def parts(self) -> Sequence["Request"]:
        """The request of each task that the run trains."""
        return [self]

    @property
    def auto_keys(self) -> list[str]:
        """The dotted keys of the settings that are still `auto`."""
        ours = ("model.", "data.", "trainer.max_epochs")
        return [
            key for key, value in configs.flatten(self.settings()).items() if key.startswith(ours) and value == AUTO
        ]

    def settings(self) -> Settings:
        """Return the contents of `config.yaml`, with which `mvp fit --config` repeats the run."""
        run = {name: value for name, value in values_of(self.run).items() if name not in ("run_dir", "ckpt_path")}
        settings = {
            "format": FORMAT,
            "method": self.recipe,
            **run,
            "model": values_of(self.model) | {"method": self.method},
            "data": savable(values_of(self.data)),
            "cache": values_of(self.cache),
            "optimizer": self.optimizer,
            "lr_scheduler": self.lr_scheduler,
            "trainer": self.trainer,
        }
        return copy.deepcopy(settings)

    def with_trainer(self, trainer: Settings) -> "Request":
        return replace(self, trainer=trainer)

    def with_values(self, values: Settings) -> "Request":
        """Return a copy with other values for some `model`, `data` or `trainer` settings, given by dotted key."""

        def group(prefix: str) -> Settings:
            named = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
            return {name: value for name, value in named.items() if "." not in name}

        parts = values_of(self)
        parts["model"] = ModelOptions(**values_of(self.model) | group("model."))
        parts["data"] = DataOptions(**values_of(self.data) | group("data."))
        parts["method"], parts["trainer"] = self.method | group(METHOD_PREFIX), self.trainer | group("trainer.")
        return Request(**parts)


@dataclass(frozen=True)
class RunSpec(Request):
    """A run's settings with no `auto` left. `resolve` makes it."""

    model: ModelSpec
    data: DataSpec

    @classmethod
    def of(cls, decided: Request) -> Self:
        parts: dict[str, Any] = {part.name: getattr(decided, part.name) for part in fields(Request)}
        parts["model"], parts["data"] = ModelSpec(**values_of(decided.model)), DataSpec(**values_of(decided.data))
        return cls(**parts)

    def on_rows(self, data: DataSpec) -> Self:
        """Return a copy that describes other rows."""
        return replace(self, data=data)
