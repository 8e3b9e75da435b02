"""Progress and notices on stderr: a bar on a terminal, plain lines anywhere else."""

import contextlib
import sys
import time
from collections import deque
from typing import Any

from gridtrain.text import duration, printable

_LINE_SECONDS = 10.0
_RATE_SECONDS = 20.0


class Console:
    """Used from the main thread only."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: Any = None
        self._total = self._done = 0
        self._samples: deque[tuple[float, int]] = deque()
        self._printed = time.monotonic()

    def note(self, text: str) -> None:
        """Says something that `quiet` hides."""
        if not self._quiet:
            self.say(text)

    def say(self, text: str) -> None:
        """Says something that the user must see."""
        text = "\n".join(map(printable, text.split("\n")))
        with contextlib.suppress(OSError):  # a closed terminal must not cost the checkpoint
            if self._bar:
                self._bar.console.print(
                    text, markup=False, highlight=False, emoji=False, soft_wrap=True
                )
            else:
                print(text, file=sys.stderr, flush=True)

    def begin(self, member_steps: int) -> None:
        """Starts a stage of this much work."""
        self._total, self._done = member_steps, 0
        self._samples.clear()
        if not self._quiet and not self._bar and sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(20),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("compiling")
            self._bar.start()

    def start_clock(self) -> None:
        """Training begins now. Compiling does not count against the rate."""
        if not self._samples:
            self._samples.append((time.monotonic(), self._done))

    def advance(self, member_steps: int) -> None:
        self._done += member_steps
        now = time.monotonic()
        self._samples.append((now, self._done))
        while len(self._samples) > 2 and now - self._samples[1][0] > _RATE_SECONDS:
            self._samples.popleft()

    @property
    def share(self) -> float:
        """How much of the stage is done."""
        return min(1.0, self._done / max(1, self._total))

    @property
    def seconds_left(self) -> float | None:
        """How long the rest of the stage will take at the recent rate, once there is one."""
        return max(0, self._total - self._done) / self._rate() if len(self._samples) > 1 else None

    def _rate(self) -> float:
        (start, first), (end, last) = self._samples[0], self._samples[-1]
        return max(1, last - first) / max(end - start, 1e-6)

    @property
    def wants_update(self) -> bool:
        """Whether `show` would show anything now."""
        is_due = time.monotonic() - self._printed >= (0.1 if self._bar else _LINE_SECONDS)
        return is_due and not self._quiet

    def show(self, finished: int, members: int, best: str) -> None:
        """The bar or a line, with the members finished and the best config so far."""
        self._printed = time.monotonic()
        share, left = self.share, self.seconds_left
        parts = [f"{share:4.0%}", f"{finished:,}/{members:,} members"]
        if left is not None:
            parts += [f"{self._rate():,.0f} member-steps/s", f"{duration(left)} left"]
        elif self._samples:  # a whole run reports nothing until its call returns
            parts.append(f"training for {duration(time.monotonic() - self._samples[0][0])}")
        else:
            parts.append("compiling")
        text = printable("  ".join([*parts, *filter(None, [best])]))
        if not self._bar:
            self.say(text)
            return
        with contextlib.suppress(OSError):
            self._bar.update(self._task, description=text, completed=100 * share, refresh=True)

    def close(self) -> None:
        if self._bar:
            with contextlib.suppress(OSError):
                self._bar.stop()
            self._bar = None
