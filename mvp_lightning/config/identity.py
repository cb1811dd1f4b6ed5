"""What a run says that it is, so that sweeps and reports need not guess."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Identity(BaseModel):
    """The contents of a run's `identity.json`."""

    model_config = ConfigDict(frozen=True)

    benchmark: str
    """The name of the benchmark, its dialect, or the user's file."""
    method: str
    """The name of a recipe, such as `fast`, or the import path of a user's class."""
    budget: str | None
    seed: int
    overrides: dict[str, Any]
    """By dotted key, each setting that changes results and differs from what those three would give."""
    auto: list[str] = []
    """The settings that were `auto`, and so followed from the backbone, the rows or a starting pack."""
    builds_on: list[str] = []
    """The digests of the packs that the run starts from or mixes in."""
    data: str | None = None
    """A digest of the contents of the rows' files."""
    plugins: dict[str, str] = {}
    """A digest of the source of each of the user's modules that the run imports."""
    version: str
    commit: str | None = None
    """The git commit of the working folder."""
