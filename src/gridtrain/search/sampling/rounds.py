"""One arm's rounds of proposals: those that its folder has, and then the sampler's."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gridtrain.errors import InputError, RunError
from gridtrain.grid.arms import Arm
from gridtrain.grid.blocks import Point
from gridtrain.grid.options import Options
from gridtrain.grid.space import Proposal
from gridtrain.grid.table import factorize
from gridtrain.search.base import Messages
from gridtrain.search.blank_folds import scores_at
from gridtrain.search.ranking import Ranking
from gridtrain.search.sampling.samplers import Sampler
from gridtrain.search.stopping import Stopping
from gridtrain.store.proposals import read_rounds, write_rounds
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress
from gridtrain.task.blame import summary
from gridtrain.text import count, describe

if TYPE_CHECKING:  # these import JAX and Optuna
    from gridtrain.plan.plan import Plan
    from gridtrain.search.sampling.proposer import Proposer

_MOST_OTHERS = 1_000
"""The most stored configs that inform a search. A proposal costs more with each."""


class ArmRounds:
    """The search of one arm, which learns from that arm's scores alone."""

    def __init__(
        self, space: Arm, sampler: Sampler, samples: int, id_: str, run: Path | None
    ) -> None:
        """
        Args:
            space: The configs that it may propose.
            sampler: A sampler of its own.
            samples: How many configs to propose in all.
            id_: The name of its proposals in the folder.
            run: The folder, if it may hold earlier rounds.
        """
        self.space, self._sampler, self._samples, self._id = space, sampler, samples, id_
        self._stored = read_rounds(run, id_) if run else []
        self._label = describe(space.value, space.value) if space.value else ""
        self._scores: list[dict[Proposal, float]] = []
        """The scores of each round that has been trained."""
        self._proposer: Proposer | None = None
        self._refused: set[Proposal] = set()
        """The later proposals whose code raises when it is traced. They get no members."""

    def resize(self, size: int) -> None:
        """Sets the size of a round, and draws the first. A stored one keeps its own size."""
        self._size = size
        first = len(self._stored[0]) if self._stored else size
        self.first = self.space.sobol(min(self._samples, first))

    @property
    def left(self) -> int:
        """How many configs are yet to be proposed."""
        return max(0, self._samples - max(len(self.first), sum(map(len, self._stored))))

    def open(
        self, plan: "Plan", options: Options, ranking: Ranking, saves: Saves, console: Messages
    ) -> list[Proposal]:
        """Reads the folder again, now that it is held.

        Returns:
            The configs after the first round that the folder has and this run will take.
        """
        self._plan, self._options, self._ranking = plan, options, ranking
        self._saves, self._console, self._metrics = saves, console, plan.metrics
        self._stored = read_rounds(saves.run, self._id) or [self.first]
        self._waiting = iter(self._stored[1:])
        later = (p for each in self._stored[1:] for p in each if self.space.points([p]))
        return list(dict.fromkeys([*self.first, *later]))[len(self.first) : self._samples]

    def points(self, proposals: Sequence[Proposal]) -> list[Point]:
        """The members' settings, but for the proposals that have been refused."""
        return self.space.points([each for each in proposals if each not in self._refused])

    def refuse_untraceable(self, proposals: Sequence[Proposal]) -> None:
        """Reports those that cannot be planned. The sampler will be told them as the worst."""
        for proposal in proposals:
            try:
                if proposal not in self._refused:
                    self._plan.extended(self.points([proposal]))
            except InputError as error:
                self._refused.add(proposal)
                self._console.say(f"warning: a proposal is left out. {error}")

    def next_round(self, trained: Sequence[Proposal], grid: Progress) -> list[Proposal]:
        """The round after `trained`, or none. It is on disk when this returns."""
        planned = [each for each in trained if each not in self._refused]
        configs = self._configs_of(planned) if planned else []
        own = grid.take(np.isin(self._ranking.configs(grid.table), configs))
        if planned and own.marked("failed").all():
            return []  # the fault is not in what is tuned, and further rounds would meet it
        scores = config_scores(own, self._ranking) if planned else {}
        found = {p: scores[config] for p, config in zip(planned, configs, strict=True)}
        self._scores.append({p: found.get(p, math.inf) for p in trained})

        known = {proposal for each in self._scores for proposal in each}
        left = self._samples - len(known)
        if not left:
            return []
        for stored in self._waiting:  # the exclusions may have changed since
            usable = [p for p in stored if p not in known and self.space.points([p])]
            if usable:
                return usable[:left]
        proposals = self._propose(known, min(left, self._size))
        if proposals:
            self._stored.append(proposals)
            write_rounds(self._saves.run, self._id, self._stored)
        else:
            whose = self._label or "the grid"
            self._console.note(f"note: {whose} has only {count(len(known), 'config')}.")
        return proposals

    def _configs_of(self, proposals: Sequence[Proposal]) -> list[str]:
        """Their ids, as `Ranking.configs` gives them."""
        points = [self.space.points([proposal])[0] for proposal in proposals]
        # One fold stands for all of them, so that a point is one member.
        points = [p | {"data.fold": 0} if p.get("data.folds") else p for p in points]
        return self._ranking.configs(self._plan.identify(points)).tolist()

    def _propose(self, known: set[Proposal], size: int) -> list[Proposal]:
        from gridtrain.search.sampling.proposer import Proposer

        if self._proposer is None:
            others = self._others(known)
            if others:
                which = f" with {self._label}" if self._label else ""
                stored = count(len(others), "stored config")
                self._console.note(f"the sampler also knows {stored}{which}")
            self._proposer = Proposer(self.space, self._sampler, self._size, others)
        try:
            return self._proposer.propose(self._scores, size)
        except Exception as error:
            raise RunError(
                f"sampler={self._sampler.name} failed. {summary(error)} What has trained is "
                "stored, and will inform another sampler in the same folder."
            ) from error

    def _others(self, known: set[Proposal]) -> dict[Proposal, float]:
        """The scores of the arm's configs that other commands have finished in this folder."""
        plan, ranking = self._plan, self._ranking
        planned, found = set(plan.members.id), set[Proposal]()
        for records in self._saves.current():
            table = records.progress.table
            for row, id_ in enumerate(table.id):
                if id_ not in planned:
                    found.update(self.space.candidates(table.settings_of(row)))
        candidates = sorted(p for p in found - known if self.space.points([p]))
        if not candidates:
            return {}
        # Only equal ids show that the constants, and any schedule's length, are equal too.
        table = plan.identify(self.space.points(candidates))
        stored = self._saves.progress(table, self._metrics)
        if plan.has_whole_runs:  # which run to their end or not at all
            table.steps[:] = np.maximum(stored.step, 1)
        stored = stored.until(table.steps)
        is_scored = stored.history.after(table.steps - 1).lengths > 0
        is_stopped = Stopping(stored.history, ranking, self._options, table.eval_every).marks > 0
        is_over = is_scored | stored.diverged | is_stopped
        if ranking.replicates:  # some seeds can stand for all, but one data set cannot for another
            configs = factorize(ranking.configs(table).tolist())
            is_over = np.bincount(configs, ~is_over)[configs] == 0
        scores = config_scores(stored.take(is_over), ranking)
        pairs = zip(candidates, self._configs_of(candidates), strict=True)
        ranked = sorted((scores[config], each) for each, config in pairs if config in scores)
        stride = max(1, math.ceil(len(ranked) / _MOST_OTHERS))
        return {proposal: score for score, proposal in sorted(ranked[::stride], key=lambda r: r[1])}


def config_scores(progress: Progress, ranking: Ranking) -> dict[str, float]:
    """Each config's aggregate over its members. Lower is better, and +inf is no result.

    Those that the search stopped keep their order, but come after all that went further.
    """
    table, ids = progress.table, ranking.configs(progress.table).tolist()
    configs = factorize(ids)
    scores = ranking.config_scores(scores_at(progress, ranking, table.steps), configs)
    scores[np.isnan(scores)] = np.inf
    reached = np.ones(len(scores))
    shares = np.where(progress.stopped_by_search, progress.step / table.steps, 1)
    np.minimum.at(reached, configs, shares)
    floor = -np.inf
    for share in np.unique(reached)[::-1]:
        level = (reached == share) & np.isfinite(scores)
        if level.any():
            scores[level] += max(0, floor - scores[level].min())
            floor = np.nextafter(scores[level].max(), np.inf)
    return dict(zip(dict.fromkeys(ids), scores.tolist(), strict=True))
