"""A function of the user's own training code, whose arguments are a key, a batch or settings."""

import contextlib
import inspect
import itertools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.config_keys import ARGUMENTS, argument_names
from gridtrain.grid.keys import MEMBER_KEYS, PARTS
from gridtrain.jax_config import seed_key
from gridtrain.task.binder import BoundFunction
from gridtrain.task.member import Member
from gridtrain.task.signatures import parameters

RATES = ("lr", "weight_decay")
"""These have a default, for a function that cannot do without them."""
_KEY = re.compile(r"(.*_)?(p?rng)?(key|p?rngs?)")


class KeyedFunction(BoundFunction):
    """A function that may take a state first. After that, its arguments go by their names.

    One that is named like `key`, `rng` or `dropout_rng` gets a random key. If there are batches,
    the required arguments that nothing else fills take the batch.
    """

    def __init__(
        self,
        part: str,
        function: Callable[..., Any],
        keys: Collection[str],
        *,
        takes_state: bool = False,
        supplied: Collection[str] = (),
        batched: bool = False,
    ) -> None:
        """
        Args:
            part: What the function is to the task, such as `step`.
            function: The user's function.
            keys: The keys of the settings.
            takes_state: Whether its first argument is the state.
            supplied: Names that the caller can fill, such as `step`.
            batched: Whether the caller has a batch for it.
        """
        if not callable(function):
            raise InputError(
                f"the Program's {part} is a {type(function).__name__}, not a function."
            )
        states = 1 if takes_state else 0
        after, filled = parameters(function)[states:], {*argument_names(keys), *RATES, *supplied}
        free = [p for p in after if p.name not in filled and p.kind is not p.VAR_KEYWORD]
        required = [p for p in free if p.default is p.empty]
        self._keys = [p.name for p in (free if batched else required) if _KEY.fullmatch(p.name)]
        left = [p.name for p in required if p.name not in self._keys] if batched else []
        self.batch_parts = ["batch"] if "batch" in left else left
        """The arguments that share a batch."""
        own = {*self._keys, *self.batch_parts}

        def is_leading(parameter: inspect.Parameter) -> bool:
            return parameter.name in own and parameter.kind < parameter.KEYWORD_ONLY

        self._leading = [p.name for p in itertools.takewhile(is_leading, after)]
        super().__init__(
            part,
            function,
            skip=states + len(self._leading),
            supplied={*supplied, *own},
            shares=(*MEMBER_KEYS, *PARTS),
        )

    @property
    def takes_key(self) -> bool:
        """Whether it gets a random key."""
        return bool(self._keys)

    def _how_to_fill(self, argument: str) -> str:
        if argument in ARGUMENTS:
            return super()._how_to_fill(argument)
        if self._keys:
            return f"Set {argument}."
        return f"Set {argument}. If it is the random key, name it key or rng."

    def run(
        self, settings: Mapping[str, Any], key: Any, *states: Any, batch: Any = None, **more: Any
    ) -> Any:
        """Calls the function. Several arguments that take a random key each get their own."""
        keys = jax.random.split(key, len(self._keys)) if len(self._keys) > 1 else [key]
        given = dict(zip(self._keys, keys, strict=False)) | self._spread(batch)
        leading = [given.pop(name) for name in self._leading]
        with _mesh_in_scope(settings):
            return self(settings, *states, *leading, **given | more)

    def _spread(self, batch: Any) -> dict[str, Any]:
        names = self.batch_parts
        if len(names) < 2:
            return dict.fromkeys(names, batch)
        if isinstance(batch, Mapping) and batch.keys() >= {*names}:
            return {name: batch[name] for name in names}
        if isinstance(batch, tuple | list) and len(batch) == len(names):
            return dict(zip(names, batch, strict=True))
        shapes = jax.tree.map(lambda leaf: [*leaf.shape], batch)
        raise InputError(
            f"{self.name} has the arguments {', '.join(names)} left for a batch, and a batch is "
            f"{shapes} (as shapes). Name one of them batch to get it whole, name a random key "
            "key or rng, and set any other in the grid."
        )


def _mesh_in_scope(settings: Mapping[str, Any]) -> contextlib.AbstractContextManager[Any]:
    """Lets `with_sharding_constraint` name the axes `data` and `model`."""
    axes, seed = ("data", "model"), settings["seed"]
    if not any(f"mesh.{axis}" in settings for axis in axes):
        return contextlib.nullcontext()
    kinds = (jax.sharding.AxisType.Auto,) * len(axes)
    if not isinstance(seed, jax.core.Tracer):  # a member is being loaded
        return jax.set_mesh(jax.sharding.Mesh(np.array([jax.devices()[:1]]), axes, kinds))
    mesh = jax.typeof(seed).sharding.mesh
    if mesh.empty:  # while planning, before the devices are chosen
        sizes = tuple(settings.get(f"mesh.{axis}", 1) for axis in axes)
        mesh = jax.sharding.AbstractMesh(sizes, axes, kinds)
    return jax.sharding.use_abstract_mesh(mesh)


def key_stream(member: Member, index: int) -> jax.Array:
    """A key from the member's seed. No step has a number this high."""
    return jax.random.fold_in(seed_key(member.settings["seed"]), np.uint32(2**32 - index))
