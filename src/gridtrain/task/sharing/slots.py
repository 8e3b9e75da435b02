"""Which of a family's constants become the arguments of its program."""

from collections.abc import Hashable, Sequence

import numpy as np

from gridtrain.jaxprs.lifting import Constant, Numbers


class Slots:
    """Which constants are arguments. Those that are equal in every row are one argument."""

    def __init__(self, rows: Sequence[Sequence[Constant]]) -> None:
        """Each row has the constants of one variant."""
        self._first = rows[0]
        self.sources: dict[int, int] = {}
        """For each position that varies, the first position that is always equal to it."""
        firsts: dict[Hashable, int] = {}
        for position, column in enumerate(zip(*rows, strict=True)):
            if len(set(column)) > 1:
                is_number = isinstance(column[0], Numbers)
                self.sources[position] = (
                    firsts.setdefault(column, position) if is_number else position
                )

    def hold(self, constants: Sequence[Constant]) -> bool:
        """Whether these arguments can express another variant of the family."""
        return all(
            each == (constants[self.sources[at]] if at in self.sources else self._first[at])
            for at, each in enumerate(constants)
        )

    def arrays(self, constants: Sequence[Constant]) -> dict[str, np.ndarray]:
        """One variant's arguments, by name."""
        found = {position: constants[position] for position in self.sources.values()}
        return {str(at): each.array for at, each in found.items() if isinstance(each, Numbers)}
