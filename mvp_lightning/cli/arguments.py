"""The argument parser of the commands that do not train."""

import argparse
from itertools import takewhile
from pathlib import Path
from typing import Any, NoReturn

from mvp_lightning.errors import MVPError, nearest


class Parser(argparse.ArgumentParser):
    """Reports bad flags in one line, like all other bad input."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"mvp {command}", description=description, allow_abbrev=False)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Name the nearest flag to a mistyped one, before any complaint about the flag that it was meant to be."""
        for word in takewhile(lambda word: word != "--", args or ()):
            flag = word.partition("=")[0]
            is_unknown = flag.startswith("--") and flag not in self._option_string_actions
            if is_unknown and (near := nearest(flag, self._option_string_actions)):
                raise MVPError(f"There is no flag {flag}. Did you mean {near}?")
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        raise MVPError(f"{message}. `{self.prog} --help` lists the flags.")


def share(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or float(text) > 1:
        raise argparse.ArgumentTypeError(f"must be a number from 0 to 1, not {text!r}")
    return float(text)


def user_path(text: str) -> Path:
    """Shells leave the `~` in `--out=~/runs` alone."""
    return Path(text).expanduser()


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)
