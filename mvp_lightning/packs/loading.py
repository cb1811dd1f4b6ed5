"""One backbone in memory, and the packs that may go on it."""

from collections.abc import Collection, Iterable, Mapping
from itertools import combinations
from pathlib import Path

import torch

from mvp_lightning.backbone import onednn
from mvp_lightning.backbone.int8 import linear_layers, require_int8, to_int8
from mvp_lightning.backbone.language_model import LanguageModel
from mvp_lightning.backbone.precision import DTYPES, best_precision, lower_frozen_weights
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.formats.fingerprints import same_backbone
from mvp_lightning.model.catalog import import_plugins
from mvp_lightning.packs.backbones import BackboneCache, BackboneSource, Model, backbone_of
from mvp_lightning.packs.dialect import Dialect
from mvp_lightning.packs.pack import Pack
from mvp_lightning.packs.places import Place, exported_dialect, find_packs, named_twice


class LoadedBackbone:
    """A backbone in memory, with the packs that are on it. `Predictor.load` describes the arguments."""

    def __init__(
        self,
        places: Iterable[Place],
        backbone: Model | None = None,
        plugins: Collection[str] = (),
        device: str | None = None,
        mixed_precision: bool = False,
        int8: bool = False,
        dialect: str | Path | None = None,
        kept: BackboneCache | None = None,
    ) -> None:
        self.device, self.plugins = find_device(device), [plugins] if isinstance(plugins, str) else plugins
        self.dtype = DTYPES[best_precision(self.device.type)] if mixed_precision else torch.float32
        self.packs: dict[str, Pack] = {}
        """Replaced, never changed, so that a prediction under way keeps its packs."""
        packs = self._open(places)
        _require_compatible(packs)
        first = next((pack for pack in packs.values() if pack.is_own_backbone), next(iter(packs.values())))
        self._names_dialect = dialect is not None
        dialect = (
            dialect
            if self._names_dialect
            else next(filter(None, (exported_dialect(pack.folder) for pack in packs.values())), None)
        )
        generates = any(pack.generates for pack in packs.values())
        if generates and (int8 or dialect is not None):
            raise MVPError(f"{'int8' if int8 else 'A dialect pack'} is not for generation. Leave it out.")
        if int8 and mixed_precision:
            raise MVPError("int8 cannot be combined with mixed_precision. Leave one out.")
        if int8:
            require_int8(self.device)
        self.dialect = None if dialect is None else Dialect(dialect)
        self._require_dialect(packs)
        if self.dialect and not first.is_own_backbone:
            self.dialect.require_backbone(first.manifest.backbone)
        import_plugins(self.plugins)
        self.source = backbone_of(first.folder, first.manifest, first.folder if first.is_own_backbone else backbone)
        self.backbone, found = self.source.load(None if first.alters_backbone else kept, generates)
        self._views = {generates: (self.backbone, found.fingerprint)}
        """The backbone as the packs that generate take it, and as the others do, each with its fingerprint."""
        if isinstance(self.backbone, LanguageModel):
            self._views[False] = (encoder := self.backbone.as_encoder(), encoder.fingerprint())
        self._altered_by = {name: pack for name, pack in packs.items() if pack.alters_backbone}
        if not first.is_own_backbone and not same_backbone(self._needs(first), self._views[first.generates][1]):
            raise MVPError(
                f"The pack {first.folder} was trained on other backbone weights, tokenizer or config than those in "
                f"'{found.name}'. Name the original with --backbone (in Python, backbone= also takes a loaded model), "
                "or train the pack again."
            )
        own_layers = linear_layers(self.backbone) if int8 else []
        self._attach(packs)
        if self.dialect:
            self.dialect.require_backbone(found)
            self.dialect.attach(self.backbone)
        lower_frozen_weights(self.backbone.network, self.dtype)  # First, so that the device gets no fp32 copy.
        for module in (self.backbone, *(pack.model for pack in packs.values())):
            module.to(self.device)
        if own_layers:
            to_int8(self.backbone, own_layers)
        elif self.dtype == torch.float32 and onednn.is_faster(self.device):
            onednn.use_in(self.backbone.network)

    def add(self, places: Iterable[Place]) -> list[str]:
        packs = self._open(places)
        if altering := [name for name, pack in (self._altered_by | packs).items() if pack.alters_backbone]:
            raise _alters(altering[0])
        self._require_dialect(packs)
        self._attach(packs)
        return list(packs)

    def _require_dialect(self, packs: Mapping[str, Pack]) -> None:
        """A dialect pack changes all the packs. Unless the caller named it, each must have been exported with it."""
        for name, pack in packs.items():
            folder = exported_dialect(pack.folder)
            if folder and not Dialect(folder).is_same(self.dialect):
                loaded = f"the dialect pack {self.dialect.folder}" if self.dialect else "none"
                raise MVPError(
                    f"The pack '{name}' was exported with the dialect pack {folder}, and the backbone has {loaded}. "
                    "Load the export on its own."
                )
            if self.dialect and not (folder or self._names_dialect):
                raise MVPError(
                    f"The dialect pack {self.dialect.folder} of an export would also change the answers of '{name}'. "
                    "Load them apart, or name it with --dialect to put it in front of all the packs."
                )

    def _open(self, places: Iterable[Place]) -> dict[str, Pack]:
        found = find_packs(places)
        if taken := [name for name in found if name in self.packs]:
            raise named_twice(taken[0])
        return {name: Pack(folder, self.plugins) for name, (folder, _) in found.items()}

    def _attach(self, packs: Mapping[str, Pack]) -> None:
        """Put the packs on the backbone: all of them, or none."""
        for name, pack in packs.items():
            if pack.generates not in self._views:
                raise MVPError(
                    f"The pack '{name}' generates, and the backbone was loaded for packs that do not. "
                    "Name it with the others in `Predictor.load`."
                )
            if not same_backbone(self._needs(pack), self._views[pack.generates][1]):
                tuned = [other for other, one in {**self.packs, **packs}.items() if one.is_own_backbone]
                if tuned:
                    raise _alters(name if pack.is_own_backbone else tuned[0])
                raise MVPError(
                    f"The pack '{name}' and those loaded were trained on different backbones "
                    f"({pack.manifest.backbone.name} and {self.source.name}). Load them apart."
                )
        for pack in packs.values():
            pack.attach(self._views[pack.generates][0])
            pack.model.requires_grad_(False).to(self.backbone.device)
        self.packs = {**self.packs, **packs}

    def _needs(self, pack: Pack) -> str:
        """Return the fingerprint of the weights that a pack runs on."""
        if not pack.is_own_backbone:
            return pack.manifest.backbone.fingerprint
        if self.source.pack and self.source.pack.resolve() == pack.folder.resolve():
            return self._views[pack.generates][1]
        return BackboneSource(str(pack.folder)).load(None, pack.generates)[1].fingerprint


def _require_compatible(packs: Mapping[str, Pack]) -> None:
    """Refuse packs that cannot share a backbone, as far as that is known before one is loaded."""
    if len(packs) > 1 and (altering := [name for name, pack in packs.items() if pack.alters_backbone]):
        raise _alters(altering[0])
    trained_on = {name: pack.manifest.backbone for name, pack in packs.items() if not pack.is_own_backbone}
    # One model has two fingerprints: as a whole for the packs that generate, and as an encoder for the others.
    alike = (pair for pair in combinations(trained_on, 2) if packs[pair[0]].generates == packs[pair[1]].generates)
    if not all(same_backbone(trained_on[one].fingerprint, trained_on[other].fingerprint) for one, other in alike):
        pairs = ", ".join(f"{name} on {backbone.name}" for name, backbone in trained_on.items())
        raise MVPError(f"These packs were trained on different backbones ({pairs}). Load them apart.")


def _alters(name: str) -> MVPError:
    return MVPError(
        f"The pack '{name}' alters its backbone, so it cannot share it. Load it on its own, "
        "or, if it is of 'full', with packs that were trained on top of it."
    )


def find_device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise MVPError(f"Cannot use the device '{name}': {first_line(error)}") from error
