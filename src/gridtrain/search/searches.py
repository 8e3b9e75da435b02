"""Which configs go on training.

The sweep loop asks a search for a `Decision`, carries it out, and asks again with the scores.
A search keeps no state that the scores do not give, so a resumed run decides as before. A search
that adds configs, or copies one's state to another, would add a field to `Decision`.
"""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

Scores = Mapping[str, float]
"""Each config's mean over its seeds. Lower is better, and infinity is no result."""


@dataclass(frozen=True)
class Decision:
    """Train these configs, with all their seeds, up to this share of their steps."""

    configs: Sequence[str]
    until: Fraction


class Search(Protocol):
    """Yields decisions, and is sent the scores that each one led to."""

    def __call__(self, configs: Sequence[str]) -> Generator[Decision, Scores, None]: ...


def full_grid(configs: Sequence[str]) -> Generator[Decision, Scores, None]:
    """The search that decides nothing."""
    yield Decision(configs, Fraction(1))


@dataclass(frozen=True)
class Halving:
    """Successive halving (Jamieson and Talwalkar, 2016).

    At each rung the best `1 / factor` of the configs go on, for `factor` times as long.
    """

    first: Fraction
    factor: int

    def __call__(self, configs: Sequence[str]) -> Generator[Decision, Scores, None]:
        until = self.first
        while until < 1 and len(configs) > 1:
            scores = yield Decision(configs, until)
            # Ties go by id, so that the order of the grid decides nothing.
            ranked = sorted(configs, key=lambda c: (_known(scores[c]), c))
            kept = set(ranked[: math.ceil(len(configs) / self.factor)])
            configs, until = [config for config in configs if config in kept], until * self.factor
        yield Decision(configs, Fraction(1))


def _known(score: float) -> float:
    return math.inf if math.isnan(score) else score
