"""A dialect pack: edits of the lower layers' states, which go in front of every task's pack on a backbone."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, Field
from torch import Tensor

from mvp_lightning.atomic import staged
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.errors import MVPError
from mvp_lightning.formats import FORMAT
from mvp_lightning.formats.fingerprints import same_backbone
from mvp_lightning.formats.packs import upgrade_dialect
from mvp_lightning.model.steered import MAX_RANK, Edits
from mvp_lightning.packs.manifest import DIALECT_MANIFEST, WEIGHTS, BackboneId, damaged, read_description
from mvp_lightning.packs.weights import read_weights, write_weights


class DialectManifest(BaseModel):
    format: int = Field(default=FORMAT, ge=FORMAT)
    rank: int = Field(ge=1, le=MAX_RANK)
    backbone: BackboneId
    weights_digest: str


class DialectEdits(Edits):
    """Edits of the lower half of the layers, which end where the fast and steered recipes begin."""

    def __init__(self, backbone: Backbone, rank: int) -> None:
        super().__init__(backbone, range(max(1, backbone.depth // 2)), rank)

    def forward(self, layer: int, states: Tensor, weights: Tensor | None = None) -> Tensor:
        return super().forward(layer, states, weights) if layer in self.layers else states


class Dialect:
    """A dialect pack that has been read and checked."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        if not (self.folder / DIALECT_MANIFEST).is_file():
            raise MVPError(f"{folder} is not a dialect pack: it has no {DIALECT_MANIFEST}. `mvp dialect` makes one.")
        self.description = read_description(self.folder / DIALECT_MANIFEST, DialectManifest, upgrade_dialect)
        self.state = read_weights(self.folder, self.description)

    def require_backbone(self, backbone: BackboneId) -> None:
        own = self.description.backbone
        if not same_backbone(own.fingerprint, backbone.fingerprint):
            raise MVPError(
                f"The dialect pack {self.folder} was learned on '{own.name}', whose weights or tokenizer are not "
                f"those of the packs' '{backbone.name}'. Learn it on theirs."
            )

    def is_same(self, other: "Dialect | None") -> bool:
        return other is not None and other.description.weights_digest == self.description.weights_digest

    def attach(self, backbone: Backbone) -> None:
        edits = DialectEdits(backbone, self.description.rank).requires_grad_(False)
        try:
            edits.load_state_dict(self.state)
        except RuntimeError as error:
            raise damaged(self.folder, f"its weights do not fit what {DIALECT_MANIFEST} describes") from error
        backbone.dialect = edits

    def copy_to(self, target: Path) -> None:
        target.mkdir()
        for name in (DIALECT_MANIFEST, WEIGHTS):
            shutil.copyfile(self.folder / name, target / name)


def write_dialect(folder: Path, state: Mapping[str, Tensor], rank: int, backbone: BackboneId) -> None:
    with staged(folder) as draft:
        draft.mkdir()
        description = DialectManifest(rank=rank, backbone=backbone, weights_digest=write_weights(draft, state))
        (draft / DIALECT_MANIFEST).write_text(description.model_dump_json(indent=2) + "\n", encoding="utf-8")
