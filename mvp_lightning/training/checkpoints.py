"""How a checkpoint is written and read."""

import io
import pickle
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import fsspec
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from mvp_lightning.atomic import staged
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.formats.checkpoints import KEY, upgrade_checkpoint
from mvp_lightning.model.catalog import modules_needed
from mvp_lightning.model.descriptions import split_name

STATES = ("state_dict", "current_model_state")
"""Where a checkpoint may hold the module's weights. The second is `WeightAveraging`'s."""


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes beside the checkpoint's place. Lightning's own write passes through the temporary folder."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with staged(Path(path)) as draft:
            draft.write_bytes(_serialised(checkpoint).getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint of any release, in the present format. It is not mapped, which Windows could not replace."""
    _require_file(path)
    with path.open("rb") as file:
        checkpoint = _load(file, str(path), weights_only=True)
    upgrade_checkpoint(checkpoint)
    return checkpoint


def for_lightning(source: Any, given: Mapping[str, Any]) -> Any:
    """Check a path, URL or open file for `load_from_checkpoint`, and return what Lightning is to read.

    A checkpoint, like a pack, causes no import of the classes that it names. `given` are the caller's arguments.
    """
    if hasattr(source, "read"):
        source = io.BytesIO(source.read())
    elif "://" not in str(source):
        _require_file(Path(source))
    with io.BytesIO(source.getvalue()) if hasattr(source, "read") else fsspec.open(str(source), "rb") as file:
        checkpoint = _load(file, str(source), given.get("weights_only") is not False)
    is_upgraded = upgrade_checkpoint(checkpoint)
    saved = checkpoint.get("hyper_parameters", {})
    used = {"method": {"name": ""}} | {key: value for key, value in saved.items() if key not in given}
    if (
        absent := modules_named({"model": used, **used, "data": checkpoint[KEY]["settings"]["data"]})
        - sys.modules.keys()
    ):
        raise MVPError(f"The checkpoint needs the module '{min(absent)}'. If you trust it, import it first.")
    return _serialised(checkpoint) if is_upgraded else source


def modules_named(settings: Mapping[str, Any]) -> set[str]:
    """Return the users' modules that training with these settings would import."""
    paths = [(settings.get(key) or {}).get("class_path", "") for key in ("optimizer", "lr_scheduler")]
    theirs = {
        path.rpartition(".")[0] for path in paths if not path.startswith(("torch.optim.", "lightning.pytorch.cli."))
    }
    return modules_needed(settings["model"]["method"]) | _metric_modules(settings.get("data", {})) | theirs - {""}


def _metric_modules(data: Mapping[str, Any]) -> set[str]:
    """Return the users' modules that `data.metrics` names, of one task or of several."""
    tasks = [own["data"] for own in data["tasks"].values()] if isinstance(data.get("tasks"), Mapping) else [data]
    modules = {split_name(name)[0] for task in tasks for name in task.get("metrics", ())}
    return {module for module in modules if module.partition(".")[0] not in ("", "torchmetrics")}


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise MVPError(f"There is no checkpoint {path}. A run keeps it in checkpoints/last.ckpt.")


def _load(file: IO[bytes], name: str, weights_only: bool) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(file) as archive:  # torch writes a checksum for each tensor, and does not check it.
            if changed := archive.testzip():
                raise ValueError(f"{changed} has changed")
        file.seek(0)
        checkpoint = torch.load(file, map_location="cpu", weights_only=weights_only)
        checkpoint[KEY]["format"]
    except pickle.UnpicklingError as error:
        raise MVPError(
            f"{name} holds objects besides tensors and plain data, and loading them could run code. "
            "If you trust it, open it in Python with load_from_checkpoint(path, weights_only=False)."
        ) from error
    except Exception as error:  # The unpickler raises whatever it meets.
        raise MVPError(
            f"{name} is damaged, or not a checkpoint of mvp-lightning ({first_line(error):.100}). "
            "Copy it again, or delete it to start again."
        ) from error
    return checkpoint


def _serialised(checkpoint: dict[str, Any]) -> io.BytesIO:
    content = io.BytesIO()
    torch.save(checkpoint, content)
    content.seek(0)
    return content
