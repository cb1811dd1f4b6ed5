"""What a checkpoint holds besides Lightning's own entries, and how it is written and read."""

import io
import pickle
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from mvp_lightning.atomic import staged
from mvp_lightning.config.released import upgraded, with_prompt_scale
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.formats.packs import upgrade_method
from mvp_lightning.model.catalog import modules_needed

FORMAT = 3
"""Formats 1 and 2 have no hyperparameters, and their settings still say `auto`."""
KEY = "mvp_lightning"
STATES = ("state_dict", "current_model_state")
"""Where a checkpoint may hold the module's weights. The second is `WeightAveraging`'s."""
_FACTORIES = ("optimizer", "lr_scheduler")


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own write passes through the temporary folder, which may be on another file system."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        with staged(Path(path)) as draft:
            draft.write_bytes(content.getbuffer())


def read_checkpoint(path: Path, weights_only: bool = True) -> dict[str, Any]:
    """It is read whole, not mapped, since Windows cannot replace a mapped file."""
    if not path.is_file():
        raise MVPError(f"There is no checkpoint {path}. A run keeps it in checkpoints/last.ckpt.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes a checksum for each tensor, and does not check it.
            if name := archive.testzip():
                raise ValueError(f"{name} has changed")
        checkpoint = torch.load(path, map_location="cpu", weights_only=weights_only)
        checkpoint[KEY]["format"]
    except pickle.UnpicklingError as error:
        raise MVPError(
            f"{path} holds objects besides tensors and plain data, and loading them could run code. "
            "If you trust it, open it in Python with load_from_checkpoint(path, weights_only=False)."
        ) from error
    except Exception as error:  # The unpickler raises whatever it meets.
        raise MVPError(
            f"{path} is damaged, or not a checkpoint of mvp-lightning ({first_line(error):.100}). "
            "Copy it again, or delete it to start again."
        ) from error
    about(checkpoint)
    return checkpoint


def about(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Our own entry, which is brought to the present format in place."""
    if KEY not in checkpoint:
        raise MVPError("This is not a checkpoint of mvp-lightning.")
    if (version := (entry := checkpoint[KEY])["format"]) > FORMAT:
        raise MVPError(
            f"The checkpoint has format {version}, newer than this release's {FORMAT}. Upgrade mvp-lightning."
        )
    if version < FORMAT:
        clock = checkpoint.get("callbacks", {}).pop("Curves", {"seconds": 0.0})
        entry.update(clock, format=FORMAT, is_untrained=False, settings=upgraded(entry["settings"]))
    entry["settings"] = with_prompt_scale(entry["settings"])
    for model in (entry["settings"]["model"], checkpoint.get("hyper_parameters", {})):
        if isinstance(model.get("method"), dict):
            model["method"] = upgrade_method(model["method"], entry["settings"]["data"].get("task"))
    return entry


def modules_named(settings: Mapping[str, Any]) -> set[str]:
    """The users' modules that training with these settings would import."""
    paths = [(settings.get(key) or {}).get("class_path", "") for key in _FACTORIES]
    theirs = {
        path.rpartition(".")[0] for path in paths if not path.startswith(("torch.optim.", "lightning.pytorch.cli."))
    }
    return modules_needed(settings["model"]["method"]) | theirs - {""}


def constructor_arguments(path: Path, given: dict[str, Any]) -> dict[str, Any]:
    """For `MVPModule`. A checkpoint, like a pack, causes no import of the classes that it names."""
    checkpoint = read_checkpoint(path, given.get("weights_only") is not False)
    saved = checkpoint[KEY]["settings"]
    arguments = checkpoint.get("hyper_parameters") or saved["model"] | {"cache": saved["cache"]}
    used = {"method": {"name": ""}} | {key: value for key, value in arguments.items() if key not in given}
    if absent := modules_named({"model": used, **used}) - sys.modules.keys():
        raise MVPError(f"The checkpoint needs the module '{min(absent)}'. If you trust it, import it first.")
    return ({"method": arguments["method"]} if "hyper_parameters" in checkpoint else arguments) | given
