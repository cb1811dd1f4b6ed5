"""The error that users can cause."""

from importlib.util import find_spec


class MVPError(ValueError):
    """Bad input. The message is one line that names the cause and, where there is one, the cure."""


def first_line(error: BaseException) -> str:
    """The first line of a library's error, which is short enough to quote inside one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise MVPError(f"This needs {missing[0]}. Install it with: pip install 'mvp-lightning[{extra}]'")
