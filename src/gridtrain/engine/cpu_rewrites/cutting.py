"""Cuts a traced step or evaluation in two, at the outputs of its frozen layers.

A *feature* is an array that follows from the batch and the frozen weights alone. So nothing after
dropout or a trained weight is one.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import core

from gridtrain import jaxprs
from gridtrain.jaxprs import editing
from gridtrain.task.contract import HParams, Learner, Shared, State


class Cut(NamedTuple):
    handed: list[Any]
    """The features, and the arrays of the batch, that the rest reads."""
    before: core.ClosedJaxpr
    after: core.ClosedJaxpr
    finish: Callable[..., Any]
    """`after`, as a function of the handed arrays and the traced function's other arguments."""


class Trace:
    """A trace of `function(state, hparams, shared, *others, batch)`, to cut at its features."""

    def __init__(self, learner: Learner, function: Callable[..., Any], *rest: Any) -> None:
        # The inputs and the results are laid out as `own_cost` expects those of a step.
        def call(state: State, weights: Any, hparams: HParams, *rest: Any) -> Any:
            return function(state, hparams, Shared(weights=weights), *rest), weights

        own = (learner.state_shape, learner.shared.weights, learner.hparams_shape)
        traced, self._results = jax.make_jaxpr(call, return_shape=True)(*own, *rest)
        self.closed = editing.inlined(traced)
        jaxpr, (states, weights) = self.closed.jaxpr, map(_count_leaves, own[:2])
        first = len(jaxpr.invars) - _count_leaves(rest[-1])
        self._others, self._batch = jaxpr.invars[:first], jaxpr.invars[first:]
        self._weights = jaxpr.invars[states : states + weights]
        own_inputs = set(self._others) - set(self._weights)

        def reached_from(inputs: Iterable[Any]) -> set[int]:
            return set(map(id, jaxprs.downstream(jaxpr, inputs)))

        varying = reached_from(own_inputs)
        fixed = [equation for equation in jaxpr.eqns if id(equation) not in varying]
        self._pure = [equation for equation in fixed if not equation.effects]
        self.features: list[Any] = []
        if not (jaxpr.effects or jaxprs.calls_host(jaxpr)):
            of_both = reached_from(self._batch) & reached_from(self._weights)
            self.features = [var for each in fixed if id(each) in of_both for var in each.outvars]

    def before(self, outputs: Sequence[Any]) -> core.ClosedJaxpr:
        """From the frozen weights and the batch to these variables."""
        return editing.assembled(self.closed, [*self._weights, *self._batch], self._pure, outputs)

    def cut(self, features: Collection[Any]) -> Cut:
        """Cuts the trace so that whichever of these features it needs are computed beforehand."""
        jaxpr, known = self.closed.jaxpr, set(features)
        left = [e for e in jaxpr.eqns if not (e.outvars and known.issuperset(e.outvars))]
        left = jaxprs.needed(left, jaxpr.outvars)
        read = {*editing.variables([*jaxpr.outvars, *(v for e in left for v in e.invars)])}
        read -= {var for equation in left for var in equation.outvars}
        handed = [var for var in (*self._batch, *features) if var in read]
        after = editing.assembled(self.closed, [*self._others, *handed], left)

        def finish(handed: Any, state: State, hparams: HParams, shared: Shared, *rest: Any) -> Any:
            leaves = jax.tree.leaves((state, shared.weights, hparams, rest, handed))
            results = core.jaxpr_as_fun(after)(*leaves)
            return jax.tree.unflatten(jax.tree.structure(self._results), results)[0]

        return Cut(handed, self.before(handed), after, finish)


def _count_leaves(tree: Any) -> int:
    return len(jax.tree.leaves(tree))
