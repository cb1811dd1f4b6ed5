"""Rows that keep their texts or labels inside one cell: chats, spaCy's annotations and the hub's translations."""

from collections.abc import Mapping
from typing import Any

from mvp_lightning.files import roles
from mvp_lightning.files.cells import folded
from mvp_lightning.files.table import Table
from mvp_lightning.files.texts import unpacked

_CHAT_COLUMNS = ("messages", "conversations", "conversation")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_SPACY_KEYS = {"entities", "cats"}


def unnested(table: Table) -> Table:
    """The table with such a cell's parts as columns. Any other table is returned as it is."""
    if set(table.columns) - {"id"} == {"translation"} and table.types["translation"] - {type(None)} == {dict}:
        return _translations(table)
    for column in table.columns:
        if column in _CHAT_COLUMNS and "text" not in table.columns and _holds_chats(table, column):
            return _chats(table, column)
        if dict in table.types[column] and len(table.columns) == 2 and _holds_annotations(table, column):
            return _spacy_examples(table, column)
    if {"text", "ents"} <= set(table.columns) or {"text", "cats", "tokens"} <= set(table.columns):
        table.texts, table.labels = ["text"], _annotated(table, ("ents", "cats"))  # What `Doc.to_json` writes.
    return table


def _translations(table: Table) -> Table:
    languages = sorted({name for row in table.sample for name in row.get("translation") or ()})

    def columns(cells: dict[str, Any]) -> dict[str, Any]:
        translations = cells.pop("translation") or {}
        return cells | translations

    return table.mapped(columns, texts=languages)


def _holds_chats(table: Table, column: str) -> bool:
    return any(role == "user" for row in table.sample[:10] for role, _ in _turns(row.get(column)))


def _turns(cell: Any) -> list[tuple[str, str]]:
    """Each turn's role and text, as OpenAI's API or ShareGPT writes them."""
    turns = []
    messages = unpacked(cell)
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, Mapping):
            role = folded(str(message.get("role", message.get("from"))))
            content = message.get("content", message.get("value"))
            if isinstance(content, list):
                content = "\n".join(part["text"] for part in content if isinstance(part, Mapping) and part.get("text"))
            turns.append((_ROLES.get(role, role), "" if content is None else str(content)))
    return turns


def _chats(table: Table, column: str) -> Table:
    """Split chats into the assistant's last turn, as `reply`, and the turns before it, as `text`."""

    def columns(cells: dict[str, Any]) -> dict[str, Any]:
        turns = _turns(cells[column])
        system = "\n".join(text for role, text in turns if role == "system")
        turns = [turn for turn in turns if turn[0] != "system"]
        reply = turns.pop()[1] if turns and turns[-1][0] == "assistant" else None
        text = turns[0][1] if len(turns) == 1 else "\n".join(f"{role}: {text}" for role, text in turns)
        return cells | ({"system": system} if system else {}) | {"text": text, "reply": reply}

    return table.mapped(columns, labels=roles.named_labels(table) or ["reply"], targets=["reply"])


def _holds_annotations(table: Table, column: str) -> bool:
    cells = [row.get(column) for row in table.sample]
    return all(cell is None or (isinstance(cell, dict) and cell.keys() & _SPACY_KEYS) for cell in cells)


def _spacy_examples(table: Table, column: str) -> Table:
    """Read spaCy's training examples, which are pairs of a text and its annotations."""
    [text] = set(table.columns) - {column}
    examples = table.mapped(lambda cells: {"text": cells[text], **(cells[column] or {})})
    examples.labels = _annotated(examples, ("entities", "cats"))
    return examples


def _annotated(table: Table, columns: tuple[str, ...]) -> list[str]:
    return [name for name in columns if name in table.columns and set(table.values(name)) - {"[]", "{}"}]
