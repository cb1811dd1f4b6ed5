"""Keeps what the frozen layers make of each text, across epochs and across runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
import xxhash
from torch import Tensor

from mvp_lightning.backbone.attention import is_cpu
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.lower_layers import encode_lower
from mvp_lightning.backbone.ragged import send
from mvp_lightning.backbone.reading import ScatteredProjections
from mvp_lightning.config.options import CacheOptions
from mvp_lightning.disk_cache import GB
from mvp_lightning.model.text_pass import TextEncoding, TextView, encode_text
from mvp_lightning.tokens import Tokens
from mvp_lightning.training.disk_store import DiskStore

DEFAULT_DISK_GB = 10.0
CPU_TOKENS, GPU_TOKENS = 1024, 16384
"""A small batch is encoded together with the rows that come next, up to so many tokens in all."""
_LAYOUT = 4
"""Part of every key. Raise it when an entry's contents change."""


class TextCache:
    """A store in memory and one on disk. Hits and misses are rounded alike, so results do not depend on the budgets."""

    def __init__(self, options: CacheOptions, fingerprint: str, device: torch.device, dtype: torch.dtype) -> None:
        disk_gb = options.disk_gb if options.disk_gb is not None else DEFAULT_DISK_GB * (device.type == "cpu")
        self.disk = DiskStore(int(disk_gb * GB))
        self.memory: dict[str, Tensor] = {}
        self.memory_left = int(options.memory_gb * GB)
        self.hits = self.misses = 0
        self.upcoming: Callable[[], Iterable[Tokens]] = tuple
        """Gives the rows that will be asked for after the next batch."""
        self._early: dict[str, Tensor] = {}
        self._device = device
        self._dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float16
        self._scope = (_LAYOUT, fingerprint, str(dtype))

    def lower(self, backbone: Backbone, batch: Sequence[Tokens], layer: int) -> Tensor:
        """Returns the states that enter a layer. They can be too large for fp16, so only bf16 rounds them."""
        dtype = torch.bfloat16 if self._dtype == torch.bfloat16 else torch.promote_types(backbone.dtype, torch.float32)

        def entries(rows: Sequence[Tokens]) -> list[Tensor]:
            states = encode_lower(backbone, rows, layer).to(dtype).view(self._dtype)
            return [part.flatten().clone() for part in states.split([len(row.ids) for row in rows])]

        stored = torch.cat(self._looked_up(backbone, batch, ("lower", layer), entries))
        return stored.view(dtype).view(-1, backbone.dim).to(backbone.dtype)

    def __call__(self, backbone: Backbone, batch: Sequence[Tokens], view: TextView) -> TextEncoding:
        """Returns the texts' encoding. A row's entry is the bits of its fp32 states, then its keys and values."""
        kind = (view.entry, view.pooling, *view.exits) if view.has_prompts else tuple(view)
        entries = self._looked_up(
            backbone, batch, kind, lambda rows: self._entries(encode_text(backbone, rows, view), rows)
        )
        sizes = [1, 1, 2 * len(view.exits), len(view.depths)]
        head = 2 * backbone.dim * sum(sizes)
        states = torch.stack([stored[:head] for stored in entries]).view(torch.float32).to(backbone.dtype)
        masks, texts, exits, depths = states.view(len(batch), -1, backbone.dim).split(sizes, 1)
        projections: Sequence[Tensor] = []
        if view.has_prompts:
            count, width = 2 * (backbone.depth - view.entry), backbone.family.key_width
            projections = ScatteredProjections([stored[head:] for stored in entries], count, width)
        return TextEncoding(
            masks[:, 0],
            texts[:, 0],
            projections,
            exits.reshape(len(batch), len(view.exits), -1) if view.exits else None,
            depths if view.depths else None,
        )

    def _looked_up(
        self,
        backbone: Backbone,
        batch: Sequence[Tokens],
        kind: tuple[Any, ...],
        make: Callable[[Sequence[Tokens]], list[Tensor]],
    ) -> list[Tensor]:
        """Returns each row's flat entry, and makes those that are missing."""
        # A model cast as a whole computes other values than one under autocast in the same format.
        scope = (*self._scope, str(backbone.dtype))

        def key_of(row: Tokens) -> str:
            return xxhash.xxh3_128_hexdigest(repr((scope, *kind, *row)).encode())

        keys = list(map(key_of, batch))
        entries = self._stored(keys)
        missing = {key: row for key, row in zip(keys, batch, strict=True) if key not in entries}
        misses = len(missing) + len(self._early.keys() & entries.keys())
        self.hits, self.misses = self.hits + len(batch) - misses, self.misses + misses
        if missing:
            ahead = {key_of(row): row for row in self._ahead(missing.values())}
            later = {key: row for key, row in ahead.items() if self._get(key) is None}
            rows = missing | later
            fresh = dict(zip(rows, make(list(rows.values())), strict=True))
            self._put(fresh)
            entries |= fresh
            self._early = {key: fresh[key] for key in later}  # Whatever the budgets.
        for key in keys:
            self._early.pop(key, None)
        return [entries[key] for key in keys]

    def _stored(self, keys: Iterable[str]) -> dict[str, Tensor]:
        entries = {key: self._get(key) for key in keys}
        return {key: entry for key, entry in entries.items() if entry is not None}

    def _ahead(self, asked: Iterable[Tokens]) -> Iterator[Tokens]:
        """Yields the next rows while they fit. A GPU pads the rows in attention, so there the padding counts too."""
        lengths = [len(row.ids) for row in asked]
        count, longest, tokens = len(lengths), max(lengths), sum(lengths)

        def is_over() -> bool:
            return tokens > CPU_TOKENS if is_cpu(self._device) else count * longest > GPU_TOKENS

        for row in () if is_over() else self.upcoming():
            count, longest, tokens = count + 1, max(longest, len(row.ids)), tokens + len(row.ids)
            if is_over():
                return
            yield row

    def _entries(self, encoding: TextEncoding, rows: Sequence[Tokens]) -> list[Tensor]:
        parts = (encoding.mask_states, encoding.text_states, encoding.exits, encoding.depths)
        states = torch.cat([part.flatten(1).float() for part in parts if part is not None], 1).view(self._dtype)
        if not encoding.projections:
            return [row.clone() for row in states]
        tokens, width = encoding.projections[0].shape
        projections = states.new_empty(tokens, len(encoding.projections), width)
        for stored, exact in zip(projections.unbind(1), encoding.projections, strict=True):
            stored.copy_(exact)
        per_row = projections.split([len(row.ids) for row in rows])
        return [torch.cat([head, tokens.flatten()]) for head, tokens in zip(states, per_row, strict=True)]

    def _get(self, key: str) -> Tensor | None:
        if (stored := self.memory.get(key, self._early.get(key))) is not None:
            return stored
        if (content := self.disk.get(key)) is None:
            return None
        stored = send(torch.frombuffer(content, dtype=self._dtype), self._device)
        self._remember(key, stored)
        return stored

    def _put(self, entries: dict[str, Tensor]) -> None:
        for key, stored in entries.items():
            self._remember(key, stored)
        if self.disk.filling:
            contents = {key: stored.cpu().view(torch.uint8).numpy().data for key, stored in entries.items()}
            if entries.keys() <= self.memory.keys():
                self.disk.put_for_other_runs(contents)
            else:
                self.disk.put(contents)

    def _remember(self, key: str, stored: Tensor) -> None:
        if stored.nbytes <= self.memory_left:
            self.memory[key] = stored
            self.memory_left -= stored.nbytes
