"""A learner that the engine has rewritten for speed. It stores the same arrays as the original."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gridtrain.task.contract import HParams, Learner


@dataclass(frozen=True, eq=False, kw_only=True)
class Rewritten(Learner):
    """A learner, and how its arrays differ from those of the learner that it was made from."""

    transposed: frozenset[str] = frozenset()
    """The state's matrices that are held the other way round than a checkpoint has them."""
    load_data: Callable[[], Any] | None = None
    """Computes `shared.data`, if that has only its shapes."""
    ready_arrays: Mapping[str, Callable[[HParams, Any], Any]] = field(default_factory=dict)
    """The first state's arrays that the host has, given a tile's `HParams` and initial weights."""

    @classmethod
    def of(cls, learner: Learner, **changes: Any) -> "Rewritten":
        """A copy of the learner, rewritten or not, with other values for some fields."""
        return cls(**vars(learner) | changes)
