"""What a training script does to its NNX objects before it evaluates."""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from gridtrain.task.models.nnx_model import set_mode


def prepare(state: Any, unpack: Callable[[], Any], evaluate: Callable[[Any], Any]) -> bool:
    """Puts a state's modules in evaluation mode, and resets the meters that `evaluate` updates.

    A meter that it only reads keeps what training has put in it.

    Args:
        state: The user's state, which is changed in place.
        unpack: Makes another copy of that state.
        evaluate: The user's function of it.

    Returns:
        Whether that changed anything.
    """
    are_updated: list[bool] = []

    def rehearse() -> None:
        copy = unpack()
        _to_evaluation(copy)
        meters = _meters(copy)
        before = [jax.tree.leaves(meter) for meter in meters]
        evaluate(copy)
        for meter, old in zip(meters, before, strict=True):
            now = jax.tree.leaves(meter)
            are_updated.append(any(a is not b for a, b in zip(old, now, strict=True)))

    meters = _meters(state)
    if meters:
        jax.eval_shape(rehearse)
    for meter, is_updated in zip(meters, are_updated, strict=True):
        if is_updated:
            meter.reset()
    return _to_evaluation(state) or any(are_updated)


def _objects(state: Any, kind: Any) -> list[Any]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _meters(state: Any) -> list[Any]:
    return _objects(state, nnx.Metric)


def _to_evaluation(state: Any) -> bool:
    before = jax.tree.structure(state)
    for module in _objects(state, nnx.Module):
        set_mode(module, train=False)
    return jax.tree.structure(state) != before  # type: ignore[operator]
