"""The error that users can cause."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec


class MVPError(ValueError):
    """Bad input. The message is one line that names the cause and, where there is one, the cure."""


def first_line(error: BaseException) -> str:
    """The first line of a library's error, which is short enough to quote inside one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise MVPError(f"This needs {missing[0]}. Install it with: pip install 'mvp-lightning[{extra}]'")


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Return the known flag or command that a mistyped one most likely stands for."""
    known = list(known)
    in_a_group = [flag for flag in known if flag.endswith(f".{name.rpartition('.')[2]}")]
    return next(iter(get_close_matches(name, known, 1, 0.85) or in_a_group or get_close_matches(name, known, 1)), None)


@contextmanager
def out_of_memory(cure: str) -> Iterator[None]:
    """Turn a failure to allocate, on the host or on a device, into an error that names the cure."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        is_torch = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
        if not (isinstance(error, MemoryError) or is_torch):
            raise
        raise MVPError(f"Out of memory ({first_line(error):.100}). {cure}") from error
