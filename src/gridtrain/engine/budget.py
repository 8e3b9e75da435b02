"""The memory that training may use. Accelerators have a budget apart from the host's."""

from fractions import Fraction
from typing import NamedTuple

_HOST_COPIES = 4
"""Copies of each state on the host: of members that have left, of the last save, and in Orbax."""
_CARD_COPIES = 2
"""And on a card, where a state is gathered or repacked beside the one that trains."""


class Need(NamedTuple):
    """What some members take, in bytes."""

    states: int
    """One copy of their states."""
    on_devices: int = 0
    """All else: data, and a step's temporary arrays."""


class Budget(NamedTuple):
    """Bytes of the host's memory, and of all cards' together. The CPU has no `cards`."""

    host: int
    cards: int | None = None

    @property
    def device(self) -> int:
        """The bytes for JAX's arrays."""
        return self.host if self.cards is None else self.cards

    def used_by(self, need: Need) -> "Budget":
        """The bytes that training and saving take in each kind of memory."""
        if self.cards is None:
            return Budget((_HOST_COPIES + 1) * need.states + need.on_devices)
        return Budget(_HOST_COPIES * need.states, _CARD_COPIES * need.states + need.on_devices)

    def times(self, need: Need) -> Fraction:
        """How many times over `need` fits. Under 1, it does not fit."""
        used = self.used_by(need)
        on_host = Fraction(self.host, max(1, used.host))
        return min(on_host, Fraction(self.device, max(1, used.device)))

    def after(self, need: Need) -> "Budget":
        """What `need` leaves."""
        used = self.used_by(need)
        return Budget(self.host - used.host, self.cards and self.cards - used.device)

    def part(self, share: Fraction) -> "Budget":
        """That share of each kind of memory."""
        return Budget(int(self.host * share), self.cards and int(self.cards * share))
