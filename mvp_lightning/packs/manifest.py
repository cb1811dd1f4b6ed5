"""`pack.json`: what a pack is, and what it needs."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import xxhash
from pydantic import BaseModel, Field, ValidationError

from mvp_lightning.data.encoders import encoder_of
from mvp_lightning.data.template import MAX_WINDOWS, Encoder
from mvp_lightning.decoding import AS_TRAINED, MAX_BEAMS, MAX_NEW_TOKENS, Decoding
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.formats import FORMAT
from mvp_lightning.formats.packs import upgrade_pack
from mvp_lightning.kinds import KINDS, Kind, TaskKind
from mvp_lightning.tasks.precision import MAX_PRECISION, Steps

if TYPE_CHECKING:
    from mvp_lightning.backbone.backbone import Backbone

MANIFEST, WEIGHTS, CARD = "pack.json", "weights.safetensors", "README.md"
DIALECT_MANIFEST = "dialect.json"
OWN_BACKBONE = "backbone"
"""A pack of `full` keeps its model's config and tokenizer in this folder, and needs nothing from outside."""
MAX_MEMBERS, MAX_PICKED = 100, 5000
_DIGEST = "manifest_digest"
Schema = TypeVar("Schema", bound=BaseModel)


class BackboneId(BaseModel):
    name: str
    """A hub name, an absolute path, or in an export a path from the pack that begins with `../`."""
    revision: str | None
    fingerprint: str

    def place(self, pack: Path) -> str:
        """Return the hub name or the absolute path of the backbone of the pack in that folder."""
        return str((pack / self.name).resolve()) if self.name.startswith("../") else self.name


class Member(BaseModel):
    """One of the models that a pack mixes."""

    name: str
    method: dict[str, Any]
    label_words: list[str] | None
    lacks: list[str] = []
    """Labels of a merged pack that this party never saw."""


class Manifest(BaseModel):
    format: int = FORMAT
    name: str
    task: Kind
    method: dict[str, Any]
    fields: list[list[str]] = Field(min_length=1, max_length=2)
    label_field: str
    template: str | None
    text_prefix: str = ""
    max_length: int
    labels: list[str]
    label_words: list[str] | None
    metrics: list[str] | None = None
    temperature: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    backbone: BackboneId
    members: list[Member] = Field(default=[], max_length=MAX_MEMBERS)
    """Only a pack with sources, or a merged one, has any. The first has the pack's own `method`."""
    windows: int | None = Field(default=None, ge=1, le=MAX_WINDOWS)
    thresholds: list[float] | None = None
    precisions: Steps | None = None
    unfamiliar: bool = False
    """Whether the weights hold mean embeddings of the training rows."""
    chat_template: str | None = Field(default=None, pattern=r"\{text\}")
    max_new_tokens: int | None = Field(default=None, ge=1, le=MAX_NEW_TOKENS)
    num_beams: int | None = Field(default=None, ge=1, le=MAX_BEAMS)
    weights_digest: str = ""

    @property
    def task_class(self) -> type[TaskKind]:
        return KINDS[self.task]

    def stops_early(self, max_disagreement: float | None = None) -> bool:
        """Return what `TaskModel.stops_early` would, with no need to load the pack."""
        if self.method.get("exits") == "all":
            return bool(self.method.get("max_disagreement") or max_disagreement)
        return bool(self.method.get("exits"))

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.fields, self.task)

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.max_new_tokens, self.num_beams)

    def encoder(self, backbone: "Backbone") -> Encoder:
        return encoder_of(backbone, self)

    def require_abstention(self, min_precision: float, scored_at: float = 0.0) -> None:
        """Refuse thresholds that the pack cannot apply. `scored_at` is the `min_confidence` of an evaluation."""
        if not 0 <= min_precision <= MAX_PRECISION:
            raise MVPError(f"min_precision is a share from 0 to {MAX_PRECISION}, not {min_precision}.")
        if min_precision or scored_at:
            self.require_scores("min_precision" if min_precision else "Scoring at a min_confidence")
        if min_precision and self.precisions is None:
            raise MVPError(
                f"The pack '{self.name}' has no record of its precision. Use min_confidence, "
                "or train it again with --data.train, on held-out rows or with --data.folds."
            )

    def require_branches(self, are_asked: bool) -> None:
        if are_asked and not self.task_class.pools_windows:
            raise MVPError(
                f"The pack '{self.name}' is for {self.task}. Only classifiers and regression give each branch's scores."
            )

    def require_pickable(self, count: int) -> None:
        self.require_scores("Picking rows")
        if not 1 <= count <= MAX_PICKED:
            raise MVPError(f"From 1 to {MAX_PICKED:,} rows can be picked, not {count:,}.")

    def require_scores(self, what: str) -> None:
        if not self.task_class.has_scores:
            raise MVPError(f"{what} is for classifiers, and the pack '{self.name}' is for {self.task}.")


def require_generation(manifests: Iterable[Manifest], decoding: Decoding) -> None:
    """Refuse options for decoding if none of the packs generates."""
    if decoding != AS_TRAINED and not any(manifest.task_class.generates for manifest in manifests):
        given = next(name for name, value in vars(decoding).items() if value is not None)
        raise MVPError(f"{given} is for generation, and none of these packs generates.")


def pack_folder(path: str | Path) -> Path:
    """A run directory stands for its pack."""
    folder = Path(path)
    return folder / "pack" if (folder / "pack" / MANIFEST).is_file() else folder


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise MVPError(f"{folder} is not a pack: it has no {MANIFEST}. A finished run keeps its pack in pack/.")
    manifest = read_description(folder / MANIFEST, Manifest, upgrade_pack)
    content = (folder / MANIFEST).read_bytes()
    stored = json.loads(content).get(_DIGEST)
    named = {*(manifest.precisions or ()), *(label for member in manifest.members for label in member.lacks)}
    if (stored and stored != _digest(content)) or not named <= set(manifest.labels):
        raise MVPError(
            f"The {MANIFEST} of {folder} was edited, so it no longer describes what was trained. Only the pack's name "
            "and its backbone's name and revision may change. Restore the file, or train the pack again."
        )
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Write `pack.json`, with a digest by which `read_manifest` notices an edit."""
    content = manifest.model_dump_json()
    sealed = json.loads(content) | {_DIGEST: _digest(content)}
    (folder / MANIFEST).write_text(json.dumps(sealed, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _digest(content: str | bytes) -> str:
    """Hash all of a `pack.json` that could change an answer. Layout, and 1 in place of 1.0, make no difference."""
    values = json.loads(content, parse_int=float)
    values |= {"name": None, _DIGEST: None, "backbone": values["backbone"]["fingerprint"]}
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())


def read_description(path: Path, schema: type[Schema], upgrade: Callable[[Any], Any]) -> Schema:
    """Read a pack's or a dialect pack's JSON file of any released format, and check it against `schema`."""
    folder = path.parent
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format"]) > FORMAT:
            raise MVPError(
                f"The pack {folder} has format {version}, newer than this release's {FORMAT}. Upgrade mvp-lightning."
            )
        return schema.model_validate(upgrade(content))
    except MVPError:
        raise
    except ValidationError as error:
        fault = error.errors()[0]
        raise damaged(folder, f"{path.name}, {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(folder, f"{path.name} cannot be read ({first_line(error)})") from error


def damaged(folder: Path, cause: str) -> MVPError:
    return MVPError(f"The pack {folder} is damaged: {cause}. Copy it again, or train it again.")
