"""Redraws the parts of a Markdown page that stand between `<!-- mvp report: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Sequence
from pathlib import Path

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.plotting import save_figure
from mvp_lightning.reports import claims
from mvp_lightning.reports.sources import read_records
from mvp_lightning.reports.studies import STUDIES, finished_cells, missing_parts, study_tables
from mvp_lightning.reports.tables import Table
from mvp_lightning.runs.records import Record

_START, _END = r"<!-- mvp report: (\w+) -->", "<!-- end -->"
_PART = re.compile(rf"{_START}((?:(?!<!-- mvp report).)*?){_END}", re.S)


class Results:
    """What some runs show of the small budget's tables and claims."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._runs = {study.name: finished_cells(study, records) for study in STUDIES}
        tables = [table for study in STUDIES for table in study_tables(study, self._runs[study.name])]
        self.pictures = {f"{name}.png": figure for table in tables for name, figure in table.plots.items()}
        self.parts = {
            "tables": "\n".join([self._not_measured(), *(table.markdown(level=3) for table in tables)]).strip(),
            "claims": self._claims(claims.PAPERS),
            "recipes": self._claims(claims.OURS),
        }

    def redrawn(self, page: Path) -> str:
        """Return the page's text with its marked parts replaced."""
        text = _read(page)
        names = [name for name, _ in _PART.findall(text)]
        if not names or len(names) != len(re.findall(_START, text)) or not set(names) <= self.parts.keys():
            raise MVPError(
                f"{page} must mark each part to redraw with <!-- mvp report: NAME --> and {_END}, where NAME is one "
                f"of {', '.join(self.parts)}."
            )
        return _PART.sub(lambda part: f"<!-- mvp report: {part[1]} -->\n{self.parts[part[1]]}\n{_END}", text)

    def _not_measured(self) -> str:
        missing = [part for study in STUDIES for part in missing_parts(study, self._runs[study.name])]
        return f"Not measured yet: {'; '.join(missing)}.\n" if missing else ""

    def _claims(self, tested: Sequence[claims.Claim]) -> str:
        findings = [finding for claim in tested if (finding := claim.finding(self._runs[claim.study.name]))]
        if not findings:
            return f"None of these {len(tested)} claims has a verdict yet, since their runs have not been made."
        header = ["Claim", "Measured on", "Difference, with its 95% interval", "Verdict"]
        cells = Table("claims", "", header, list(map(list, findings)), len(header)).markdown_cells()
        if len(findings) == len(tested):
            return cells
        return (
            f"{cells}\n\nThe runs for {len(tested) - len(findings)} of these {len(tested)} claims have not been made."
        )


def redraw_page(sources: Sequence[str | Path], page: Path) -> str:
    """Redraw a page and the pictures beside it, and return what to print. Only the page's own pictures are replaced."""
    records = [task for source in sources for record in read_records(source) for task in record.parts]
    results = Results(records)
    text = results.redrawn(page)
    pictures = [page.with_name(name) for name in _pictures(text)]
    earlier = {page.with_name(name).resolve() for name in _pictures(_read(page))}
    for picture in pictures:
        atomic.require_writable(picture, "The page did not show it before. Move it.", is_ours=earlier.__contains__)
    for picture in pictures:
        save_figure(results.pictures[picture.name], picture)
    atomic.write_text(page.resolve(), text)
    return f"{len(records)} runs: {page}"


def _pictures(text: str) -> list[str]:
    """The names of the pictures that a page's marked parts show."""
    return [name for _, part in _PART.findall(text) for name in re.findall(r"^!\[.*\]\((\w+\.png)\)$", part, re.M)]


def _read(page: Path) -> str:
    try:
        return page.read_bytes().decode("utf-8")
    except (OSError, UnicodeError) as error:
        raise MVPError(f"Cannot read {page}: {first_line(error)}") from error
