"""A `Task`'s model as its objective calls it: with the member's settings, in its precision."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.jax_config import seed_key, traced_once
from gridtrain.task.member import Member
from gridtrain.task.models.base import Applied, Model
from gridtrain.task.trees import cast, keeping_order, with_plain_dicts


class Network:
    """Computes in `dtype`. Parameters, state and results stay in float32 or wider."""

    def __init__(self, model: Model, dtype: Any) -> None:
        self.model, self.dtype = model, jnp.dtype(dtype)
        self._traced = traced_once(self._apply, static_argnums=3)

    def apply(self, member: Member, inputs: Any, count: Any, *, train: bool) -> Applied:
        """Calls the model on the run's batch number `count`, which decides its noise."""
        return (self._traced if member.is_variant else self._apply)(member, inputs, count, train)

    def trace(self, member: Member, inputs: Any, *, train: bool) -> jax.stages.Traced:
        """Traces `apply`. A variant's later call with these shapes costs no second trace."""
        return self._traced.trace(member.replace(is_variant=True), inputs, np.int32(0), train)

    def _apply(self, member: Member, inputs: Any, count: Any, train: bool) -> Applied:
        settings, variables = member.settings, member.state

        def apply(params: Any, state: Any, inputs: Any) -> Applied:
            key = jax.random.fold_in(seed_key(settings["seed"]), count)
            own = {"params": params, "state": state}
            outputs, state, penalty = self.model.apply(settings, own, inputs, key, train)
            return keeping_order(outputs), state, penalty

        run = member.transform(apply) if member.transform else apply
        if self.dtype == jnp.float32:
            return run(variables["params"], variables["state"], inputs)
        params, inputs = cast((variables["params"], inputs), self.dtype)
        outputs, state, penalty = run(params, variables["state"], inputs)
        wide = jnp.promote_types(self.dtype, jnp.float32)
        return cast(outputs, wide), _typed_like(state, variables["state"]), cast(penalty, wide)

    def outputs(self, member: Member, inputs: Any, train: bool = False) -> Any:
        """The model's outputs, by default in evaluation mode."""
        return self.apply(member, inputs, np.int32(0), train=train)[0]

    def run(
        self,
        member: Member,
        function: Callable[..., Mapping[str, Any]],
        key: jax.Array,
        *arguments: Any,
        train: bool,
    ) -> Applied:
        """Calls `function(model, params, *arguments)`, which may call the model as it likes."""
        is_low = jnp.finfo(self.dtype).bits < 32

        def run(params: Any, state: Any, key: jax.Array, *arguments: Any) -> Applied:
            def use(model: Any, _: Any) -> Any:
                model = _Casting(model, self.dtype) if is_low else model
                return function(model, params, *arguments)

            own = {"params": cast(params, self.dtype) if is_low else params, "state": state}
            return self.model.run(member.settings, own, use, key, train)

        transformed = member.transform(run) if member.transform else run
        old = member.state["state"]
        result, state, penalty = transformed(member.state["params"], old, key, *arguments)
        return result, _typed_like(state, old) if is_low else state, jnp.asarray(penalty, float)


def _typed_like(new: Any, old: Any) -> Any:
    return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), new, old)


class _Casting:
    """A model, or a part of one, that computes in low precision and answers in float32.

    So the noise, the targets and the loss around it keep their precision.
    """

    def __init__(self, target: Any, dtype: Any) -> None:
        self.__target, self.__dtype = target, dtype

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = _cast_arrays((args, kwargs), self.__dtype)
        return _cast_arrays(self.__target(*args, **kwargs), jnp.float32)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_Casting")):  # JAX and functools probe functions for these
            raise AttributeError(name)
        part = getattr(self.__target, name)
        return jax.tree.map(self.__part_of_it, part, is_leaf=callable)

    def __part_of_it(self, part: Any) -> Any:
        return _Casting(part, self.__dtype) if callable(part) else part


def _cast_arrays(tree: Any, dtype: Any) -> Any:
    def convert(leaf: Any) -> Any:
        return cast(leaf, dtype) if hasattr(leaf, "dtype") else leaf

    return with_plain_dicts(jax.tree.map(convert, keeping_order(tree)))
