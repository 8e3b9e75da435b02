"""What a worker keeps from one job to the next, when the same members will be back at once."""

from gridtrain.data.batches.sources import Reader
from gridtrain.engine.compiled import CompiledGroup


class BetweenJobs:
    """A new reader goes through a loader from its start. Only one may have it at a time."""

    def __init__(self) -> None:
        self._kept: tuple[CompiledGroup, int, Reader] | None = None
        self.paces: dict[tuple[CompiledGroup, int], int] = {}
        """By programs and number of members, the steps that took about a second."""

    def keep(self, group: CompiledGroup, step: int, reader: Reader) -> None:
        """Keeps a reader that stands at `step` of this group's batches."""
        self._kept = group, step, reader

    def take(self, group: CompiledGroup, step: int) -> Reader | None:
        """The kept reader if it is this group's and stands at this step. Any other is closed."""
        if self._kept and self._kept[:2] == (group, step):
            reader, self._kept = self._kept[2], None
            return reader
        self.close()
        return None

    def close(self) -> None:
        kept, self._kept = self._kept, None
        if kept:
            kept[2].close()
