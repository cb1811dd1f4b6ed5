"""Finding a backbone: on the hub, in a folder, in the pack of a `full` run, or in memory."""

from collections.abc import Hashable
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.language_model import LanguageModel
from mvp_lightning.backbone.loading import LoadedModel, ModelFiles, find_family
from mvp_lightning.backbone.sentence_encoder import SentenceEncoder, read_sentence_encoder
from mvp_lightning.backbone.tiny import TINY, tiny_backbone
from mvp_lightning.errors import MVPError
from mvp_lightning.formats.fingerprints import keys_ignored_by, same_backbone, without_config
from mvp_lightning.packs.manifest import MANIFEST, OWN_BACKBONE, BackboneId, Manifest, pack_folder, read_manifest
from mvp_lightning.packs.weights import read_weights

Model = str | PathLike[str] | nn.Module | tuple[nn.Module, Any]
"""A hub name, a folder, a transformers model, or a pair of such a model and its tokenizer."""
BackboneCache = dict[Hashable, tuple[Backbone, BackboneId]]
"""Holds the backbone that was loaded last, for models that leave it as it is."""


class BackboneSource:
    """Reads a backbone's config and tokenizer at once, which is quick, and its weights on `load`.

    Args:
        backbone: Its name, or the model itself.
        revision: A commit on the hub.
        fingerprint: The one that a pack or a checkpoint stored, where the backbone is loaded for one.
    """

    def __init__(self, backbone: Model, revision: str | None = None, fingerprint: str | None = None) -> None:
        self._stored_fingerprint, self._dropped_head = fingerprint, False
        self.pack: Path | None = None
        """The pack of `full` that holds the backbone, if one does."""
        self._origin: ModelFiles | LoadedModel
        if isinstance(backbone, str | PathLike):
            self._origin = self._files(str(backbone), revision)
        else:
            self._origin = LoadedModel(*backbone) if isinstance(backbone, tuple) else LoadedModel(backbone)
            name = self._origin.name
            self.name = str(Path(name).resolve()) if name and Path(name).is_dir() else name
        origin = self._origin
        self.config, self.family, self.tokenizer = origin.config, origin.family, origin.tokenizer
        self.revision, self.sentence_encoder_files = origin.revision, origin.sentence_encoder_files

    def load(self, cache: BackboneCache | None = None, generates: bool = False) -> tuple[Backbone, BackboneId]:
        """With a `cache`, the backbone that is there is used again, unless it has been trained or cast."""
        if cache is None or self.pack or isinstance(self._origin, LoadedModel):
            backbone = self._from_pack(self.pack, generates) if self.pack else self._origin.load(generates)
            return backbone, BackboneId(name=self.name, revision=self.revision, fingerprint=self._identify(backbone))
        files = Path(self.name).iterdir() if Path(self.name).is_dir() else ()
        modified = max((file.stat().st_mtime_ns for file in files), default=0)
        key = (self.name, self.revision, generates, modified, *self._origin.dropped_keys)
        if key not in cache or cache[key][0].is_trained or cache[key][0].dtype != torch.float32:
            cache.clear()
            loaded = self.load(None, generates)
            if self._dropped_head:
                return loaded
            cache[key] = loaded
        return cache[key]

    def sentence_encoder(self) -> SentenceEncoder:
        if self.pack:  # Its weights were tuned on texts with this prefix.
            return SentenceEncoder(text_prefix=read_manifest(self.pack).text_prefix)
        return read_sentence_encoder(self.name, self.sentence_encoder_files(), self.tokenizer.model_max_length)

    def folder(self) -> Path:
        """The folder of the backbone's files, once it has been loaded."""
        return Path(self.name) if self.pack else self._origin.folder()

    def _files(self, name: str, revision: str | None) -> ModelFiles:
        if not name:
            raise MVPError("The backbone has no name. If it was a model that was never saved, pass it as backbone=.")
        folder = tiny_backbone() if name == TINY and not Path(name).is_dir() else pack_folder(Path(name).expanduser())
        self.name = str(folder.resolve()) if folder.is_dir() else name
        if (folder / MANIFEST).is_file():
            self.pack, manifest = folder, read_manifest(folder)
            if not (folder / OWN_BACKBONE).is_dir():
                raise MVPError(
                    f"{name} is a run of '{manifest.method['name']}', and its pack holds no backbone. "
                    "Only a run of 'full' can serve as a backbone."
                )
            return ModelFiles(str(folder / OWN_BACKBONE), ignored=keys_ignored_by(manifest.backbone.fingerprint))
        if (folder / "config.yaml").is_file() and not (folder / "config.json").is_file():
            raise MVPError(f"The run {name} has not finished, so it cannot serve as a backbone.")
        if not folder.is_dir() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
            raise MVPError(f"Cannot load the model '{name}': there is no such folder.")
        return ModelFiles(self.name, revision, keys_ignored_by(self._stored_fingerprint))

    def _identify(self, backbone: Backbone) -> str:
        """Returns the fingerprint. The language-model head is dropped if the stored fingerprint may have had none."""
        fingerprint, stored = backbone.fingerprint(), self._stored_fingerprint
        if stored and not self.pack and len(backbone.head_transform) and not same_backbone(stored, fingerprint):
            backbone.drop_head()  # The pack may have been trained on this model as `AutoModel` loads it.
            fingerprint, self._dropped_head = backbone.fingerprint(), True
        return without_config(fingerprint) if self._origin.dropped_keys else fingerprint

    def _from_pack(self, pack: Path, generates: bool) -> Backbone:
        manifest = read_manifest(pack)
        if generates and not manifest.task_class.generates:
            raise MVPError(
                f"{pack} was fine-tuned for {manifest.task}, so it cannot generate. Name the original model."
            )
        weights = read_weights(pack, manifest).items()
        state = {name.removeprefix("backbone."): tensor for name, tensor in weights if name.startswith("backbone.")}
        assert isinstance(self._origin, ModelFiles)
        backbone = self._origin.with_weights(state, manifest.task_class.generates)
        return backbone.as_encoder() if isinstance(backbone, LanguageModel) and not generates else backbone


def lacks_family(name: str) -> bool:
    """Whether a backbone's type has no family. One that cannot be read yet counts as having one."""
    folder = pack_folder(Path(name).expanduser())
    if (folder / MANIFEST).is_file():
        folder = folder / OWN_BACKBONE
    if name == TINY and not folder.is_dir():
        return False
    family = find_family(str(folder) if folder.is_dir() else name)
    return family is not None and family.is_stock


def backbone_of(folder: Path, manifest: Manifest, moved_to: Model | None = None) -> BackboneSource:
    """The backbone of the pack in `folder`. `moved_to` stands in for the one that the pack names."""
    stored = manifest.backbone
    if moved_to is not None and moved_to != "":
        return BackboneSource(moved_to, fingerprint=stored.fingerprint)
    return BackboneSource(stored.place(folder), stored.revision, stored.fingerprint)
