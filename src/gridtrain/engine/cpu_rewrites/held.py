"""An array whose axes lie in memory in another order than the user's program has them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax import lax


class Held(NamedTuple):
    """A value and the way that it is held. Transposing it is free until `ordered` is called."""

    array: Any
    axes: tuple[int, ...]
    """For each axis of `array`, the axis of the value that it is."""

    @classmethod
    def plain(cls, array: Any) -> "Held":
        """A value that is held as it is, which may be a literal or a token."""
        return cls(array, tuple(range(len(getattr(array, "shape", ())))))

    @property
    def size(self) -> int:
        return math.prod(self.lengths(self.axes))

    def lengths(self, axes: Sequence[int]) -> list[int]:
        """The lengths of these axes of the value."""
        return [self.array.shape[self.axes.index(axis)] for axis in axes]

    def moves_for(self, axes: Sequence[int]) -> int:
        """How many elements `ordered` would copy. An axis of length 1 can go anywhere."""
        long = {axis for axis, length in zip(axes, self.lengths(axes), strict=True) if length > 1}
        stays = [a for a in axes if a in long] == [a for a in self.axes if a in long]
        return 0 if stays else self.size

    def ordered(self, axes: Sequence[int] | None = None) -> Any:
        """An array with the value's axes in this order. By default it is the value itself."""
        axes = tuple(sorted(self.axes) if axes is None else axes)
        if axes == self.axes:
            return self.array
        return lax.transpose(self.array, [self.axes.index(axis) for axis in axes])
