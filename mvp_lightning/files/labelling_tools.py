"""Reads the exports of Label Studio, doccano and Prodigy, and fastText's lines."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import cell_text, folded, loose_name
from mvp_lightning.files.decoding import TextFile
from mvp_lightning.files.delimited import plain_lines
from mvp_lightning.files.table import Row, Table
from mvp_lightning.files.texts import unpacked

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_FASTTEXT_COMMENTS = re.compile(r"(?<!\S)__comment__.*")
"""doccano ends a line with its annotators' comments."""
_BESIDE_TEXT = re.compile(r"^__label__[^\s,;|]+ |[^\s,;|] +__label__\S+\s*$")
"""A label with only a space between it and its text. With a delimiter between them, the file is a table."""
_CHOICES = re.compile(r'\[?\{\s*"(choices|taxonomy)":\s*\[')
_VERDICTS = {"accept": "", "reject": "rejected", "ignore": "ignored"}
Results = dict[str, tuple[str, Any]]
"""The type and the value of each of an annotation's controls, by its name."""


def is_fasttext(text: TextFile) -> bool:
    head = list(islice(filter(str.strip, text), 200))
    return 2 * sum("__label__" in line for line in head) > len(head) and any(map(_BESIDE_TEXT.search, head))


def read_fasttext(text: TextFile) -> Table:
    def cells(line: str) -> dict[str, Any]:
        line = _FASTTEXT_COMMENTS.sub("", line)
        # fastText's own examples put a comma after the label.
        rest = _FASTTEXT_LABEL.sub("", line).strip().removeprefix(", ")
        return {"text": rest, "label": [label.rstrip(",") for label in _FASTTEXT_LABEL.findall(line)] or None}

    return Table(str(text), lambda: ((number, cells(row["text"])) for number, row in plain_lines(text)))


def as_labelled(table: Table) -> Table:
    """A tool's export, with its labels in plain columns. Any other table is returned as it is."""
    columns = set(table.columns)
    if columns & {"annotations", "completions"} and dict in table.types.get("data", ()):
        return _label_studio_tasks(table)
    annotation = next((name for name in table.columns if loose_name(name) == "annotationid"), None)
    if annotation or any(_CHOICES.match(value) for name in columns for value in table.values(name)):
        return _label_studio_columns(table, annotation)
    if {"text", "answer"} <= columns and columns & {"label", "spans", "accept", "_input_hash"}:
        answers = table.values("answer")
        return _prodigy(table) if 2 * sum(folded(answer) in _VERDICTS for answer in answers) > len(answers) else table
    if {"text", "label", "Comments"} <= columns and table.types["label"] == {str}:
        return _doccano_csv(table)
    return table


def _label_studio_tasks(table: Table) -> Table:
    """A row for each annotation, as in its CSV, with a column for each control. Model predictions are no labels."""

    def annotations(line: int, task: Mapping[str, Any]) -> list[Results | None]:
        """The results of each of a task's annotations, with `None` for a cancelled one."""
        try:
            every = task.get("annotations") or task.get("completions") or []
            return [
                None if one.get("was_cancelled") or one.get("skipped") else _results(one["result"]) for one in every
            ]
        except (KeyError, TypeError, AttributeError) as error:
            raise MVPError(f"{table.where(line)} is not a Label Studio task. Export it again, as JSON.") from error

    controls: dict[str, str] = {}  # The type of each.
    for line, task in table:
        for annotation in annotations(line, task):
            controls |= {name: kind for name, (kind, _) in (annotation or {}).items()}
    # A control often has the name of the field that it labels, or of the labels that the task was imported with.
    fields = {field for task in table.sample if isinstance(task.get("data"), dict) for field in task["data"]}
    names = {name: f"{name}_annotation" if name in fields else name for name in controls}

    def rows() -> Iterator[Row]:
        for line, task in table:
            data = task["data"] if isinstance(task["data"], dict) else {}
            every = annotations(line, task)
            kept = [annotation for annotation in every if annotation is not None]
            for annotation in kept or [{}]:
                # An annotation with no span says that the text has no entity.
                cells: dict[str, Any] = {
                    names[name]: [] if kept and kind == "labels" else None for name, kind in controls.items()
                }
                cells |= {names[name]: value for name, (_, value) in annotation.items()}
                yield line, {"id": task.get("id"), **data, **cells, "was_cancelled": bool(every and not kept)}

    written = [names[name] for name, kind in controls.items() if kind == "textarea"]
    return table.reshaped(
        rows,
        labels=[name for name in names.values() if name not in written] or written,
        targets=written,
        left_out=lambda row, _: "cancelled" if row["was_cancelled"] else "",
    )


def _results(results: Sequence[Mapping[str, Any]]) -> Results:
    """An annotation's labels by control. Relations, and choices or notes that belong to a span, are left out."""
    controls: Results = {}
    for result in results:
        kind, value = result["type"], result.get("value", {})
        if kind == "labels":
            controls.setdefault(result["from_name"], (kind, []))[1].append(value)
        elif kind == "textarea" and "start" not in value:
            controls[result["from_name"]] = kind, value.get("text")
        elif kind in ("choices", "taxonomy", "rating", "number") and "start" not in value:
            controls[result["from_name"]] = kind, _choices(value)
    return controls


def _choices(value: Any) -> list[str] | float | None:
    """The value of a Label Studio control: its choices, its taxonomy's paths, or its rating or number."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, dict):
        return None
    if not isinstance(chosen := value.get("choices") or value.get("taxonomy"), list):
        return value.get("rating", value.get("number"))
    return ["/".join(map(str, item)) if isinstance(item, list) else item for item in chosen]


def _are_spans(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and "start" in item for item in value)


def _label_studio_columns(table: Table, annotation: str | None) -> Table:
    """Read Label Studio's CSV and JSON-MIN, where one choice is plain text, several are JSON, and no span is blank."""
    choices, spans = set(), set()
    for _, cells in table:
        for name, value in zip(cells, map(unpacked, cells.values()), strict=True):
            if _are_spans(value):
                spans.add(name)
            elif _choices(value) is not None:
                choices.add(name)

    def changes(cells: dict[str, Any]) -> dict[str, Any]:
        found = {name: _choices(unpacked(cells[name])) for name in choices if cell_text(cells[name])}
        chosen = {name: [cells[name]] if value is None else value for name, value in found.items()}
        is_annotated = annotation and cell_text(cells[annotation])
        return cells | chosen | {name: [] for name in spans if is_annotated and not cells[name]}

    return table.mapped(changes, labels=sorted(spans)) if choices or spans else table


def _doccano_csv(table: Table) -> Table:
    """Split the labels, which doccano's CSV joins with `#`."""
    joint = re.compile(r"(?<=.)#(?=[^\s#])")
    if not any(joint.search(cells["label"] or "") for _, cells in table):
        return table
    return table.mapped(lambda cells: cells | {"label": joint.split(cells["label"]) if cells["label"] else None})


def _prodigy(table: Table) -> Table:
    """Read Prodigy's export. `answer` says whether a row's labels hold, or is the label if all rows ask about one."""

    def left_out(cells: Mapping[str, Any], labels: Sequence[str]) -> str:
        answer = folded(cell_text(cells["answer"]))
        return (
            "" if answer == "reject" and "answer" in labels else _VERDICTS.get(answer, "neither accepted nor rejected")
        )

    def filled(name: str) -> bool:
        return name in table.columns and any(value != "[]" for value in table.values(name))

    is_binary = filled("label") and len(set(map(folded, table.values("label")))) == 1
    views = set(table.values("_view_id")) if "_view_id" in table.columns else set()
    if filled("accept"):
        labels = ["accept"]
    elif filled("spans") and "classification" not in views and (not filled("label") or views):
        labels = ["spans"]
    else:
        labels = ["answer" if is_binary or not filled("label") else "label"]
        if filled("spans") and not views:
            labels.append("spans")

    def changes(cells: dict[str, Any]) -> dict[str, Any]:
        if "spans" in labels:
            cells["spans"] = cells["spans"] or []
        if isinstance(cells.get("accept"), list) and isinstance(cells.get("options"), list):
            cells["accept"] = [_option_name(chosen, cells["options"]) for chosen in cells["accept"]]
        return cells

    return table.mapped(changes, labels=labels, left_out=left_out)


def _option_name(chosen: Any, options: list[Any]) -> Any:
    """The text of a Prodigy option whose id is a number. Any other id is a name already."""
    names = (option.get("text") for option in options if isinstance(option, dict) and option.get("id") == chosen)
    return (next(names, None) if str(chosen).lstrip("-").isdecimal() else None) or chosen
