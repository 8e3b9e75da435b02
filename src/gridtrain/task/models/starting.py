"""The weights that members start from, where these are made on the host."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from gridtrain.data.splits import hash_arrays
from gridtrain.errors import InputError
from gridtrain.grid.blocks import same
from gridtrain.task.binder import BoundFunction
from gridtrain.task.blame import blaming
from gridtrain.task.models.base import Model, Variables
from gridtrain.task.models.weights import match
from gridtrain.task.trees import named_leaves

Weights = dict[str, np.ndarray]
"""Arrays by their names in a state, such as `params/Dense_0/kernel`."""


class WeightsFunction(BoundFunction):
    """A task's `weights`. It keeps its last result, so that seeds and groups hold one copy."""

    _last: tuple[dict[str, Any], Any] | None = None

    def load(self, settings: Mapping[str, Any]) -> Any:
        self.is_watched, last = True, self._last
        if last is None or not all(same(settings[key], last[0][key]) for key in self.keys_read):
            last = self._last = dict(settings), self(settings)
        return last[1]


class StartingWeights:
    """A model's own first values, such as those that Keras makes, under the task's `weights`."""

    def __init__(
        self,
        model: Model,
        given: WeightsFunction | None,
        settings: Mapping[str, Any],
        shapes: Variables,
    ) -> None:
        self._model, self._function, self._settings, self._shapes = model, given, settings, shapes
        self.depends_on_seed = given is not None and "seed" in given.routes
        """Whether the task's `weights` do. The model's own may in any case."""
        self._given = functools.lru_cache(1)(self._load_given)
        self._common: Weights = {}
        self._is_settled = self.depends_on_seed
        self._own = functools.lru_cache(8)(self._load_own)
        self._digest = functools.cache(lambda seed: hash_arrays(self.of_seed(seed)))
        self._own(settings["seed"])

    def of_seed(self, seed: int) -> Weights:
        """All that a member with this seed starts from."""
        return self._own(seed) | self._common

    def digest(self, seeds: Collection[int]) -> tuple[str, ...]:
        """A digest of what each of these seeds starts from. Nothing if the trace makes it all."""
        return tuple(map(self._digest, seeds)) if self.of_seed(self._settings["seed"]) else ()

    def check_given(self, frozen: Collection[str]) -> None:
        """Refuses to freeze arrays that the task's `weights` leave at random or first values."""
        seed = self._settings["seed"]
        missing = {*frozen} - self._given(seed if self.depends_on_seed else 0).keys()
        if missing:
            names = sorted(name.partition("/")[2] for name in missing)
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise InputError(
                f"freeze covers {names[0]}{more}, which weights does not give, so they would keep "
                "their first values for good. Add them to weights, batch statistics included, or "
                "take their layers out of freeze."
            )

    def stacked(self, seeds: Sequence[int]) -> Weights:
        """The starting weights that are not shared by all members, each of shape [seeds, ...]."""
        return jax.tree.map(lambda *each: np.stack(each), *map(self._own, seeds))

    def set_apart(self, names: Collection[str], least_bytes: int) -> Weights:
        """Takes out the named weights that are the same for every seed, if large enough."""
        if self._is_settled:
            return self._common
        self._is_settled = True

        def is_large(weights: Weights) -> bool:
            return sum(array.nbytes for array in weights.values()) >= least_bytes

        found = {n: array for n, array in self._own(self._settings["seed"]).items() if n in names}
        if is_large(found) and found.keys() - self._given(0).keys():
            # Two seeds only propose what is common. Each seed is checked as it is loaded.
            first, second = self._own(0), self._own(1)
            found = {name: first[name] for name in found if _equal(first[name], second[name])}
        if is_large(found):
            self._common = found
            self._own.cache_clear()
        return self._common

    def _load_given(self, seed: int) -> Weights:
        if self._function is None:
            return {}
        with blaming(self._function.name):
            return match(
                self._function.load({**self._settings, "seed": seed}), self._shapes, self._model
            )

    def _load_own(self, seed: int) -> Weights:
        with blaming(self._model.factory.name):
            made = named_leaves(self._model.initial_weights(seed))
        shapes = named_leaves(self._shapes)
        found = {name: np.asarray(array, shapes[name].dtype) for name, array in made.items()}
        found |= self._given(seed if self.depends_on_seed else 0)
        for name, common in self._common.items():
            if not _equal(found.pop(name), common):
                raise InputError(
                    f"{self._model.factory.name} gives the frozen {name} the same values for seeds "
                    f"0 and 1, and others for seed {seed}. Give it by a weights function that "
                    "takes seed."
                )
        return found


def _equal(one: np.ndarray, other: np.ndarray) -> bool:
    return one is other or np.array_equal(one, other, equal_nan=True)
