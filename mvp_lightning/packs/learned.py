"""A run's `learned.npz`: hashes of the texts that its pack has learned, so that no later run scores on them.

A hash confirms a guessed text. So the record lies beside the pack and never in it, and only its owner can read it.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mvp_lightning import atomic
from mvp_lightning.data.holdout import Learned
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.manifest import read_manifest
from mvp_lightning.packs.places import Place, find_packs

RECORD = "learned.npz"


def write_record(run: Path, inherited: Learned, own: Learned | None = None, pack: Path | None = None) -> None:
    """Record what the run's starting packs had learned, and once its `pack` is written, what it added to that."""
    parts = {"inherited": inherited, "own": own or Learned()}
    arrays: dict[str, Any] = {
        f"{name}/{field}": values for name, part in parts.items() for field, values in part._asdict().items()
    }
    with atomic.staged(run / RECORD, private=True) as draft, draft.open("wb") as file:
        np.savez(file, pack=read_manifest(pack).weights_digest if pack else "", **arrays)


def inherited_by(run: Path) -> Learned | None:
    """What a run's starting packs had learned when it began, or `None` if it has no record."""
    record = _read(run)
    return record and record[1]


def learned_by(places: Iterable[Place]) -> Learned:
    """What these packs and their ancestors have learned. A pack that is not beside its own record is unknown."""
    learned = Learned()
    for place in places:
        try:
            packs = list(find_packs([place]).values())
        except MVPError:  # A checkpoint outlives the packs that it started from.
            packs, learned = [], learned | Learned(unknown=(str(place),))
        for folder, manifest in packs:
            record = _read(folder.resolve().parent)
            if record and record[0] and record[0] == manifest.weights_digest:
                learned = learned | record[1] | record[2]
            else:
                learned |= Learned(unknown=(str(folder),))
    return learned


def _read(run: Path) -> tuple[str, Learned, Learned] | None:
    """The digest of the pack's weights, what the run inherited, and what it added."""
    try:
        with (run / RECORD).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            inherited, own = (
                Learned(arrays[f"{name}/trained"], arrays[f"{name}/held_out"], (*map(str, arrays[f"{name}/unknown"]),))
                for name in ("inherited", "own")
            )
            return str(arrays["pack"]), inherited, own
    except (OSError, ValueError, KeyError, EOFError, BadZipFile):
        return None
