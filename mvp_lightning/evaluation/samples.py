"""Some sources, targets and outputs, side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mvp_lightning.files import write_rows

SAMPLES, MAX_SAMPLES = "samples.csv", 100


class Samples:
    """Keeps the first rows of a split or a file, in whatever order they are scored."""

    def __init__(self, *parts: "Samples") -> None:
        self._kept: dict[int, dict[str, str]] = {}
        for part in parts:
            self._keep(part._kept)

    @property
    def rows(self) -> list[dict[str, str]]:
        return list(self._kept.values())

    def add(self, places: Sequence[int], rows: Sequence[dict[str, str]]) -> None:
        """Add rows at these places. They are what `Task.samples` gives, which for most kinds is none."""
        self._keep(dict(zip(places, rows, strict=False)))

    def write(self, folder: Path) -> None:
        if rows := self.rows:
            write_rows(folder / SAMPLES, list(rows[0]), rows)

    def _keep(self, rows: Mapping[int, dict[str, str]]) -> None:
        self._kept = dict(sorted({**self._kept, **rows}.items())[:MAX_SAMPLES])
