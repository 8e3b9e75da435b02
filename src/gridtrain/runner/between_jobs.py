"""What a worker keeps from one job to the next, when the same members will be back at once."""

from gridtrain.data.batches.sources import Reader, Streamed
from gridtrain.data.batches.tape import Tape
from gridtrain.engine.compiled import CompiledGroup


class BetweenJobs:
    """Without it, each round would read a loader from its start, and find its pace anew."""

    def __init__(self) -> None:
        self._tapes: dict[int, Tape] = {}
        """By the loader's id. A loader cannot be relied on to serve two readers at once."""
        self.paces: dict[tuple[CompiledGroup, int], int] = {}
        """By programs and number of members, the steps that took about a second."""

    def reader(self, group: CompiledGroup, step: int, *, is_alone: bool) -> Reader | None:
        """A reader at this step, if the group trains on a loader.

        Unless the chunk `is_alone`, other members will want the same steps after it.
        """
        source = group.learner.source
        if not isinstance(source, Streamed):
            return None
        tape = self._tapes.get(id(source.batches))
        reader = tape and tape.reader(source, step, group.feed)
        if reader:
            return reader
        if tape:
            tape.close()
        tape = self._tapes[id(source.batches)] = Tape(
            source, step, group.feed, is_shared=not is_alone
        )
        return tape.reader(source, step, group.feed)

    def close(self) -> None:
        while self._tapes:
            self._tapes.popitem()[1].close()
