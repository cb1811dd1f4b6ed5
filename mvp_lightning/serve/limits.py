"""The server's limits. Each is a flag of `mvp serve`, which reads them without importing FastAPI."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Limits:
    """The sizes above which requests are refused. An input counts as one row for each pack that it goes to."""

    max_body_bytes: int = field(default=1_000_000, metadata={"help": "A larger request gets 413."})
    max_rows: int = field(default=1000, metadata={"help": "A request with more rows (inputs times packs) gets 413."})
    max_queue_rows: int = field(default=4000, metadata={"help": "While so many rows wait, requests get 429."})

    @property
    def max_request_rows(self) -> int:
        """A request that could never fit in the queue is too large, and should not be told to try again."""
        return min(self.max_rows, self.max_queue_rows)
