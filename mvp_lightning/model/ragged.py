"""Rows of different lengths stored end to end, so that no matrix product is spent on padding."""

import torch
from torch import Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the host without waiting for the device."""
    return tensor.to(device, non_blocking=True)


class Ragged:
    """Converts between `(tokens, ...)` and the `(rows, longest, ...)` that attention needs."""

    def __init__(self, lengths: Tensor | list[int], device: torch.device) -> None:
        self.lengths = torch.as_tensor(lengths)
        self.starts = self.lengths.cumsum(0) - self.lengths
        real = torch.arange(int(self.lengths.max())) < self.lengths[:, None]
        self.mask = send(real, device)
        self._even = bool(real.all())
        self._real = send(real.flatten().nonzero()[:, 0], device)
        self._slots = send((real.flatten().cumsum(0) - 1).clamp(min=0), device)

    def pad(self, tokens: Tensor) -> Tensor:
        """Padding repeats a real token; `mask` says which places to ignore."""
        return (tokens if self._even else tokens.index_select(0, self._slots)).unflatten(0, self.mask.shape)

    def unpad(self, rows: Tensor) -> Tensor:
        tokens = rows.flatten(0, 1)
        return tokens if self._even else tokens.index_select(0, self._real)

    def count(self, chosen: Tensor) -> Tensor:
        """How many of each row's tokens are true in `chosen`, `(tokens,)` on the host."""
        return torch.stack([row.sum() for row in chosen.split(self.lengths.tolist())])
