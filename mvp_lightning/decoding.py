"""The options of generation, and a way to cancel it. Commands check the options without importing torch."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, get_args

from mvp_lightning.errors import MVPError

MAX_NEW_TOKENS, MAX_BEAMS = 1024, 16


@dataclass(frozen=True)
class Decoding:
    """Options for generating a text. For one that is `None`, the pack's own value applies."""

    max_new_tokens: int | None = field(
        default=None, metadata={"help": f"Most tokens to generate, up to {MAX_NEW_TOKENS}. Default: the pack's own."}
    )
    num_beams: int | None = field(
        default=None, metadata={"help": f"Beams, up to {MAX_BEAMS}. 1 is greedy. Default: the pack's own."}
    )
    temperature: float | None = field(default=None, metadata={"help": "Above 0, sample at this temperature."})
    top_p: float | None = field(
        default=None, metadata={"help": "Sample only from the likeliest tokens, up to this share of the probability."}
    )
    seed: int | None = field(default=None, metadata={"help": "With the text, it decides what is sampled. Default: 0."})

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Decoding":
        if unknown := options.keys() - (known := vars(AS_TRAINED)):
            raise MVPError(f"There is no option '{min(unknown)}'. Those for generation are {', '.join(known)}.")
        return cls(**options)

    def __post_init__(self) -> None:
        for option in fields(self):
            number, value = get_args(option.type)[0], getattr(self, option.name)
            if not isinstance(value, (Integral if number is int else Real) | None):
                kind = "a whole number" if number is int else "a number"
                raise MVPError(f"{option.name} must be {kind}, not {value!r:.40}.")
            object.__setattr__(self, option.name, None if value is None else number(value))  # NumPy's too.
        for name, limit in (("max_new_tokens", MAX_NEW_TOKENS), ("num_beams", MAX_BEAMS)):
            if (value := getattr(self, name)) is not None and not 1 <= value <= limit:
                raise MVPError(f"{name} must be a whole number from 1 to {limit}, not {value}.")
        if not 0 <= (self.temperature or 0) < math.inf:
            raise MVPError(f"temperature must be finite, and at least 0, not {self.temperature}.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise MVPError(f"top_p is a share above 0 and up to 1, not {self.top_p}.")
        if self.top_p is not None and self.temperature is None:
            raise MVPError("top_p is for sampling, so it needs a temperature.")
        if self.temperature and (self.num_beams or 1) > 1:
            raise MVPError("Beams and sampling cannot be combined. Leave out num_beams or temperature.")

    def over(self, own: "Decoding") -> "Decoding":
        """Fill the unset options from a pack's `own`. A request to sample turns the pack's beam search off."""
        beams = 1 if self.temperature else self.num_beams or own.num_beams
        return replace(self, max_new_tokens=self.max_new_tokens or own.max_new_tokens, num_beams=beams)


AS_TRAINED = Decoding()


class GenerationCancelledError(Exception):
    """Nobody waits for the texts any longer."""


_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)


@contextmanager
def cancellable(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Generation in this thread asks `is_cancelled` before each token, and raises `GenerationCancelledError` if so."""
    token = _is_cancelled.set(is_cancelled)
    try:
        yield
    finally:
        _is_cancelled.reset(token)


def raise_if_cancelled() -> None:
    if _is_cancelled.get()():
        raise GenerationCancelledError
