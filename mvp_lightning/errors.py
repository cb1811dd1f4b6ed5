"""The error that users can cause."""


class MVPError(ValueError):
    """Bad input. The message is one line that names the cause and, where there is one, the cure."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
