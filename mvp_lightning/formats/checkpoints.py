"""Brings a released checkpoint to the present format."""

from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.formats import FORMAT
from mvp_lightning.formats.packs import upgrade_method
from mvp_lightning.formats.runs import upgrade_settings, upgraded_identity

KEY = "mvp_lightning"
"""The entry that a checkpoint has besides Lightning's own."""
_DATA_PARAMETERS = "datamodule_hyper_parameters"


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> bool:
    """Upgrade a checkpoint in place, and return whether it had an earlier format."""
    metadata = checkpoint[KEY]
    if (version := metadata["format"]) > FORMAT:
        raise MVPError(
            f"The checkpoint has format {version}, newer than this release's {FORMAT}. Upgrade mvp-lightning."
        )
    if version < 3:
        _from_2(checkpoint)
    if version < 4:
        _from_3(checkpoint)
    metadata["format"], metadata["settings"] = FORMAT, upgrade_settings(metadata["settings"])
    return version < FORMAT


def _from_2(checkpoint: dict[str, Any]) -> None:
    """Formats 1 and 2 kept the training time in a callback. Only their weights show what the head read."""
    metadata = checkpoint[KEY]
    metadata |= checkpoint.get("callbacks", {}).pop("Curves", {"seconds": 0.0}) | {"is_untrained": False}
    method = metadata["settings"]["model"]["method"]
    if method.get("pooling", "") is None:
        method["pooling"] = "mean" if "model.method.gain" in checkpoint["state_dict"] else "first"


def _from_3(checkpoint: dict[str, Any]) -> None:
    """The hyperparameters are the settings again, with any that a user's subclass of the module added."""
    metadata = checkpoint[KEY]
    stored = metadata["settings"]
    settings = metadata["settings"] = upgrade_settings(stored)
    metadata["identity"] = upgraded_identity(stored, {})
    kind = settings["data"]["task"]
    metadata["members"] = [own | {"method": upgrade_method(own["method"], kind)} for own in metadata.get("members", ())]
    metadata.setdefault("carried", [[]])
    others = checkpoint.get("hyper_parameters") or {"cache": stored["cache"]}
    others = {name: value for name, value in others.items() if name not in stored["model"]}
    checkpoint["hyper_parameters"] = others | settings["model"]
    checkpoint.setdefault("hparams_name", "kwargs")
    if _DATA_PARAMETERS in checkpoint:
        checkpoint[_DATA_PARAMETERS] = dict(settings["data"])
