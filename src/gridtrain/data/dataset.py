"""The splits that a task trains and evaluates on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gridtrain.data.encoding import Encoder


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training, validation and test data.

    A split is an `(inputs, targets)` pair of arrays or pytrees of arrays, a function from a key
    to such a pair, or a re-iterable of such pairs.
    """

    train: Any
    val: Any = None
    test: Any = None
    classes: int | None = None
    """How many classes the integer targets index. None when they are not classes."""
    encoder: Encoder | None = None
    """Turns raw inputs into model inputs, as the training rows were."""
    source: str = "the data"
    """What to call this data in a message, such as a file name."""
    notes: tuple[str, ...] = ()
    """What was inferred or changed while loading, to be told to the user."""
    overlap: float | None = None
    """The validation rows for each training row, where the number of folds does not tell that."""
    official_test: str | None = None
    """The name of the data's official test set, if that is what `val` holds."""
