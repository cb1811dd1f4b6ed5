"""Packs in memory, each on its backbone. A backbone is loaded once, for all the packs that can share it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

import torch
from torch import nn

from mvp_lightning.backbone.int8 import linear_layers, require_int8
from mvp_lightning.backbone.language_model import LanguageModel
from mvp_lightning.backbone.precision import best_dtype
from mvp_lightning.backbone.preparing import prepare
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.formats.fingerprints import same_backbone
from mvp_lightning.model.catalog import import_plugins
from mvp_lightning.packs.backbones import BackboneCache, Model, backbone_of
from mvp_lightning.packs.dialect import Dialect
from mvp_lightning.packs.manifest import read_manifest
from mvp_lightning.packs.pack import Pack
from mvp_lightning.packs.places import Place, exported_dialect, find_packs, named_twice


class LoadedBackbone:
    """One backbone in memory.

    Args:
        first: The pack that it is loaded for.
        moved_to: Stands in for the backbone that the pack names.
        kept: Where a backbone is shared with other predictors.
    """

    def __init__(self, first: Pack, moved_to: Model | None, kept: BackboneCache | None) -> None:
        self.source = backbone_of(first.folder, first.manifest, first.folder if first.is_own_backbone else moved_to)
        self.backbone, self.identity = self.source.load(None if first.alters_backbone else kept, first.generates)
        self.dialect: Dialect | None = None
        self.dtype = torch.float32
        """The format of its matrix products."""
        self._undo: Callable[[], None] = lambda: None
        self.is_altered = first.alters_backbone
        """Whether the first pack changes what it computes, so that no other can share it."""
        self._views = {first.generates: (self.backbone, self.identity.fingerprint)}
        """The backbone as the packs that generate take it, and as the others do, each with its fingerprint."""
        if isinstance(self.backbone, LanguageModel):
            self._views[False] = (encoder := self.backbone.as_encoder(), encoder.fingerprint())
        if not first.is_own_backbone and not self._has_weights_of(first):
            raise MVPError(
                f"The pack {first.folder} was trained on other backbone weights, tokenizer or config than those in "
                f"'{self.identity.name}'. Name the original with --backbone (in Python, backbone= also takes a loaded "
                "model), or train the pack again."
            )

    def suits(self, pack: Pack) -> bool:
        """Whether a further pack can go on this backbone."""
        return not (self.is_altered or pack.alters_backbone) and self._has_weights_of(pack)

    def attach(self, pack: Pack) -> None:
        pack.attach(self._views[pack.generates][0])
        pack.model.requires_grad_(False).to(self.backbone.device)
        pack.dtype = self.dtype

    def prepare(
        self, dtype: torch.dtype, device: torch.device, packs: Iterable[Pack], in_int8: Sequence[nn.Linear] = ()
    ) -> None:
        """Set the format of its products. Its `packs` share their passes, and so they share that too."""
        self._undo()
        self._undo, self.dtype = prepare(self.backbone, dtype, device, in_int8), dtype
        for pack in packs:
            pack.dtype = dtype

    def carries(self, pack: Pack) -> bool:
        return any(pack.model.backbone is view for view, _ in self._views.values())

    def _has_weights_of(self, pack: Pack) -> bool:
        if pack.generates not in self._views:
            return False
        if not pack.is_own_backbone:
            return same_backbone(pack.manifest.backbone.fingerprint, self._views[pack.generates][1])
        if not self.source.pack:
            return False
        digest = pack.manifest.weights_digest  # The earliest packs have none.
        is_copy = bool(digest) and digest == read_manifest(self.source.pack).weights_digest
        return is_copy or self.source.pack.resolve() == pack.folder.resolve()


class LoadedPacks:
    """Packs, and the backbones that they are on. `Predictor.load` describes the arguments."""

    def __init__(
        self,
        places: Iterable[Place],
        backbone: Model | None = None,
        plugins: Collection[str] = (),
        device: str | None = None,
        mixed_precision: bool = False,
        int8: bool = False,
        dialect: str | Path | None = None,
        fp32: bool = False,
        kept: BackboneCache | None = None,
    ) -> None:
        self.device, self.plugins = find_device(device), [plugins] if isinstance(plugins, str) else plugins
        formats = {"fp32": fp32, "int8": int8, "mixed_precision": mixed_precision}
        if len(asked := [name for name, is_asked in formats.items() if is_asked]) > 1:
            raise MVPError(f"{asked[0]} cannot be combined with {asked[1]}. Leave one out.")
        self._dtype: torch.dtype | None = None
        """The format that was asked for. By default each backbone has its own."""
        if asked:
            self._dtype = best_dtype(self.device) if mixed_precision else torch.float32
        if int8:
            require_int8(self.device)
        self._int8, self._kept = int8, kept
        self._dialect = None if dialect is None else Dialect(dialect)
        self.backbones: list[LoadedBackbone] = []
        self.packs: dict[str, Pack] = {}
        """Like `backbones`, it is replaced and never changed, so that a prediction under way keeps its packs."""
        self.add(places, None if backbone == "" else backbone)

    def add(self, places: Iterable[Place], moved_to: Model | None = None) -> list[str]:
        """Load all of these packs, or none, and return their names."""
        packs, backbones = self._open(places), list(self.backbones)
        import_plugins(self.plugins)
        # A fine-tuned model serves the packs that were trained on it, and a whole model those of its encoder.
        waiting = dict(sorted(packs.items(), key=lambda item: (not item[1].is_own_backbone, not item[1].generates)))
        for loaded in backbones:
            self._attach(joining := _taken_by(loaded, waiting), loaded)
            if _need_fp32(joining) and not self._dtype and loaded.dtype != torch.float32:
                loaded.prepare(
                    torch.float32, self.device, [*joining.values(), *filter(loaded.carries, self.packs.values())]
                )
        while waiting:
            name = next(iter(waiting))
            first = waiting.pop(name)
            if moved_to is not None and backbones and not first.is_own_backbone:
                raise MVPError(
                    f"--backbone stands for one backbone, and the pack '{name}' needs another than the others do. "
                    "Leave it out, and give a backbone that has moved its new name in its packs' pack.json."
                )
            backbones.append(loaded := LoadedBackbone(first, moved_to, self._kept))
            self._start(loaded, {name: first} | _taken_by(loaded, waiting))
        self.backbones, self.packs = backbones, self.packs | packs
        return list(packs)

    def remove(self, gone: Pack) -> None:
        """A stock backbone stays for later packs. One that was altered or fine-tuned goes with its last pack."""
        self.packs = {name: pack for name, pack in self.packs.items() if pack is not gone}
        self.backbones = [
            loaded
            for loaded in self.backbones
            if not (loaded.is_altered or loaded.source.pack) or any(map(loaded.carries, self.packs.values()))
        ]

    def _open(self, places: Iterable[Place]) -> dict[str, Pack]:
        found = find_packs(places)
        if taken := [name for name in found if name in self.packs]:
            raise named_twice(taken[0])
        packs = {name: Pack(folder, self.plugins) for name, (folder, _) in found.items()}
        if any(pack.generates for pack in packs.values()) and (self._int8 or self._dialect):
            raise MVPError(f"{'int8' if self._int8 else 'A dialect pack'} is not for generation. Leave it out.")
        for pack in packs.values():
            if self._dialect and not pack.is_own_backbone:
                self._dialect.require_backbone(pack.manifest.backbone)
        return packs

    def _start(self, loaded: LoadedBackbone, packs: Mapping[str, Pack]) -> None:
        """Put its first packs on a new backbone, and bring both to the device and the precision."""
        backbone = loaded.backbone
        exported = next(filter(None, (exported_dialect(pack.folder) for pack in packs.values())), None)
        loaded.dialect = self._dialect or (Dialect(exported) if exported else None)
        own_layers = linear_layers(backbone) if self._int8 else []
        self._attach(packs, loaded)
        if loaded.dialect:
            loaded.dialect.require_backbone(loaded.identity)
            loaded.dialect.attach(backbone)
        dtype = self._dtype or (torch.float32 if _need_fp32(packs) else backbone.default_dtype(self.device))
        loaded.prepare(dtype, self.device, packs.values(), own_layers)  # First, so that the device gets no fp32 copy.
        for module in (backbone, *(pack.model for pack in packs.values())):
            module.to(self.device)

    def _attach(self, packs: Mapping[str, Pack], loaded: LoadedBackbone) -> None:
        """A dialect pack changes all of a backbone's packs. Unless the caller named it, each was exported with it."""
        for name, pack in packs.items():
            folder, dialect = exported_dialect(pack.folder), loaded.dialect
            if folder and not Dialect(folder).is_same(dialect):
                present = f"the dialect pack {dialect.folder}" if dialect else "none"
                raise MVPError(
                    f"The pack '{name}' was exported with the dialect pack {folder}, and the backbone has {present}. "
                    "Load the export on its own."
                )
            if dialect and not (folder or self._dialect):
                raise MVPError(
                    f"The dialect pack {dialect.folder} of an export would also change the answers of '{name}'. "
                    "Load them apart, or name it with --dialect to put it in front of all the packs."
                )
            loaded.attach(pack)


def _need_fp32(packs: Mapping[str, Pack]) -> bool:
    return any(pack.manifest.task_class.needs_fp32 for pack in packs.values())


def _taken_by(loaded: LoadedBackbone, waiting: dict[str, Pack]) -> dict[str, Pack]:
    """Take the packs that can go on a backbone out of `waiting`."""
    return {name: waiting.pop(name) for name, pack in list(waiting.items()) if loaded.suits(pack)}


def find_device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise MVPError(f"Cannot use the device '{name}': {first_line(error)}") from error
