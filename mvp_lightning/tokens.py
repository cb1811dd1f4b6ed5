"""What the data side hands to the model side."""

from typing import NamedTuple


class Tokens(NamedTuple):
    """One tokenised row. It stays on the host, so that shapes never have to be read back from a device."""

    ids: list[int]
    mask_at: int = 0
    """Position of the template's mask token; 0 when there is none."""
    second_at: int = 0
    """Position where token type 1 begins; 0 when all tokens have type 0."""

    @property
    def key(self) -> tuple[int, ...]:
        """Equal for rows that a backbone cannot tell apart."""
        return self.mask_at, self.second_at, *self.ids
