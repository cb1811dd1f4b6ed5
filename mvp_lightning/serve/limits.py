"""How much the server takes on. Each limit is a flag."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = field(default=1_000_000, metadata={"help": "A larger request gets 413."})
    max_rows: int = field(default=1000, metadata={"help": "A request with more rows gets 413."})
    max_queue_rows: int = field(default=4000, metadata={"help": "While so many rows wait, requests get 429."})

    @property
    def most_rows(self) -> int:
        """In one request: one that could never fit in the queue should not be told to try again."""
        return min(self.max_rows, self.max_queue_rows)
