"""From a loss to new parameters: loss scaling, clipping, decay and the optimizer."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax.training.dynamic_scale import DynamicScale

from gridtrain.task.contract import DIVERGENCE, Metrics, State
from gridtrain.task.models.weights import overlay, trained_part, with_frozen
from gridtrain.task.optimization import averaging
from gridtrain.task.optimization.optimizer import Optimizer
from gridtrain.task.trees import named_leaves

Loss = Callable[[Any], Any]
"""Maps the trained parameters to a step's loss, and the model's new state."""


class Update:
    """One optimizer update of one member."""

    def __init__(
        self,
        optimizer: Optimizer,
        own_keys: Mapping[str, Any],
        frozen: Any,
        l2: bool,
        constrain: Callable[[Any], Any],
    ) -> None:
        """
        Args:
            optimizer: The group's optimizer.
            own_keys: Tell which stages are on. Their values come with each member's settings.
            frozen: A pytree of flags like the parameters, or None.
            l2: Whether weight decay is to be added to the gradient.
            constrain: Is applied to the trained parameters after each update.
        """
        self._optimizer, self._own_keys, self._frozen, self._l2 = optimizer, own_keys, frozen, l2
        self._scaled, self._constrain = own_keys["precision"] == "float16", constrain

    def init(self, params: Any, settings: Mapping[str, Any]) -> State:
        """The optimizer's state, and any loss scale and average, by their keys in the state."""
        state = {"optimizer": self._optimizer.init(self._trained(params), settings)}
        if self._scaled:
            state["scale"] = DynamicScale(fin_steps=jnp.int32(0), scale=jnp.float32(2**16))
        if self._own_keys["ema"] is not None:
            state["ema"] = averaging.start_ema(self._trained(params))
        return state

    def __call__(
        self,
        state: State,
        total: Loss,
        with_gradient: Loss,
        settings: Mapping[str, Any],
        without_gradient: Collection[str],
    ) -> tuple[State, Metrics]:
        """The state after one update.

        Args:
            state: The member's state.
            total: The step's loss.
            with_gradient: `jax.value_and_grad` of `total`.
            settings: The member's settings.
            without_gradient: The names of the parameters whose gradient is always 0. Decay would
                only erode them, so they stay as they are.
        """

        def penalty(trained: Any) -> Any:
            l2 = settings["weight_decay"] if self._l2 else None
            return 0.0 if l2 is None else l2 / 2 * optax.tree.norm(trained, squared=True)

        def adjusted(grads: Any, trained: Any) -> Any:
            if self._own_keys["clip_norm"] is not None:
                clip = optax.clip_by_global_norm(settings["clip_norm"])
                grads, _ = clip.update(grads, optax.EmptyState())
            if self._l2:
                grads = optax.tree.add_scale(grads, settings["weight_decay"], trained)
            return grads

        trained, new = self._trained(state["params"]), {}
        if self._scaled:
            differentiate = state["scale"].value_and_grad(total, has_aux=True)
            scale, finite, (loss, new["state"]), grads = differentiate(trained)
        else:
            (loss, new["state"]), grads = with_gradient(trained)
        trained, new["optimizer"] = self._optimizer.update(
            adjusted(grads, trained),
            self._optimizer.with_values(state["optimizer"], trained, settings),
            trained,
            loss + penalty(trained),
            lambda at: total(at)[0] + penalty(at),
            lambda at: adjusted(jax.grad(total, has_aux=True)(at)[0], at),
        )
        if without_gradient:
            held = {*without_gradient} - self._optimizer.followers(trained)
            old = {name: x for name, x in named_leaves(state["params"]).items() if name in held}
            trained = overlay(trained, old)
        new["params"] = with_frozen(self._frozen, self._constrain(trained), state["params"])
        if "ema" in state:
            evaluated = self._trained(averaging.for_evaluation(new)["params"])
            new["ema"] = averaging.update_ema(state["ema"], evaluated, settings["ema"])
        metrics = self._diagnose(new, grads, loss) if self._own_keys["diagnostics"] else {}
        if not self._scaled and self._optimizer.skips:  # so only the weights can tell
            if metrics:
                metrics["batch_loss"] = jnp.where(jnp.isfinite(loss), loss, jnp.nan)
            largest = jnp.array([abs(x).max(initial=0) for x in jax.tree.leaves(trained)]).max()
            return new, metrics | {DIVERGENCE: largest}
        if not self._scaled:
            return new, metrics | {DIVERGENCE: loss}

        def unless_skipped(new: Any, old: Any) -> Any:
            return old if new is old else jnp.where(finite, new, old)

        # An overflow skips the step and lowers the scale. Evaluation tells if it never recovers.
        kept = jax.tree.map(unless_skipped, new, {name: state[name] for name in new})
        gaps = {n: unless_skipped(v, jnp.nan) for n, v in metrics.items() if n != "batch_loss"}
        return kept | {"scale": scale}, metrics | gaps | {DIVERGENCE: jnp.zeros_like(loss)}

    def diagnostics(self, state_shape: State) -> tuple[str, ...]:
        """The names of the step's metrics that go to the history."""
        if not self._own_keys["diagnostics"]:
            return ()
        found = jax.eval_shape(self._diagnose, state_shape, 0.0, 0.0)
        names = ("batch_loss", "grad_norm", "weight_norm", "applied_lr")
        return tuple(name for name in names if name in found)

    def notes(self, state_shape: State) -> tuple[str, ...]:
        """What the user should be told before training."""
        if not self._own_keys["diagnostics"] or "applied_lr" in self.diagnostics(state_shape):
            return ()
        return (
            "note: diagnostics has no applied_lr, as the optimizer sets its rate by itself. To see "
            "it, use schedule=, or build the optimizer with one optax.inject_hyperparams.",
        )

    def _diagnose(self, state: State, grads: Any, loss: jax.Array) -> dict[str, Any]:
        rate = self._optimizer.applied_rate(state["optimizer"])
        return {
            "batch_loss": loss,
            "grad_norm": optax.tree.norm(grads),
            "weight_norm": optax.tree.norm(self._trained(state["params"])),
        } | ({} if rate is None else {"applied_lr": rate})

    def _trained(self, params: Any) -> Any:
        return trained_part(self._frozen, params)
