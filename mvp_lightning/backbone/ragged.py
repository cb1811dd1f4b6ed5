"""Rows of different lengths stored end to end, so that no matrix product is spent on padding."""

from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the host without waiting for the device. MPS may read the tensor after it is freed, so it waits."""
    return tensor.to(device, non_blocking=device.type != "mps")


class Ragged:
    """Converts between `(tokens, ...)` and the `(rows, longest, ...)` that attention needs.

    Each index is worked out on the host, and sent to the device when it is first used.
    """

    def __init__(self, lengths: Tensor | list[int], device: torch.device, positions: Tensor | None = None) -> None:
        """`positions`, `(tokens,)` on the host, are for rows that are not whole texts counted from 0."""
        self.lengths, self.device = torch.as_tensor(lengths), device
        self.counts: list[int] = lengths if isinstance(lengths, list) else lengths.tolist()
        """The same as `lengths`, as a list."""
        self._given_positions = positions
        self.longest: int = max(self.counts)
        self._even = min(self.counts) == self.longest

    @cached_property
    def bounds(self) -> Tensor:
        """`(rows + 1,)` on the host: where each row starts, and where the last one ends."""
        return torch.tensor([0, *accumulate(self.counts)])

    @cached_property
    def starts(self) -> Tensor:
        return self.bounds[:-1]

    @cached_property
    def _is_real(self) -> Tensor:
        return torch.arange(self.longest) < self.lengths[:, None]

    @cached_property
    def _positions(self) -> Tensor:
        if self._given_positions is not None:
            return self._given_positions
        return (torch.arange(self.longest) < self.lengths[:, None]).nonzero()[:, 1]

    @cached_property
    def mask(self) -> Tensor:
        """`(rows, longest)`, true where there is a token."""
        return send(self._is_real, self.device)

    @cached_property
    def positions(self) -> Tensor:
        return send(self._positions, self.device)

    @cached_property
    def padded_positions(self) -> Tensor:
        return self.pad(self.positions)

    @cached_property
    def _slot_of_token(self) -> Tensor:
        return send(self._is_real.flatten().nonzero()[:, 0], self.device)

    @cached_property
    def _token_of_slot(self) -> Tensor:
        return send((self._is_real.flatten().cumsum(0) - 1).clamp(min=0), self.device)

    def pad(self, tokens: Tensor) -> Tensor:
        """Padding repeats a real token; `mask` says which places to ignore."""
        slots = tokens if self._even else tokens.index_select(0, self._token_of_slot)
        return slots.view(len(self.counts), self.longest, *tokens.shape[1:])

    def unpad(self, rows: Tensor) -> Tensor:
        tokens = rows.flatten(0, 1)
        return tokens if self._even else tokens.index_select(0, self._slot_of_token)

    def mean(self, tokens: Tensor) -> Tensor:
        """From `(tokens, ...)` to `(rows, ...)`."""
        return torch.stack([row.mean(0) for row in tokens.split(self.counts)])

    def pool(self, tokens: Tensor, pooling: str) -> Tensor:
        """Each row's `mean`, its first token (`cls`), or its `last`."""
        if pooling == "mean":
            return self.mean(tokens)
        return tokens[send(self.starts if pooling == "cls" else self.starts + self.lengths - 1, self.device)]

    def select(self, tokens: Tensor, chosen: Tensor) -> tuple[Tensor, "Ragged"]:
        """The tokens that are true in `chosen`, `(tokens,)` on the host, and their rows."""
        counts = torch.stack([row.sum() for row in chosen.split(self.counts)])
        return tokens[send(chosen.nonzero()[:, 0], self.device)], Ragged(counts, self.device, self._positions[chosen])


class Padded(Ragged):
    """Rows that are stored with their padding, so that `pad` and `unpad` copy nothing.

    Padding counts as tokens in `lengths`, `starts` and `positions`. `mask` leaves it out.
    """

    def __init__(self, lengths: list[int], device: torch.device) -> None:
        super().__init__([max(lengths)] * len(lengths), device)
        self._is_real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
