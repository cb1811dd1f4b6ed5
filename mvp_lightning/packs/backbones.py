"""Finding a backbone: on the hub, in a folder, or in the pack of a `full` run."""

from collections.abc import Hashable
from pathlib import Path

import torch

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.language_model import LanguageModel
from mvp_lightning.backbone.loading import ModelFiles
from mvp_lightning.backbone.sentence_encoder import SentenceEncoder, read_sentence_encoder
from mvp_lightning.backbone.tiny import TINY, tiny_backbone
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.manifest import MANIFEST, OWN_BACKBONE, BackboneId, Manifest, pack_folder, read_manifest
from mvp_lightning.packs.weights import read_weights

BackboneCache = dict[Hashable, tuple[Backbone, BackboneId]]
"""Holds the backbone that was loaded last, for models that leave it as it is."""
Kept = BackboneCache


class BackboneSource:
    """Reads a backbone's config and tokenizer at once, which is quick, and its weights on `load`."""

    def __init__(self, name: str, revision: str | None = None, fingerprint: str | None = None) -> None:
        """`fingerprint` is the one that a pack or a checkpoint stored, where the backbone is loaded for one."""
        self._stored_fingerprint = fingerprint
        folder = tiny_backbone() if name == TINY and not Path(name).is_dir() else pack_folder(Path(name).expanduser())
        self.pack = folder if (folder / MANIFEST).is_file() else None
        self.name = str(folder.resolve()) if folder.is_dir() else name
        if self.pack and not (self.pack / OWN_BACKBONE).is_dir():
            raise MVPError(
                f"{name} is a run of '{read_manifest(self.pack).method['name']}', and its pack holds no backbone. "
                "Only a run of 'full' can serve as a backbone."
            )
        if not self.pack and (folder / "config.yaml").is_file() and not (folder / "config.json").is_file():
            raise MVPError(f"The run {name} has not finished, so it cannot serve as a backbone.")
        if not folder.is_dir() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
            raise MVPError(f"Cannot load the model '{name}': there is no such folder.")
        self._files = files = ModelFiles(str(self.pack / OWN_BACKBONE) if self.pack else self.name, revision)
        self.config, self.family, self.tokenizer = files.config, files.family, files.tokenizer
        self.revision, self.sentence_encoder_files = files.revision, files.sentence_encoder_files

    def load(self, kept: BackboneCache | None = None, generates: bool = False) -> tuple[Backbone, BackboneId]:
        """With `kept`, the backbone that is there is used again, unless it has been trained or cast."""
        if kept is None or self.pack:
            backbone = self._from_pack(self.pack, generates) if self.pack else self._files.load(generates)
            return backbone, BackboneId(name=self.name, revision=self.revision, fingerprint=backbone.fingerprint())
        files = Path(self.name).iterdir() if Path(self.name).is_dir() else ()
        key = (self.name, self.revision, generates, max((file.stat().st_mtime_ns for file in files), default=0))
        if key not in kept or kept[key][0].is_trained or kept[key][0].dtype != torch.float32:
            kept.clear()
            kept[key] = self.load(None, generates)
        return kept[key]

    def sentence_encoder(self) -> SentenceEncoder:
        if self.pack:  # Its weights were tuned on texts with this prefix.
            return SentenceEncoder(text_prefix=read_manifest(self.pack).text_prefix)
        return read_sentence_encoder(self.name, self.sentence_encoder_files(), self.tokenizer.model_max_length)

    def folder(self) -> Path:
        """Where its files are, once it has been loaded."""
        return Path(self.name) if self.pack else self._files.folder()

    def _from_pack(self, pack: Path, generates: bool) -> Backbone:
        manifest = read_manifest(pack)
        if generates and not manifest.task_class.generates:
            raise MVPError(
                f"{pack} was fine-tuned for {manifest.task}, so it cannot generate. Name the original model."
            )
        weights = read_weights(pack, manifest).items()
        state = {name.removeprefix("backbone."): tensor for name, tensor in weights if name.startswith("backbone.")}
        backbone = self._files.with_weights(state, manifest.task_class.generates)
        return backbone.as_encoder() if isinstance(backbone, LanguageModel) and not generates else backbone


def backbone_of(folder: Path, manifest: Manifest, moved_to: str | Path | None = None) -> BackboneSource:
    """That of the pack in `folder`."""
    if moved_to:
        return BackboneSource(str(moved_to))
    if (name := manifest.backbone.name).startswith("../"):
        return BackboneSource(str((folder / name).resolve()))
    return BackboneSource(name, manifest.backbone.revision)
