"""Padding in the targets: a loss that leaves it out, and a question where a loss hides it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data import splits
from gridtrain.errors import InputError
from gridtrain.task.scores.values import Value, weighted

_PROBED_BYTES = 16_000_000
_FIX = (
    "if they are padding, or ignore_label=-1 to count every position whose label is not negative."
)


def over_real_positions(
    values: Callable[[Any, Any], dict[str, Value]], outputs: Any, targets: Any, real: Any
) -> dict[str, Value]:
    """A function that knows nothing of padding, as a mean over the positions that are `real`."""
    flat = real.reshape(-1)
    outputs = outputs.reshape(len(flat), -1) if outputs.ndim > 1 else outputs
    shape = targets.shape[-1:] if targets.ndim > 1 and targets.size > len(flat) else ()
    targets = targets.reshape(len(flat), *shape)
    if targets.size == outputs.size:
        targets = targets.reshape(outputs.shape)
    targets = jnp.where(flat.reshape(-1, *[1] * (targets.ndim - 1)), targets, 0)
    return {
        column: weighted(jnp.reshape(each, (*real.shape, -1)).mean(-1), real)  # type: ignore[arg-type]
        for column, each in values(outputs, targets).items()
    }


def check_loss(
    loss: Callable[[Any, Any], jax.Array], outputs: Any, targets: np.ndarray, real: Any
) -> None:
    """Refuses a loss that seems to ignore positions which the metrics would count.

    Args:
        loss: Maps a batch's outputs and targets to its loss.
        outputs: The shapes of the outputs, for any number of rows.
        targets: Those of the training rows.
        real: Maps targets to [rows, positions] flags, which are false for known padding.
    """
    row_bytes = splits.count_bytes(outputs) // outputs.shape[0]
    targets = targets[: max(2, _PROBED_BYTES // row_bytes)]
    counted = real(targets)

    @jax.jit
    def is_used(even: jax.Array, targets: jax.Array) -> jax.Array:
        return (jax.grad(loss)(even, targets).reshape(*counted.shape, -1) != 0).any(-1)

    # Even outputs, as a sure prediction would have no gradient either.
    even = np.full((len(targets), *outputs.shape[1:]), 1 / max(2, outputs.shape[-1]), np.float32)
    used = np.asarray(is_used(even, targets))
    ignored = counted & ~used
    if used.any() and ignored.any():
        labels = targets.reshape(*counted.shape, -1)[ignored]
        label = labels[0].argmax() if labels.shape[1] > 1 else labels[0, 0]
        advice = f"Set ignore_label={label:g}" if labels.shape[1] == 1 else "Give them no class"
        raise InputError(
            f"the loss seems to ignore some positions with the label {label:g}, which the metrics "
            f"would count. {advice} {_FIX}"
        )


def unknown_to(columns: list[str]) -> InputError:
    """The error for metrics on sequences beside an objective, whose mask they cannot see."""
    return InputError(
        f"{', '.join(columns)} cannot tell which positions the objective masks. Set ignore_label "
        f"to their label {_FIX}"
    )
