"""One optimizer for a whole group, built outside the vmap, that takes each member's values."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from gridtrain import jaxprs
from gridtrain.errors import InputError
from gridtrain.jax_config import traced_once
from gridtrain.task.binder import BoundFunction
from gridtrain.task.member import MemberSettings
from gridtrain.task.optimization import schedules
from gridtrain.task.optimization.copies import Copies, is_copy
from gridtrain.task.optimization.optax_names import RATE_ARGUMENTS, UNSUPPORTED, is_from_optax
from gridtrain.task.trees import named_leaves


class _CallsLoss(Exception):
    """The optimizer evaluates the loss itself, so its trace cannot serve another model."""


class Optimizer:
    """The factory's optimizer under `optax.inject_hyperparams`.

    Only the traced floats are injected. Injecting all of an optimizer's arguments would trace
    its integers, call its masks as schedules and round constants such as `1 - b2`.
    """

    def __init__(
        self,
        factory: BoundFunction,
        settings: MemberSettings,
        own_keys: Mapping[str, Any],
        frozen: Any,
        dtype: Any,
    ) -> None:
        """`frozen` is a pytree of flags like the parameters, or None. `dtype` is the settings'."""
        self._factory, self._settings, self._frozen = factory, settings.static, frozen
        self._rate = next((factory.routes[a] for a in RATE_ARGUMENTS if a in factory.routes), None)
        self._scheduled = schedules.unit_schedules(own_keys, settings["steps"])
        function = getattr(factory.function, "func", factory.function)
        if self._scheduled and (self._rate is None or function is optax.rprop):
            raise InputError(
                f"schedule={own_keys['schedule']}: {factory.name} takes no learning rate that "
                "can change during the run. Use schedule=constant with no warmup."
            )
        taken = {*factory.routes.values(), schedules.FLOOR}
        self._keys = {re.sub(r"\W", "_", k): k for k in settings.hparams.values if k in taken}
        # Where the user's factory is to see plain values, the state still holds them.
        self._injected = {} if settings.is_plain and not is_from_optax(function) else self._keys

        def build(**values: jax.Array) -> optax.GradientTransformation:
            return self._build(values)

        names = [*self._keys, *self._scheduled]
        build.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        )
        self._inject = optax.inject_hyperparams(build, hyperparam_dtype=dtype)
        self._optimizer = self._inject(**self._values(settings.static), **self._scheduled)
        # Under jit they are traced once, for all the variants that share this optimizer.
        self._init = traced_once(self._first_state)
        self._update_without_loss = traced_once(self._update_alone)
        self._calls_loss = False
        self._is_users = not is_from_optax(function)
        self._jaxpr: Any = None
        """The update of the user's own optimizer, once it has been traced."""
        self.skips = False
        """Whether that update looks for values that are not finite, or has a skip rule."""
        self.adjusted: set[jax.tree_util.KeyPath] = set()
        """`Copies.adjusted`, once the step has been traced."""

    @property
    def is_scheduled(self) -> bool:
        """Whether gridtrain's `schedule` or warmup changes its rate."""
        return bool(self._scheduled)

    def _values(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {name: settings[key] for name, key in self._keys.items()}

    def _arguments(
        self, values: Mapping[str, jax.Array], as_stored: bool = False
    ) -> dict[str, Any]:
        """The settings as the factory gets them at one step. Stored values are never plain."""
        keys = self._keys if as_stored else self._injected
        settings = {**self._settings, **{key: values[name] for name, key in keys.items()}}
        if self._scheduled and self._rate:
            settings[self._rate] = settings[self._rate] * schedules.height(values, settings)
        return settings

    def _build(
        self, values: Mapping[str, jax.Array], as_stored: bool = False
    ) -> optax.GradientTransformation:
        optimizer = self._factory(self._arguments(values, as_stored))
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise InputError(
                f"{self._factory.name} returned a {type(optimizer).__name__}. It must return an "
                "Optax optimizer, such as optax.adamw(lr)."
            )
        if self._frozen is None:
            return optimizer
        labels = jax.tree.map(lambda frozen: "frozen" if frozen else "trained", self._frozen)
        return optax.partition({"trained": optimizer, "frozen": optax.set_to_zero()}, labels)

    def init(self, params: optax.Params, settings: Mapping[str, Any]) -> Any:
        """A member's state, with its values set. Under the vmap, `settings` holds its tracers."""
        return self._init(params, self._values(settings))

    def _first_state(self, params: optax.Params, values: Mapping[str, Any]) -> Any:
        # They go in before Optax's init, as rprop copies the rate into its state.
        state = self._inject(**values, **self._scheduled).init(params)
        for name, (kind, reason) in UNSUPPORTED.items():
            if _states(state, kind):
                raise InputError(f"{self._factory.name} uses Optax's {name}, which {reason}")
        for each in _states(state, optax.contrib.ScheduleFreeState):
            if not named_leaves(each.z).keys() <= named_leaves(params).keys():
                raise InputError(
                    f"{self._factory.name} reshapes the parameters before schedule_free, so their "
                    "average cannot be evaluated. Make schedule_free the outer transformation."
                )
        return state

    def with_values(self, state: Any, params: optax.Params, settings: Mapping[str, Any]) -> Any:
        """The state with a member's own values, in place of any it was saved or copied with."""
        values = self._values(settings)
        if any(is_copy(path) for path, _ in jax.tree.leaves_with_path(state)):
            state = self._with_fresh_copies(state, params, values)
        return state._replace(hyperparams=state.hyperparams | values)

    def _with_fresh_copies(self, state: Any, params: optax.Params, values: dict[str, Any]) -> Any:
        copies = self._copies(state, params, values)
        self.adjusted = copies.adjusted
        now = values | {name: each(state.count) for name, each in self._scheduled.items()}
        changed = jnp.array([state.hyperparams[name] != now[name] for name in now]).any()

        def pick(path: Any, old: jax.Array, before: jax.Array, fresh: jax.Array) -> jax.Array:
            if not is_copy(path):
                return old
            if path in copies.fixed:
                return fresh.astype(old.dtype)
            # What an update has adjusted stays so, until the values behind it change.
            return jnp.where(changed & (fresh != before), fresh.astype(old.dtype), old)

        optimizers = self._build(state.hyperparams, as_stored=True), self._build(now)
        before, fresh = (state._replace(inner_state=each.init(params)) for each in optimizers)
        return jax.tree.map_with_path(pick, state, before, fresh)

    def _copies(self, state: Any, params: optax.Params, values: Mapping[str, Any]) -> Copies:
        def update(grads: Any, state: Any, params: Any, loss: jax.Array) -> Any:
            return self._update(grads, state, params, loss, lambda _: loss, None)

        arguments = params, state, params, jnp.zeros(())
        try:  # the step needs this trace too
            jaxpr = self._update_without_loss.trace(*arguments).jaxpr
        except _CallsLoss:
            jaxpr = jax.make_jaxpr(update)(*arguments)
        return Copies.of(self._init.trace(params, values).jaxpr, jaxpr, params, state)

    def update(
        self,
        grads: optax.Updates,
        state: Any,
        params: optax.Params,
        loss: jax.Array,
        loss_of: Callable[[optax.Params], jax.Array],
        gradient_of: Callable[[optax.Params], optax.Updates] | None = None,
    ) -> tuple[optax.Params, optax.OptState]:
        """New parameters and state. Line searches, Polyak steps and the like need the rest."""
        if not self._calls_loss:
            try:
                updated = self._update_without_loss(grads, state, params, loss)
            except _CallsLoss:
                self._calls_loss = True
            else:
                if self._is_users:
                    self._study(self._update_without_loss.trace(grads, state, params, loss).jaxpr)
                return updated
        return self._update(grads, state, params, loss, loss_of, gradient_of)

    def _study(self, update: Any) -> None:
        if update is not self._jaxpr:
            self._jaxpr, self.skips = update, _skips(update)

    def followers(self, params: optax.Params) -> set[str]:
        """The parameters that the update computes from others, as it might a target network."""
        if self._jaxpr is None:
            return set()
        names = [*named_leaves(params)]
        before = [None] * (len(self._jaxpr.in_avals) - len(names) - 1)  # the loss comes last
        found = zip(names, jaxprs.sources(self._jaxpr, [*before, *names]), strict=False)
        return {name for name, sources in found if sources - {None, name}}

    def _update_alone(self, grads: Any, state: Any, params: Any, loss: jax.Array) -> Any:
        def loss_of(params: optax.Params) -> jax.Array:
            raise _CallsLoss

        return self._update(grads, state, params, loss, loss_of, loss_of)

    def _update(
        self,
        grads: optax.Updates,
        state: Any,
        params: optax.Params,
        loss: jax.Array,
        loss_of: Callable[[optax.Params], jax.Array],
        gradient_of: Callable[[optax.Params], optax.Updates] | None,
    ) -> tuple[optax.Params, optax.OptState]:
        extras: dict[str, Any] = {"value": loss, "grad": grads, "value_fn": loss_of}
        if self._frozen is not None:  # `optax.partition` masks all but the extra arguments
            masked = optax.MaskedNode()
            extras["grad"] = jax.tree.map(lambda f, g: masked if f else g, self._frozen, grads)
        if _states(state, optax.contrib.HutchinsonState):
            extras["obj_fn"] = loss_of
        if _states(state, optax.contrib.SAMState):  # it refuses any other argument
            extras = {"grad_fn": lambda params, _: (gradient_of or jax.grad(loss_of))(params)}
        updates, state = self._optimizer.update(grads, state, params, **extras)
        return optax.apply_updates(params, updates), state

    def applied_rate(self, state: Any) -> Any:
        """The rate of the update that gave this state. None if the optimizer hides it."""
        if _states(state, optax.ScaleByScheduleState | optax.contrib.ReduceLROnPlateauState):
            return None
        injected = _states(state.inner_state, optax.InjectStatefulHyperparamsState)
        own = [s.hyperparams[a] for s in injected for a in RATE_ARGUMENTS if a in s.hyperparams]
        if injected:
            return own[0] if len(own) == 1 else None
        return self._arguments(state.hyperparams)[self._rate] if self._rate else None


def _skips(update: Any) -> bool:
    results = jaxprs.opened(update).debug_info.result_paths or ()
    return any("skip_state" in path for path in results) or any(
        each.primitive.name == "is_finite"
        or (each.primitive.name == "ne" and each.invars[0] is each.invars[1])  # `isnan`
        for each in jaxprs.equations(update)
    )


def _states(state: optax.OptState, kind: Any) -> list[Any]:
    """The outermost parts of a state that are of this class."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
