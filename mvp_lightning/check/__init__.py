"""`mvp check`: whether this machine trains as a CPU in fp32 does."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """One line of the report, and for a failure, what to do about it."""

    status: Literal["ok", "skipped", "FAILED"]
    subject: str
    detail: str
    cure: str = ""

    def __str__(self) -> str:
        line = f"{self.status:<8} {self.subject:<38} {self.detail}"
        return f"{line}\n{'':<8} Cure: {self.cure}" if self.cure else line
