"""Times the layouts that `Placement` proposes for a long job, and remembers the fastest.

This is for accelerators. On CPU the rule's layout is so near the best that timing does not repay.
"""

import contextlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from gridtrain.data.splits import signature
from gridtrain.engine import devices
from gridtrain.engine.budget import Budget
from gridtrain.engine.chunk import Chunk
from gridtrain.engine.compiled import CompiledGroup
from gridtrain.engine.cost import cost, step_seconds
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.placement import memory
from gridtrain.grid.ids import digest
from gridtrain.task.contract import HParams, Learner

_SHARE = 0.1
"""The share of the job's time that tuning may take."""
_SHORTEST_JOB_SECONDS = 10.0
_TRIAL_SECONDS = 0.1
_CLEAR_GAIN = 1.05
"""Timings are noisy, so a candidate must win by this much."""


class Candidate(NamedTuple):
    """A departure from the rule's layout."""

    width: int
    scan: bool
    rewritten_convolutions: bool = False
    """Whether convolutions become products. Otherwise `vmap` makes grouped ones of them."""


def might_repay(learner: Learner, spec: GroupSpec) -> bool:
    """Whether the job is one to time: on an accelerator, long, and free to choose its layout."""
    if devices.on_cpu() or learner.streams or learner.evaluation.curves:
        return False
    is_long = spec.member_steps * step_seconds(learner) > _SHORTEST_JOB_SECONDS
    return is_long and spec.size > 1 and spec.settings.get("layout", "auto") == "auto"


def fastest(
    first: CompiledGroup,
    candidates: Iterable[Candidate],
    build: Callable[[Candidate], CompiledGroup],
    spec: GroupSpec,
    budget: Budget,
    folder: Path,
) -> CompiledGroup:
    """The best of `first` and the candidates. `folder` notes it, so a rerun has equal bits."""
    candidates = list(candidates)
    note = folder / f"layout-{_identity(first, spec, candidates)}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        return build(Candidate(**json.loads(note.read_text())))

    started = time.perf_counter()
    best, chosen, rate = first, Candidate(first.layout.width, first.layout.scan), _rate(first, spec)
    trial_seconds = first.compile_seconds + time.perf_counter() - started
    deadline = started + _SHARE * spec.member_steps / rate
    for candidate in candidates:
        before = time.perf_counter()
        if before + trial_seconds > deadline:
            break
        try:
            other = build(candidate)
            if budget.times(memory.needed(other, other.layout.width)) < 1:
                continue
            other_rate = _rate(other, spec)
        except Exception as error:
            if not memory.is_out_of_memory(error):
                raise
            continue
        if other_rate > _CLEAR_GAIN * rate:
            best, chosen, rate = other, candidate, other_rate
        trial_seconds = max(trial_seconds, time.perf_counter() - before)
    with contextlib.suppress(OSError):
        partial = note.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(chosen._asdict()))
        partial.replace(note)
    return best


def _identity(group: CompiledGroup, spec: GroupSpec, candidates: list[Candidate]) -> str:
    layout = group.layout
    program = (cost(group.learner), signature(group.member_shapes)[1:], candidates)
    job = (sorted(spec.seeds.values()), spec.member_steps.bit_length(), layout.width)
    return digest(repr((program, job, [*map(devices.name, layout.devices)], jax.__version__)))


def _rate(group: CompiledGroup, spec: GroupSpec) -> float:
    return rates(group, spec, with_evaluation=False)[0]


def rates(group: CompiledGroup, spec: GroupSpec, *, with_evaluation: bool) -> tuple[float, float]:
    """Member-steps and evaluations per second, of a tile on each lane that is then thrown away."""
    count = group.layout.width * min(group.layout.lanes, -(-spec.size // group.layout.width))
    shape = group.learner.hparams_shape
    constants = group.learner.lifted.constants(spec.settings) if group.learner.lifted else None
    first = HParams(
        spec.settings["seed"], {key: spec.settings[key] for key in shape.values}, constants
    )
    hparams = jax.tree.map(
        lambda x, leaf: np.full((count, *leaf.shape), x, leaf.dtype), first, shape
    )
    with contextlib.closing(Chunk(group, hparams, is_trial=True)) as chunk:

        def seconds(steps: int) -> float:
            started = time.perf_counter()
            chunk.advance(steps)
            return time.perf_counter() - started

        seconds(1)
        steps = max(1, min(int(_TRIAL_SECONDS / seconds(1)), 1000, chunk.longest_round))
        rate = count * steps / min(seconds(steps) for _ in range(3))
        if not with_evaluation:
            return rate, math.inf
        chunk.evaluate()
        started = time.perf_counter()
        chunk.evaluate()
        return rate, count / (time.perf_counter() - started)
