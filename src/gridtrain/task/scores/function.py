"""A loss or a metric, bound to its settings: what it reads, where it runs, and how it is called."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp

from gridtrain.errors import InputError
from gridtrain.grid.config_keys import ARGUMENTS, CONFIG
from gridtrain.jax_config import traced_once
from gridtrain.task import metrics
from gridtrain.task.binder import BoundFunction
from gridtrain.task.blame import definition_line, user_line
from gridtrain.task.scores import libraries, named
from gridtrain.task.scores.values import OnHost, Value, as_value, loss_and_terms
from gridtrain.task.signatures import parameters
from gridtrain.task.trees import with_plain_dicts

Reads = Literal["outputs", "classes", "positive", "amounts"]
"""Outputs and targets as they are; as `named.Classes`; the same, with the positive one of two
classes as class 1; or as columns in the targets' own units."""

_OBJECTIVE_ARGUMENTS = {"key", "rng", "rngs", "step", "train", "model"}
_OBJECTIVE = "gt.Task(objective=...), a function of (model, batch) that may take key and step"
_jitted = functools.cache(traced_once)
"""So that a built-in loss is traced and differentiated once, for any number of variants."""


class ScoreFunction(BoundFunction):
    """`(outputs, targets, **settings)`, or a factory or class that returns such a function."""

    def __init__(self, part: str, function: Callable[..., Any], keys: Collection[str]) -> None:
        self.on_host = isinstance(function, OnHost)
        function = function.function if isinstance(function, OnHost) else function
        if function is metrics.accuracy and part != "loss":
            function = named.accuracy
        self.is_named = any(function is each for each in named.NAMED.values())
        self._from_sklearn = libraries.is_from_sklearn(function)
        self.on_host |= self._from_sklearn or libraries.is_keras_metric(function)
        self.on_host |= function is named.auc or function is named.r2
        self.reads: Reads = "outputs"
        if self.is_named:
            self.reads = "amounts" if function in (named.r2, named.rmse) else "classes"
        elif self._from_sklearn:
            self.reads = "amounts" if libraries.scores_amounts(function) else "classes"
        if self.reads == "classes" and _is_about_one_class(part, function, keys):
            self.reads = "positive"

        every = parameters(function)
        leading = [p.name for p in every[:2] if p.kind < p.KEYWORD_ONLY]
        is_pair = len(leading) == 2 and every[0].default is every[0].empty
        takes_pair = is_pair or any(p.kind is p.VAR_POSITIONAL for p in every)
        own = {*keys} - {"outputs"}  # that key is gridtrain's, and the usual first argument's name
        own |= {*ARGUMENTS} if CONFIG in keys else set()
        names_setting = any(name in own or f"{part}.{name}" in own for name in leading)
        self._is_factory = inspect.isclass(function) or names_setting or not takes_pair
        super().__init__(
            part,
            function,
            skip=0 if self._is_factory else 2,
            supplied=() if self.on_host else ("params",),
            shares=("weight_decay", "ignore_label"),
        )
        self.is_watched = True
        module = getattr(libraries.unwrapped(function), "__module__", None) or ""
        is_optax = module.startswith("optax.")
        self.is_strict = self.is_built_in or is_optax
        """Whether it is known to count every label, and so to know nothing of padding."""
        self.takes_logits = function is metrics.cross_entropy or (
            is_optax and leading[:1] == ["logits"]
        )
        """Whether it is known to apply a softmax or a sigmoid of its own."""
        self.terms: set[str] = set()
        """The columns that a loss has returned, once it has been traced."""
        self.open &= not libraries.is_keras_metric(function)
        if part == "loss" and self.on_host:
            raise InputError(
                f"{self.name} runs on the host, where it has no gradient. Write the loss with "
                "jax.numpy, and pass this one in metrics."
            )
        if part == "loss" and leading[:1] == ["model"]:
            raise InputError(f"{self.name} takes the model. Pass it as {_OBJECTIVE}.")

    @property
    def column(self) -> str:
        """Its name in the history, after the split's."""
        return self.part.removeprefix("metrics.")

    @property
    def is_built_in(self) -> bool:
        """Whether it is known to score each row by itself."""
        return self.is_named or getattr(self.function, "__module__", None) == metrics.__name__

    def check_complete(self) -> None:
        for argument in sorted(_OBJECTIVE_ARGUMENTS - self.routes.keys()):
            if self.requires(argument):
                raise InputError(
                    f"{self.name} asks for {argument!r}, and gets only outputs, targets, params "
                    f"and settings. Use {_OBJECTIVE}, or set {self.part}.{argument}."
                )
        super().check_complete()

    def result(self, settings: Mapping[str, Any], params: Any, *read: Any) -> Any:
        """What the function returns. `read` is what `reads` names."""
        if self.is_named:
            return self.function(*read)
        arguments = self.arguments(settings, **dict.fromkeys(self.supplied, params))
        if self._from_sklearn and self.reads != "amounts":
            return libraries.sklearn_score(self.function, *read, **arguments)
        if self._from_sklearn and "force_finite" in self.parameters:
            arguments = {"force_finite": False} | arguments  # or an undefined R² would read 0
        function = _jitted(self.function) if self.is_built_in else self.function
        if self._is_factory:
            function, arguments = function(**arguments), {}
        return libraries.call_in_order(function, with_plain_dicts(read[0]), *read[1:], **arguments)

    def values(self, settings: Mapping[str, Any], params: Any, *read: Any) -> dict[str, Value]:
        """Its result by column. A loss may return more terms."""
        result = self.result(settings, params, *read)
        if self.part == "loss":
            found = loss_and_terms(result, self.name)
            self.terms |= found.keys()
            return found
        if isinstance(result, tuple | Mapping) or result is None:
            raise InputError(
                f"{self.name} returned a {type(result).__name__}. A metric returns one number, a "
                "value for each example, or gt.weighted(values, weights)."
            )
        return {self.column: as_value(result)}

    def check_shapes(self, values: Callable[[Any, Any], Any], outputs: Any, targets: Any) -> None:
        """Refuses outputs and targets, of two rows, that broadcast against each other."""
        shapes = [leaf.shape for leaf in jax.tree.leaves((outputs, targets))]
        found = jax.tree.leaves(jax.eval_shape(values, outputs, targets)[self.column])[0].shape
        if found[:2] == (2, 2) and not any(2 in each[1:] for each in shapes):
            raise self.misfit(f"gave shape {found} for 2 examples", (outputs, targets))
        if not found and {getattr(x, "shape", None) for x in (outputs, targets)} == {(2,), (2, 1)}:
            try:
                with jax.numpy_rank_promotion("raise"):
                    jax.eval_shape(lambda *pair: values(*pair), outputs, targets)
            except ValueError as error:
                problem = "compares every output with every target"
                raise self.misfit(problem, (outputs, targets), user_line(error)) from error

    def misfit(self, problem: str, read: Any, line: str = "") -> InputError:
        """The error for a result of the wrong shape."""
        shapes = ", ".join(str(jnp.shape(leaf)) for leaf in jax.tree.leaves(read))
        line = line or definition_line(self.function)
        return InputError(
            f"{self.name} {problem}, from outputs and targets of shapes {shapes}. It must give "
            "one value for each example: check that the shapes match without broadcasting."
            + (f"\n  at {line}" if line else "")
        )


def _is_about_one_class(part: str, function: Callable[..., Any], keys: Collection[str]) -> bool:
    """Whether a metric singles out class 1 of two, and its own arguments do not choose another."""
    if function is named.f1:
        return True
    given = {*getattr(function, "keywords", ()), *(key.removeprefix(f"{part}.") for key in keys)}
    names = {each.name for each in parameters(function)}
    return "pos_label" in names and given.isdisjoint({"pos_label", "labels"})
