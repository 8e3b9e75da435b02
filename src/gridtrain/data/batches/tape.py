"""One pass through a loader that several groups read, a round at a time, one after another."""

import pickle
import tempfile
from collections.abc import Generator

from gridtrain.data.batches.feeds import FeedSpec
from gridtrain.data.batches.sources import ReadAhead, Reader, Streamed, StreamReader
from gridtrain.data.splits import Batch

_BYTES_IN_MEMORY = 256_000_000
"""A round's batches go to a temporary file past this."""


class Tape:
    """A loader can only be read forward. So the latest round's steps are kept, to be read again."""

    def __init__(self, source: Streamed, start: int, spec: FeedSpec, *, is_shared: bool) -> None:
        """Unless it `is_shared`, no step will be asked for twice, and none is kept."""
        self._accumulate, self._is_shared = source.accumulate, is_shared
        self._ahead = ReadAhead(source.steps(start), StreamReader.round_for(spec))
        self._start = self._end = start
        self._kept = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115

    def reader(self, source: Streamed, start: int, spec: FeedSpec) -> Reader | None:
        """A reader of the same loader at this step, or None if the tape does not stand there."""
        if source.accumulate != self._accumulate or start not in (self._start, self._end):
            return None
        self._kept.seek(0)
        if start == self._end:
            self._start = start
            self._kept.truncate()
        return StreamReader(self._steps(), spec, source.clock)

    def _steps(self) -> Generator[list[Batch], None, None]:
        for _ in range(self._end - self._start):
            yield pickle.load(self._kept)
        for step in self._ahead:
            self._end += 1
            if self._is_shared:
                pickle.dump(step, self._kept, pickle.HIGHEST_PROTOCOL)
            else:
                self._start = self._end
            yield step

    def close(self) -> None:
        """Lets go of the loader."""
        self._ahead.close()
        self._kept.close()
