"""Packs and predictions as the page shows them. The page itself knows no task kind."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import xxhash

from mvp_lightning.data.examples import examples_of, layout_of
from mvp_lightning.files.cells import folded
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labels import spoken
from mvp_lightning.files.texts import SLOTS
from mvp_lightning.kinds import Prediction, Texts

if TYPE_CHECKING:
    from mvp_lightning.packs.loading import LoadedPacks
    from mvp_lightning.packs.pack import Pack

QUOTED_CHARACTERS = 40
MARKED_WORDS, MIN_MARKED_SHARE = 12, 0.2
Caption = TypeVar("Caption")


def server_view(loaded: "LoadedPacks") -> dict[str, Any]:
    """Describe the packs, with one form for those that take the same fields. A backbone's folder is not disclosed.

    `version` changes with the description, so the server can tell that an open page shows other packs than it has.
    """
    forms: dict[str, dict[str, Any]] = {}
    for name, pack in loaded.packs.items():
        fields = _fields(pack.inputs)
        forms.setdefault(repr(fields), {"fields": fields, "packs": []})["packs"].append(_pack_view(name, pack))
    used = [one for one in loaded.backbones if any(map(one.carries, loaded.packs.values()))]
    names = [one.backbone.config.model_type if Path(one.source.name).is_absolute() else one.source.name for one in used]
    view = {"backbones": names, "forms": list(forms.values())}
    return view | {"version": xxhash.xxh3_64_hexdigest(json.dumps(view).encode())}


def answer_view(pack: "Pack", row: list[str], prediction: Prediction) -> dict[str, Any]:
    task, texts = pack.manifest.task_class, pack.inputs.texts(row)
    answer, scores = task.view(prediction, texts)
    marks = task.marks(prediction)
    return {
        "answer": answer,
        "scores": sorted(scores, key=lambda bar: -bar[1]),
        "passage": list(_pieces(texts[-1], marks)) if marks else [],
        "evidence": _weighed_pieces(pack.inputs.as_given(row), prediction.get("evidence", [])),
        "cuts": list(_cuts(pack, texts)),
        "unfamiliar": bool(prediction.get("unfamiliar")),
        "unreadable": bool(prediction.get("unreadable")),
        "gate": prediction["gate"],
        "layers": prediction.get("layers", pack.model.backbone.depth),
    }


def _pack_view(name: str, pack: "Pack") -> dict[str, Any]:
    manifest, task = pack.manifest, pack.manifest.task_class
    return {
        "name": name,
        "kind": task.title or spoken(task.kind),
        "labels": task.possible_answers(manifest.labels),
        "prompts": manifest.method.get("lengths", []),
        "staged": manifest.stops_early(),
        "depth": pack.model.backbone.depth,
    }


def _fields(inputs: Inputs) -> list[dict[str, Any]]:
    """Describe a form's boxes. One for choices takes an item on each line, but a list of words is typed as a text."""
    return [
        {"caption": caption, "lines": at > 0 and at == inputs.task.list_slot}
        for at, caption in enumerate(_captions(inputs))
    ]


def _captions(inputs: Inputs) -> Sequence[str]:
    if inputs.task.captions or len(inputs.fields) == 1:
        return inputs.task.captions or ["Text"]
    names = [" and ".join(map(spoken, columns)) for columns in inputs.fields]
    is_usual = list(map(folded, names)) == list(map(spoken, SLOTS))
    return ["First text", "Second text"] if is_usual else [name[:1].upper() + name[1:] for name in names]


def _pieces(text: str, marks: Sequence[tuple[int, int, Caption]]) -> Iterator[tuple[str, Caption | None]]:
    """Split a text into marked and unmarked pieces here, since JavaScript counts an emoji as two characters."""
    at = 0
    for start, end, caption in marks:
        yield from [(text[at:start], None), (text[start:end], caption)]
        at = end
    yield text[at:], None


def _weighed_pieces(text: str, evidence: list[dict[str, Any]]) -> list[tuple[str, float | None]]:
    """Split a text into plain pieces and its weightiest words, each with its weight as a share of the largest."""
    largest = max((abs(word["weight"]) for word in evidence), default=0)
    if not largest:
        return []
    words = sorted(evidence, key=lambda word: -abs(word["weight"]))[:MARKED_WORDS]
    marks = [(word["start"], word["end"], word["weight"] / largest) for word in words]
    return list(_pieces(text, sorted(mark for mark in marks if abs(mark[2]) >= MIN_MARKED_SHARE)))


def _cuts(pack: "Pack", texts: Texts) -> Iterator[dict[str, Any]]:
    [example] = examples_of(pack.encoder, [texts])
    if not example.cut:
        return
    fields = _fields(pack.inputs)
    for at, read in enumerate(layout_of(pack.encoder).characters_read(pack.encoder, example, texts)):
        if read < len(texts[at]):
            field = fields[min(at, len(fields) - 1)]
            yield {
                "field": f"{field['caption']}, number {at}" if field["lines"] else field["caption"],
                "read": read,
                "of": len(texts[at]),
                "ending": texts[at][:read][-QUOTED_CHARACTERS:].strip(),
            }
