"""Finds the members whose code raises at run time, so that their neighbours can finish.

A compiled program raises through a host callback, as `equinox.error_if` and diffrax's `max_steps`
do. That ends the call for a whole tile, and does not say for whose sake. So the job is halved.
"""

import contextlib
import dataclasses
import logging
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from gridtrain.runner.jobs import Event, Failed, Job, Notice
from gridtrain.text import count, describe

_CALLBACK_ERROR = re.compile(r"error calling callback.*^  File [^\n]*\n(.*)", re.S | re.M)
_MOST_NAMED = 5


def callback_error(error: BaseException) -> str | None:
    """What a host callback raised, from the traceback that XLA hands back as text."""
    found = _CALLBACK_ERROR.search(str(error))
    return found and found[1].partition("\n\n")[0].strip()


@contextlib.contextmanager
def ignoring_members_errors() -> Iterator[None]:
    """Ignores what a member's callback raises in a trial, as training will meet it in its turn."""
    try:
        yield
    except Exception as error:
        if callback_error(error) is None:
            raise


def isolating(
    train: Callable[[Job], None], job: Job, emit: Callable[[Event], None], stop: threading.Event
) -> None:
    """Trains the job, but for the members that raise on their own, which are `Failed`."""
    culprits: dict[int, str] = {}
    parts = deque([np.arange(len(job.members))])  # the widest first, so each width compiles once
    with contextlib.ExitStack() as stack:
        while parts and not stop.is_set():
            rows = parts.popleft()
            is_whole = len(rows) == len(job.members)
            try:
                train(job if is_whole else _part(job, rows))
            except Exception as error:
                cause = callback_error(error)
                if cause is None:
                    raise
                if len(rows) == 1:
                    culprits[int(rows[0])] = cause
                    continue
                parts += np.array_split(rows, 2)
                if is_whole:
                    emit(Notice(f"one of {len(rows):,} members raised. Trying them in halves."))
                    stack.enter_context(_without_tracebacks())
    if culprits:
        rows = np.array(sorted(culprits))
        emit(Failed(job.members.row[rows], _message(job, dict(sorted(culprits.items())))))


def _part(job: Job, rows: np.ndarray) -> Job:
    return dataclasses.replace(job, members=job.members.take(rows), ended={})


@contextlib.contextmanager
def _without_tracebacks() -> Iterator[None]:
    """JAX logs one for each call that raises. The first is enough."""
    loggers = [logging.getLogger(f"jax._src.{name}") for name in ("callback", "debugging")]

    def is_wanted(record: logging.LogRecord) -> bool:
        return not record.exc_info

    for logger in loggers:
        logger.addFilter(is_wanted)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_wanted)


def _message(job: Job, culprits: dict[int, str]) -> str:
    group = f" of the group with {job.group.label}" if job.group.label else ""
    some = f", of which the first {_MOST_NAMED}" if len(culprits) > _MOST_NAMED else ""
    lines = [
        f"  {describe(job.members.settings_of(row), (*job.group.mapped, 'seed'))}: {cause}"
        for row, cause in list(culprits.items())[:_MOST_NAMED]
    ]
    return "\n".join([f"{count(len(culprits), 'member')}{group} failed{some}:", *lines])
