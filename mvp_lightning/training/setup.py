"""A run's settings as objects. Making them checks them, and loads nothing."""

from collections.abc import Mapping
from typing import Any

from mvp_lightning.data.template import MASK, parse_template
from mvp_lightning.errors import MVPError
from mvp_lightning.model.catalog import Description, build_method
from mvp_lightning.training.options import CacheOptions, DataOptions, ModelOptions


class Setup:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        model = dict(settings["model"])
        self.description: Description = model.pop("method")
        self.model, self.method = ModelOptions(**model), build_method(self.description)
        self.data, self.cache = DataOptions(**settings["data"]), CacheOptions(**settings["cache"])
        self.name: str = settings["name"] or self.data.dialect or str(self.data.name)
        parts = parse_template(self.data.template, self.data.inputs) if self.data.template is not None else []
        if self.method.needs_mask and MASK not in parts:
            raise MVPError(
                f"Prompts that start from the mask token need a template with {MASK}. "
                "Set --data.template ('auto' is the benchmark's), or --model.method.start tokens."
            )
        if settings["checkpoint_steps"] < 1:
            raise MVPError("--checkpoint_steps must be at least 1.")
