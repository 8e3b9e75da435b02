"""The search of `sampler=`: each arm's share of the samples, and the size of its rounds."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from gridtrain.errors import InputError
from gridtrain.grid.arms import Arm, arms_of, value_text
from gridtrain.grid.axes import MAX_MEMBERS, too_many
from gridtrain.grid.blocks import Point
from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import Settings, digest
from gridtrain.grid.options import Options
from gridtrain.grid.space import Proposal, Space
from gridtrain.search.base import Decision, Messages, Outlook, Planner, Search, View
from gridtrain.search.ranking import Ranking
from gridtrain.search.sampling.rounds import ArmRounds
from gridtrain.search.sampling.samplers import Sampler
from gridtrain.store.saves import Saves
from gridtrain.store.view import RunView
from gridtrain.task.blame import blaming
from gridtrain.text import count

if TYPE_CHECKING:
    from gridtrain.plan.plan import Plan

_LEAST_ROUND = 8
_LEAST_ROUNDS = 4
_MOST_ARMS = 256
"""Each has a study, and a file of proposals that is written in every round."""
_GOAL = ("rank_by", "rank_direction", "rank_at", "target.metric", "target.value", "target.stop")
"""The keys that say what a search is after. They are part of the id of its stored proposals."""


class Proposing(Search):
    """Adds a round of proposals at a time. The first round is Sobol's.

    Each arm of `compare` is searched as it would be alone, with an equal share of `samples`, and
    the arms' rounds train together.
    """

    def __init__(self, options: Options, grid: Grid, each_round: Search) -> None:
        """`each_round` sees one round as its whole grid, so halving compares like with like."""
        plain = options.as_plain_data()
        super().__init__(plain, grid)
        if options.samples is None:
            raise InputError(
                f"sampler={plain.sampler}: a sampler needs to know how many configs to propose. "
                "Add samples=N, as in samples=128."
            )
        self._each_round, self._samples = each_round, options.samples
        self._sampler, self._space = Sampler(options.sampler, plain.sampler), Space(grid)
        members = self._samples * self._space.replicates
        if members > MAX_MEMBERS:
            raise too_many(f"samples={self._samples} makes {members:,} members")
        arms = self._find_arms(grid)
        self._share = self._samples // len(arms)
        run = Path(options.out) if options.out and not options.overwrite else None
        self._arms = [
            ArmRounds(arm, sampler, self._share, self._id(arm), run)
            for arm, sampler in zip(arms, self._sampler.copies(len(arms)), strict=True)
        ]

    def plan(self, planner: Planner) -> "Plan":
        # Planning starts JAX, and only then is the hardware known.
        self._plan = plan = planner(self._first_round(32), self._space.keys)
        size, machines = self._size, 1 if plan.local else self.options.workers or 1
        first = self._first_round(plan.members_to_fill_a_machine * machines)
        if self._size != size:
            plan.order = plan.add(first)
        return plan

    def check(self, plan: "Plan", ranking: Ranking) -> Outlook:
        super().check(plan, ranking)
        self._check_sampler()
        plan.notes += self._notes(self._space.combinations(plan.static))
        to_come = sum(arm.left for arm in self._arms) / self._first_configs
        outlook = self._each_round.check(plan, ranking)
        return dataclasses.replace(outlook, adds_rounds=True, to_come=to_come)

    def open(self, saves: Saves, console: Messages) -> Sequence[Settings]:
        super().open(saves, console)
        plan, later = self._plan, list(self._each_round.open(saves, console))
        plan.size_groups(self._members_in_a_group(self._space.combinations(plan.static)))
        opening = plan, self.options, self.ranking, saves, console
        stored = {arm: arm.open(*opening) for arm in self._arms}
        return later + self._traceable(stored, plan.extended)

    def decisions(self, view: View) -> Iterator[Decision]:
        proposed, first_row = {arm: arm.first for arm in self._arms}, 0

        def this_round() -> RunView:
            run = view()
            return dataclasses.replace(run, grid=run.grid.take(slice(first_row, None)))

        while True:
            table = self._plan.members
            if first_row < len(table):
                self.ranking.check(table)  # an exclusion may cut into a new config
                yield from self._each_round.decisions(this_round)
            grid = view().grid
            following = {arm: arm.next_round(trained, grid) for arm, trained in proposed.items()}
            proposed, first_row = {arm: more for arm, more in following.items() if more}, len(grid)
            if not proposed:
                return
            before = len(set(self.ranking.configs(self._plan.members)))
            yield Decision(add=self._traceable(proposed, self._plan.add_groups), until=Fraction(0))
            total = len(set(self.ranking.configs(self._plan.members)))
            self.console.note(f"proposed {count(total - before, 'config')}, which makes {total:,}")

    def _traceable(
        self, proposed: Mapping[ArmRounds, list[Proposal]], trace: Callable[[list[Point]], object]
    ) -> list[Point]:
        """The points of the proposals. One whose code raises must not end the search."""

        def points() -> list[Point]:
            return [point for arm, more in proposed.items() for point in arm.points(more)]

        try:
            if points():
                trace(points())
        except InputError:
            for arm, more in proposed.items():
                arm.refuse_untraceable(more)
        return points()

    @property
    def _first_configs(self) -> int:
        return sum(len(arm.first) for arm in self._arms)

    def _find_arms(self, grid: Grid) -> list[Arm]:
        compare = self.options.compare
        arms = [*itertools.islice(arms_of(self._space, compare), _MOST_ARMS + 1)]
        if not arms:
            grid.points(1)  # says that the exclusions leave nothing
        if len(arms) > _MOST_ARMS:
            raise InputError(
                f"compare={','.join(compare)}: a sampler searches each value by itself, and the "
                f"limit is {_MOST_ARMS} values. Compare fewer, or use sampler=sobol."
            )
        if len(arms) > self._samples:
            raise InputError(
                f"samples={self._samples}: these are shared by the {len(arms)} values of "
                f"{', '.join(compare)}, and each needs some. Try samples={32 * len(arms)}."
            )
        return arms

    def _id(self, arm: Arm) -> str:
        """Equal for searches whose proposals are the same configs, and have the same goal."""
        options = self.options
        keys = options.to_keys() | {"rank_at": options.rank_at or "last"}
        goal = [keys[key] for key in (*_GOAL, "sampler")]
        study = [options.aggregate, *sorted(options.replicates), value_text(arm.value)]
        return digest(repr((arm.description, goal if study == ["mean", ""] else goal + study)))

    def _first_round(self, members: int) -> list[Point]:
        """Enough configs to fill the hardware, and few enough to leave rounds to learn from."""
        configs = min(members // self._space.replicates, self._share // _LEAST_ROUNDS)
        self._size = self.options.round or max(_LEAST_ROUND, configs)
        for arm in self._arms:
            arm.resize(self._size)
        return [point for arm in self._arms for point in arm.space.points(arm.first)]

    def _members_in_a_group(self, programs: float) -> int:
        """A group's part of an arm's round lies between an even one and all. Tiles suit both."""
        within = max(arm.space.combinations(self._plan.static) for arm in self._arms)
        apart = min(len(self._arms), programs / within) if within < programs else 1
        seeds = len(set(self._plan.members.seed.tolist()))
        return round(self._first_configs / apart / math.sqrt(within)) * seeds

    def _check_sampler(self) -> None:
        """A sampler that cannot take these axes should say so before the first round trains."""
        from gridtrain.search.sampling.proposer import Proposer

        for arm in self._arms:
            space, spare = arm.space, self._sampler.spare()
            if spare:
                scores = {each: float(index) for index, each in enumerate(space.sobol(16))}
                with blaming(f"sampler={self._sampler.name}"):
                    Proposer(space, spare, 1, {}).propose([scores], 1)

    def _notes(self, programs: float) -> Iterator[str]:
        from gridtrain.search.sampling.proposer import Parameters

        name, plan, arms = self._sampler.name, self._plan, len(self._arms)
        compared = ", ".join(self.options.compare)
        each = f" for each of {arms} values of {compared}" if arms > 1 else ""
        unused, left = self._samples % arms, self._share * arms - self._first_configs
        if unused:
            yield f"note: {unused} of samples={self._samples} go unused, to leave as many{each}."
        if not left:
            yield (
                f"note: samples={self._samples} is one Sobol round{each}, so {name} proposes "
                "nothing."
            )
            return
        yield (
            f"sampler={name}: {self._share:,} configs in rounds of {self._size:,}{each}. "
            "The first is Sobol's:"
        )
        folds = max(1, len({*plan.members.column("data.fold").values}))
        more = min(left * folds, programs * folds - len(plan.groups))
        if more > 0:
            axes = ", ".join(axis for axis in plan.static if self._space.combinations([axis]) > 1)
            if len(plan.groups) + more > plan.MOST_GROUPS:
                raise InputError(
                    f"samples={self._samples}: each value of {axes} needs a compiled program, and "
                    f"the limit is {plan.MOST_GROUPS:,}. List a few values, or lower samples."
                )
            yield (
                f"note: a proposal with a new value of {axes} costs a compile, up to "
                f"{int(more):,} more. With a few listed values, later rounds would need none."
            )
        unordered = (Parameters(arm.space, self._sampler).unordered for arm in self._arms)
        fixed = dict.fromkeys(itertools.chain(*unordered)) if name == "cmaes" else {}
        if fixed:
            yield (
                f"note: cmaes learns only numbers that every config has, so it draws "
                f"{', '.join(fixed)} at random. sampler=tpe learns these too."
            )
