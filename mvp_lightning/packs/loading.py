"""Puts packs on their one backbone."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import torch

from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.model.backbone import Backbone
from mvp_lightning.model.precision import DTYPES, best_precision, lower_frozen_weights
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.packs.pack import Pack

Places = Sequence[str | Path | Mapping[str, str | Path]]


def load_packs(
    places: Places,
    backbone: str | Path | None = None,
    plugins: Collection[str] = (),
    device: str | None = None,
    mixed_precision: bool = False,
) -> dict[str, Pack]:
    """By name, ready to run. `Predictor.load` describes the arguments."""
    packs, target = _open(places, plugins), _device(device)
    dtype = DTYPES[best_precision(target.type)] if mixed_precision else torch.float32
    shared = _backbone_of(next(iter(packs.values())), backbone)
    for pack in packs.values():
        pack.attach(shared, dtype)
        pack.model.requires_grad_(False).to(target)
    lower_frozen_weights(shared.encoder, dtype)
    return packs


def _backbone_of(pack: Pack, moved_to: str | Path | None) -> Backbone:
    if pack.is_own_backbone:
        return BackboneSource(str(pack.folder)).load()[0]
    trained_on = pack.manifest.backbone
    source = BackboneSource(str(moved_to)) if moved_to else BackboneSource(trained_on.name, trained_on.revision)
    backbone, found = source.load()
    if found.fingerprint != trained_on.fingerprint:
        raise MVPError(
            f"The pack {pack.folder} was trained on other backbone weights, or another tokenizer, than those "
            f"in '{found.name}'. Name the original with --backbone, or train the pack again."
        )
    return backbone


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise MVPError(f"Cannot use the device '{name}': {first_line(error)}") from error


def _open(places: Places, plugins: Collection[str]) -> dict[str, Pack]:
    """Read the packs and check that they can share a backbone."""
    opened: dict[str, Pack] = {}
    for item in places:
        for name, path in item.items() if isinstance(item, Mapping) else [("", item)]:
            pack = Pack(path, plugins)
            if (name := name or pack.manifest.name) in opened:
                raise MVPError(f"Two packs are named '{name}'. Rename one: NAME=DIR, or {{name: folder}} in Python.")
            opened[name] = pack
    if not opened:
        raise MVPError("Name at least one pack.")
    if len(opened) > 1 and (altering := [name for name, pack in opened.items() if pack.method.alters_backbone]):
        raise MVPError(f"The pack '{altering[0]}' alters its backbone, so it cannot share it. Load it on its own.")
    if len({pack.manifest.backbone.fingerprint for pack in opened.values()}) > 1:
        pairs = ", ".join(f"{name} on {pack.manifest.backbone.name}" for name, pack in opened.items())
        raise MVPError(f"These packs were trained on different backbones ({pairs}). Load them apart.")
    return opened
