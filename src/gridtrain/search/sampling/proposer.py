"""An Optuna study that is asked and told a whole round at a time.

Nothing of a sampler's state is stored. A resumed run asks for the earlier rounds again, which
rebuilds it, and tells it the scores of the proposals that were really trained.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, Trial, TrialState

from gridtrain.grid.axes import Interval
from gridtrain.grid.space import Dimension, Listed, Proposal, Space
from gridtrain.search.sampling.samplers import Sampler, quiet_optuna

Scores = Mapping[Proposal, float]
"""Lower is better, and +inf is no result."""

_LEAST_SOBOL = 10
"""Optuna's own number of trials before a model is fitted."""
_ASKS_PER_PROPOSAL = 4
"""Past this, most of what the sampler wants is excluded or known, and Sobol fills the round."""


class _Parameter(NamedTuple):
    """One number of a proposal, as Optuna has it."""

    name: str
    distribution: BaseDistribution
    interval: Interval | None = None

    def to_optuna(self, number: Any) -> Any:
        is_choice = isinstance(self.distribution, CategoricalDistribution)
        return self.distribution.to_external_repr(number) if is_choice else number

    def suggest(self, trial: Trial) -> Any:
        match self.distribution:
            case CategoricalDistribution(choices=choices):
                return choices.index(trial.suggest_categorical(self.name, choices))
            case IntDistribution(low=low, high=high, log=log, step=step):
                return int(trial.suggest_int(self.name, low, high, log=log, step=step))
        span = self.interval
        assert span
        return span.rounded(trial.suggest_float(self.name, span.low, span.high, log=span.log))


def _choice(labels: Sequence[Any]) -> CategoricalDistribution:
    is_distinct = len(set(labels)) == len(labels)
    return CategoricalDistribution(
        labels if is_distinct else [f"{label} ({index})" for index, label in enumerate(labels)]
    )


def _parameter(dimension: Dimension, *, by_order: bool) -> _Parameter:
    """`by_order` gives a list of numbers as their ranks, so that neighbours inform each other."""
    name = dimension.name
    if isinstance(dimension, Listed):
        if by_order and dimension.is_numeric:
            return _Parameter(name, IntDistribution(0, dimension.size - 1))
        return _Parameter(name, _choice(dimension.labels))
    span = dimension.values
    if isinstance(span, range):
        return _Parameter(name, IntDistribution(span[0], span[-1], step=span.step))
    if span.integer:
        return _Parameter(name, IntDistribution(int(span.low), int(span.high), log=span.log))
    return _Parameter(name, FloatDistribution(span.low, span.high, log=span.log), span)


class Parameters:
    """A space in Optuna's terms. Parts share a parameter where they draw it alike."""

    def __init__(self, space: Space, sampler: Sampler) -> None:
        keys, self._by_part = space.part_keys, []
        kinds: dict[str, list[Any]] = {}
        for dimensions in space.dimensions:
            own = []
            for dimension in dimensions:
                parameter = _parameter(dimension, by_order=sampler.is_built_in)
                kind = dimension.labels if isinstance(dimension, Listed) else dimension.values
                known = kinds.setdefault(parameter.name, [])
                if kind not in known:
                    known.append(kind)
                suffix = f" ({known.index(kind) + 1})" if known.index(kind) else ""
                own.append(parameter._replace(name=parameter.name + suffix))
            self._by_part.append(own)
        self._part = None
        if len(self._by_part) > 1:
            name = keys[0] if len(keys) == 1 and keys[0] not in kinds else "(part)"
            labels = space.part_labels(keys) if keys else range(len(self._by_part))
            self._part = _Parameter(name, _choice(labels))

    @property
    def unordered(self) -> list[str]:
        """The parameters that are not numbers, or that some parts lack."""
        every = [*filter(None, [self._part]), *(each for own in self._by_part for each in own)]
        return [
            *dict.fromkeys(
                each.name
                for each in every
                if isinstance(each.distribution, CategoricalDistribution)
                or not all(each in own for own in self._by_part)
            )
        ]

    def suggest(self, trial: Trial) -> Proposal:
        part = self._part.suggest(trial) if self._part else 0
        return (part, *(parameter.suggest(trial) for parameter in self._by_part[part]))

    def trial(self, proposal: Proposal, value: float, attrs: Any = None) -> FrozenTrial:
        pairs = zip([self._part, *self._by_part[proposal[0]]], proposal, strict=True)
        known = [(parameter, number) for parameter, number in pairs if parameter]
        return optuna.trial.create_trial(
            params={parameter.name: parameter.to_optuna(number) for parameter, number in known},
            distributions={parameter.name: parameter.distribution for parameter, _ in known},
            value=value,
            system_attrs=attrs,
        )


class Proposer:
    """Proposes each round from the scores of those before it."""

    def __init__(self, space: Space, sampler: Sampler, size: int, others: Scores) -> None:
        """`size` is that of a full round. `others` were trained outside this search."""
        self._space, self._sampler, self._size, self._others = space, sampler, size, others
        self._parameters = Parameters(space, sampler)
        self._scores: dict[Proposal, float] = {}
        self._rounds = 0
        self._study: optuna.Study | None = None
        self._asked: list[tuple[Trial, Proposal]] = []

    @quiet_optuna()
    def propose(self, rounds: Sequence[Scores], count: int) -> list[Proposal]:
        """The next `count` configs after all of `rounds`, or fewer if the space has no more."""
        for index, scores in enumerate(rounds[self._rounds :]):
            if index:  # an earlier command proposed it
                self._next(len(scores))
            self._tell(scores)
        self._rounds = len(rounds)
        return self._next(count)

    def _next(self, count: int) -> list[Proposal]:
        known, proposals = {**self._others, **self._scores}, []
        # The best stored config costs nothing, and with it the results are no worse than before.
        best = min(known, key=known.__getitem__)
        if best not in self._scores and math.isfinite(known[best]):
            proposals.append(best)
        # With no result to go by, a sampler would take some of the diverged for the best.
        if len(known) >= min(self._size, _LEAST_SOBOL) and math.isfinite(known[best]):
            study = self._study or self._start(known)
            while len(proposals) < count and len(self._asked) < _ASKS_PER_PROPOSAL * count:
                trial = study.ask()
                proposal = self._parameters.suggest(trial)
                self._asked.append((trial, proposal))
                is_new = proposal not in self._scores and proposal not in proposals
                if is_new and self._space.points([proposal]):
                    proposals.append(proposal)
        if len(proposals) < count:
            drawn = self._space.sobol(len(self._scores) + count)
            proposals += [p for p in drawn if p not in self._scores and p not in proposals]
        return proposals[:count]

    def _start(self, known: Scores) -> optuna.Study:
        worst = self._worst()
        trials = [self._parameters.trial(p, min(score, worst)) for p, score in known.items()]
        self._study = optuna.create_study(sampler=self._sampler.for_study(self._size, trials))
        self._study.add_trials(trials)
        return self._study

    def _worst(self) -> float:
        """What a config without a result is told as. Samplers ignore one that merely failed."""
        scores = (*self._others.values(), *self._scores.values())
        return math.nextafter(max(filter(math.isfinite, scores)), math.inf)

    def _tell(self, scores: Scores) -> None:
        self._scores |= scores
        if self._study is None:
            return
        untold, unused, worst = dict(scores), [], self._worst()
        for trial, proposal in self._asked:
            if proposal in untold or not self._space.points([proposal]):
                self._finish(trial, min(untold.pop(proposal, worst), worst))
            else:
                unused.append(self._finish(trial, None).system_attrs)
        # An unseeded sampler asks for other configs the second time. Those that were trained take
        # over what it noted of each trial, such as its generation.
        for proposal, score in untold.items():
            if proposal not in self._others:
                attrs = unused.pop(0) if unused else None
                self._study.add_trial(self._parameters.trial(proposal, min(score, worst), attrs))
        self._asked = []

    def _finish(self, trial: Trial, value: float | None) -> FrozenTrial:
        study = trial.study
        # A sampler that has tried everything calls `study.stop()`, which raises outside `optimize`.
        with contextlib.suppress(RuntimeError):
            study.tell(trial, value, TrialState.FAIL if value is None else TrialState.COMPLETE)
        return study.get_trials(deepcopy=False)[trial.number]
