"""One backbone and any number of packs, in a folder that can be moved and needs no network."""

import shutil
from pathlib import Path

from mvp_lightning.atomic import folder_names
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.packs.loading import LoadedPacks
from mvp_lightning.packs.manifest import CARD, MANIFEST, OWN_BACKBONE, WEIGHTS, write_manifest
from mvp_lightning.packs.places import EXPORTED_DIALECT, EXPORTED_PACKS

_WEIGHT_FILES = ("model*.safetensors*", "pytorch_model*.bin*")


def write(loaded: LoadedPacks, out: Path) -> None:
    shared, *others = loaded.backbones
    if others:
        apart = next(name for name, pack in loaded.packs.items() if not shared.carries(pack))
        raise MVPError(f"An export holds one backbone, and the pack '{apart}' needs its own. Export it apart.")
    folders = dict(zip(loaded.packs, folder_names(loaded.packs), strict=True))
    if tuned := [name for name, pack in loaded.packs.items() if pack.is_own_backbone]:
        backbone = f"../{folders[tuned[0]]}"
    else:
        backbone = "../../backbone"
        _copy_backbone(shared.source, out / "backbone")
    if shared.dialect:
        shared.dialect.copy_to(out / EXPORTED_DIALECT)
    for name, pack in loaded.packs.items():
        _copy_pack(pack.folder, target := out / EXPORTED_PACKS / folders[name])
        manifest = pack.manifest.model_copy(update={"name": name}, deep=True)
        if not pack.is_own_backbone:
            manifest.backbone.name, manifest.backbone.revision = backbone, None
        write_manifest(target, manifest)


def _copy_backbone(source: BackboneSource, target: Path) -> None:
    """The weights' files as they are: saving the model again would give one with no head a random head."""
    if source.pack:
        _copy_pack(source.pack, target)
        return
    target.mkdir()
    weights = next(filter(None, (sorted(source.folder().glob(pattern)) for pattern in _WEIGHT_FILES)))
    configs = filter(Path.is_file, (source.folder() / name for name in ("config.json", "generation_config.json")))
    files = {file.name: file for file in (*configs, *weights)}
    for name, file in (files | source.sentence_encoder_files()).items():
        (target / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(file, target / name)
    source.tokenizer.save_pretrained(target)


def _copy_pack(folder: Path, target: Path) -> None:
    for file in filter(
        Path.is_file, [folder / MANIFEST, folder / WEIGHTS, folder / CARD, *folder.glob(f"{OWN_BACKBONE}/*")]
    ):
        (copy := target / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
