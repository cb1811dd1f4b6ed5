"""Brings a released `pack.json` or `dialect.json` to the present format, as plain data.

The values here are those that each release used. They must not follow later changes of the defaults.
"""

from collections.abc import Callable, Mapping
from typing import Any

from mvp_lightning.formats import FORMAT

Content = dict[str, Any]
_PER_TOKEN_KINDS = ("tagging", "qa", "generation")


def upgrade_pack(content: Mapping[str, Any]) -> Content:
    """Return the content of a `pack.json` of any released format in the present one. An export's packs are the same."""
    upgraded = dict(content)
    for version in range(content["format"], FORMAT):
        upgraded = _STEPS[version](upgraded) | {"format": version + 1}
    return upgraded


def upgrade_dialect(content: Mapping[str, Any]) -> Content:
    """Return the content of a `dialect.json` in the present format. Before format 4, all of them had the number 1."""
    return {**content, "format": FORMAT} if content["format"] in (1, 4) else dict(content)


def upgrade_method(description: Mapping[str, Any], kind: str | None) -> Content:
    """Return a method's description from formats 1 to 3 with a concrete value for each `auto`, null or later option.

    Args:
        description: The method's name and options. It may be that of a user's subclass.
        kind: The kind of task that it was trained for, on which `auto` depended. `None` is classification.
    """
    method = dict(description)
    per_token, generates = kind in _PER_TOKEN_KINDS, kind == "generation"
    meaning_of_auto = {
        "lengths": [16] if generates else [4, 2] if per_token else [1, 1],
        "read_only": not per_token,
        "entry": 0.0 if generates else 0.5,
        "pooling": "first",
    }
    method |= {option: value for option, value in meaning_of_auto.items() if method.get(option) == "auto"}

    # In a user's method that is no subclass of MVP, null may be a value in its own right.
    if method["name"] == "mvp" or {"normalised", "read_only"} & method.keys():
        meaning_of_null = {
            "pooling": "first",
            "exits": [],
            "max_disagreement": 0.02 if method.get("exits") else 0.01,  # Without exits it has no effect.
        }
        # A subclass may take only the options that it was stored with.
        known = {*meaning_of_null} if method["name"] == "mvp" else {*method}
        method |= {name: value for name, value in meaning_of_null.items() if name in known and method.get(name) is None}

    if method["name"] == "mvp":
        method.setdefault("separate_heads", False)
    if method["name"] == "steered":
        method.setdefault("edits", 1)
    if method["name"] == "lora":
        method.setdefault("targets", None)

    gate = method.get("gate")
    is_attention = isinstance(gate, Mapping) and (gate.get("name") == "attention" or {"width", "start_norm"} <= {*gate})
    if gate and is_attention and gate.get("start_norm") is None:
        method["gate"] = {**gate, "start_norm": 1.0}
    return method


def _from_1(pack: Content) -> Content:
    """Format 2 added task kinds, with their metrics, and calibration."""
    return {"metrics": None, "temperature": 1.0} | pack


def _from_2(pack: Content) -> Content:
    """Format 3 added sentence encoders, mixtures, windows, abstention and generation."""
    unset = ("windows", "thresholds", "precisions", "chat_template", "max_new_tokens", "num_beams")
    return dict.fromkeys(unset) | {"text_prefix": "", "members": [], "unfamiliar": False} | pack


def _from_3(pack: Content) -> Content:
    """In format 4, a method's options are concrete values, and a precision allows for the luck of few rows."""
    pack = _from_2(pack)  # Format 3 gained these keys one at a time.
    members = [member | {"method": upgrade_method(member["method"], pack["task"])} for member in pack["members"]]
    # A pack with sources may have been calibrated on rows that they had learned.
    precisions = None if members or pack["precisions"] is None else _assured_precisions(pack["precisions"])
    return pack | {"method": upgrade_method(pack["method"], pack["task"]), "members": members, "precisions": precisions}


def _from_4(pack: Content) -> Content:
    """Format 5 added exits at the heads of several depths, and at the embedding layer."""
    return pack


def _assured_precisions(precisions: Mapping[str, Mapping[str, float]]) -> Content:
    """Lower each precision to the low end of its 99% interval on the fewest rows that could have given it.

    Format 3 kept no counts. It took `right / (answers + 1)`, so `p` percent needed `p / (100 - p)` right answers.
    """
    assured: Content = {}
    for label, steps in precisions.items():
        assured[label] = {}
        for percent, score in sorted((int(percent), score) for percent, score in steps.items()):
            assured[label].setdefault(str(int(100 * percent / (percent + 2.58**2 * (100 - percent)))), score)
    return assured


_STEPS: dict[int, Callable[[Content], Content]] = {1: _from_1, 2: _from_2, 3: _from_3, 4: _from_4}
