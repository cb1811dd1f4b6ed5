"""Saves a picture so that users' names and labels in it can be read, whatever their script."""

import logging
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from mvp_lightning.atomic import staged

log = logging.getLogger(__name__)
DPI = 130


def save_figure(figure: Figure, path: Path, *copies: Path) -> None:
    """Saves it at each path, as PNG or PDF by the suffix. Letters that the usual font lacks come from any other."""
    texts = figure.findobj(Text)
    letters = {letter for text in texts for letter in text.get_text() if letter.isprintable()}
    missing = _lacking(font_manager.findfont(font_manager.FontProperties()), letters)
    families: list[str] = []
    for file in _font_files() if missing else ():
        with suppress(OSError, RuntimeError):  # A font that cannot be read or scaled.
            if missing and (rest := _lacking(file, missing)) != missing:
                font_manager.fontManager.addfont(file)
                missing, families = rest, [*families, FT2Font(file).family_name]
    for text in texts if families else ():
        text.set_fontfamily([*text.get_fontfamily(), *families])
    if missing:
        cure = "Install one that does, such as a Noto font (on Debian, fonts-noto), and run again"
        log.warning(
            "%s shows boxes, since no installed font has %r. %s.", path.name, "".join(sorted(missing)[:10]), cure
        )
    elif matplotlib.__version_info__ < (3, 11) and {"R", "AL"} & set(map(unicodedata.bidirectional, letters)):
        log.warning(
            "%s shows Arabic and Hebrew from left to right. matplotlib 3.11 or later draws them rightly.", path.name
        )
    # Publishers refuse the Type 3 fonts that matplotlib puts in a PDF by default.
    with warnings.catch_warnings(), matplotlib.rc_context({"pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from|Matplotlib currently does not support")
        for target in (path, *copies):
            with staged(target) as draft:
                figure.savefig(draft, format=target.suffix.removeprefix("."), dpi=DPI)


def _lacking(file: str, letters: set[str]) -> set[str]:
    font = FT2Font(file)
    return {letter for letter in letters if not font.get_char_index(ord(letter))}


def _font_files() -> Iterator[str]:
    """Asked of the system, since matplotlib's own list is not renewed when a font is installed."""
    files = sorted(font_manager.findSystemFonts(), key=lambda file: ("regular" not in file.lower(), file))
    return (file for file in files if "lastresort" not in file.lower())  # That one has a box for every letter.
