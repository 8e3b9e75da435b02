"""The one owner of a tile's width.

The width decides a member's rounding, so a resumed run must arrive at the same one. It starts from
the rule, and changes only here: to fit the memory, by timing on an accelerator,
for a job with few members, as members stop, and after running out of memory.
"""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import jax

from gridtrain.engine import devices
from gridtrain.engine.budget import Budget
from gridtrain.engine.compiled import TRACING, CompiledGroup
from gridtrain.engine.cost import cost, step_seconds
from gridtrain.engine.cpu_rewrites import rewrite
from gridtrain.engine.debugging import Debugging
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.layouts import TILED, Layout
from gridtrain.engine.placement import memory, rule, tuning
from gridtrain.engine.placement.tuning import Candidate
from gridtrain.task.contract import Learner

T = TypeVar("T")
Seeds = Mapping[int, int]
"""How many members each seed has."""
TileSize = tuple[int, bool]
"""A `width` and `one_seed` from the driver, so that a worker rounds as a local run would."""
_NARROWING_GAIN_SECONDS = 10.0
"""What half a tile must cost over a whole run to be worth another compile."""


class Placement:
    """One group's compiled programs. Compiling starts when it is made."""

    def __init__(
        self,
        learner: Learner,
        spec: GroupSpec,
        budget: Budget,
        rewrites: bool,
        tile: TileSize | None = None,
        debugging: Debugging | None = None,
    ) -> None:
        def start(learner: Learner) -> CompiledGroup:
            if debugging:
                alone = Layout("loop", 1, chosen[:1], scan=False, debugging=debugging)
                return self._compile(learner, alone)
            layout = rule.by_rule(learner, spec.settings, spec.seeds, self.budget, spec.key)
            layout = dataclasses.replace(layout, is_brief=rule.is_brief(learner, spec.member_steps))
            if tile and layout.name in TILED and layout.spread == 1:
                layout = dataclasses.replace(layout, width=tile[0], one_seed=tile[1])
            return self._compile(learner, layout)

        chosen = rule.devices_for(learner, spec.settings, spec.size, spec.key)
        self.budget = memory.on_devices(budget, len(chosen))
        self._as_written, self._spec, self._is_tuned = learner, spec, bool(debugging)
        self._may_rewrite = rewrites = rewrites and not debugging
        self._narrower: list[CompiledGroup] = []
        self.compiled, self.note = _with_rewrites(start, learner, spec, self.budget, rewrites)

    def _compile(self, learner: Learner, layout: Layout) -> CompiledGroup:
        return CompiledGroup(learner, layout, self._spec.seeds, self.budget)

    def _layout(self, most: int, seeds: Seeds) -> Layout:
        return rule.with_width(self.compiled.layout, most, seeds, self._as_written.source.per_seed)

    def _narrowed(self, most: int, seeds: Seeds) -> CompiledGroup:
        layout, compiled = self._layout(most, seeds), self.compiled
        return compiled if layout == compiled.layout else self._compile(compiled.learner, layout)

    def fit(self) -> None:
        """Narrows the tiles until the compiled programs fit in the budget."""
        while True:
            compiled = self.compiled
            width, times = compiled.layout.width, self.budget.times(memory.needed(compiled, 1))
            if times >= 1:
                return
            if width == compiled.layout.spread:
                state, working = cost(compiled.learner).state_bytes, compiled.working_bytes()
                sizes = (state, working, compiled.data_bytes)
                memory.check_least(self._spec.label, *sizes, self.budget)
                return
            self.compiled = self._narrowed(min(width // 2, int(width * times)), self._spec.seeds)

    def tune(self, folder: Path, *, thins_out: bool) -> None:
        """Times other layouts, if the job is long enough. `folder` remembers the winner.

        If the group `thins_out`, wider tiles are not tried: their padding would outweigh any gain.
        """
        first, spec = self.compiled, self._spec
        if not self._is_tuned and tuning.might_repay(first.learner, spec):
            self._is_tuned = True
            tried = [
                c for c in self._candidates() if not thins_out or c.width <= first.layout.width
            ]
            self.compiled = tuning.fastest(first, tried, self._build, spec, self.budget, folder)

    def _candidates(self) -> Iterator[Candidate]:
        """The likeliest first."""
        layout = self.compiled.layout
        if self._may_rewrite and cost(self._as_written).convolves:
            with contextlib.suppress(Exception):  # the edit needs JAX's internals
                self._with_products()
                yield Candidate(layout.width, layout.scan, rewritten_convolutions=True)
        factors = (4, 1 / 4, 2, 1 / 2, 0)
        widths = (self._layout(int(layout.width * f), self._spec.seeds).width for f in factors)
        yield from (Candidate(w, layout.scan) for w in dict.fromkeys(widths) if w != layout.width)
        yield Candidate(layout.width, not layout.scan)

    def _with_products(self) -> Learner:
        with TRACING:
            return rewrite(self._as_written, self._spec, self.budget.device)

    def _build(self, candidate: Candidate) -> CompiledGroup:
        learner, layout = self.compiled.learner, self.compiled.layout
        if candidate == Candidate(layout.width, layout.scan):
            return self.compiled
        if candidate.rewritten_convolutions:
            learner = self._with_products()
        layout = self._layout(candidate.width, self._spec.seeds)
        return self._compile(learner, dataclasses.replace(layout, scan=candidate.scan))

    def for_job(self, seeds: Seeds) -> CompiledGroup:
        """The programs for some of the group. One wide tile would be mostly padding for a few."""
        layout, members = self.compiled.layout, sum(seeds.values())
        if layout.name in TILED or 2 * members > layout.width:
            return self.compiled
        return self._with_layout(self._layout(members, seeds))

    def for_chunk(self, layout: Layout, members: int) -> tuple[CompiledGroup, int]:
        """The programs for the members that still train, and the count at which to ask again.

        One wide tile computes its stopped members too. So it halves, where that repays a compile.
        """
        seconds = step_seconds(self._as_written) * self._spec.member_steps / self._spec.size
        while layout.name not in TILED and layout.width > layout.spread:
            half = math.ceil(layout.width / 2 / layout.spread) * layout.spread
            if (layout.width - half) / layout.spread * seconds < _NARROWING_GAIN_SECONDS:
                break
            if members > half:
                return self._with_layout(layout), half
            layout = dataclasses.replace(layout, width=half)
        return self._with_layout(layout), 0

    def _with_layout(self, layout: Layout) -> CompiledGroup:
        """The programs for a part of the group, which are kept for the next part like it."""
        known = next((c for c in (self.compiled, *self._narrower) if c.layout == layout), None)
        if known is None:
            known = self._compile(self.compiled.learner, layout)
            known.working_bytes()  # waits for its programs
            self._narrower.append(known)
        return known

    def shrink(self, most: int) -> None:
        """After running out of memory, makes do with chunks of `most` members."""
        self._is_tuned = True  # timing could only widen the tiles again
        if most < self.compiled.layout.width:
            self.compiled = self._narrowed(most, self._spec.seeds)


def local_tiles(learner: Learner, spec: GroupSpec, rewrites: bool) -> Layout | None:
    """The tiles of a run on this machine's CPU. None where only a worker's devices can tell."""
    settings = spec.settings
    if (
        settings.get("layout", "auto") not in ("auto", *TILED)
        or settings.get("devices", "auto") not in ("auto", 1)
        or settings.get("mesh.data", 1) * settings.get("mesh.model", 1) > 1
    ):
        return None
    ample = Budget(sys.maxsize)
    by_rule = functools.partial(rule.by_rule, settings=settings, seeds=spec.seeds, budget=ample)
    layout, _ = _with_rewrites(by_rule, learner, spec, ample, rewrites)
    return layout if layout.name in TILED else None


def _with_rewrites(
    use: Callable[[Learner], T], learner: Learner, spec: GroupSpec, budget: Budget, rewrites: bool
) -> tuple[T, str | None]:
    """`use` of the rewritten learner or, with a note, of the user's own if rewriting fails."""
    if not (rewrites and devices.on_cpu()):
        return use(learner), None
    try:
        with TRACING:
            rewritten = rewrite(learner, spec, budget.device)
        return use(rewritten), None
    except Exception:  # if the fault is the user's, their own program raises it again
        pass
    return use(learner), (
        f"the rewrites for CPU do not work with JAX {jax.__version__} on this program, so it runs "
        "as it was written, which may be slower. rewrites=false hides this note."
    )
